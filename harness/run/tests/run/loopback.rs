//! Jobs of real shell scripts.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use ringlab_run::{Job, Rendezvous, Report, Sinks};
use rstest::rstest;

use crate::variable;

const SOON: Duration = Duration::from_millis(300);
/// Lets a script wait for a file that another rank makes.
const AWAIT: &str = "await() { until [ -e $1 ]; do sleep 0.01; done; };";

struct Run {
    report: Report,
    out: Vec<u8>,
    err: String,
}

fn run_with(scripts: &[&str], adjust: impl for<'a> FnOnce(Job<'a>) -> Job<'a>, interactive: bool) -> Run {
    let (folder, mut out, mut err) = (tempfile::tempdir().unwrap(), Vec::new(), Vec::new());
    let commands = scripts.iter().map(|script| shell(script, folder.path())).collect();
    let mut sinks = Sinks::new(&mut out, &mut err);
    sinks.interactive = interactive;
    let report = adjust(Job::ranks(commands, sinks).time_limit(Duration::from_secs(60))).run().unwrap();
    Run { report, out, err: String::from_utf8(err).unwrap() }
}

fn run(scripts: &[&str]) -> Run {
    run_with(scripts, |job| job, false)
}

fn shell(script: &str, folder: &Path) -> Command {
    let mut command = Command::new("sh");
    command.arg("-c").arg(format!("{AWAIT} {script}")).current_dir(folder);
    command
}

fn sorted_lines(bytes: &[u8]) -> Vec<&[u8]> {
    let mut lines: Vec<_> = bytes.split_inclusive(|&byte| byte == b'\n').collect();
    lines.sort();
    lines
}

#[test]
fn lines_stay_whole_whatever_their_pieces_and_bytes() {
    let run =
        run(&[r"printf ab; touch a; await b; printf 'c\n\nend'", r"await a; printf '\377\0\r\n'; touch b; echo e >&2"]);
    let expected: [&[u8]; 4] = [b"[rank 0] \n", b"[rank 0] abc\n", b"[rank 0] end\n", b"[rank 1] \xff\0\r\n"];
    assert_eq!((sorted_lines(&run.out), run.err.as_str()), (expected.into(), "[rank 1] e\n"));
}

#[test]
fn floods_of_long_lines_neither_mix_nor_get_lost() {
    let script = |letter| format!("head -c 3000000 /dev/zero | tr '\\0' {letter} | fold -w 100000");
    let run = run(&[&script('a'), &script('b')]);
    let line = |rank, letter: &str| vec![format!("[rank {rank}] {}\n", letter.repeat(100_000)).into_bytes(); 30];
    assert!(sorted_lines(&run.out) == [line(0, "a"), line(1, "b")].concat());
}

#[test]
fn a_line_too_long_to_hold_has_one_label() {
    let run = run(&["head -c 10000000 /dev/zero"]);
    assert!(run.out == [&b"[rank 0] "[..], &vec![0; 10_000_000], b"\n"].concat());
}

#[test]
fn a_watcher_sees_a_prompt_and_another_rank_s_line_starts_afresh() {
    let run = run_with(
        &["printf 'name? '; touch a; await b; sleep 0.5; echo x", "await a; sleep 1; echo hi; touch b"],
        |job| job,
        true,
    );
    assert_eq!(String::from_utf8(run.out).unwrap(), "[rank 0] name? \n[rank 1] hi\n[rank 0] x\n");
}

