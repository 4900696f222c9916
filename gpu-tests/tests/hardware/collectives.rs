//! Right results, over every way that data takes.

use ringlab_comm::{Collective, DataType, Spec};
use ringlab_gpu_tests::RankMode::{self, Processes, Threads};
use ringlab_gpu_tests::{Job, Logs, Rank, TestMachine};
use ringlab_testkit::{require, skip};
use rstest::rstest;

use crate::{LARGE, SMALL, every_call, sum};

/// It says in the log how each connection was made.
fn job(ranks: usize, mode: RankMode, over_sockets: bool) -> Job {
    Job::new(ranks).with_mode(mode).set("NCCL_SHM_DISABLE", u8::from(over_sockets)).set("NCCL_DEBUG", "INFO")
}

/// Whether streams wrote into their peers' memory. Staged calls never do.
fn used_peer_memory(logs: &Logs) -> Option<bool> {
    logs.ranks[0].contains("calls run as stream programs").then(|| logs.ranks[0].contains("via P2P"))
}

fn check_both_ways(rank: &mut Rank, spec: Spec) {
    rank.check(spec);
    if !matches!(spec.collective, Collective::AllToAll | Collective::SendRecv) {
        rank.check_in_place(spec);
    }
}

#[rstest]
fn every_collective_type_and_reduction(
    #[values(1, 2, 4, 8)] ranks: usize,
    #[values(Processes, Threads)] mode: RankMode,
    #[values("shm", "sockets")] transport: &str,
) {
    // With these limits the smaller count is the host's, and the larger is the streams', in several rounds if it is wide.
    let job = job(ranks, mode, transport == "sockets");
    let logs = require!(job.set("RINGLAB_GPU_HOST_BYTES", 512).set("RINGLAB_GPU_SLOT_BYTES", 4096).run(|rank| {
        for (index, spec) in every_call(SMALL, ranks).chain(every_call(1031, ranks)).enumerate() {
            // 5 shares no factor with the numbers of types and reductions, so each of them is also tried in place.
            if index % 5 == 0 { check_both_ways(rank, spec) } else { rank.check(spec) }
        }
    }));
    assert_ne!(used_peer_memory(&logs), Some(ranks == 1 || transport == "sockets"), "{logs}");
}

#[rstest]
#[case::two(2, "NCCL_P2P_DISABLE", 0)]
#[case::three(3, "NCCL_P2P_DISABLE", 0)]
#[case::through_shared_memory(2, "NCCL_P2P_DISABLE", 1)]
#[case::over_sockets(2, "NCCL_SHM_DISABLE", 1)]
#[case::on_two_hosts(4, "RINGLAB_GPU_RANKS_PER_HOST", 2)]
fn buffers_of_several_slots_with_the_default_settings(
    #[case] ranks: usize,
    #[case] name: &'static str,
    #[case] value: u8,
) {
    const BYTES: usize = 150 << 20;
    require!(Job::new(ranks).set(name, value).run(|rank| {
        rank.make_room(BYTES + 1);
        for collective in Collective::ALL {
            let blocks = collective.input_count(1, ranks, true).max(collective.output_count(1, ranks, true)).unwrap();
            check_both_ways(rank, Spec::new(collective, BYTES / 4 / blocks - 1, DataType::F32).with_root(1));
        }
    }));
}

#[test]
fn staged_calls_give_the_same_results() {
    let logs = require!(job(2, Processes, false).set("RINGLAB_GPU_MODE", "staged").run(|rank| {
        every_call(1031, 2).for_each(|spec| rank.check(spec));
    }));
    logs.assert_all_say("staged through the host");
}

#[test]
fn ranks_start_under_mpirun() {
    require!(
        Job::new(2).under_mpirun(true).run(|rank| [SMALL, LARGE].into_iter().for_each(|count| rank.check(sum(count))))
    );
}

#[rstest]
fn two_gpus_write_into_each_others_memory(#[values(Processes, Threads)] mode: RankMode) {
    if !Job::is_rank() && require!(TestMachine::get()).gpus < 2 {
        skip!("there is no second GPU");
    }
    let logs = require!(job(2, mode, false).set("RINGLAB_GPU_MODE", "stream").run(|rank| {
        println!("sits at {}", rank.info.gpu.info().bus_id);
        rank.check(sum(LARGE));
    }));
    let seats: Vec<_> = (0..logs.ranks.len()).flat_map(|rank| logs.values(rank, "sits at ")).collect();
    assert!(seats[0] != seats[1] && used_peer_memory(&logs) == Some(true), "{logs}");
}
