use std::cell::Cell;
use std::task::Poll;

use ringlab_base::Result;
use ringlab_fake_gpu::{QUEUE_DEPTH, StreamId};
use ringlab_fake_machine::{Lab, Machine};
use ringlab_gpu::{ConnectionId, DeviceAddress, Mark, Mode, Port, Settings, SlotAccess, WINDOW_COMMANDS, Word};

use crate::fixture::{Fixture, pattern, poll, process, recv, send};

fn settings(machine: Machine, words: &str, local_ranks: Option<usize>) -> Result<Settings> {
    Settings::read(&process(&Lab::new(machine, 0), words, 0).1, local_ranks)
}

#[test]
fn slots_are_large_within_a_host_and_small_between_hosts() {
    let bytes = |given, ranks| {
        settings(Machine::default(), &format!("RINGLAB_GPU_SLOT_BYTES={given}"), ranks).unwrap().slot_bytes
    };
    assert_eq!([Some(1), Some(2), Some(4), Some(8), None].map(|ranks| bytes(0, ranks) >> 20), [64, 64, 22, 10, 1]);
    assert_eq!([1, 257, 1 << 29].map(|given| bytes(given, Some(2))), [256, 512, 1 << 29]);
}

#[test]
fn hip_stages_unless_told_otherwise_and_wherever_streams_cannot_wait() {
    let mode = |machine, word| settings(machine, &format!("RINGLAB_GPU_MODE={word}"), None).unwrap().mode;
    assert_eq!(
        ["", "Stream", "staged"].map(|word| mode(Machine::default(), word)),
        [Mode::Staged, Mode::Stream, Mode::Staged]
    );
    let mut without = Machine::default();
    without.software.hip.stream_memory_ops = false;
    assert_eq!(mode(without, "stream"), Mode::Staged);
    let host_kib = |ranks| settings(Machine::default(), "", ranks).unwrap().host_bytes_max >> 10;
    assert_eq!([None, Some(2), Some(4), Some(8)].map(host_kib), [256, 1536, 2048, 2048]);
}

#[test]
fn a_bad_setting_is_named() {
    for (word, why) in [
        ("RINGLAB_GPU_MODE=fast", "it must be stream or staged"),
        ("RINGLAB_GPU_SLOT_BYTES=536870913", "it must be from 0 to 536870912"),
        ("RINGLAB_GPU_HOST_BYTES=-2", "it must be from 0 to 9223372036854775807"),
    ] {
        assert_eq!(settings(Machine::default(), word, None).unwrap_err().cause(), format!("{word}: {why}"));
    }
}

#[test]
fn a_long_call_is_enqueued_in_windows() {
    let mut fixture = Fixture::new(2, "");
    fixture.connect(0, 1, true);
    let data = pattern(256 * 600, 4);
    let (from, to) = (fixture.ranks[0].buffer(&data), fixture.ranks[1].buffer(&vec![0; data.len()]));
    let stream = StreamId::Created(fixture.ranks[1].stream.stream().raw as u64 - 3);
    let [sender, receiver] = &mut fixture.ranks[..] else { unreachable!() };
    let mut calls = vec![receiver.call(vec![recv(0, &to)]), sender.call(vec![send(1, &from)])];
    assert!(poll(&mut calls[0]).is_pending());
    let held = (QUEUE_DEPTH - fixture.progress.0[1].1.room_in(stream)) as u64;
    assert!((WINDOW_COMMANDS..WINDOW_COMMANDS + 4).contains(&held), "{held}");
    for _ in 0..400 {
        calls.retain_mut(|call| poll(call).is_pending());
        fixture.progress.access();
    }
    drop(calls);
    assert!(fixture.ranks[1].read(&to) == data);
    drop((from, to));
    fixture.assert_clean();
}

#[test]
fn a_small_exchange_is_enqueued_before_the_peer_has_done_anything() {
    let mut fixture = Fixture::new(3, "");
    [(0, 1), (0, 2), (1, 0), (2, 0)].into_iter().for_each(|(from, to)| fixture.connect(from, to, true));
    let [fits, longer] = [512, 513].map(|bytes| fixture.ranks[0].buffer(&vec![0; bytes]));
    let group = |to| vec![recv(1, to), recv(2, to), send(1, &fits), send(2, &fits)];
    assert!(poll(&mut fixture.ranks[0].call(group(&fits))).is_ready());
    assert!(poll(&mut fixture.ranks[0].call(group(&longer))).is_pending());
    drop(fixture.ranks);
}

