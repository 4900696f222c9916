//! The lab: faults and their notation, the clock, the ledger and the trace.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use ringlab_fake_machine::{Call, Effect, Fault, Lab, Machine, Process, Status, Uses};
use rstest::rstest;

const OPEN: Call = Call::new("open", &[("ENOENT", 2), ("EMFILE", 24)], 24);
const SEND: Call = Call::new("net.isend", &[], 2).moving_data();
const CALLS: &[Call] = &[OPEN, SEND];

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// A lab with these faults, and its ranks 0 and 1.
fn lab(faults: &[&str]) -> (Lab, [Process; 2]) {
    let lab = Lab::new(Machine::bare(), 0);
    faults.iter().for_each(|fault| lab.plan(Fault::parse(fault, CALLS).unwrap()));
    let processes = [0, 5].map(|node| lab.spawn(node));
    (lab, processes)
}

/// The statuses of four calls of `open`, with 0 for success.
fn statuses(process: &Process) -> [i32; 4] {
    [(); 4].map(|()| process.enter(&OPEN).err().map_or(0, |injected| injected.status))
}

#[rstest]
#[case("open=error", Fault::new(OPEN, Effect::Error(None)), "open=error")]
#[case(" OPEN @ 3 # 2 = Error : enoent ", Fault::new(OPEN, Effect::Error(Some(2))).on_rank(3).at(Uses::Only(2)), "open@3#2=error:ENOENT")]
#[case("open#7+=error:-5", Fault::new(OPEN, Effect::Error(Some(-5))).at(Uses::From(7)), "open#7+=error:-5")]
#[case("open=delay:24H", Fault::new(OPEN, Effect::Delay(seconds(86_400))), "open=delay:24h")]
#[case("open@0=hang", Fault::new(OPEN, Effect::Hang).on_rank(0), "open@0=hang")]
#[case("open=crash", Fault::new(OPEN, Effect::Crash), "open=crash")]
#[case("net.isend=corrupt", Fault::new(SEND, Effect::Corrupt), "net.isend=corrupt")]
fn a_fault_is_read_and_written(#[case] text: &str, #[case] fault: Fault, #[case] written: &str) {
    assert_eq!(Fault::parse(text, CALLS), Ok(fault));
    assert_eq!(fault.to_string(), written);
}

