//! Failures of the GPU and of peers, in the middle of a call.

use ringlab_gpu::DeviceAddress;
use ringlab_rma::Completion::{Deferred, Local, Remote};
use ringlab_rma::*;
use rstest::rstest;

use crate::job::*;

/// Runs a job until a pass fails, and gives that failure.
fn first_failure(job: &mut Job) -> Option<Failure> {
    (0..20).find_map(|turn| {
        job.carry(1 - turn % 2);
        job.pass(turn % 2).err()
    })
}

#[rstest]
fn no_failed_copy_on_the_gpu_goes_unreported(
    #[values(ON_GPU, MAPPED_GPU, Setup { is_checked: true, ..ON_GPU })] setup: Setup,
    #[values(0, 1)] rank: usize,
) {
    let mut host = [0u8; 8];
    let outside = DeviceAddress::of(host.as_mut_ptr());
    for nth in 1.. {
        let mut job = Job::new(2, setup);
        plan(&job.lab, &format!("hipMemcpyAsync@{rank}#{nth}=error"));
        let ops = [
            job.put(0, 0, at(1, 0), 16, Deferred),
            job.get(0, 16, at(1, 16), 8, Deferred),
            QUIET,
            job.get(0, 24, at(1, 24), 8, Local),
            Op::Put { to: at(1, 32), from: outside, bytes: 8, completion: Remote },
            Op::Get { to: outside, from: at(1, 40), bytes: 8, completion: Local },
            atomic(1, 48, Update::Add(1), true),
        ];
        let ticket = job.submit(0, &ops, Queue::Host, None);
        let failure = first_failure(&mut job);
        if job.lab.fired().is_empty() {
            return assert!(nth > 2 && failure.is_none() && ticket.result().is_some());
        }
        assert!(
            matches!(&failure, Some(Failure::Own(error)) if error.cause().contains("hipMemcpyAsync")),
            "copy {nth}"
        );
        assert_eq!((ticket.result(), job.findings.take()), (None, vec![]));
    }
}

#[rstest]
fn a_transfer_whose_window_has_gone_fails_and_sends_nothing(#[values(true, false)] is_put: bool) {
    let (mut job, mut host) = (Job::new(2, PLAIN), [0u8; 8]);
    let (local, bytes, completion) = (DeviceAddress::of(host.as_mut_ptr()), 8, Local);
    let op = match is_put {
        true => Op::Put { to: at(1, 0), from: local, bytes, completion },
        false => Op::Get { to: local, from: at(1, 0), bytes, completion },
    };
    job.submit(0, &[op], Queue::Host, None);
    job.ranks[0].endpoint.remove_window(HEAP);
    assert!(matches!(job.pass(0), Err(Failure::Own(error)) if error.cause() == "the window has been deregistered"));
    assert_eq!(job.carry(0), 0);
}

#[rstest]
fn a_reply_of_the_wrong_size_names_its_sender(#[values("put", "atomic", "quiet")] call: &str) {
    /// A reply to the first request, with one byte and no clock.
    const REPLY: [u8; 5] = [2, 1, 1, 9, 0];
    let mut job = Job::new(2, PLAIN);
    let ops = match call {
        "put" => vec![job.put(0, 0, at(1, 0), 8, Remote)],
        "atomic" => vec![atomic(1, 0, Update::None, true)],
        _ => vec![job.put(0, 0, at(1, 0), 8, Local), QUIET],
    };
    job.submit(0, &ops, Queue::Host, None);
    job.pass(0).unwrap();
    job.ranks[0].endpoint.deliver(1, &REPLY).unwrap();
    assert!(matches!(job.pass(0), Err(Failure::Peer(1, error)) if error.cause().contains("damaged")));
}

#[test]
fn a_window_that_a_mapped_peer_has_deregistered_is_refused() {
    let mut job = Job::new(3, MAPPED);
    job.ranks[1].endpoint.remove_window(HEAP);
    let Rank { endpoint, base, .. } = &mut job.ranks[0];
    let put = |rank| Op::Put { to: at(rank, 0), from: *base, bytes: 8, completion: Completion::Local };
    assert_eq!(endpoint.check(&put(1)).unwrap_err().cause(), "rank 1 has deregistered the window");
    // SAFETY: the source is the rank's own part of the window.
    let ran = [put(1), put(2), Op::Signal { peer: 1, index: 1 }].map(|op| unsafe { endpoint.run_now(&op) });
    assert_eq!(ran, [None, Some(0), Some(0)]);
}

#[test]
fn each_of_512_windows_is_deregistered_by_itself() {
    let mut job = Job::new(2, MAPPED);
    let views: Vec<_> = job.ranks.iter().map(|rank| Some(View { address: rank.base, is_on_device: false })).collect();
    let add = |rank: &mut Rank| {
        let window = Window { sizes: vec![8; 2], views: views.clone(), owners: Vec::new() };
        // SAFETY: the views are of the job's heaps.
        unsafe { rank.endpoint.add_window(window) }
    };
    let ids: Vec<_> = (0..512).map(|_| job.ranks.iter_mut().map(add).collect::<Vec<_>>()[0]).collect();
    let gone: Vec<_> = ids.iter().copied().filter(|id| id.0 % 3 != 0).collect();
    gone.iter().for_each(|&id| drop(job.ranks[1].endpoint.remove_window(id)));
    let view = |window, offset| job.ranks[0].endpoint.view(Target { rank: 1, window, offset }, 1);
    assert_eq!(Vec::from_iter(ids.into_iter().filter(|&id| view(id, 0).is_err())), gone);
    // Two signals of two ranks come first, with a cache line each.
    assert_eq!([4351, 4352].map(|offset| view(WindowId::SIGNALS, offset).is_ok()), [true, false]);
    for (peer, index) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        // SAFETY: a wait has no buffer.
        assert_eq!(unsafe { job.ranks[1].endpoint.run_now(&Op::WaitSignal { peer, index, count: 1 }) }, None);
    }
}
