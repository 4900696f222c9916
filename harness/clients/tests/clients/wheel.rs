//! pip, and the wheel that carries the program and its libraries.

use std::path::Path;

use ringlab_clients::{Lab, program, python};
use ringlab_testkit::require;

#[test]
fn the_wheel_alone_runs_a_job_outside_the_checkout() {
    let (python, lab) = (require!(python("python")), require!(Lab::new()));
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/build-wheel");
    let wheel = lab.succeed(lab.command(script).args([lab.folder(), lab.program()]).env("PYTHON", &python));
    lab.succeed(lab.command(&python).args(["-m", "venv", "--without-pip", "venv"]));
    let install = ["-m", "pip", "--python", "venv/bin/python", "install", "--no-index", wheel.trim_end()];
    lab.succeed(lab.command(&python).args(install));

    // With neither the build nor the environment's own programs on the path.
    let isolated = |program: &str| {
        let mut command = lab.command("env");
        command.args(["PATH=/usr/bin:/bin", program]).env("XDG_CACHE_HOME", lab.folder().join("cache"));
        command
    };
    let job = program("init_paths.py");
    lab.all_ranks_are_right(1, isolated("venv/bin/python").arg(&job).arg("bare"));
    lab.all_ranks_are_right(
        2,
        isolated("venv/bin/ringlab").args(["run", "-n", "2", "--", "venv/bin/python"]).arg(job).arg("bare"),
    );
}
