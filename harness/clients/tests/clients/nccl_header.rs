//! C, compiled against NVIDIA's own `nccl.h`.

use ringlab_clients::{Lab, installed, program};
use ringlab_testkit::{need, require};

#[test]
fn a_program_built_on_nvidias_header_runs_collectives_under_either_library_name() {
    let (header, lab) = (require!(installed("nccl-header")), require!(Lab::new()));
    let compiler = require!(need::program("cc", "apt-get install gcc"));
    for library in ["nccl", "rccl"] {
        let mut compile = lab.command(&compiler);
        compile.args(["-std=gnu11", "-Wall", "-Wextra", "-Werror", "-isystem"]).arg(&header);
        compile.arg("-I").arg(program("nccl_header")).arg(program("nccl_header/collectives.c"));
        lab.succeed(compile.arg("-L").arg(lab.libs()).args(["-l", library, "-o", library]));
        lab.all_ranks_are_right(3, lab.run(3).args([format!("./{library}"), format!("{library}.id")]));
    }
}

#[test]
fn every_function_of_nvidias_newest_header_is_exported() {
    let (header, lab) = (require!(installed("nccl-header")), require!(Lab::new()));
    let nm = require!(need::program("nm", "apt-get install binutils"));
    let exported = lab.succeed(lab.command(nm).args(["-Dj", "--defined-only"]).arg(lab.libs().join("libnccl.so.2")));
    let text = std::fs::read_to_string(header.join("nccl.h")).unwrap();
    // Each function is declared a second time, under its name for profilers.
    let twins = text.lines().filter_map(|line| line.split_once('(')?.0.split_whitespace().last());
    let names: Vec<_> = twins.filter(|name| name.starts_with("pnccl")).flat_map(|name| [name, &name[1..]]).collect();
    let missing: Vec<_> = names.iter().filter(|&&name| exported.lines().all(|line| line != name)).collect();
    assert!(names.len() > 140 && missing.is_empty(), "of {} names, these are missing: {missing:?}", names.len());
}
