//! `NCCL_TOPO_DUMP_FILE`: the topology, in the form that `NCCL_TOPO_FILE` takes.

use std::collections::BTreeMap;
use std::path::Path;

use ringlab_base::Context;

use crate::{DUMP_FILE, DUMP_RANK, LinkKind, Place, Topology};

/// The children of an XML element, keyed by their start tags without the brackets.
#[derive(Default)]
struct Element(BTreeMap<String, Element>);

impl Element {
    fn child(&mut self, tag: String) -> &mut Self {
        self.0.entry(tag).or_default()
    }

    /// The element of a device, below those of its CPU and its switches.
    fn device(&mut self, place: &Place, class: &str) -> &mut Self {
        let cpu = self.child(format!(r#"cpu numaid="{}""#, place.numa.map_or(-1, |numa| numa as i64)));
        // The root port comes first, and then each switch's port above and its port below.
        let switches = place.upstream.iter().skip(1).step_by(2);
        let parent =
            switches.fold(cpu, |above, switch| above.child(format!(r#"pci busid="{switch}" class="0x060400""#)));
        parent.child(format!(r#"pci busid="{}" class="{class}""#, place.address))
    }

    fn write(&self, depth: usize, text: &mut String) {
        let indent = "  ".repeat(depth);
        for (tag, inside) in &self.0 {
            *text += &format!("{indent}<{tag}{}>\n", if inside.0.is_empty() { "/" } else { "" });
            inside.write(depth + 1, text);
            if !inside.0.is_empty() {
                *text += &format!("{indent}</{}>\n", tag.split(' ').next().unwrap_or_default());
            }
        }
    }
}

impl Topology {
    /// Writes the topology that `discover` gives, if the settings ask that of this rank.
    pub fn dump_for<'a>(context: &Context, rank: usize, discover: impl FnOnce() -> &'a Self) {
        let Some(path) = context.text(&DUMP_FILE).filter(|_| context.integer(&DUMP_RANK) == rank as i64) else {
            return;
        };
        if let Err(error) = context.os().files.write(Path::new(&path), discover().to_xml().as_bytes()) {
            context.log().error(format_args!("{}={path} is not written: {error}", DUMP_FILE.name()));
        }
    }

    fn to_xml(&self) -> String {
        let (mut document, mut text) = (Element::default(), String::new());
        let system = document.child(r#"system version="2""#.to_owned());
        for (gpu, place) in (0..self.gpus().len()).filter_map(|gpu| Some((gpu, self.place(gpu)?))) {
            let place = Place { address: self.gpus()[gpu].address, ..place.clone() };
            let gdr = u8::from(self.allows_gdr(gpu));
            let element = system.device(&place, "0x120000").child(format!(r#"gpu dev="{gpu}" gdr="{gdr}""#));
            for (peer, link) in (0..self.gpus().len()).map(|peer| (&self.gpus()[peer], self.link(gpu, peer))) {
                if (link.kind, link.hops) == (LinkKind::Xgmi, 1) {
                    element
                        .child(format!(r#"xgmi target="{}" count="{}" tclass="0x120000""#, peer.address, link.count));
                }
            }
        }
        for (nic, place) in self.nics().iter().filter_map(|nic| Some((nic, nic.place.as_ref()?))) {
            let name = nic.name.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;");
            let speed = nic.speed_mbps.map(|speed| format!(r#" speed="{speed}""#)).unwrap_or_default();
            system.device(place, "0x020000").child("nic".to_owned()).child(format!(r#"net name="{name}"{speed}"#));
        }
        document.write(0, &mut text);
        text
    }
}