#[test]
fn a_bad_fault_is_refused_with_the_reason() {
    let texts = "open opne=error open@x=error open#0=error open=eror open=error:0 open=error:ENOEN open=delay \
                 open=delay:20 open=delay:86401s open=hang:1s open=corrupt";
    let refusals: Vec<_> = texts.split(' ').map(|text| Fault::parse(text, CALLS).unwrap_err().to_string()).collect();
    insta::assert_snapshot!(refusals.join("\n"), @r"
    fault `open`: it has no effect; write CALL[@RANK][#N[+]]=EFFECT
    fault `opne=error`: unknown call `opne`; did you mean `open`? (valid: open, net.isend)
    fault `open@x=error`: `x` is not a rank
    fault `open#0=error`: `0` is not a use; uses count from 1
    fault `open=eror`: unknown effect `eror`; did you mean `error`? (valid: error, delay, hang, crash, corrupt)
    fault `open=error:0`: status 0 means success
    fault `open=error:ENOEN`: unknown status `ENOEN`; did you mean `ENOENT`? (valid: ENOENT, EMFILE)
    fault `open=delay`: a delay needs a duration, as in delay:20ms
    fault `open=delay:20`: `20` is not a valid duration: write a number with a unit (ns, us, ms, s, min or h), as in 20ms
    fault `open=delay:86401s`: a delay is at most 24h
    fault `open=hang:1s`: hang takes no argument
    fault `open=corrupt`: open moves no buffer that could be corrupted
    ");
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn whatever_is_accepted_reads_back(
        text in "(open|net.isend|\\PC)(@[-+0-9]{0,21})?(#[0-9]{0,3}\\+?)?=(error|delay|hang)(:[-0-9.]{0,4}(ms|s)?)?",
    ) {
        if let Ok(fault) = Fault::parse(&text, CALLS) {
            prop_assert_eq!(Fault::parse(&fault.to_string(), CALLS), Ok(fault));
        }
    }
}

#[rstest]
#[case(&["open=error"], [24; 4], [24; 4])]
#[case(&["open#2=error:ENOENT"], [0, 2, 0, 0], [0, 2, 0, 0])]
#[case(&["open@1#3+=error"], [0; 4], [0, 0, 24, 24])]
#[case(&["net.isend=error"], [0; 4], [0; 4])]
#[case(&["open#1=error:5", "open@0=error:6"], [5, 6, 6, 6], [5, 0, 0, 0])]
fn a_fault_strikes_its_uses_on_its_ranks(#[case] faults: &[&str], #[case] first: [i32; 4], #[case] second: [i32; 4]) {
    let (lab, processes) = lab(faults);
    assert_eq!(processes.each_ref().map(statuses), [first, second]);
    assert_eq!(lab.calls(1), [("open", 4)].into());
}

#[rstest]
#[case("open@0#2=hang", Status::Hung)]
#[case("open@0#2=crash", Status::Crashed)]
fn a_stopped_process_leaves_no_further_trace(#[case] fault: &str, #[case] status: Status) {
    let (lab, [stopped, other]) = lab(&[fault]);
    stopped.acquire("socket");
    assert_eq!(statuses(&stopped), [0, 24, 24, 24]);
    stopped.misuse("anything");
    stopped.wake_at(seconds(1));
    assert_eq!((stopped.status(), other.status()), (status, Status::Running));
    assert_eq!((lab.calls(0)["open"], lab.next_to_run()), (2, None));
    lab.assert_clean();
}

#[test]
fn delays_add_up_and_hold_only_their_process() {
    let (lab, [slow, other]) = lab(&["open@0#1=delay:2s", "open@0#1=delay:3s"]);
    lab.advance(seconds(1));
    slow.enter(&OPEN).unwrap();
    assert_eq!((slow.now(), other.now()), (seconds(6), seconds(1)));
    slow.wake_at(seconds(2));
    other.wake_at(seconds(3));
    assert_eq!(runs(&lab), [(1, 3), (0, 6)]);
}

#[test]
fn a_corruption_waits_for_a_use_that_moves_bytes() {
    let (lab, [process, other]) = lab(&["net.isend@0=corrupt"]);
    (0..2).for_each(|_| process.enter(&SEND).unwrap());
    assert_eq!((lab.fired().len(), lab.unfired().len()), (0, 1));
    assert!(!process.must_corrupt(&OPEN) && !other.must_corrupt(&SEND));
    assert_eq!([(); 2].map(|()| process.must_corrupt(&SEND)), [true, false]);
    assert_eq!((lab.fired().len(), lab.unfired().len()), (1, 0));

    let mut bytes = [1; 4];
    Process::flip(&mut bytes);
    Process::flip(&mut []);
    assert_eq!(bytes, [1, 1, 0x81, 1]);
}

/// Who runs, and in which second.
fn runs(lab: &Lab) -> Vec<(usize, u64)> {
    std::iter::from_fn(|| Some((lab.next_to_run()?, lab.now().as_secs()))).collect()
}

#[test]
fn wakes_come_in_order_of_time_once_each_and_never_in_the_past() {
    let (lab, _) = lab(&[]);
    lab.advance(seconds(2));
    [(1, 9), (0, 4), (1, 1), (0, 4), (0, 9)].into_iter().for_each(|(rank, time)| lab.wake(rank, seconds(time)));
    assert_eq!(runs(&lab), [(1, 2), (0, 4), (0, 9), (1, 9)]);
}

#[test]
fn the_earliest_alarm_counts_and_lapses_when_its_process_runs() {
    let (lab, [first, second]) = lab(&[]);
    [7, 5, 8].into_iter().for_each(|time| first.set_alarm(seconds(time)));
    second.set_alarm(seconds(600));
    second.wake_at(seconds(6));
    assert_eq!(runs(&lab), [(0, 5), (1, 6)]);
}

#[test]
#[should_panic(expected = "the lab is not clean:
  rank 1 never released a stream
  rank 0 never released a file (from open#2)
  rank 0: released a socket twice
  rank 0: used a socket after releasing it
  rank 1: broke a rule
  net.isend=crash never fired")]
fn the_audit_lists_every_finding() {
    let (lab, [first, second]) = lab(&["net.isend=crash"]);
    let (socket, stream) = (first.acquire("socket"), second.acquire("stream"));
    assert_eq!((socket.serial(), stream.serial(), first.check(socket)), (1, 2, true));
    (0..2).for_each(|_| first.enter(&OPEN).unwrap());
    first.acquire("file");
    first.release(socket);
    first.release(socket);
    assert!(!first.check(socket));
    second.misuse("broke a rule");
    lab.assert_clean();
}

#[test]
fn the_hash_depends_on_who_called_what_when_and_with_what_effect() {
    let hash = |faults: &[&str], rank: usize, call: &Call, time, word| {
        let (lab, processes) = lab(faults);
        lab.advance(seconds(time));
        let _ = processes[rank].enter(call);
        lab.mix_into_trace(word);
        lab.trace_hash()
    };
    let usual = hash(&[], 0, &OPEN, 0, 0);
    assert_eq!(hash(&[], 0, &OPEN, 0, 0), usual);
    let others = [hash(&["open=error"], 0, &OPEN, 0, 0), hash(&[], 1, &OPEN, 0, 0), hash(&[], 0, &SEND, 0, 0)];
    assert!(!others.contains(&usual) && hash(&[], 0, &OPEN, 1, 0) != usual && hash(&[], 0, &OPEN, 0, 1) != usual);
}

#[test]
fn events_are_kept_only_on_request() {
    let (lab, [_, process]) = lab(&["open#2=error"]);
    process.enter(&OPEN).unwrap();
    lab.record_events();
    lab.advance(seconds(3));
    assert_eq!(std::io::Error::from(process.enter(&OPEN).unwrap_err()).raw_os_error(), Some(24));
    let events: Vec<_> =
        lab.take_events().iter().map(|one| (one.time, one.rank, one.call, one.nth, one.effect)).collect();
    assert_eq!(events, [(seconds(3), 1, "open", 2, Some(Effect::Error(None)))]);
    assert_eq!(lab.take_events(), []);
}

#[test]
fn the_seed_decides_every_lot() {
    let lots = |seed| Lab::new(Machine::bare(), seed).spawn(0).random(..);
    assert!(lots(1) == lots(1) && lots(1) != lots(2));
    let (lab, [process, _]) = lab(&[]);
    lab.advance(seconds(10));
    assert!((0..100).all(|_| (seconds(11)..=seconds(12)).contains(&process.soon(seconds(1), seconds(2)))));
    assert!((200..300).contains(&(0..1000).filter(|_| process.one_in(4)).count()));
}

#[test]
fn clones_and_processes_share_one_lab() {
    let (lab, [first, _]) = lab(&[]);
    *lab.shared::<std::sync::Mutex<u8>>().lock().unwrap() = 7;
    assert_eq!(*first.lab().shared::<std::sync::Mutex<u8>>().lock().unwrap(), 7);
    assert_eq!((lab.process(1).rank(), lab.process(1).node(), first.machine().gpu_count()), (1, 5, 0));
}
