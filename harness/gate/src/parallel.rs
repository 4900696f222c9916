//! Work that is shared out among threads.

use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::thread;

use crate::stop::Result;

/// How many things to run at once: `asked`, or one for each core.
pub(crate) fn workers(asked: Option<NonZeroUsize>) -> usize {
    asked.or_else(|| thread::available_parallelism().ok()).map_or(1, usize::from)
}

/// Applies `work` to each item on up to `workers` threads, and gives the results in the items' order.
///
/// Items start in their order too, and none starts after an error.
pub(crate) fn map<'a, T: Sync, R: Send>(
    workers: usize,
    items: &'a [T],
    work: impl Fn(&'a T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let queue = Mutex::new(items.iter().enumerate());
    let pending = || std::iter::from_fn(|| queue.lock().expect("taking an item cannot panic").next());
    let worker = || {
        let done = pending().map(|(position, item)| Ok((position, work(item)?)));
        done.collect::<Result<Vec<_>>>().inspect_err(|_| pending().for_each(drop))
    };
    let shares = thread::scope(|scope| {
        let threads: Vec<_> = (0..workers.min(items.len())).map(|_| scope.spawn(worker)).collect();
        let shares = threads.into_iter().map(|own| own.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        shares.collect::<Result<Vec<_>>>()
    })?;
    let mut results: Vec<_> = shares.into_iter().flatten().collect();
    results.sort_by_key(|&(position, _)| position);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
