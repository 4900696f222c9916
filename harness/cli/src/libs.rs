//! `ringlab libs`.

use std::error::Error;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

/// Print the folder of the shared libraries
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cc main.c -I\"$(ringlab libs --include)\" -L\"$(ringlab libs)\" -lnccl")]
pub(crate) struct Args {
    /// Print the folder of the headers instead
    #[arg(long)]
    include: bool,
}

/// The unpacked files.
pub(crate) struct Folders {
    pub(crate) lib: PathBuf,
    include: PathBuf,
}

pub(crate) fn run(args: Args, json: bool) -> crate::Outcome {
    let Folders { lib, include } = unpack()?;
    let line = if json {
        serde_json::json!({ "lib": lib.to_string_lossy(), "include": include.to_string_lossy() }).to_string().into()
    } else {
        if args.include { include } else { lib }.into_os_string()
    };
    std::io::stdout().write_all(&[line.as_encoded_bytes(), b"\n"].concat())?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(feature = "libs")]
pub(crate) fn unpack() -> Result<Folders, Box<dyn Error>> {
    let installation = ringlab_libs::unpack()?;
    Ok(Folders { lib: installation.lib(), include: installation.include() })
}

#[cfg(not(feature = "libs"))]
pub(crate) fn unpack() -> Result<Folders, Box<dyn Error>> {
    Err("this ringlab was built without its `libs` feature, and carries no libraries".into())
}
