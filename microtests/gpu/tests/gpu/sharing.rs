//! Ranks that share a GPU: as processes, which take turns on it, and as threads, which share its driver.

use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use ringlab_fake_machine::Event;
use ringlab_gpu::{DeviceAddress, Relay};
use ringlab_schedule::{Place, Step};

use crate::rig::{Rig, poll, recv, send, task};

/// The commands that rank 0 enqueues for steps that each receive from one peer, send to one, or do both.
fn commands(steps: &[(Option<usize>, Option<usize>)]) -> String {
    let mut rig = Rig::new(16, "");
    steps.iter().filter_map(|step| step.0).for_each(|peer| rig.connect(peer, 0, false));
    steps.iter().filter_map(|step| step.1).for_each(|peer| rig.connect(0, peer, false));
    let step = |&(recv, send): &(Option<usize>, Option<usize>)| Step {
        count: 8,
        recv,
        send,
        local: recv.is_none().then_some(Place::Output(0)),
        store: send.is_none().then_some(Place::Output(0)),
        ..Step::default()
    };
    let buffer = rig.ranks[0].buffer(&[0; 8]);
    let tasks = vec![task(steps.iter().map(step).collect(), DeviceAddress::NULL, buffer.address())];
    rig.lab.record_events();
    assert!(poll(&mut rig.ranks[0].call(tasks)).is_ready());
    let letter = |event: Event| match event.call {
        "hipStreamWaitValue64" => Some('w'),
        "hipMemcpyAsync" => Some('c'),
        "hipStreamWriteValue64" => Some('d'),
        _ => None,
    };
    let mut letters: String = rig.lab.take_events().into_iter().filter_map(letter).collect();
    // The last write is the call's mark.
    letters.pop();
    rig.ranks[0]
        .feeder
        .relay()
        .halt(ringlab_base::Error::new(ringlab_base::ErrorKind::InvalidUsage, "the test is over"));
    rig.works.turn();
    letters
}

#[test]
fn steps_of_one_kind_with_other_peers_wait_work_and_report_together() {
    let (from, to) = (|peer| (Some(peer), None), |peer| (None, Some(peer)));
    assert_eq!(commands(&[to(1), to(2), from(2), from(1), from(3), to(1)]), "ccdd wwwcccddd cd".replace(' ', ""));
    assert_eq!(commands(&[from(1), from(2), from(1)]), "wwccdd wcd".replace(' ', ""));
    assert_eq!(commands(&[from(1), from(2), (Some(3), Some(4))]), "wcd wcd wcdd".replace(' ', ""));
    let many: Vec<_> = (1..=14).map(from).collect();
    assert_eq!(commands(&many), ["w", "c", "d"].map(|letter| letter.repeat(13)).concat() + "wcd");
}

#[test]
fn a_lanes_last_move_may_be_held_back_and_enqueued_later() {
    let mut rig = Rig::new(2, "");
    let buffers = [0, 1].map(|rank| [rank as u8 + 1, 0].map(|byte| rig.ranks[rank].buffer(&[byte])));
    rig.run((0..2).map(|rank| vec![recv(1 - rank, &buffers[rank][1]), send(1 - rank, &buffers[rank][0])]).collect());
    assert_eq!([0, 1].map(|rank| rig.ranks[rank].read(&buffers[rank][1])), [[2], [1]]);
}

/// Takes a while to free, and then says whether the relay's stream has been given anything meanwhile.
struct Slow(Arc<Relay>, Sender<Option<bool>>);

impl Drop for Slow {
    fn drop(&mut self) {
        self.1.send(None).unwrap();
        std::thread::sleep(Duration::from_millis(100));
        self.1.send(Some(!self.0.has_run_out())).unwrap();
    }
}

#[test]
fn nothing_is_enqueued_while_another_thread_frees_memory() {
    let mut rig = Rig::new(2, "");
    rig.connect(0, 1, true);
    let (rank, (sender, news)) = (&mut rig.ranks[0], channel());
    let (commons, slow, buffer) = (rank.commons.clone(), Slow(rank.feeder.relay().clone(), sender), rank.buffer(&[1]));
    let freeing = std::thread::spawn(move || commons.dispose(Box::new(slow)));
    assert_eq!(news.recv(), Ok(None));
    assert!(poll(&mut rank.call(vec![send(1, &buffer)])).is_ready());
    assert_eq!(news.recv(), Ok(Some(false)));
    freeing.join().unwrap();
    rig.works.turn();
}
