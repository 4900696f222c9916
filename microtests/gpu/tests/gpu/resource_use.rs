//! Checks that a program asks no more of its ports and of the GPU than it needs.

use std::sync::{Arc, Mutex};

use ringlab_base::Result;
use ringlab_gpu::{ConnectionId, DeviceAddress, Mark, Port, SlotAccess, Task, Word, intra_node};
use ringlab_reduce::{DataType, ReduceOp};
use ringlab_schedule::{Place, Step};

use crate::fixture::{Fixture, pattern, poll, ports, recv, send, task};

type Planned = Arc<Mutex<Vec<(usize, Option<DeviceAddress>)>>>;

/// Notes each message that is planned, and sends one of them each time that it is asked.
struct Recorder {
    word: Word,
    slot: DeviceAddress,
    planned: Planned,
    sent: usize,
}

impl Port for Recorder {
    fn capacity_bytes(&self) -> usize {
        256
    }

    fn plan(&mut self, _: [u64; 2], bytes: usize, user: Option<DeviceAddress>) -> Result<SlotAccess> {
        self.planned.lock().unwrap().push((bytes, user));
        let done = Mark { word: self.word.handle(), value: 1 };
        Ok(SlotAccess { announce: None, waits: [None; 2], address: self.slot, done, settle: None })
    }

    fn progress(&mut self) -> Result<bool> {
        self.sent += 1;
        Ok(true)
    }

    fn is_idle(&self) -> bool {
        self.sent == self.planned.lock().unwrap().len()
    }

    fn abort(&mut self) {}
}

/// One rank that has enqueued and run a task of steps that send these counts to rank 1, and what it planned.
fn sending(counts: &[usize], is_p2p: bool) -> (Fixture, Vec<(usize, Option<DeviceAddress>)>) {
    let (mut fixture, planned) = (Fixture::new(1, ""), Planned::default());
    let rank = &mut fixture.ranks[0];
    let (from, slot, word) = (rank.buffer(&[0; 512]), rank.buffer(&[0; 256]), rank.gpu.allocate_word().unwrap());
    let port = Recorder { word, slot: slot.address(), planned: planned.clone(), sent: 0 };
    rank.writer.relay().connect(ConnectionId { receives: false, is_p2p, peer: 1 }, Box::new(port));
    let step = |&count| Step { count, local: Some(Place::Input(0)), send: Some(1), ..Step::default() };
    let steps = counts.iter().map(step).collect();
    let sends = Task { is_p2p, ..task(steps, from.address(), DeviceAddress::NULL) };
    assert!(poll(&mut rank.call(vec![sends])).map(Result::unwrap).is_ready());
    rank.fake().settle();
    let planned = planned.lock().unwrap().clone();
    (fixture, planned)
}

#[test]
fn a_step_that_fills_its_last_slot_sends_nothing_after_it() {
    assert_eq!(sending(&[512, 256], false).1, [(256, None); 3]);
}

#[test]
fn an_empty_message_names_no_buffer_and_launches_nothing() {
    let (fixture, planned) = sending(&[0], true);
    assert_eq!(planned, [(0, None)]);
    assert_eq!(fixture.lab.calls(0).get("hipModuleLaunchKernel"), None);
}

#[test]
fn a_task_that_needs_no_scratch_allocates_none() {
    // The test's own two buffers.
    let idle = Fixture::new(1, "").lab.calls(0).get("hipMalloc").copied().unwrap_or(0);
    assert_eq!(sending(&[8], false).0.lab.calls(0)["hipMalloc"], idle + 2);
}

#[test]
fn a_relay_is_busy_and_awaits_the_peer_until_its_ports_have_sent_everything() {
    let (fixture, _) = sending(&[512], true);
    let relay = fixture.ranks[0].writer.relay();
    let access = || {
        let mut awaited = Vec::new();
        (relay.is_idle(), relay.progress(|peer| awaited.push(peer)).unwrap(), awaited)
    };
    assert_eq!([access(), access(), access()], [(false, true, vec![1]), (false, true, vec![]), (true, false, vec![])]);
}

#[test]
fn what_a_feeder_keeps_goes_with_it() {
    let (mut fixture, kept) = (Fixture::new(1, ""), Arc::new(()));
    fixture.ranks[0].writer.keep(Box::new(kept.clone()));
    assert_eq!(Arc::strong_count(&kept), 2);
    fixture.assert_clean();
    assert_eq!(Arc::strong_count(&kept), 1);
}

#[test]
fn a_segment_is_little_more_than_its_eight_pieces() {
    assert_eq!(intra_node::segment_bytes() / 65_536, 8);
}

#[test]
fn an_average_of_floats_that_is_only_passed_on_is_not_divided_as_bytes() {
    let mut fixture = Fixture::new(2, "");
    // From the ninth message on a slot is reused, and the kernel moves the data as bytes.
    let data = pattern(2560, 1);
    let (from, to) = (fixture.ranks[0].buffer(&data), fixture.ranks[1].buffer(&[0; 2560]));
    let mut average = Task { datatype: DataType::F32, op: ReduceOp::Avg, ..send(1, &from) };
    (average.steps[0].count, average.steps[0].finishes) = (640, true);
    fixture.run(vec![vec![average], vec![recv(0, &to)]]);
    assert_eq!((fixture.ranks[1].read(&to), fixture.lab.calls(0)["hipModuleLaunchKernel"]), (data, 2));
}

#[test]
fn the_last_piece_of_a_message_ends_where_the_message_does() {
    const BYTES: usize = 65_536 + 10;
    let fixture = Fixture::new(2, "NCCL_P2P_DISABLE=1 RINGLAB_GPU_SLOT_BYTES=131072");
    let mut ports = ports(&fixture.ranks[0], &fixture.ranks[1]).unwrap();
    let [sent, received] = ports.each_mut().map(|port| port.plan([1, 2], BYTES, None).unwrap());
    fixture.ranks[0].fake().poke(sent.address, &[1; BYTES + 1]);
    fixture.ranks[1].fake().poke(received.address, &[0; BYTES + 1]);
    unsafe { sent.done.word.host.write(sent.done.value) };
    assert!(ports.iter_mut().all(|port| port.progress().unwrap()));
    assert_eq!(fixture.ranks[1].fake().peek(received.address + (BYTES - 1), 2), [1, 0]);
}
