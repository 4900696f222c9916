//! Each checker is shown to fail, and to give its own outcome.

use std::future::pending;

use ringlab_base::task::{moved, pause};
use ringlab_fake_cluster::{Collective, DataType, Op, Outcome, Report, Scenario, Simulation, Transfer, parse_fault};
use rstest::rstest;

use crate::{expect, run, scenario};

/// Two nodes of one rank, with every message between them damaged.
fn corrupted(transfer: Transfer) -> Report {
    let cluster = Scenario::new(scenario("").machine.with_gpus(1), 2).fault(parse_fault("net.isend=corrupt").unwrap());
    Simulation::new(&cluster.step(transfer), 0).run().unwrap()
}

#[test]
fn a_flipped_bit_is_wrong_data_in_every_collective() {
    for collective in Collective::ALL {
        let report = corrupted(Transfer::collective(collective));
        expect(&report, Outcome::WrongData);
        assert!(report.findings[0].contains(&format!("{collective} ")), "{:?}", report.findings);
    }
}

#[test]
fn a_flipped_bit_is_wrong_data_in_every_type() {
    for datatype in DataType::WITH_FNUZ {
        let sum = Transfer::collective(Collective::AllReduce).of(datatype).op(Op::Prod);
        expect(&corrupted(sum), Outcome::WrongData);
    }
}

#[test]
fn a_sum_that_rounds_is_held_to_its_bound() {
    let report = corrupted(Transfer::collective(Collective::Reduce).of(DataType::F32).inexact());
    expect(&report, Outcome::WrongData);
    assert!(report.findings[0].contains(", not within "), "{:?}", report.findings);
}

#[test]
fn wrong_data_outranks_errors_and_leaks() {
    let steps = "steps: [{do: leak}, {do: all-reduce}, {do: idle, time: 1s}, {do: abort, ranks: 1}]";
    let report = run(&format!("faults: [net.isend=corrupt]\n{steps}"));
    expect(&report, Outcome::WrongData);
    assert!(!report.errors.is_empty() && report.findings.last().unwrap().contains("never released"));
}

#[test]
fn a_planted_leak_is_found() {
    let report = run("steps: [{do: leak, ranks: 2}]");
    expect(&report, Outcome::Leak);
    assert!(matches!(&report.findings[..], [only] if only.starts_with("rank 2 never released a mapping (from mmap#")));
}

