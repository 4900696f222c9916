//! The options that describe the fake machine and its faults.

use std::error::Error;
use std::ffi::OsString;
use std::process::ExitCode;

use ringlab_fake_dropin::calls;
use ringlab_fake_machine::{Fault, Machine};
use ringlab_input::{Invalid, pick, quoted};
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
    machine: Option<OsString>,
    /// Fail a call of its libraries: CALL[@RANK][#N[+]]=EFFECT
    #[arg(long = "fault", value_name = "F", requires = "machine")]
    faults: Vec<String>,
    /// Run once for each call that the program makes, with the first use of that call failing
    #[arg(long, requires = "machine")]
    pub(super) sweep: bool,
    /// Count a leak, a misuse or a call that is not modelled as a failure
    #[arg(long, requires = "machine", conflicts_with = "sweep")]
    pub(super) strict: bool,
    /// The release of amd_smi whose layouts the program expects: 26 (ROCm 7.0) or 27
    #[arg(long, value_name = "RELEASE", requires = "machine", value_parser = |text: &str| pick("release", text, AMD_SMI_RELEASES))]
    amd_smi: Option<u32>,
    /// How the program comes to see the machine's files: namespace, preload, or auto for the first that works
    #[arg(long, value_name = "HOW", requires = "machine", value_parser = |text: &str| pick("way", text, PRESENTATIONS))]
    pub(super) files: Option<Presentation>,
    /// Name every call that can be failed
    #[arg(long)]
    pub(super) list: bool,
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

    pub(super) fn faults(&self, ranks: Option<u16>) -> Result<Vec<Fault>, Box<dyn Error>> {
        let parse = |text: &String| {
            let fault = Fault::parse(text, calls()).map_err(|invalid| {
                match Fault::parse(text, ringlab_fake_cluster::calls()) {
                    Ok(fault) => format!("fault {}: only `ringlab sim` can fail {}", quoted(text), fault.call.name()),
                    Err(_) => invalid.to_string(),
                }
            })?;
            match fault.rank.zip(ranks).filter(|&(rank, ranks)| rank >= ranks.into()) {
                Some((rank, ranks)) => {
                    Err(format!("fault {}: there is no rank {rank} among {ranks}", quoted(text)).into())
                }
                None => Ok(fault),
            }
        };
        self.faults.iter().map(parse).collect()
    }

    /// The options that give another run the same machine, without faults.
    pub(super) fn words(&self) -> Vec<OsString> {
        let files = PRESENTATIONS.iter().find(|&&(_, way)| Some(way) == self.files).map(|(name, _)| name.into());
        let release = self.amd_smi.map(|release| release.to_string().into());
        let options = [("--machine", self.machine.clone()), ("--amd-smi", release), ("--files", files)];
        options.into_iter().filter_map(|(name, value)| Some([name.into(), value?])).flatten().collect()
    }
}

pub(super) fn list(json: bool) -> crate::Outcome {
    let names: Vec<_> = calls().iter().map(|call| call.name()).collect();
    crate::print(if json { serde_json::json!({ "calls": names }).to_string() } else { names.join("\n") });
    Ok(ExitCode::SUCCESS)
}
