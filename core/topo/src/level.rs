//! The syntax of `NCCL_NET_GDR_LEVEL` and `NCCL_P2P_LEVEL`.

use ringlab_base::Context;
use ringlab_base::log::{Level, Subsystem};
use ringlab_base::params::Param;

use crate::Distance;

/// How far two devices are from each other. Nearer is less.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PathType {
    /// Nearer than any two devices are.
    Loc,
    /// A direct link between GPUs.
    Nvl,
    /// Such links, through another GPU.
    Nvb,
    Pci(Distance),
}

impl PathType {
    /// Reads a level. The name of a distance that no devices have here counts as the next nearer distance.
    pub(crate) fn read(context: &Context, param: &Param, default: Distance) -> Self {
        let Some(setting) = context.sources().find(param) else { return Self::Pci(default) };
        let number =
            setting.value.starts_with(|first: char| first.is_ascii_digit()).then(|| setting.integer(i64::MAX).0);
        match (setting.value.to_ascii_uppercase().as_str(), number) {
            ("LOC", _) | (_, Some(0)) => Self::Loc,
            ("XGMI" | "NVL", _) => Self::Nvl,
            ("NVB" | "C2C", _) => Self::Nvb,
            ("PIX", _) | (_, Some(1)) => Self::Pci(Distance::Pix),
            ("PXB" | "P2C" | "PXN", _) | (_, Some(2)) => Self::Pci(Distance::Pxb),
            ("PHB", _) | (_, Some(3)) => Self::Pci(Distance::Phb),
            ("SYS", _) | (_, Some(_)) => Self::Pci(Distance::Sys),
            _ => {
                let (name, text) = (param.name(), &setting.value);
                let line = format_args!("{name}={text} is not LOC, PIX, PXB, PHB, SYS or a number; using {default}");
                context.log().write(Level::Attention, Subsystem::Env, line);
                Self::Pci(default)
            }
        }
    }
}
