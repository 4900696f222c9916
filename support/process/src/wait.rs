//! Waiting on several descriptors.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Waits until a descriptor is ready, a signal comes or the deadline passes, and says which are ready.
pub fn wait_for<'a>(
    descriptors: impl IntoIterator<Item = Option<BorrowedFd<'a>>>,
    deadline: Option<Instant>,
) -> Vec<bool> {
    let descriptors: Vec<_> = descriptors.into_iter().collect();
    let mut watched: Vec<_> =
        descriptors.iter().flatten().map(|&each| PollFd::from_borrowed_fd(each, PollFlags::IN)).collect();
    let timeout = deadline.and_then(|end| Timespec::try_from(end.saturating_duration_since(Instant::now())).ok());
    // After an error none is ready, and the caller asks again.
    let _ = poll(&mut watched, timeout.as_ref());
    let mut ready = watched.iter().map(|watched| !watched.revents().is_empty());
    descriptors.iter().map(|descriptor| descriptor.is_some() && ready.next() == Some(true)).collect()
}
