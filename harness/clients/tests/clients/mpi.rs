//! Open MPI's launcher, and mpi4py.

use ringlab_clients::{Lab, program, python};
use ringlab_testkit::require;

#[test]
fn init_with_mpi_joins_two_ranks() {
    let (python, lab) = (require!(python("python")), require!(Lab::new()));
    lab.all_ranks_are_right(2, require!(lab.mpirun(2)).arg(python).arg(program("init_paths.py")).arg("mpi"));
}

#[test]
fn the_bare_init_joins_two_ranks_under_mpirun() {
    let (python, lab) = (require!(python("python")), require!(Lab::new()));
    lab.all_ranks_are_right(2, require!(lab.mpirun(2)).arg(python).arg(program("init_paths.py")).arg("bare"));
}

#[test]
fn f14_mpirun_wins_over_the_variables_of_launchers_outside_it() {
    let (python, lab) = (require!(python("python")), require!(Lab::new()));
    let mut command = require!(lab.mpirun(2));
    command.envs([("RANK", "0"), ("WORLD_SIZE", "1"), ("SLURM_PROCID", "0"), ("SLURM_NTASKS", "1")]);
    let output = lab.all_ranks_are_right(2, command.arg(python).arg(program("init_paths.py")).arg("bare"));
    assert!(output.contains("rank 1 of 2 (Open MPI: OMPI_COMM_WORLD_RANK=1 "), "{output}");
}

#[test]
fn pytest_takes_the_mpi4py_path_where_there_is_no_torch() {
    let (python, lab) = (require!(python("python")), require!(Lab::new()));
    let output = lab.succeed(require!(lab.mpirun(2)).arg(python).args(crate::PYTEST).arg(program("suite.py")));
    assert_eq!(output.matches(", mpi4py init").count(), 2, "{output}");
    assert_eq!(output.matches("1 passed, 1 skipped").count(), 2, "{output}");
}

#[test]
fn a_rank_that_fails_alone_ends_a_run_whose_other_rank_waits_in_mpi() {
    let (python, lab) = (require!(python("python")), require!(Lab::new()));
    let mut command = require!(lab.mpirun(2));
    command.arg(python).args(crate::PYTEST).arg("--ringlab-patience=0.5").arg(program("stuck_in_mpi.py"));
    let (code, output) = lab.outcome(&mut command);
    assert_eq!(code, Some(1), "{output}");
    assert!(output.contains("rank 1 fails alone") && output.contains("the other ranks did not reach"), "{output}");
}

#[test]
fn rocshmem4py_starts_under_mpirun_with_and_without_mpi4py() {
    let (python, lab) = (require!(python("python")), require!(Lab::new()));
    for path in ["mpi", "bare"] {
        lab.all_ranks_are_right(2, require!(lab.mpirun(2)).arg(&python).arg(program("shmem_paths.py")).arg(path));
    }
}
