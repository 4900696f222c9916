//! In virtual time: a call goes on as soon as it can, and looks at the control plane neither too often nor too seldom.

use std::time::Duration;

use ringlab_comm::Result;
use ringlab_test_ranks::cluster::{Cluster, Rank, SECOND, sum};

/// How long some work takes, and how often the rank polls its sockets meanwhile.
pub(crate) async fn measure<T>(rank: &Rank, work: impl Future<Output = Result<T>>) -> Result<(Duration, u64)> {
    let (start, polls) = (rank.process.now(), rank.uses("poll"));
    work.await.map(|_| (rank.process.now() - start, rank.uses("poll") - polls))
}

#[test]
fn a_call_that_waits_now_and_then_looks_about_once_a_millisecond() {
    for (time, polls) in Cluster::new(&[0, 1]).set("NCCL_BUFFSIZE", "512").succeed(async |rank, member| {
        sum(member, 1, 1).await?;
        rank.idle(member, SECOND).await;
        measure(rank, sum(member, 1, 4000)).await
    }) {
        let milliseconds = time.as_millis() as u64;
        assert!(milliseconds > 3 && polls <= 2 * milliseconds, "{polls} in {time:?}");
    }
}

#[test]
fn a_call_that_never_waits_looks_after_every_64_passes() {
    let cluster = Cluster::new(&[0]).set("NCCL_BUFFSIZE", "512");
    // A pass moves 16 elements.
    assert_eq!(cluster.succeed(async |rank, member| measure(rank, sum(member, 1, 16 * 200)).await)[0].1, 3);
}
