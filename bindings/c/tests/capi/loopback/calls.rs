//! The calls one by one, and the library's exports.

use std::collections::BTreeSet;
use std::process::Command;

use ringlab_testkit::{need, require};
use rstest::rstest;

use super::{CALLS, CONTROL, EXAMPLE, LIBRARY, library_folder, run};

/// Makes a test of each case of a program.
macro_rules! cases {
    ($program:ident: $($name:ident)*) => {$(
        #[test]
        fn $name() {
            let run = run(1, &["MALLOC_ARENA_MAX=1"], &[&$program, stringify!($name)]);
            assert!(run.status == 0, "{}{}", run.out, run.log);
        }
    )*};
}

cases! {
    CONTROL:
    each_collective_takes_a_configuration
    revoking_ends_a_wait_and_leaves_a_parent_for_shrink
    a_suspended_communicator_takes_no_call_until_it_resumes
    parameters_are_read_by_name_and_by_type
    growing_and_one_sided_calls_refuse
    calls_in_a_group_may_depend_on_each_other
    a_scalar_is_read_after_the_call_that_writes_it
    a_forked_child_cannot_disturb_its_parent_s_communicators
    running_out_of_memory_is_a_system_error
    the_calls_of_pytorch_s_nccl2_backend_work
}

cases! {
    CALLS:
    version_and_texts_match_the_header
    bad_init_arguments_are_refused
    bad_operations_are_refused_at_once_and_do_no_harm
    dead_and_made_up_handles_are_refused
    configurations_of_any_release_are_read
    the_environment_overrides_blocking
    one_thread_inits_splits_and_ends_in_groups
    a_refused_call_ends_its_group_s_inits_but_not_their_parents
    only_the_outermost_group_end_runs_anything
    non_blocking_calls_return_before_their_peers_come
    another_thread_s_abort_ends_a_wait
    shrinking_needs_no_call_from_those_who_leave
    pre_multiplied_sums_use_each_rank_s_scalar
    rccl_s_additions_give_right_results
    memory_and_registrations_are_tracked
    what_cannot_be_honoured_says_so
    exit_handlers_can_still_call
    communicators_leave_nothing_behind
    a_warm_call_allocates_nothing
}

#[test]
fn communicators_over_sockets_leave_nothing_behind() {
    let run = run(1, &["MALLOC_ARENA_MAX=1", "NCCL_SHM_DISABLE=1"], &[&CALLS, "communicators_leave_nothing_behind"]);
    assert!(run.status == 0, "{}{}", run.out, run.log);
}

#[rstest]
fn the_example_gets_every_collective_right(
    #[values(1, 2, 5)] ranks: usize,
    #[values("NCCL_SHM_DISABLE=0", "NCCL_SHM_DISABLE=1")] transport: &str,
) {
    let run = run(ranks, &["NCCL_COMM_ID={id}", transport], &[&EXAMPLE]);
    assert!(run.status == 0 && run.out.matches("] ok\n").count() == ranks && run.log.is_empty(), "{run:?}");
}

#[test]
fn the_exports_are_the_header_s_functions_under_three_names() {
    let nm = require!(need::program("nm", "apt-get install binutils"));
    let listing = Command::new(nm).args(["-D", "--defined-only"]).arg(library_folder().join(LIBRARY)).output().unwrap();
    let listing = String::from_utf8(listing.stdout).unwrap();
    let exported: BTreeSet<_> = listing.lines().map(|line| line.rsplit(' ').next().unwrap().to_owned()).collect();
    let headers = [include_str!("../../../include/nccl.h"), include_str!("../../../include/nccl_device.h")];
    let declarations = headers.iter().flat_map(|text| text.lines()).filter(|line| line.starts_with("RINGLAB_API("));
    let names = declarations.map(|line| line.split(',').nth(1).unwrap().trim());
    let declared = names.flat_map(|name| ["", "p", "ringlab_"].map(|prefix| format!("{prefix}{name}")));
    // The Python package has a few functions of its own.
    let table = include_str!("../../../../python/src/ringlab/_front_end.py").lines();
    let for_python =
        table.filter_map(|line| Some(format!("ringlab_{}", line.strip_prefix("    \"")?.split_once("\": (")?.0)));
    assert_eq!(exported, declared.chain(for_python).collect());
}

#[rstest]
fn the_header_is_clean_c_and_cpp(#[values(("c", "-std=c99"), ("c++", "-std=c++11"))] language: (&str, &str)) {
    require!(need::program(if language.0 == "c" { "cc" } else { "c++" }, "apt-get install g++"));
    let mut cc = Command::new("cc");
    cc.current_dir(env!("CARGO_MANIFEST_DIR")).args(["-x", language.0, language.1, "-Wall", "-Wextra", "-pedantic"]);
    let output = cc.args(["-fsyntax-only", "-Iinclude", "examples/collectives.c"]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}

#[rstest]
#[case("INFO", "COLL", "AllReduce: opCount 0 sendbuff 0x")]
#[case("INFO", "COLL", "count 1 datatype 2 op 0 root 0 comm 0x")]
#[case("INFO", "TUNING", "AllReduce: 4 Bytes -> Algo ")]
#[case("TRACE", "CALL", "ncclAllReduce(")]
fn the_log_shows_each_call_as_nccl_s_does(#[case] level: &str, #[case] subsystem: &str, #[case] text: &str) {
    let logged = |subsystem: &str| {
        let settings = [format!("NCCL_DEBUG={level}"), format!("NCCL_DEBUG_SUBSYS={subsystem}")];
        run(1, &[&settings[0], &settings[1]], &[&CONTROL, "one_all_reduce"]).log
    };
    assert!(logged(subsystem).contains(text), "{}", logged(subsystem));
    assert!(!logged("INIT").contains(text));
}
