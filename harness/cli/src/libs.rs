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
    /// Print the folder of the CMake package instead, for ringlab_DIR
    #[arg(long, conflicts_with_all = ["include", "collectives", "nccl"])]
    cmake: bool,
    /// Print the folder of ringlab-lab.pc instead, for PKG_CONFIG_PATH
    #[arg(long, conflicts_with_all = ["include", "collectives", "cmake", "nccl"])]
    pkg_config: bool,
    /// The release of NCCL that the libraries and headers are. 2.28 comes without the fake ROCm
    #[arg(long, value_name = "RELEASE", default_value = "2.32")]
    nccl: Release,
}

/// A release of NCCL that there are libraries for.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Release {
    #[value(name = "2.28")]
    V2_28,
    #[value(name = "2.32")]
    V2_32,
}

/// The unpacked files.
pub(crate) struct Folders {
    pub(crate) root: PathBuf,
    /// The part of `root` that is for the chosen release.
    pub(crate) release: PathBuf,
    pub(crate) collectives: PathBuf,
    lib: PathBuf,
    include: PathBuf,
}

pub(crate) fn run(args: Args, json: bool) -> crate::Outcome {
    let Folders { root, lib, collectives, include, .. } = unpack(args.nccl)?;
    let (cmake, pkg_config) = (root.join("cmake"), root.join("pkgconfig"));
    let line = if json {
        let all = [
            ("lib", lib),
            ("collectives", collectives),
            ("include", include),
            ("cmake", cmake),
            ("pkg_config", pkg_config),
        ];
        serde_json::Value::from_iter(all.map(|(key, folder)| (key, folder.display().to_string()))).to_string().into()
    } else {
        let choices = [
            (args.collectives, collectives),
            (args.include, include),
            (args.cmake, cmake),
            (args.pkg_config, pkg_config),
        ];
        choices.into_iter().find_map(|(is_chosen, folder)| is_chosen.then_some(folder)).unwrap_or(lib).into_os_string()
    };
    std::io::stdout().write_all(&[line.as_encoded_bytes(), b"\n"].concat())?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn unpack(release: Release) -> Result<Folders, Box<dyn Error>> {
    let whole = ringlab_libs::unpack()?;
    let root = whole.root().to_owned();
    let part = if release == Release::V2_28 { whole.nccl_2_28() } else { whole };
    let collectives = if release == Release::V2_28 { part.lib() } else { part.collectives() };
    Ok(Folders { root, release: part.root().to_owned(), collectives, lib: part.lib(), include: part.include() })
}
