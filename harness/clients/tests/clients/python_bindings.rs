//! The vendors' Python bindings, and ours held against NVIDIA's.

use ringlab_clients::{Lab, installed, program, python};
use ringlab_testkit::require;

#[test]
fn nccl4py_runs_collectives_on_three_ranks() {
    let (python, lab) = (require!(python("python")), require!(Lab::new()));
    lab.all_ranks_are_right(3, lab.run(3).arg(python).arg(program("nccl4py_collectives.py")).arg("nccl.bindings.nccl"));
}

#[test]
fn nccl4py_puts_signals_waits_grows_and_revokes() {
    let (python, lab) = (require!(python("python")), require!(Lab::new()));
    lab.all_ranks_are_right(3, lab.run(3).arg(python).arg(program("nccl4py_one_sided.py")));
}

#[test]
fn the_program_written_for_nccl4py_runs_on_our_bindings() {
    let (python, lab) = (require!(python("python")), require!(Lab::new()));
    lab.all_ranks_are_right(3, lab.run(3).arg(python).arg(program("nccl4py_collectives.py")).arg("ringlab.bindings"));
}

#[test]
fn our_bindings_have_the_names_arguments_values_and_layouts_of_nccl4py() {
    let (python, lab) = (require!(python("python")), require!(Lab::new()));
    let output = lab.succeed(lab.command(python).arg(program("nccl4py_surface.py")));
    assert_eq!(output, "62 functions, 6 enumerations and 5 structures agree\n");
}

#[test]
fn our_bindings_load_nvidias_library_and_host_arrays_still_go_to_ours() {
    let (python, header, lab) = (require!(python("python")), require!(installed("nccl-header")), require!(Lab::new()));
    let mut command = lab.command(python);
    command.arg(program("real_nccl.py")).env("NCCL_LIBRARY", header.join("libnccl.so.2"));
    lab.all_ranks_are_right(1, &mut command);
}

#[test]
fn amds_rccl_bindings_run_collectives_on_three_ranks() {
    let (python, lab) = (require!(python("python")), require!(Lab::new()));
    lab.all_ranks_are_right(3, lab.run(3).arg(python).arg(program("rccl_collectives.py")));
}
