//! `ringlab completions` and `ringlab manual`, which are both made from the definition of the command line.

use std::path::PathBuf;
use std::process::ExitCode;

use clap_complete::Shell;
use clap_mangen::Man;
use ringlab_input::write_atomically;

/// Print the script that completes ringlab's commands in a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ringlab completions bash > ringlab.bash && source ringlab.bash")]
pub(crate) struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

/// Write the manual pages, one for each command
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ringlab manual ~/.local/share/man/man1")]
pub(crate) struct Manual {
    /// Where they go; it is made if need be
    folder: PathBuf,
}

pub(crate) fn completions(args: Completions, mut command: clap::Command, json: bool) -> crate::Outcome {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "ringlab", &mut script);
    let script = String::from_utf8(script)?;
    crate::print(if json { serde_json::json!({ "script": script }).to_string() } else { script });
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn manual(args: Manual, command: clap::Command, json: bool) -> crate::Outcome {
    let folder = args.folder;
    std::fs::create_dir_all(&folder).map_err(|error| format!("cannot make {}: {error}", folder.display()))?;
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let mut pages = Vec::new();
    for command in [&command].into_iter().chain(command.get_subcommands().filter(|command| !command.is_hide_set())) {
        let page = Man::new(command.clone()).source(concat!("ringlab ", env!("CARGO_PKG_VERSION")));
        let (path, mut text) = (folder.join(page.get_filename()), Vec::new());
        page.render(&mut text)?;
        write_atomically(&path, text)?;
        pages.push(path.to_string_lossy().into_owned());
    }
    crate::print(if json { serde_json::json!({ "pages": pages }).to_string() } else { pages.join("\n") });
    Ok(ExitCode::SUCCESS)
}
