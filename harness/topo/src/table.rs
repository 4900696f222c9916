//! The report as tables.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use comfy_table::Table;

use crate::report::ranges;
use crate::{GpuReport, LinkReport, NicReport, Report, Selection, TelemetryReport};

/// With more GPUs than this, a matrix of their links is wider than a terminal.
const MATRIX_GPUS_MAX: usize = 16;
/// The text shows this many of a GPU's fabric counters. JSON has them all.
const COUNTERS_SHOWN_MAX: usize = 2;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let header = ["GPU", "Address", "Name", "Target", "CUs", "Memory", "NUMA", "Firmware", "Fabric"];
        table(f, header.map(String::from).into(), self.gpus.iter().map(gpu_row), "No GPUs.")?;
        if !self.hidden_gpus.is_empty() {
            writeln!(f, "Hidden by the visible-device variables: {}\n", self.hidden_gpus.join(", "))?;
        }
        match self.gpus.len() {
            ..=1 => {}
            2..=MATRIX_GPUS_MAX => self.link_matrix(f)?,
            _ => self.link_lists(f)?,
        }
        self.telemetry_table(f)?;
        let header = ["NIC", "Address", "Kind", "Speed", "State", "NUMA", "Nearest GPUs"];
        table(f, header.map(String::from).into(), self.nics.iter().map(|nic| self.nic_row(nic)), "No NICs.")?;
        if !self.selected.is_empty() {
            let header = ["GPU", "Uses NIC", "GDR", "Flush", "Through GPU", "P2P allowed to"];
            table(f, header.map(String::from).into(), self.selected.iter().map(selection_row), "")?;
        }
        writeln!(f, "GPUs listed by: {}", cell(self.source.as_ref()))?;
        if self.nvml == Some(false) {
            writeln!(f, "NVML: no (it would give links and firmware)")?;
        }
        writeln!(f, "DMA-BUF: {}", yes_or_no(self.dmabuf))
    }
}

impl Report {
    fn link_matrix(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let devices = || self.gpus.iter().map(|gpu| gpu.device);
        let row = |from: usize| {
            let link = |to| self.links.iter().find(|link| (link.from, link.to) == (from, to));
            [from.to_string()].into_iter().chain(devices().map(|to| cell(link(to).map(link_word)))).collect()
        };
        let header = ["Link".to_owned()].into_iter().chain(devices().map(|device| device.to_string()));
        table(f, header.collect(), devices().map(row), "")
    }

    fn link_lists(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let row = |links: &[LinkReport]| {
            let mut peers = BTreeMap::<_, Vec<_>>::new();
            links.iter().for_each(|link| peers.entry(link_word(link)).or_default().push(link.to));
            let lists: Vec<_> = peers.into_iter().map(|(word, peers)| format!("{word} to {}", ranges(peers))).collect();
            vec![links[0].from.to_string(), lists.join("; ")]
        };
        table(f, vec!["GPU".into(), "Links".into()], self.links.chunk_by(|a, b| a.from == b.from).map(row), "")
    }

    /// Writes one row for the GPUs that have the same text, and nothing on a machine without a fabric.
    fn telemetry_table(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let text = |gpu: &GpuReport| Some((gpu.device, telemetry_text(gpu.fabric_telemetry.as_ref()?)));
        let texts: Vec<_> = self.gpus.iter().filter_map(text).collect();
        if texts.is_empty() {
            return Ok(());
        }
        let row = |same: &[(usize, String)]| vec![ranges(same.iter().map(|gpu| gpu.0)), same[0].1.clone()];
        table(f, vec!["GPU".into(), "Fabric telemetry".into()], texts.chunk_by(|a, b| a.1 == b.1).map(row), "")
    }

    fn nic_row(&self, nic: &NicReport) -> Vec<String> {
        let nearest = ["PIX", "PXB", "PHB", "SYS"].into_iter().find_map(|distance| {
            let near = self.gpus.iter().zip(&nic.distances).filter(|(_, own)| *own == distance);
            let near = ranges(near.map(|(gpu, _)| gpu.device));
            (!near.is_empty()).then(|| format!("{near} ({distance})"))
        });
        let state =
            format!("{}{}", if nic.up { "up" } else { "down" }, if nic.allowed { "" } else { ", not selected" });
        vec![
            nic.name.clone(),
            cell(nic.bdf.as_ref()),
            nic.kind.clone(),
            nic.speed(),
            state,
            cell(nic.numa),
            cell(nearest),
        ]
    }
}

fn gpu_row(gpu: &GpuReport) -> Vec<String> {
    vec![
        gpu.device.to_string(),
        gpu.bdf.clone(),
        cell(gpu.name.as_ref()),
        cell(gpu.architecture.as_ref()),
        cell(gpu.compute_units),
        cell(gpu.memory_bytes.map(|bytes| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)))),
        cell(gpu.numa),
        cell(gpu.firmware),
        cell(gpu.fabric.as_ref()),
    ]
}

fn telemetry_text(TelemetryReport { counters, error }: &TelemetryReport) -> String {
    if counters.is_empty() {
        return error.clone().unwrap_or_else(|| "no counters".to_owned());
    }
    let shown = counters.iter().take(COUNTERS_SHOWN_MAX);
    let shown = shown.map(|it| format!("{} {} {}={}", it.category, it.instance, it.name, it.value));
    let more = counters.len().saturating_sub(COUNTERS_SHOWN_MAX);
    shown.chain((more > 0).then(|| format!("and {more} more in --json"))).collect::<Vec<_>>().join(", ")
}

fn selection_row(selection: &Selection) -> Vec<String> {
    let gdr = match (selection.gdr_send, selection.gdr_receive) {
        (true, _) => "yes",
        (false, true) => "receive only",
        (false, false) => "no",
    };
    let peers = (!selection.p2p.is_empty()).then(|| ranges(selection.p2p.iter().copied()));
    vec![
        selection.device.to_string(),
        cell(selection.nic.as_ref()),
        gdr.into(),
        cell(selection.gdr_flush.map(|flushes| if selection.gdr_flush_flag { "flag" } else { yes_or_no(flushes) })),
        cell(selection.proxy),
        cell(peers),
    ]
}

/// `xgmi*2` is two direct links, and a bare `xgmi` a route with none.
fn link_word(link: &LinkReport) -> String {
    if link.direct_links == 0 { link.kind.clone() } else { format!("{}*{}", link.kind, link.direct_links) }
}

fn yes_or_no(value: bool) -> &'static str {
    if value { "yes" } else { "no" }
}

fn cell(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// Writes a table and a blank line. Names come from files, so their control characters are replaced.
fn table(
    f: &mut Formatter<'_>,
    header: Vec<String>,
    rows: impl Iterator<Item = Vec<String>>,
    empty: &str,
) -> fmt::Result {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.map(|row| row.into_iter().map(|text| text.replace(char::is_control, "\u{fffd}"))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    writeln!(f, "{}\n", if table.is_empty() { empty.to_owned() } else { table.trim_fmt() })
}
