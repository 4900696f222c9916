//! Ranks that are threads, and so share a GPU's driver.

use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use ringlab_gpu::Relay;

use crate::fixture::{Fixture, poll, send};

/// Takes a while to free, and then says whether the relay's stream has been given anything meanwhile.
struct Slow(Arc<Relay>, Sender<Option<bool>>);

impl Drop for Slow {
    fn drop(&mut self) {
        self.1.send(None).unwrap();
        std::thread::sleep(Duration::from_millis(100));
        self.1.send(Some(!self.0.is_drained())).unwrap();
    }
}

#[test]
fn nothing_is_enqueued_while_another_thread_frees_memory() {
    let mut fixture = Fixture::new(2, "");
    fixture.connect(0, 1, true);
    let (rank, (sender, news)) = (&mut fixture.ranks[0], channel());
    let (resources, slow, buffer) =
        (rank.resources.clone(), Slow(rank.writer.relay().clone(), sender), rank.buffer(&[1]));
    let freeing = std::thread::spawn(move || resources.dispose(Box::new(slow)));
    assert_eq!(news.recv(), Ok(None));
    assert!(poll(&mut rank.call(vec![send(1, &buffer)])).is_ready());
    assert_eq!(news.recv(), Ok(Some(false)));
    freeing.join().unwrap();
    fixture.progress.access();
}
