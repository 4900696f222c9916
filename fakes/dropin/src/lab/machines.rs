//! The machines that labs are opened on. A suite uses a few machines many times, so the latest are kept parsed.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use ringlab_fake_machine::Machine;
use ringlab_input::Invalid;

use crate::session;

const KEPT_MAX: usize = 16;
/// Stands for the machine of the run that started the process, or else for the default preset.
const DEFAULT: &str = "default";

/// A machine's name or path, and the text that describes it. A preset has no text.
type Source = (Vec<u8>, Vec<u8>);

/// A preset, or a file as it is now.
pub(super) fn named(name: &OsStr) -> Result<Arc<Machine>, Invalid> {
    let source = |text| (name.as_encoded_bytes().to_vec(), text);
    if name == DEFAULT {
        let of_run = session::fakes().map(|fakes| fakes.process.lab().machine().clone());
        return of_run.map_or_else(|| kept(source(Vec::new()), || Ok(Machine::default())), Ok);
    }
    // `load` refuses a file that is large or is no plain file, and says why.
    let is_small_file = Path::new(name).metadata().map(|file| file.is_file() && file.len() < 1 << 20);
    match is_small_file {
        Ok(true) => kept(source(std::fs::read(name).unwrap_or_default()), || Machine::load(name)),
        Err(_) if Machine::preset_names().any(|preset| name == preset) => {
            kept(source(Vec::new()), || Machine::load(name))
        }
        _ => Machine::load(name).map(Arc::new),
    }
}

/// The machine that the text of a machine file describes.
pub(super) fn described(text: &str) -> Result<Arc<Machine>, Invalid> {
    kept((Vec::new(), text.into()), || Machine::from_yaml(text, "the machine"))
}

fn kept(source: Source, load: impl FnOnce() -> Result<Machine, Invalid>) -> Result<Arc<Machine>, Invalid> {
    static KEPT: Mutex<VecDeque<(Source, Arc<Machine>)>> = Mutex::new(VecDeque::new());
    let mut kept = KEPT.lock();
    let found = kept.iter().position(|(own, _)| *own == source).and_then(|position| kept.remove(position));
    let machine = found.map_or_else(|| load().map(Arc::new), |(_, machine)| Ok(machine))?;
    kept.push_front((source, machine.clone()));
    kept.truncate(KEPT_MAX);
    Ok(machine)
}
