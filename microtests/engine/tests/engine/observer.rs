//! What an observer sees of a member.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use ringlab_comm::polled::Member;
use ringlab_comm::{Buffers, Collective, DataType, Operation, Spec};
use ringlab_engine::{Activity, Label, Observer, Phase, Started};
use ringlab_test_ranks::cluster::{Cluster, SECOND, barrier};

const U8: DataType = DataType::U8;

/// Keeps all that it is shown, with the peers that were awaited.
#[derive(Default)]
pub(crate) struct Log(Mutex<Vec<(Activity, BTreeSet<usize>)>>);

impl Observer for Log {
    fn observe(&self, member: &mut Member, activity: Activity) {
        self.0.lock().unwrap().push((activity, member.awaited().collect()));
    }
}

impl Log {
    pub(crate) fn of(member: &mut Member) -> Arc<Self> {
        let log = Arc::new(Self::default());
        member.set_observer(log.clone());
        log
    }

    /// The stalls in the order of their coming, each once.
    pub(crate) fn stalls(&self) -> Vec<(Label, Phase, Vec<usize>)> {
        let stall = |(activity, peers): &(Activity, BTreeSet<usize>)| match *activity {
            Activity::Stalled { label, phase, .. } => Some((label, phase, peers.iter().copied().collect())),
            _ => None,
        };
        let mut stalls: Vec<_> = self.0.lock().unwrap().iter().filter_map(stall).collect();
        stalls.dedup();
        stalls
    }
}

#[test]
fn an_observer_is_called_at_once_and_between_calls() {
    Cluster::new(&[0]).succeed(async |_, member| {
        let log = Log::of(member);
        member.service();
        assert_eq!(*log.0.lock().unwrap(), [(Activity::Idle, BTreeSet::new()), (Activity::Idle, BTreeSet::new())]);
        Ok(())
    });
}

#[test]
fn a_stall_names_the_operation_of_a_group_that_waits_and_its_peer() {
    let stalls = Cluster::new(&[0, 0]).succeed(async |rank, member| {
        let (mut sums, mut got, spec) = ([[1; 4]; 2], [0; 4], Spec::new(Collective::AllReduce, 4, U8));
        let [first, second] = sums.each_mut().map(|sum| Operation::collective(spec, Buffers::in_place(sum)));
        barrier(member).await?;
        let log = Log::of(member);
        if rank.rank == 0 {
            let recv = Operation::recv(1, U8, &mut got).labelled([3, 30]).checked(0, 2)?;
            member.run(&[first.labelled([1, 10]), recv, second.labelled([2, 20])]).await?;
        } else {
            for operation in [first, second, Operation::send(0, U8, &[7; 4])] {
                rank.idle(member, SECOND).await;
                member.run(&[operation]).await?;
            }
        }
        Ok(log.stalls())
    });
    let expected = [([1, 10], Phase::Collective), ([2, 20], Phase::Collective), ([3, 30], Phase::Transfers)];
    assert_eq!(stalls[0], expected.map(|(label, phase)| (label, phase, vec![1])));
}

#[test]
fn started_counts_collectives_and_the_transfers_with_each_peer() {
    let counts = Cluster::new(&[0, 0, 0]).succeed(async |rank, member| {
        let before = member.started().collectives;
        barrier(member).await?;
        barrier(member).await?;
        for _ in 0..3 {
            match rank.rank {
                0 => member.run(&[Operation::send(2, U8, &[1])]).await?,
                2 => member.run(&[Operation::recv(0, U8, &mut [0])]).await?,
                _ => {}
            }
        }
        let Started { collectives, transfers } = member.started();
        Ok((collectives - before, transfers))
    });
    assert_eq!(counts, [(2, vec![(2, 3, 0)]), (2, vec![]), (2, vec![(0, 0, 3)])]);
}
