//! The kinds of call.

use ringlab_schedule::Collective;

/// Which kind of call an operation is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Kind {
    Collective(Collective),
    AllToAllV,
    Barrier,
    Split,
    Transfer,
}

const OTHER_KINDS: [Kind; 4] = [Kind::AllToAllV, Kind::Barrier, Kind::Split, Kind::Transfer];

impl Kind {
    /// The collective whose schedule and settings serve this kind.
    pub(crate) fn collective(self) -> Collective {
        match self {
            Self::Collective(collective) => collective,
            Self::AllToAllV => Collective::AllToAll,
            Self::Barrier => Collective::AllReduce,
            Self::Split => Collective::AllGather,
            Self::Transfer => Collective::SendRecv,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Collective(collective) => collective.name(),
            Self::AllToAllV => "all-to-all-v",
            Self::Barrier => "barrier",
            Self::Split => "split",
            Self::Transfer => "transfer",
        }
    }

    #[inline]
    pub(crate) fn code(self) -> u8 {
        match self {
            Self::Collective(collective) => collective.code(),
            other => (Collective::ALL.len() + OTHER_KINDS.iter().take_while(|kind| **kind != other).count()) as u8,
        }
    }

    pub(crate) fn from_code(code: u8) -> Option<Self> {
        Collective::ALL.map(Self::Collective).into_iter().chain(OTHER_KINDS).nth(code.into())
    }
}
