use std::sync::Arc;

use ringlab_base::ErrorKind;
use ringlab_fake_machine::{Lab, Machine};
use ringlab_gpu::{Port, ProcessResources, SlotAccess, SlotOwner, intra_node};

use crate::fixture::{Fixture, Progress, Rank, ports, process, recv, send};

fn plan(port: &mut Box<dyn Port>, bytes: usize) -> SlotAccess {
    port.plan([1, 2], bytes, None).unwrap()
}

/// Does what the stream would, once it has moved the message.
fn finish(access: SlotAccess) {
    unsafe { access.done.word.host.write(access.done.value) };
}

#[test]
fn messages_are_packed_and_a_slot_is_reused_only_when_its_last_has_been_read() {
    let fixture = Fixture::new(2, "RINGLAB_GPU_SLOT_BYTES=4194304");
    let [mut sender, receiver] = ports(&fixture.ranks[0], &fixture.ranks[1]).unwrap();
    assert_eq!([sender.capacity_bytes(), receiver.capacity_bytes()], [4 << 20; 2]);
    let accesses = [1, (4 << 20) - 256, 1, 4 << 20, 0, 9].map(|bytes| plan(&mut sender, bytes));
    assert_eq!(accesses.map(|access| access.address.0 - accesses[0].address.0), [0, 256, 4 << 20, 0, 4 << 20, 4 << 20]);
    assert_eq!(
        accesses.map(|access| access.waits[0].map(|wait| wait.value)),
        [None, None, None, Some(2), Some(2), Some(3)]
    );
}

#[test]
fn a_peer_is_awaited_only_while_it_is_the_one_that_is_behind() {
    let fixture = Fixture::new(2, "");
    let [mut sender, mut receiver] = ports(&fixture.ranks[0], &fixture.ranks[1]).unwrap();
    let state = |port: &mut Box<dyn Port>| [port.progress().unwrap(), port.awaits_peer(), port.is_idle()];
    let (sent, received): (Vec<_>, Vec<_>) = (0..9).map(|_| (plan(&mut sender, 256), plan(&mut receiver, 256))).unzip();
    assert_eq!([state(&mut sender), state(&mut receiver)], [[false, false, false], [false, true, false]]);
    finish(sent[7]);
    assert_eq!([state(&mut sender), state(&mut receiver)], [[true, true, false], [true, false, false]]);
    finish(received[0]);
    assert_eq!([state(&mut receiver), state(&mut sender)], [[true, true, false], [true, false, false]]);
    finish(sent[8]);
    assert_eq!([state(&mut sender), state(&mut receiver)], [[true, false, true], [true, false, false]]);
    finish(received[8]);
    assert_eq!(state(&mut receiver), [true, false, true]);
}

#[test]
fn another_tag_or_length_fails_before_the_stream_sees_it() {
    for (tag, bytes) in [([1, 3], 8), ([1, 2], 9)] {
        let fixture = Fixture::new(2, "");
        let [mut sender, mut receiver] = ports(&fixture.ranks[0], &fixture.ranks[1]).unwrap();
        finish(sender.plan(tag, bytes, None).unwrap());
        let wait = plan(&mut receiver, 8).waits[0].unwrap();
        let error = sender.progress().and_then(|_| receiver.progress()).unwrap_err();
        assert_eq!(
            (error.kind(), error.cause()),
            (ErrorKind::InvalidUsage, "rank 7 sent GPU data of another call than this one")
        );
        assert_eq!(unsafe { wait.word.host.read() }, 0);
    }
}

#[test]
fn whatever_keeps_the_slots_from_being_shared_costs_only_that() {
    for words in ["", "NCCL_P2P_DISABLE=1", "hipMalloc=error", "hipIpcGetMemHandle=error", "hipIpcOpenMemHandle=error"]
    {
        let fixture = Fixture::new(2, words);
        assert_eq!(
            ports(&fixture.ranks[0], &fixture.ranks[1]).unwrap()[0].slot_owner(),
            if words.is_empty() { SlotOwner::Peer } else { SlotOwner::Own }
        );
        let log = fixture.ranks[0].os.diagnostics() + &fixture.ranks[1].os.diagnostics();
        assert!(log.contains(if words.is_empty() { "from rank 7 via P2P" } else { "from rank 7 via SHM" }), "{log}");
        assert_eq!(log.contains("no shared GPU slots: hip"), words.starts_with("hip"));
        fixture.assert_clean();
    }
}

#[test]
fn ranks_of_one_process_share_slots_without_ipc() {
    let lab = Lab::new(Machine::default(), 0);
    let ((os, gpu), resources) = (process(&lab, "", 0), Arc::<ProcessResources>::default());
    let [sender, receiver] = [0, 1].map(|_| Rank::new(os.clone(), gpu.clone(), resources.clone()));
    let [mut port, other] = ports(&sender, &receiver).unwrap();
    drop(other);
    assert!(port.slot_owner() == SlotOwner::Peer && sender.fake().allocation_at(plan(&mut port, 1).address).is_some());
    assert_eq!(lab.calls(0).get("hipIpcOpenMemHandle"), None);
}

#[test]
fn a_kernel_fills_the_slots_of_another_device_of_the_process() {
    let lab = Lab::new(Machine::default(), 0);
    let ((os, gpu), resources) = (process(&lab, "", 0), Arc::<ProcessResources>::default());
    let other = gpu.sibling(ringlab_gpu::DeviceIndex(1)).unwrap();
    let ranks = Vec::from([gpu, other].map(|gpu| Rank::new(os.clone(), gpu, resources.clone())));
    let progress = Progress(ranks.iter().map(|rank| (rank.writer.relay().clone(), rank.fake())).collect());
    let [from, to] = [0, 1].map(|rank| ranks[rank].buffer(&[5 - rank as u8; 3]));
    let mut fixture = Fixture { ranks, lab, progress };
    fixture.run(vec![vec![send(1, &from)], vec![recv(0, &to)]]);
    assert_eq!((fixture.ranks[1].read(&to), fixture.lab.calls(0)["hipModuleLaunchKernel"]), (vec![5; 3], 1));
}

#[test]
fn a_connection_that_cannot_be_made_says_why() {
    let why = |fixture: &Fixture| ports(&fixture.ranks[0], &fixture.ranks[1]).err().unwrap().cause().to_owned();
    assert!(why(&Fixture::new(2, "mmap=error")).starts_with("mapping shared memory: "));
    let mut fixture = Fixture::new(2, "");
    fixture.ranks[1].settings.slot_bytes = 512;
    assert_eq!(why(&fixture), "rank 9 has GPU slots of 512 bytes, and its peer of 256");
    let Rank { gpu, resources, settings, .. } = &fixture.ranks[0];
    let short = gpu.context().os().memory.create_segment(4096).unwrap();
    assert_eq!(
        intra_node::listen(gpu, resources, settings, 1, &*short).err().unwrap().cause(),
        "a port's segment has only 4096 bytes"
    );
}
