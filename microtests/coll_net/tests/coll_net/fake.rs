//! The fake holds its caller to the contract.
#![allow(clippy::undocumented_unsafe_blocks, reason = "each member's memory outlives its comm")]

use ringlab_base::Result;
use ringlab_coll_net::seam::{Buffer, CollComm, CollNet, MemoryKind, Mr, Provider, Reduction, Region, Request, Window};
use ringlab_fake_coll_net::FakeCollNet;
use ringlab_fake_machine::{Machine, Status};
use ringlab_reduce::ReduceOp;

use crate::world::{SUM, World, cause};

struct Member {
    comm: Box<dyn CollComm>,
    net: Box<dyn CollNet>,
    memory: Region,
    data: Vec<u8>,
}

impl Member {
    fn at(&self, offset: usize, bytes: usize) -> Region {
        Region { buffer: Buffer { address: self.memory.buffer.address + offset, bytes }, ..self.memory }
    }

    fn sum(&mut self, bytes: usize) -> Result<Request> {
        let (send, recv) = (self.at(0, bytes), self.at(32, bytes));
        unsafe { self.comm.iallreduce(send, recv, SUM) }.map(Option::unwrap)
    }

    fn test(&mut self, request: Request) -> Result<bool> {
        unsafe { self.comm.test(request) }
    }
}

fn init(world: &World, rank: usize) -> Box<dyn CollNet> {
    FakeCollNet::new(world.process(rank)).init(&world.os[rank].context(), 0).unwrap()
}

fn members(change: impl FnOnce(&mut Machine)) -> (World, [Member; 2]) {
    let world = World::new(&[0, 1], change);
    let (nets, mut handles) = ([0, 1].map(|rank| init(&world, rank)), [[0; 128]; 2]);
    let [first, second] = [0, 1].map(|rank| nets[rank].listen(0, &mut handles[rank]).unwrap());
    let mut jobs = [first.connect(&handles, 0), second.connect(&handles, 1)];
    assert!(!jobs[0].blocks() && jobs[0].advance().unwrap().is_none());
    let mut comms = vec![jobs[1].advance().unwrap().unwrap(), jobs[0].advance().unwrap().unwrap()];
    jobs.into_iter().for_each(|job| job.close().unwrap());
    let members = nets.map(|net| {
        let (mut comm, mut data) = (comms.pop().unwrap(), vec![1; 64]);
        let buffer = Buffer::of_mut(&mut data);
        let mr = unsafe { comm.register(buffer, MemoryKind::Host) }.unwrap();
        Member { comm, net, memory: Region { buffer, mr }, data }
    });
    (world, members)
}

#[track_caller]
fn assert_breach<T>(world: &World, outcome: Result<T>, words: &str) {
    let cause = cause(outcome);
    assert!(cause.contains(words), "{cause}");
    assert_eq!(world.lab.misuses().pop().unwrap().message, cause);
}

#[test]
fn a_result_is_written_only_by_test_and_a_request_is_done_once() {
    let (world, [mut first, mut second]) = members(|_| ());
    let requests = [first.sum(4).unwrap(), second.sum(4).unwrap()];
    assert!(!first.test(requests[0]).unwrap() && second.test(requests[1]).unwrap());
    assert_eq!((&first.data[32..37], &second.data[32..37]), (&[1; 5][..], &[2, 2, 2, 2, 1][..]));
    assert_breach(&world, second.test(requests[1]), "the request is not pending");
    assert_breach(&world, second.test(requests[0]), "the request is not pending");
    first.data[0] = 9;
    assert_breach(&world, first.test(requests[0]), "the send buffer changed");
}

#[test]
fn a_window_may_span_shares_and_lie_in_several_parts() {
    let (_world, mut members) = members(|_| ());
    members[1].data.fill(7);
    let window = Window { bytes_per_rank: 8, offset: 5, bytes: 5 };
    let requests = [(0, 3), (1, 2)].map(|(rank, bytes)| {
        let member = &mut members[rank];
        let (send, recv) = (member.at(0, bytes), [member.at(40, 4), member.at(32, 1)]);
        unsafe { member.comm.iallgather(send, &recv, window) }.unwrap().unwrap()
    });
    assert!(!members[0].test(requests[0]).unwrap() && members[1].test(requests[1]).unwrap());
    assert_eq!(members[1].data[40..45], [1, 1, 1, 7, 7]);
}

