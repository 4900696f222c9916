//! The control plane and its connections, when the system under them is slow or gives what it should not.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use ringlab_base::Context;
use ringlab_base::os::{Mapping, Memory, Os, Segment};
use ringlab_comm::{DataType, ErrorKind, Operation, Platform};
use ringlab_fake_base::FakeOs;
use ringlab_test_ranks::cluster::{Cluster, GRACE, SECOND, barrier};
use ringlab_test_ranks::tap::{framed, intercepting, rewriting};
use rstest::rstest;

#[rstest]
#[case::once(&[2], 1, 10)]
#[case::two_listeners_share_a_pause(&[2, 3], 2, 10)]
#[case::up_to_a_quarter_of_a_grace(&[2], 7, 10 + 20 + 40 + 80 + 160 + 250 + 250)]
fn a_listener_with_a_full_backlog_is_dialled_again_after_a_pause_that_doubles(
    #[case] senders: &[usize],
    #[case] refusals: u64,
    #[case] milliseconds: u128,
) {
    let waits = Cluster::new(&[0; 5]).succeed(async |rank, member| {
        rank.idle(member, SECOND).await;
        let (start, mut rooms) = (rank.process.now(), [[0]; 2]);
        // The senders are not its neighbours, so it has no link to them yet.
        if rank.rank == 0 {
            rank.fail_several(refusals, "connect", "error:EAGAIN");
            let receives =
                senders.iter().zip(&mut rooms).map(|(&peer, room)| Operation::recv(peer, DataType::U8, room));
            member.run(&Vec::from_iter(receives)).await?;
            return Ok(rank.process.now() - start);
        }
        // A sender that waited long would dial too.
        rank.idle(member, SECOND * (milliseconds as u32 - 5) / 1000).await;
        if senders.contains(&rank.rank) {
            member.run(&[Operation::send(0, DataType::U8, &[1])]).await?;
        }
        rank.idle(member, SECOND).await;
        Ok(SECOND)
    });
    assert!((milliseconds..milliseconds + 8).contains(&waits[0].as_millis()), "{waits:?}");
}

#[test]
fn a_goodbye_that_cannot_leave_at_once_is_waited_for() {
    let endings = Cluster::new(&[0, 0]).run(async |rank| {
        let mut member = rank.init().await?;
        rank.idle(&mut member, SECOND).await;
        if rank.rank == 0 {
            return barrier(&mut member).await;
        }
        // The ranks may have dialled each other at once, and then there are two links.
        rank.fail_several(2, "send", "error:EAGAIN");
        member.destroy().await
    });
    assert_eq!(endings[0].as_ref().unwrap_err().cause(), "rank 1 destroyed its communicator too early");
}

#[rstest]
fn a_peer_has_destroyed_its_communicator_only_if_it_left_without_an_abort(#[values(false, true)] aborts: bool) {
    Cluster::new(&[0, 0]).run(async |rank| {
        let mut member = rank.init().await.unwrap();
        assert!(!member.control().has_destroyed(1 - rank.rank));
        rank.idle(&mut member, SECOND * (2 - rank.rank as u32)).await;
        match rank.rank {
            0 => assert_eq!(member.control().has_destroyed(1), !aborts),
            _ if aborts => member.abort().await,
            _ => member.destroy().await.unwrap(),
        }
    });
}

pub(crate) const GOODBYE: &[u8] = &[3, 0, 0, 0, 8, 0, 1];

/// The error of an idle rank 0, after rank 1 has sent `frame` in the place of its goodbye and gone.
fn error_after(frame: &'static [u8]) -> Option<String> {
    let cluster = Cluster::new(&[0, 0])
        .using(move |os| rewriting(os.os(), move |sent| (sent == GOODBYE).then(|| frame.to_vec())));
    let mut endings = cluster.run(async |rank| {
        let mut member = rank.init().await?;
        rank.idle(&mut member, if rank.rank == 0 { 3 * GRACE } else { GRACE }).await;
        if rank.rank == 0 { member.status() } else { member.destroy().await }
    });
    endings.remove(0).err().map(|error| error.cause().to_owned())
}

#[test]
fn a_control_message_that_makes_no_sense_is_blamed_on_its_sender() {
    let no_such_message = &[1, 0, 0, 0, 99];
    let the_roots_own = &[1, 0, 0, 0, 3];
    let a_trail_through_rank_2 = &[4, 0, 0, 0, 12, 1, 2, 0];
    let one_byte_over_16_mib = &[1, 0, 0, 1];
    for frame in [&no_such_message[..], the_roots_own, a_trail_through_rank_2, one_byte_over_16_mib] {
        assert_eq!(
            error_after(frame).as_deref(),
            Some("rank 1 sent a control message that makes no sense to rank 0"),
            "{frame:?}"
        );
    }
    let a_trail_through_rank_1 = &[4, 0, 0, 0, 12, 1, 1, 0];
    let the_start_of_16_mib = &[0, 0, 0, 1];
    for frame in [GOODBYE, a_trail_through_rank_1, the_start_of_16_mib] {
        assert_eq!(error_after(frame), None, "{frame:?}");
    }
}

