//! `ringlab bench`.

#[derive(clap::Args)]
pub(crate) struct Args {}

pub(crate) fn run(_args: Args, _json: bool) -> crate::Outcome {
    Err("this build has no bench command".into())
}