#[test]
fn the_host_works_on_copies_in_either_mode() {
    for (words, returns_at_once) in [("", true), ("RINGLAB_GPU_MODE=staged", false)] {
        let mut fixture = Fixture::new(1, words);
        let (rank, (relay, fake)) = (&mut fixture.ranks[0], fixture.progress.0[0].clone());
        let (buffer, staging, starts_at) = (rank.buffer(&[1, 2]), rank.writer.staging(2).unwrap(), Cell::new(None));
        let (while_waiting, stream) = (&mut || Ok(true), rank.stream.stream().raw);
        let mut call = Box::pin(async {
            let mut program = unsafe { rank.writer.begin(stream, while_waiting) };
            program.copy(staging, buffer.address(), 2).await?;
            starts_at.set(Some(program.mark().await?));
            program.await_host().await?;
            program.copy(buffer.address(), staging, 2).await?;
            if returns_at_once { program.mark().await.map(drop) } else { program.finish().await }
        });
        assert_eq!(poll(&mut call).is_ready(), returns_at_once);
        let mut go_on = || {
            fake.settle();
            assert!(returns_at_once || !matches!(poll(&mut call), Poll::Ready(Err(_))));
        };
        go_on();
        assert_eq!((Some(relay.reached()), fake.peek(staging, 2)), (starts_at.get(), vec![1, 2]));
        fake.poke(staging, &[3, 4]);
        relay.release(1);
        (0..2).for_each(|_| go_on());
        assert_eq!((relay.is_idle(), fake.peek(buffer.address(), 2)), (true, vec![3, 4]));
    }
}

#[test]
fn a_call_on_another_stream_runs_after_the_last_and_keeps_its_staging_memory() {
    let mut fixture = Fixture::new(1, "");
    let rank = &mut fixture.ranks[0];
    let (second, buffer, while_waiting) = (rank.gpu.create_stream().unwrap(), rank.buffer(&[5]), &mut || Ok(false));
    let first = rank.writer.staging(1).unwrap();
    assert!(
        poll(&mut Box::pin(unsafe { rank.writer.begin(rank.stream.stream().raw, while_waiting) }.await_host()))
            .is_ready()
    );
    let [same, larger] = [1 << 20, (1 << 20) + 1].map(|bytes| rank.writer.staging(bytes).unwrap());
    assert!(same == first && larger != first && rank.fake().allocation_at(first).is_some());
    assert!(
        poll(&mut Box::pin(unsafe { rank.writer.begin(second.stream().raw, while_waiting) }.copy(
            larger,
            buffer.address(),
            1
        )))
        .is_ready()
    );
    fixture.progress.access();
    assert_ne!(rank.fake().peek(larger, 1), [5]);
    let while_waiting = &mut || Ok(false);
    let relay = rank.writer.relay().clone();
    let mut program = unsafe { rank.writer.begin(second.stream().raw, while_waiting) };
    let mut finish = Box::pin(program.finish());
    assert!(poll(&mut finish).is_pending());
    relay.release(1);
    fixture.progress.access();
    assert!(poll(&mut finish).is_ready());
    drop(finish);
    drop(program);
    assert_eq!(rank.fake().peek(larger, 1), [5]);
    rank.writer.keep(Box::new(second));
    let largest = rank.writer.staging(4 << 20).unwrap();
    // The system may give the addresses of what was freed to the new memory.
    let [old, new] = [first, largest].map(|address| rank.fake().allocation_at(address).map(|found| found.bytes));
    assert_eq!(new, Some(4 << 20));
    assert!(old.is_none() || old == new, "the outgrown memory is still there: {old:?}");
}

/// Moves the user's buffer itself, as a port with a registration does.
struct InPlace([Word; 2], u64);

impl Port for InPlace {
    fn capacity_bytes(&self) -> usize {
        256
    }

    fn plan(&mut self, _: [u64; 2], _: usize, user: Option<DeviceAddress>) -> Result<SlotAccess> {
        self.1 += 2;
        let mark = |word: usize, value| Mark { word: self.0[word].handle(), value };
        let (announce, settle) = (Some(mark(0, self.1 - 1)), Some(mark(1, self.1)));
        Ok(SlotAccess { announce, waits: [None; 2], address: user.unwrap(), done: mark(0, self.1), settle })
    }

    fn progress(&mut self) -> Result<bool> {
        self.0[1].store(self.0[0].load());
        Ok(false)
    }

    fn is_idle(&self) -> bool {
        self.0[1].load() == self.1
    }

    fn abort(&mut self) {}
}

#[test]
fn a_port_that_moves_the_buffer_itself_gets_no_copy_and_is_waited_for() {
    let mut fixture = Fixture::new(1, "");
    let (rank, (relay, fake)) = (&mut fixture.ranks[0], fixture.progress.0[0].clone());
    let port = InPlace([0, 1].map(|_| rank.gpu.allocate_word().unwrap()), 0);
    assert_eq!(
        (port.capacity_bytes(), port.awaits_peer(), port.slot_owner()),
        (256, false, ringlab_gpu::SlotOwner::Own)
    );
    relay.connect(ConnectionId { receives: false, is_p2p: true, peer: 1 }, Box::new(port));
    let (from, while_waiting) = (rank.buffer(&[0; 512]), &mut || Ok(false));
    let mut program = unsafe { rank.writer.begin(rank.stream.stream().raw, while_waiting) };
    assert!(
        poll(&mut Box::pin(program.run(vec![send(1, &from)]))).is_ready()
            && poll(&mut Box::pin(program.await_host())).is_ready()
    );
    drop(program);
    relay.release(1);
    fake.settle();
    assert!(!relay.is_drained());
    (0..2).for_each(|_| fixture.progress.access());
    let calls = fixture.lab.calls(0);
    assert_eq!(
        (relay.is_idle(), calls.get("hipMemcpyAsync"), calls["hipStreamWriteValue64"], calls["hipStreamWaitValue64"]),
        (true, None, 5, 2)
    );
}