#[test]
fn a_greeting_from_a_rank_that_does_not_exist_opens_no_link() {
    let is_lying = Arc::new(AtomicBool::new(false));
    let switch = is_lying.clone();
    let cluster = Cluster::new(&[0; 4]).using(move |os| {
        let (switch, hello, go) = (switch.clone(), |rank| framed(&[4, rank]), framed(&[3]));
        rewriting(os.os(), move |sent| {
            (switch.load(Relaxed) && sent == hello(2)).then(|| [&hello(4), &go[..]].concat())
        })
    });
    let statuses = cluster.run(async |rank| {
        let mut member = rank.init().await?;
        rank.idle(&mut member, SECOND).await;
        is_lying.store(true, Relaxed);
        match rank.rank {
            2 => drop(member.run(&[Operation::recv(0, DataType::U8, &mut [0])]).await),
            _ => rank.idle(&mut member, SECOND).await,
        }
        member.status()
    });
    assert!(statuses[0].is_ok(), "{statuses:?}");
}

/// Memory whose segments are larger or smaller than was asked.
struct Misfit(Arc<dyn Memory>, fn(usize) -> usize);

impl Memory for Misfit {
    fn allocate(&self, bytes: usize) -> io::Result<Arc<dyn Mapping>> {
        self.0.allocate(bytes)
    }

    fn create_segment(&self, bytes: usize) -> io::Result<Box<dyn Segment>> {
        self.0.create_segment(self.1(bytes))
    }

    fn map(&self, segment: &dyn Segment) -> io::Result<Arc<dyn Mapping>> {
        self.0.map(segment)
    }
}

fn with_segments(os: &FakeOs, size: fn(usize) -> usize) -> Platform {
    Platform::new(Context::new(Os { memory: Arc::new(Misfit(os.os().memory, size)), ..os.os() }))
}

#[test]
fn a_segment_that_is_too_small_is_not_used_and_a_larger_one_is() {
    let log = |assemble: fn(&FakeOs) -> Platform| {
        let cluster = Cluster::new(&[0, 0]).using(assemble).set("NCCL_DEBUG", "INFO");
        cluster.succeed(async |_, member| barrier(member).await);
        cluster.log(0)
    };
    let (small, large) = (log(|os| with_segments(os, |_| 4096)), log(|os| with_segments(os, |bytes| bytes + 4096)));
    assert!(small.contains("bytes has only 4096; receiving from rank 1 over the network"), "{small}");
    assert!(large.contains("rank 1 -> rank 0 via SHM"), "{large}");
}

#[test]
fn an_interrupted_poll_or_accept_is_no_failure() {
    for fault in ["poll@1#2=error:EINTR", "accept@1#1=error:ECONNABORTED"] {
        assert_eq!(Cluster::new(&[0, 0, 0]).fault(fault).succeed(async |_, member| barrier(member).await).len(), 3);
    }
    let errors = Cluster::new(&[0, 0]).fault("poll@1#2=error:ENOMEM").errors(async |_, member| barrier(member).await);
    assert_eq!(errors[1].kind(), ErrorKind::System);
}

#[test]
fn a_poll_that_reports_its_interruption_is_no_failure_either() {
    let cluster = Cluster::new(&[0, 0]).using(|os| {
        let polls = AtomicU32::new(0);
        intercepting(os.os(), move |_, _| {
            (polls.fetch_add(1, Relaxed) == 0).then(|| Err(io::ErrorKind::Interrupted.into()))
        })
    });
    assert_eq!(cluster.succeed(async |_, member| barrier(member).await).len(), 2);
}

#[test]
fn a_rank_that_is_alone_makes_no_connection() {
    assert_eq!(Cluster::new(&[0]).succeed(async |rank, _| Ok(rank.uses("memfd_create"))), [0]);
}

#[test]
fn init_returns_only_once_the_connection_from_the_previous_rank_stands() {
    for seed in 0..8 {
        let closed = Cluster::seeded(&[0, 1, 2], seed).succeed(async |rank, _| Ok(rank.uses("net.closeListen")));
        assert_eq!(closed, [1; 3]);
    }
}

#[test]
fn messages_for_an_observer_arrive_in_order_with_their_sender() {
    let taken = Cluster::new(&[0, 0, 1]).succeed(async |rank, member| {
        if rank.rank == 2 {
            [vec![1], vec![], vec![3; 70_000]]
                .into_iter()
                .for_each(|bytes| member.control().post_for_observer(0, bytes));
        }
        rank.idle(member, SECOND).await;
        Ok(Vec::from_iter(std::iter::from_fn(|| member.control().take_for_observer())))
    });
    assert_eq!(taken, [vec![(2, vec![1]), (2, vec![]), (2, vec![3; 70_000])], vec![], vec![]]);
}
