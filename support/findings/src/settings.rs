//! What the launcher asks of a rank's libraries.

use serde::{Deserialize, Serialize};

/// The variable that holds the settings, as JSON.
pub const SETTINGS_VARIABLE: &str = "RINGLAB_RUN";

/// One rank's settings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    /// The faults of the C API's functions, in their notation.
    pub faults: Vec<String>,
    /// Whether the launcher wants to know how often each function is called.
    pub counts: bool,
    /// Whether the launcher wants to hear of every operation.
    pub records: bool,
    /// Decides the delays that the library puts before operations. With no seed there are none.
    pub seed: Option<u64>,
    /// The pretend host that the rank is on.
    pub node: u8,
    /// The links that are to be cut.
    pub cuts: Vec<Cut>,
}

/// A link between two pretend hosts that goes silent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut {
    /// The two hosts.
    pub nodes: [u8; 2],
    /// The function, and the use of it at which each rank loses the link. With none the link never works.
    pub from: Option<(String, u64)>,
}

impl Settings {
    /// The settings of this process, which are the defaults unless a launcher has given others.
    pub fn read() -> Self {
        std::env::var(SETTINGS_VARIABLE).ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
    }

    /// The value for [`SETTINGS_VARIABLE`].
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("settings are plain data")
    }
}

impl std::fmt::Display for Cut {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", self.nodes[0], self.nodes[1])?;
        self.from.iter().try_for_each(|(function, nth)| write!(f, "@{function}#{nth}"))
    }
}