#[test]
fn a_planted_deadlock_says_who_waited_on_whom() {
    let report = run("steps: [{do: recv, ranks: 0-1, peer: next, count: 5}]");
    expect(&report, Outcome::Hang);
    let waits = report.waits.iter().map(|wait| format!("{} {} {:?}\n", wait.rank, wait.activity, wait.absent));
    insta::assert_snapshot!(waits.collect::<String>(), @r"
    0 recv of 5 int32 from rank 1 [1]
    1 recv of 5 int32 from rank 2 [2]
    2 barrier [0, 1]
    3 barrier [0, 1]
    ");
}

#[rstest]
#[case("9s", Outcome::Correct)]
#[case("20s", Outcome::Hang)]
fn a_straggler_is_a_hang_only_past_the_timeout(#[case] time: &str, #[case] outcome: Outcome) {
    expect(
        &run(&format!("environment: {{RINGLAB_TIMEOUT: 10}}\nsteps: [{{do: idle, ranks: 1, time: {time}}}]")),
        outcome,
    );
}

#[test]
fn a_fault_that_never_fires_fails_the_run_unless_it_is_optional() {
    let report = run("faults: [mmap#999=error]");
    expect(&report, Outcome::UnfiredFault);
    assert_eq!(report.findings, ["the fault mmap#999=error never fired"]);
    expect(&run("optional_faults: [mmap#999=error]"), Outcome::Correct);
}

#[test]
fn a_run_that_stops_is_a_hang() {
    let report = Simulation::new(&scenario(""), 0).with_program(async |_, _| pending().await).run().unwrap();
    expect(&report, Outcome::Hang);
    assert_eq!(report.findings, ["ranks are waiting, and nothing will ever wake them"]);
    assert!(report.waits.len() == 4 && report.waits[3].activity == "the caller's program");
}

#[test]
fn a_run_that_spins_is_a_hang() {
    let scenario = scenario("nodes: 1");
    let spinning = Simulation::new(&scenario, 0).with_program(async |_, _| {
        loop {
            moved().await;
            pause().await;
        }
    });
    let report = spinning.run().unwrap();
    expect(&report, Outcome::Hang);
    assert!(report.findings[0].starts_with("ranks are spinning"));
}

#[test]
fn a_panic_is_caught() {
    let scenario = scenario("");
    let run = Simulation::new(&scenario, 0).with_program(async |member, _| match member.rank() {
        2 => panic!("rank {} is upset", member.rank()),
        _ => Ok(()),
    });
    let report = run.run().unwrap();
    expect(&report, Outcome::Panic);
    assert_eq!(report.findings, ["a panic: rank 2 is upset"]);
}

#[test]
fn a_double_free_is_an_error() {
    let scenario = scenario("");
    let run = Simulation::new(&scenario, 0).with_program(async |_, process| {
        let handle = process.acquire("handle");
        (0..=process.rank() / 3).for_each(|_| process.release(handle));
        Ok(())
    });
    let report = run.run().unwrap();
    expect(&report, Outcome::Error);
    assert_eq!(report.findings, ["rank 3: released a handle twice"]);
}

/// Rank 0 slips in a barrier that the checker does not know of, which lets the others leave theirs early.
#[test]
fn a_barrier_that_lets_a_rank_through_early_is_found() {
    let scenario = scenario("");
    let run = Simulation::new(&scenario, 0).with_program(async |member, process| {
        if member.rank() == 0 {
            member.run(&[ringlab_comm::Operation::barrier()]).await?;
            process.wake_at(process.now() + std::time::Duration::from_secs(1));
            while process.now().as_secs() == 0 {
                pause().await;
            }
        }
        Ok(())
    });
    let report = run.run().unwrap();
    expect(&report, Outcome::WrongData);
    assert!(report.findings[0].ends_with("barrier: it returned before every rank had made that call"));
}

#[test]
fn a_corruption_that_changes_nothing_is_no_pass() {
    let text = "steps: [{do: all-reduce, count: 1}]\n";
    let report = run(&format!("{text}faults: ['net.isend#1=corrupt']"));
    expect(&report, Outcome::UnfiredFault);
    assert!(report.findings[0].starts_with("the fault net.isend#1=corrupt changed no byte"), "{:?}", report.findings);
    expect(&run(&format!("{text}optional_faults: ['net.isend#1=corrupt']")), Outcome::Correct);
}

#[test]
fn a_call_that_says_try_again_for_ever_ends_at_the_timeout() {
    for call in ["recv", "send", "accept", "connect", "poll"] {
        for (uses, network) in [("", "plugin"), ("@1#2+", "socket")] {
            let status = if call == "poll" { "EINTR" } else { "EAGAIN" };
            let report = run(&format!(
                "network: {network}\nfaults: ['{call}{uses}=error:{status}']\nsteps: [{{do: all-to-all}}]"
            ));
            assert_eq!(report.outcome, Outcome::CleanError, "{call}{uses}: {:?}", report.findings);
        }
    }
}

#[rstest]
fn a_window_that_gets_wrong_bytes_is_found(#[values("put", "get", "put-signal")] access: &str) {
    let steps = format!("steps: [{{do: {access}, bytes: 20K, peer: self+2}}]");
    let sends = run(&steps).calls[1]["net.isend"];
    let outcomes = (1..=sends).map(|nth| run(&format!("faults: ['net.isend@1#{nth}=corrupt']\n{steps}")));
    let mut findings =
        outcomes.filter(|report| report.outcome == Outcome::WrongData).flat_map(|report| report.findings);
    assert!(findings.any(|finding| finding.to_string().contains("of the window is")));
}
