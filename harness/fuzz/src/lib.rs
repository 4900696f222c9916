//! What must hold of each parser on any input. libFuzzer and the seeded property tests run the same checks.

mod files;
mod messages;
mod notations;

pub use files::{MACHINES, SCENARIOS, SETTINGS, SYSFS};
pub use messages::MESSAGES;
pub use notations::{FAULTS, FILTERS, PCI, QUANTITIES};

/// One parser, or one family of them.
pub struct Target {
    check: fn(&[u8]),
    samples: fn() -> Vec<Vec<u8>>,
}

impl Target {
    /// Gives the parser an input.
    ///
    /// # Panics
    /// If the parser does, or if what it makes of the input is wrong.
    pub fn check(&self, input: &[u8]) {
        (self.check)(input);
    }

    /// Good inputs, to start from.
    pub fn samples(&self) -> Vec<Vec<u8>> {
        (self.samples)()
    }

    /// Writes the samples into the folder that `RINGLAB_FUZZ_CORPUS` names, if that is set.
    ///
    /// # Panics
    /// If the samples cannot be written.
    pub fn seed(&self) {
        let Some(folder) = std::env::var_os("RINGLAB_FUZZ_CORPUS").map(std::path::PathBuf::from) else { return };
        for (number, sample) in self.samples().into_iter().enumerate() {
            ringlab_input::write_atomically(folder.join(format!("sample-{number}")), sample).expect("a corpus");
        }
    }
}

fn bytes_of(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}