#[test]
fn output_that_cannot_be_written_is_reported_and_ends_the_writer() {
    struct Full;
    impl Write for Full {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            Err(io::ErrorKind::StorageFull.into())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let sinks = Sinks::new(Full, io::sink());
    let report = Job::ranks(vec![Command::new("yes")], sinks).run().unwrap();
    assert_eq!(
        (report.output_error.unwrap().kind(), report.failure.unwrap().code()),
        (io::ErrorKind::StorageFull, 141)
    );
}

#[rstest]
#[case::an_exit("exit 7", 7, "rank 1 exited with status 7")]
#[case::a_signal("kill -KILL $$", 137, "rank 1 was ended by signal 9 (SIGKILL)")]
fn the_first_failure_counts_and_survivors_may_report(#[case] end: &str, #[case] code: u8, #[case] note: &str) {
    let run = run(&["await a; sleep 0.7; echo saw it; exit 3", &format!("touch a; {end}"), "true"]);
    assert_eq!(run.report.failure.map(|failure| (failure.rank, failure.code())), Some((1, code)));
    assert_eq!(run.out, b"[rank 0] saw it\n");
    assert_eq!(run.err, format!("ringlab: {note}\nringlab: rank 0 exited with status 3\n"));
}

#[test]
fn survivors_are_ended_even_if_stopped_or_deaf() {
    let scripts = ["await a; exit 5", "exec sleep 100", "kill -STOP $$", "trap '' TERM; touch a; sleep 100"];
    let mut run = run_with(&scripts, |job| job.grace(SOON * 2), false);
    run.report.endings.sort_by_key(|ending| ending.rank);
    let endings: Vec<_> = run.report.endings.iter().map(|ending| (ending.code(), ending.forced)).collect();
    assert_eq!(endings, [(5, false), (143, true), (143, true), (137, true)]);
    assert!(
        run.err.ends_with("sending SIGTERM to rank 1, rank 2, rank 3\nringlab: sending SIGKILL to rank 3\n"),
        "{}",
        run.err
    );
    assert!(!run.report.timed_out && run.report.failure.unwrap().rank == 0);
}

#[test]
fn a_time_limit_ends_a_job_that_hangs() {
    let Run { report, .. } = run_with(&["sleep 100"], |job| job.time_limit(SOON), false);
    assert_eq!((report.timed_out, report.failure.unwrap().code()), (true, 143));
}

#[test]
fn ranks_share_a_session_but_have_their_own_groups_and_no_terminal() {
    let run = run(&["cut -d' ' -f1,5-7 /proc/$$/stat"; 2]);
    let own = std::fs::read_to_string("/proc/self/stat").unwrap();
    let session = own.rsplit_once(") ").unwrap().1.split(' ').nth(3).unwrap();
    let lines: Vec<Vec<_>> = str::from_utf8(&run.out).unwrap().lines().map(|line| line.split(' ').collect()).collect();
    assert!(lines.len() == 2 && lines.iter().all(|words| words[3..] == [words[2], session, "0"]), "{lines:?}");
}

#[test]
fn daemons_and_their_children_do_not_outlive_the_job() {
    let run = run(&["(setsid sh -c 'trap \"\" TERM; sleep 100 & echo $! $$; touch a; wait' &); await a"]);
    let pids: Vec<_> = str::from_utf8(&run.out).unwrap().split_whitespace().skip(2).collect();
    assert!(pids.len() == 2 && run.report.failure.is_none());
    assert!(pids.iter().all(|pid| !Path::new("/proc").join(pid).exists()));
}

#[test]
fn a_program_that_cannot_start_is_named() {
    let error = Job::alone(Command::new("/no/such/program")).run().unwrap_err();
    assert_eq!(error.to_string(), "cannot start /no/such/program: No such file or directory (os error 2)");
}

#[rstest]
#[case::no_gpu(0, "5")]
#[case::enough_gpus(6, "5")]
#[case::shared_gpus(4, "1")]
fn local_rank_wraps_round_the_gpus(#[case] gpus: usize, #[case] local_rank: &str) {
    let mut command = Command::new("true");
    Rendezvous::new(6, gpus).unwrap().set_rank_variables(&mut command, 5);
    let names = ["RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_RANK", "MASTER_ADDR"];
    assert_eq!(names.map(|name| variable(&command, name)), ["5", local_rank, "6", "6", "0", "127.0.0.1"]);
}

#[test]
fn runs_at_once_share_no_port_and_no_secret() {
    let all: Vec<_> = (0..200).map(|_| Rendezvous::new(1, 0).unwrap()).collect();
    let mut seen = BTreeSet::new();
    for rendezvous in &all {
        let mut command = Command::new("true");
        rendezvous.set_rank_variables(&mut command, 0);
        let master = format!("127.0.0.1:{}", variable(&command, "MASTER_PORT"));
        seen.extend([master, rendezvous.comm_id(), variable(&command, "RINGLAB_SECRET").to_owned()]);
    }
    assert_eq!(seen.len(), 600);
    TcpListener::bind(all[0].comm_id()).unwrap();
}
