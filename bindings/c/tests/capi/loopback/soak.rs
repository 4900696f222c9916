//! Jobs that lose a rank at a random moment. `scripts/soak` runs many more of them than a plain test run.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex};

use super::{compile, run};

const JOBS_AT_ONCE: usize = 4;

static SOAK: LazyLock<String> = LazyLock::new(|| compile("tests/programs/soak.c"));

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// Runs one job, and says what was done to it, in which phase that struck, and how the survivors ended.
fn job(seed: u64) -> [String; 3] {
    let mut random = fastrand::Rng::with_seed(seed);
    let how = ["kill", "stop", "abort", "comm-abort"][seed as usize % 4];
    // Each phase with the bits of its longest delay, in microseconds. The longest outlast their phases.
    let (when, bits) = [("init", 17), ("collective", 17), ("teardown", 12)][seed as usize % 3];
    let (ranks, shortest) = (random.usize(2..=5), 1_u32 << random.u32(..=bits).max(random.u32(..=bits)));
    let (victim, delay) = (random.usize(..ranks), random.u32(shortest..2 * shortest));
    let transport = if random.bool() { "NCCL_SHM_DISABLE=1" } else { "NCCL_SHM_DISABLE=0" };
    let numbers = [victim, delay as usize, random.usize(..1 << 30)].map(|number| number.to_string());
    let words = [&*SOAK, how, when, &numbers[0], &numbers[1], &numbers[2]];
    let run = run(ranks, &[transport, "RINGLAB_TIMEOUT=3", "TMPDIR=.", "HOME=."], &words);

    let context =
        format!("RINGLAB_SOAK_SEED={seed}: {ranks} ranks, {transport}, {:?}\n{}{}", &words[1..], run.out, run.log);
    let after = |mark| run.out.lines().filter_map(move |line| Some(line.split_once(mark)?.1)).collect::<Vec<_>>();
    let (struck, results) = (after("struck in "), after("result "));
    assert!(struck.len() == 1 && results.len() == ranks - 1 && run.out.lines().count() == ranks, "{context}");
    for result in results.iter().filter(|result| **result != "0: right") {
        // A message starts with the rank that saw the error, which is never the victim.
        assert!(result.contains(&format!("rank {victim}")), "a survivor does not name the lost rank: {context}");
    }
    assert_eq!(run.failed_ranks, Vec::from_iter((how != "comm-abort").then_some(victim)), "{context}");
    let ending = if results.iter().all(|result| *result == "0: right") { "right data" } else { "named errors" };
    [how, struck[0], ending].map(str::to_owned)
}

/// The processes that run the soak's program, and the files in shared memory that could be the library's.
fn remains() -> Vec<String> {
    let list = |folder| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let processes =
        list("/proc").filter(|process| process.join("exe").read_link().is_ok_and(|exe| exe == Path::new(&*SOAK)));
    let files =
        list("/dev/shm").filter(|file| ["ringlab", "nccl"].iter().any(|word| file.to_string_lossy().contains(word)));
    processes.chain(files).map(|path| path.display().to_string()).collect()
}

#[test]
fn no_loss_of_a_rank_hangs_or_crashes_the_others_gives_wrong_data_or_leaves_anything() {
    let (first, jobs) = (setting("RINGLAB_SOAK_SEED", 0), setting("RINGLAB_SOAK_JOBS", 12));
    let (next, tally, before) = (AtomicU64::new(first), Mutex::new(BTreeMap::<_, u64>::new()), remains());
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < first + jobs
        {
            let kind = std::panic::catch_unwind(|| job(seed)).unwrap_or_else(|_| ["", "", "FAILED"].map(str::to_owned));
            *tally.lock().unwrap().entry(kind).or_default() += 1;
        }
    };
    std::thread::scope(|scope| (0..JOBS_AT_ONCE).for_each(|_| _ = scope.spawn(work)));
    let tally = tally.into_inner().unwrap();
    tally.iter().for_each(|([how, phase, ending], count)| println!("{count:5}  {how:10}  {phase:10}  {ending}"));
    assert!(tally.keys().all(|[.., ending]| ending != "FAILED") && tally.values().sum::<u64>() == jobs);
    assert_eq!(remains().into_iter().filter(|path| !before.contains(path)).collect::<Vec<_>>(), [""; 0]);
}