#[test]
fn a_collective_that_breaks_a_rule_is_a_misuse() {
    let (world, [mut first, mut second]) = members(|machine| {
        (machine.network.coll_net.operation_bytes_max, machine.network.coll_net.sum_only) = (16, true);
    });
    assert_breach(&world, first.sum(20), "above maxCollBytes");
    assert_breach(&world, first.sum(6), "no whole number of elements");
    assert_breach(&world, first.sum(36), "not registered");
    let (four, eight, max) = (first.at(0, 4), first.at(8, 8), Reduction { op: ReduceOp::Max, ..SUM });
    let window = |offset| Window { bytes_per_rank: 4, offset, bytes: 4 };
    unsafe {
        assert_breach(&world, first.comm.iallreduce(four, four, max), "the reduction is not supported");
        assert_breach(&world, first.comm.iallreduce(four, eight, SUM), "do not have the sizes");
        assert_breach(&world, first.comm.iallreduce(four, Region { mr: Mr(999), ..four }, SUM), "not registered");
        assert_breach(&world, first.comm.iallgather(four, &[four], window(8)), "passes the end");
        assert_breach(&world, first.comm.ireducescatter(&[four], four, window(4), SUM), "do not have the sizes");
    }
    (0..32).for_each(|_| _ = first.sum(4).unwrap());
    assert_breach(&world, first.sum(4), "too many requests");
    assert_breach(&world, second.sum(8), "on another member");

    let (world, [mut old, _]) = members(|machine| machine.network.coll_net.windows = false);
    let part = old.at(0, 4);
    assert_breach(&world, unsafe { old.comm.iallgather(part, &[part], window(0)) }, "no such call");
}

#[test]
fn a_handle_a_device_or_a_kind_of_memory_that_is_wrong_is_a_misuse() {
    let (world, [mut member, _]) = members(|_| ());
    assert_breach(&world, member.net.properties(8), "there is no device 8");
    assert_breach(&world, unsafe { member.comm.deregister(Mr(999)) }, "not live");
    assert_breach(&world, unsafe { member.comm.register(member.memory.buffer, MemoryKind::Device) }, "no live device");
    let mut job = member.net.listen(0, &mut [0; 128]).unwrap().connect(&[[0; 128]], 0);
    assert_breach(&world, job.advance(), "not the members' own");
    assert_breach(&world, job.advance(), "the call has ended");
    assert_breach(&world, member.net.finalize(), "comms are still open: 2");
}

#[test]
fn a_comm_that_was_dropped_and_not_closed_is_still_open() {
    let (world, [Member { comm, net, .. }, _]) = members(|_| ());
    drop(comm);
    assert_breach(&world, net.finalize(), "comms are still open: 1");
}

#[test]
fn a_registration_that_is_left_is_a_leak() {
    let (world, members) = members(|_| ());
    for Member { comm, net, .. } in members {
        comm.close().and_then(|()| net.finalize()).unwrap();
    }
    assert_eq!(world.lab.leaks().iter().map(|leak| leak.kind).collect::<Vec<_>>(), ["CollNet registration"; 2]);
}

#[test]
fn a_member_that_is_gone_gives_an_error_or_silence_and_a_frozen_one_silence() {
    for (status, reports_loss, fails) in
        [(Status::Crashed, true, true), (Status::Crashed, false, false), (Status::Hung, true, false)]
    {
        let (world, [mut first, second]) =
            members(|machine| machine.network.coll_net.reports_loss = Some(reports_loss));
        let request = first.sum(4).unwrap();
        world.process(1).stop(status);
        drop(second);
        assert_eq!(first.test(request).ok(), (!fails).then_some(false));
    }
}
