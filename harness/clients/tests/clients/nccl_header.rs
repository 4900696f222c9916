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
