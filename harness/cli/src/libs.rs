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
    /// Print a folder without the fake ROCm instead, for use beside a real one
    #[arg(long, conflicts_with = "include")]
    collectives: bool,
}

/// The unpacked files.
pub(crate) struct Folders {
    pub(crate) root: PathBuf,
    pub(crate) collectives: PathBuf,
    lib: PathBuf,
    include: PathBuf,
}

pub(crate) fn run(args: Args, json: bool) -> crate::Outcome {
    let Folders { lib, collectives, include, .. } = unpack()?;
    let line = if json {
        let [lib, collectives, include] = [&lib, &collectives, &include].map(|folder| folder.to_string_lossy());
        serde_json::json!({ "lib": lib, "collectives": collectives, "include": include }).to_string().into()
    } else if args.collectives {
        collectives.into_os_string()
    } else {
        if args.include { include } else { lib }.into_os_string()
    };
    std::io::stdout().write_all(&[line.as_encoded_bytes(), b"\n"].concat())?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(feature = "libs")]
pub(crate) fn unpack() -> Result<Folders, Box<dyn Error>> {
    let installation = ringlab_libs::unpack()?;
    let (root, collectives) = (installation.root().to_owned(), installation.collectives());
    Ok(Folders { root, collectives, lib: installation.lib(), include: installation.include() })
}

#[cfg(not(feature = "libs"))]
pub(crate) fn unpack() -> Result<Folders, Box<dyn Error>> {
    Err("this ringlab was built without its `libs` feature, and carries no libraries".into())
}
