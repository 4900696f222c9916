//! The small crate, `linked.rs`, through which a unit asks which of its mutants is on.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::private_build::hash;
use crate::process;
use crate::stop::{AtPath, Result};

const SOURCE: &str = include_str!("linked.rs");
pub(super) const CRATE: &str = "ringlab_switch";
/// Holds the number of the mutant that is on.
pub(in crate::mutants) const ACTIVE: &str = "RINGLAB_MUTANT";
/// Names a file with a byte for each mutant, which is set when a test reaches the mutant's switch.
pub(in crate::mutants) const REACHED: &str = "RINGLAB_MUTANTS_REACHED";

/// Builds the crate under `parent` with the compiler of the workspace at `root`, and gives the flags that offer it.
pub(super) fn build(root: &Path, parent: &Path) -> Result<Vec<String>> {
    let rustc = || {
        let mut command = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
        command.current_dir(root);
        command
    };
    let folder = parent.join(format!("switch-{:016x}", hash((SOURCE, process::stdout_of(rustc().arg("-vV"))?))));
    let (source, library) = (folder.join(format!("{CRATE}.rs")), folder.join(format!("lib{CRATE}.rlib")));
    if !library.exists() {
        fs::create_dir_all(&folder).and_then(|()| fs::write(&source, SOURCE)).at(&source)?;
        let mut build = rustc();
        // One code unit keeps the set-up with the code that needs it. Telling compile time from run time is unstable.
        build.args(["--edition=2024", "--crate-type=rlib", "-O", "-Ccodegen-units=1"]).env("RUSTC_BOOTSTRAP", CRATE);
        process::stdout_of(build.args(["--crate-name", CRATE, "-o"]).arg(&library).arg(&source))?;
    }
    Ok(vec![format!("--extern={CRATE}={}", library.display()), format!("-Ldependency={}", folder.display())])
}
