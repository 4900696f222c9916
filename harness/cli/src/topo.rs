//! `ringlab topo`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use ringlab_base::os::Os;
use ringlab_fake_machine::Machine;
use ringlab_input::write_atomically;
use ringlab_topo_command::Discovery;

/// Show the GPUs, links and NICs that the core discovers
#[derive(clap::Args)]
#[command(after_help = format!("\
Presets: {}

Examples:
  ringlab topo --machine mi250x-8 --svg mi250x.svg
  ringlab topo --capture my-machine.yaml
  ROCR_VISIBLE_DEVICES=4,5 ringlab topo --sysroot copied-tree --json",
    Machine::preset_names().collect::<Vec<_>>().join(", ")))]
pub(crate) struct Args {
    /// Look at a fake machine, a preset, a YAML file or topology XML, in place of this one
    #[arg(long, value_name = "M", conflicts_with = "sysroot")]
    machine: Option<OsString>,
    /// Read sys, proc, boot, usr, lib and dev under DIR, and load no vendor library
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
    /// Also draw a picture
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Also write a machine file on which discovery gives the same
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,
}

pub(crate) fn run(args: Args, json: bool) -> crate::Outcome {
    let discovery = match (args.machine, args.sysroot) {
        (Some(machine), _) => Discovery::of_machine(Machine::load(machine)?, Os::real()),
        (None, Some(root)) => Discovery::of_sysroot(&root, Os::real())?,
        (None, None) => Discovery::of_host(Os::real()),
    };
    discovery.use_topology_files()?;
    let report = discovery.report();
    if let Some(path) = args.capture {
        write_atomically(path, discovery.capture()?.to_yaml())?;
    }
    if let Some(path) = args.svg {
        write_atomically(path, report.svg())?;
    }
    let text = if json { serde_json::to_string_pretty(&report)? } else { report.to_string() };
    crate::print(text.trim_end());
    Ok(ExitCode::SUCCESS)
}
