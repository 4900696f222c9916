//! Links between GPUs.

use std::fmt;

/// What joins two GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkKind {
    /// They are one device.
    Internal,
    /// PCI Express.
    Pcie,
    /// Infinity Fabric.
    Xgmi,
    /// The backend cannot tell.
    Unknown,
}

impl fmt::Display for LinkKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Internal => "internal",
            Self::Pcie => "pcie",
            Self::Xgmi => "xgmi",
            Self::Unknown => "unknown",
        })
    }
}

/// The link from one GPU to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// What joins the two GPUs.
    pub kind: LinkKind,
    /// The hop count, which is a class and not a distance. 1 is a direct link, or for the library any XGMI route.
    pub hops: u64,
    /// How many links run side by side; at least 1.
    pub count: u64,
    /// The driver's distance, or 0 if it is not known.
    pub weight: u64,
    /// The bandwidth of one link and of all, in MB/s. 0 if there is no direct link, or it is not known.
    pub bandwidth: (u64, u64),
}

impl Link {
    /// A link of which nothing is known.
    pub const UNKNOWN: Self = Self { kind: LinkKind::Unknown, hops: 2, count: 1, weight: 0, bandwidth: (0, 0) };

    /// Sets `count` to the number of parallel links that make up the bandwidth.
    pub(crate) fn counted(self) -> Self {
        let (one, all) = self.bandwidth;
        Self { count: all.checked_div(one).unwrap_or(1).max(1), ..self }
    }
}
