//! The options that describe the fake machine.

use std::ffi::OsString;

use ringlab_fake_machine::Machine;
use ringlab_input::{Invalid, pick};
use ringlab_run::Presentation;

const PRESENTATIONS: [(&str, Presentation); 3] =
    [("auto", Presentation::Auto), ("namespace", Presentation::Namespace), ("preload", Presentation::Preload)];
const AMD_SMI_RELEASES: [(&str, u32); 2] = [("26", 26), ("27", 27)];

#[derive(clap::Args)]
#[group(id = "fake")]
#[command(next_help_heading = "Fake machine")]
pub(super) struct Args {
    /// Run on a fake machine: a preset or a YAML file
    #[arg(long, value_name = "M")]
    pub(super) machine: Option<OsString>,
    /// The release of amd_smi whose layouts the program expects: 26 (ROCm 7.0) or 27
    #[arg(long, value_name = "RELEASE", requires = "machine", value_parser = |text: &str| pick("release", text, AMD_SMI_RELEASES))]
    amd_smi: Option<u32>,
    /// How the program comes to see the machine's files: namespace, preload, or auto for the first that works
    #[arg(long, value_name = "HOW", requires = "machine", value_parser = |text: &str| pick("way", text, PRESENTATIONS))]
    pub(super) files: Option<Presentation>,
}

impl Args {
    pub(super) fn machine(&self) -> Result<Option<Machine>, Invalid> {
        let mut machine = self.machine.as_ref().map(Machine::load).transpose()?;
        if let Some((machine, release)) = machine.as_mut().zip(self.amd_smi) {
            let version = &mut machine.software.amd_smi.version;
            *version = if version[0] == release { *version } else { [release, 0, 0] };
        }
        Ok(machine)
    }

    /// The options that give another run the same machine.
    pub(super) fn words(&self) -> Vec<OsString> {
        let files = PRESENTATIONS.iter().find(|&&(_, way)| Some(way) == self.files).map(|(name, _)| name.into());
        let release = self.amd_smi.map(|release| release.to_string().into());
        let options = [("--machine", self.machine.clone()), ("--amd-smi", release), ("--files", files)];
        options.into_iter().filter_map(|(name, value)| Some([name.into(), value?])).flatten().collect()
    }
}
