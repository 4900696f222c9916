//! A thread that runs one communicator's jobs in order, for a front end whose calls return at once.

use std::sync::mpsc::{Sender, channel};

use parking_lot::Mutex;
use ringlab_comm::{Error, Result};

type Job = Box<dyn FnOnce() + Send>;

/// The thread starts with the first job, and ends when this is dropped.
#[derive(Default)]
pub(crate) struct Background(Mutex<Option<Sender<Job>>>);

impl Background {
    pub(crate) fn push(&self, job: impl FnOnce() + Send + 'static) -> Result<()> {
        let mut sender = self.0.lock();
        if sender.is_none() {
            let (made, jobs) = channel::<Job>();
            let thread = std::thread::Builder::new().name("ringlab-queue".to_owned());
            thread
                .spawn(|| jobs.into_iter().for_each(|job| job()))
                .map_err(|error| Error::system("starting a thread", error))?;
            *sender = Some(made);
        }
        sender
            .iter()
            .zip([Box::new(job)])
            .try_for_each(|(sender, job)| sender.send(job))
            .map_err(|error| Error::system("queueing a call", error))
    }
}
