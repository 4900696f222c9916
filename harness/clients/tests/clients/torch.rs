//! PyTorch: its launcher, its init, and the `ringlab` backend with Gloo as the judge.

use std::collections::BTreeSet;
use std::path::PathBuf;

use ringlab_clients::{Lab, program, python};
use ringlab_testkit::{Missing, require};

fn torch() -> Result<PathBuf, Missing> {
    python("torch")
}

#[test]
fn init_with_torch_joins_two_ranks() {
    let (python, lab) = (require!(torch()), require!(Lab::new()));
    lab.all_ranks_are_right(2, lab.run(2).arg(python).arg(program("init_paths.py")).arg("torch"));
}

#[test]
fn rocshmem4py_starts_with_torch_and_moves_tensors() {
    let (python, lab) = (require!(torch()), require!(Lab::new()));
    lab.all_ranks_are_right(2, lab.run(2).arg(python).arg(program("shmem_paths.py")).arg("torch"));
}

#[test]
fn the_bare_and_torch_paths_work_under_torchrun() {
    let (python, lab) = (require!(torch()), require!(Lab::new()));
    let mut command = lab.command(python);
    command.args(["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]);
    command.args(["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]);
    lab.all_ranks_are_right(2, command.arg(program("init_paths.py")).args(["bare", "torch", "torch", "torch"]));
}

#[test]
fn pytest_prefers_torch_under_mpirun_unless_told_not_to() {
    let (python, lab) = (require!(torch()), require!(Lab::new()));
    for (setting, path) in [("1", ", torch init"), ("0", ", mpi4py init")] {
        let mut command = require!(lab.mpirun(2));
        command.env("RINGLAB_USE_TORCH_INIT", setting).arg(&python).args(crate::PYTEST).arg(program("suite.py"));
        let output = lab.succeed(&mut command);
        assert_eq!(output.matches(path).count(), 2, "{output}");
        assert_eq!(output.matches("2 passed").count(), 2, "{output}");
    }
}

#[test]
fn data_parallel_training_reaches_the_same_weights_as_on_gloo() {
    let (python, lab) = (require!(torch()), require!(Lab::new()));
    lab.all_ranks_are_right(2, lab.run(2).arg(python).arg(program("torch_training.py")));
}

#[test]
fn every_operation_of_the_backend_gives_what_gloo_gives() {
    let (python, lab) = (require!(torch()), require!(Lab::new()));
    let output = lab.succeed(lab.run(3).arg(python).args(crate::PYTEST).arg(program("torch_operations.py")));
    assert_eq!(output.matches(" passed").count(), 3, "{output}");
    assert!(!output.contains("skipped"), "{output}");
}

#[test]
fn the_newest_pytorch_finds_every_function_that_it_needs_in_ringlabs_library() {
    let (python, lab) = (require!(torch()), require!(Lab::new()));
    let script =
        "import ctypes, torch; print(torch.version.cuda is not None, hasattr(ctypes.CDLL(None), 'ringlab_ncclSend'))";
    let output = lab.succeed(lab.run(1).env("LD_BIND_NOW", "1").arg(python).args(["-c", script]));
    assert!(output.contains("True True"), "{output}");
}

#[test]
fn correct_programs_in_each_style_of_parallelism_give_no_finding_that_fails() {
    let (python, lab) = (require!(torch()), require!(Lab::new()));
    let mut command = lab.ringlab();
    lab.all_ranks_are_right(
        2,
        command.args(["run", "-n", "2", "--strict", "--"]).arg(python).arg(program("torch_parallelism.py")),
    );
}

#[test]
fn each_planted_bug_is_found_at_its_lines() {
    let (python, lab, path) = (require!(torch()), require!(Lab::new()), program("torch_bugs.py"));
    let (code, output) = lab.outcome(lab.run(2).env("CUDA_VISIBLE_DEVICES", "").arg(python).arg(&path));
    assert_eq!((code, output.matches("is served by ringlab").count()), (Some(1), 1), "{output}");
    let source = std::fs::read_to_string(path).unwrap();
    let marks = (1..).zip(source.lines()).filter_map(|(number, line)| Some((number, line.split_once("  # ")?.1)));
    let findings = output.lines().filter_map(|line| line.strip_prefix("ringlab: ")?.split_once(": "));
    let lines_of = |(kind, text): (&'_ str, &'_ str)| {
        let numbers =
            text.split([' ', ',']).filter_map(|word| word.split_once("torch_bugs.py:")?.1.parse::<u32>().ok());
        Vec::from_iter(numbers.map(|number| (number, kind.to_owned())))
    };
    let found = BTreeSet::from_iter(findings.filter(|(kind, _)| *kind != "stall").flat_map(lines_of));
    assert_eq!(found, marks.map(|(number, kind)| (number, kind.to_owned())).collect(), "{output}");
    assert!(
        output.contains("on group \"tp\" waits for rank 1") && output.contains("on group \"dp\" and waits"),
        "{output}"
    );
}
