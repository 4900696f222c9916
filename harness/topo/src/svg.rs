//! The report as a picture: a frame for each NUMA node, NICs above GPUs, and arcs below for direct XGMI links.

use std::collections::{BTreeMap, BTreeSet};

use ringlab_input::escape_markup;

use crate::report::ranges;
use crate::{GpuReport, NicReport, Report};

const CARD_WIDTH: usize = 132;
const CARD_HEIGHT: usize = 64;
const GAP: usize = 12;
const NIC_TOP: usize = 44;
const GPU_TOP: usize = 140;
const GPU_BOTTOM: usize = GPU_TOP + CARD_HEIGHT;
/// What fits on a card. The whole text is in its tooltip.
const LINE_CHARS_MAX: usize = 20;
const STYLE: &str = "text{font:11px sans-serif;fill:#1f2933}.card text{text-anchor:middle}.first{font-weight:bold}\
    .numa{fill:#f5f7fa;stroke:#cbd2d9}.gpu rect{fill:#fde8e4;stroke:#c8402b}.nic rect{fill:#e0f0fb;stroke:#2574a9}\
    .pcie{stroke:#2574a9;stroke-width:2}.xgmi{fill:none;stroke:#c8402b;stroke-opacity:.6}";

/// The left edge of each card, and the shapes so far.
#[derive(Default)]
struct Canvas<'a> {
    packages: BTreeMap<&'a str, usize>,
    nics: Vec<(&'a NicReport, usize)>,
    shapes: Vec<String>,
    right: usize,
}

impl Report {
    /// The picture, as an SVG document.
    pub fn svg(&self) -> String {
        let mut canvas = Canvas::default();
        let nodes: BTreeSet<_> =
            self.gpus.iter().map(|gpu| gpu.numa).chain(self.nics.iter().map(|nic| nic.numa)).collect();
        nodes.into_iter().for_each(|numa| canvas.add_node(self, numa));
        canvas.add_switches(self);
        let bottom = canvas.add_arcs(self);
        let (width, height) = (canvas.right.max(600) + GAP, bottom + 3 * GAP);
        let legend = if canvas.right == 0 {
            "No GPUs and no NICs."
        } else {
            "Blue: a PCIe switch that they share. Red: direct XGMI links, wider for more of them."
        };
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\">\n\
             <title>GPUs, NICs and their links</title>\n<style>{STYLE}</style>\n\
             <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{}\n<text x=\"{GAP}\" y=\"{}\">{legend}</text>\n</svg>\n",
            canvas.shapes.join("\n"),
            height - GAP,
        )
    }
}

impl<'a> Canvas<'a> {
    fn add_node(&mut self, report: &'a Report, numa: Option<usize>) {
        let mut packages = BTreeMap::<&str, Vec<&GpuReport>>::new();
        report
            .gpus
            .iter()
            .filter(|gpu| gpu.numa == numa)
            .for_each(|gpu| packages.entry(&gpu.package).or_default().push(gpu));
        let mut nics: Vec<_> = report.nics.iter().filter(|nic| nic.numa == numa).collect();
        nics.sort_by_key(|nic| &nic.bdf);
        let (left, width) = (self.right + GAP, packages.len().max(nics.len()) * (CARD_WIDTH + GAP) + GAP);
        let label = numa.map_or_else(|| "NUMA node unknown".to_owned(), |numa| format!("NUMA node {numa}"));
        self.shapes.push(format!(
            "<rect class=\"numa\" x=\"{left}\" y=\"{GAP}\" width=\"{width}\" height=\"{GPU_BOTTOM}\" rx=\"8\"/>\
             <text x=\"{}\" y=\"32\">{label}</text>",
            left + GAP
        ));
        let slots = || (left + GAP..).step_by(CARD_WIDTH + GAP);
        for ((package, parts), x) in packages.into_iter().zip(slots()) {
            let title = format!("GPU {}", ranges(parts.iter().map(|gpu| gpu.device)));
            let [name, target] =
                [&parts[0].name, &parts[0].architecture].map(|text| text.as_deref().unwrap_or_default());
            self.add_card("gpu", (x, GPU_TOP), [&title, package, name, target]);
            self.packages.insert(package, x);
        }
        for (nic, x) in nics.into_iter().zip(slots()) {
            let kind = format!("{}{}", nic.kind, if nic.up { "" } else { ", down" });
            self.add_card(
                "nic",
                (x, NIC_TOP),
                [&nic.name, nic.bdf.as_deref().unwrap_or_default(), &kind, &nic.speed()],
            );
            self.nics.push((nic, x));
        }
        self.right = left + width;
    }

    fn add_card(&mut self, class: &str, (x, y): (usize, usize), lines: [&str; 4]) {
        let line = |(index, text): (usize, &&str)| {
            let cut = text.char_indices().nth(LINE_CHARS_MAX).map(|(end, _)| format!("{}\u{2026}", &text[..end]));
            let (text, style) =
                (escape_markup(cut.as_deref().unwrap_or(text)), if index == 0 { " class=\"first\"" } else { "" });
            format!("<text{style} x=\"{}\" y=\"{}\">{text}</text>", x + CARD_WIDTH / 2, y + 15 + 14 * index)
        };
        self.shapes.push(format!(
            "<g class=\"card {class}\"><title>{}</title>\
             <rect x=\"{x}\" y=\"{y}\" width=\"{CARD_WIDTH}\" height=\"{CARD_HEIGHT}\" rx=\"4\"/>{}</g>",
            escape_markup(&lines.join(" ")),
            lines.iter().enumerate().map(line).collect::<String>(),
        ));
    }

    fn middle(&self, gpu: &GpuReport) -> usize {
        self.packages[gpu.package.as_str()] + CARD_WIDTH / 2
    }

    fn add_switches(&mut self, report: &Report) {
        let mut lines = BTreeSet::new();
        for &(nic, x) in &self.nics {
            let near = report.gpus.iter().zip(&nic.distances).filter(|(_, far)| ["PIX", "PXB"].contains(&far.as_str()));
            lines.extend(near.map(|(gpu, _)| (x + CARD_WIDTH / 2, self.middle(gpu))));
        }
        let top = NIC_TOP + CARD_HEIGHT;
        let line =
            |(nic, gpu)| format!("<line class=\"pcie\" x1=\"{nic}\" y1=\"{top}\" x2=\"{gpu}\" y2=\"{GPU_TOP}\"/>");
        self.shapes.extend(lines.into_iter().map(line));
    }

    /// Gives the lowest point of the picture.
    fn add_arcs(&mut self, report: &Report) -> usize {
        let middles: BTreeMap<_, _> = report.gpus.iter().map(|gpu| (gpu.device, self.middle(gpu))).collect();
        let direct = report.links.iter().filter(|link| link.direct_links > 0);
        let arcs: BTreeMap<_, _> =
            direct.map(|link| ((middles[&link.from], middles[&link.to]), link.direct_links)).collect();
        let mut bottom = GPU_BOTTOM + GAP;
        for ((left, right), count) in arcs.into_iter().filter(|((left, right), _)| left < right) {
            let depth = 2 * GAP + (right - left) / 7;
            bottom = bottom.max(GPU_BOTTOM + depth);
            self.shapes.push(format!(
                "<path class=\"xgmi\" stroke-width=\"{}\" d=\"M{left} {GPU_BOTTOM}Q{} {} {right} {GPU_BOTTOM}\"/>",
                count.min(8) * 2,
                left.midpoint(right),
                GPU_BOTTOM + 2 * depth,
            ));
        }
        bottom
    }
}
