//! The machine that the suites run on, and what it lacks.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use ringlab_comm::Platform;
use ringlab_gpu::DeviceIndex;
use ringlab_testkit::{Missing, need};

use crate::job::this_test;

/// Set in the process that only reports what GPUs it sees.
const PROBE: &str = "RINGLAB_GPU_PROBE";
const REPORT: &str = "GPUs found: ";
const DEVICE_FILES: [&str; 3] = ["/dev/nvidiactl", "/dev/kfd", "/dev/dxg"];
/// These variables are removed, because the suite chooses each rank's GPU.
const MASKS: [&str; 4] = ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];

/// A machine with at least one GPU, real or fake.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TestMachine {
    /// The `ringlab` command: `RINGLAB`, or the one beside this binary or its folder, or the one on the path.
    pub ringlab: PathBuf,
    /// `RINGLAB_GPU_MACHINE`: a fake machine to use in place of the hardware.
    pub machine: Option<String>,
    /// `HIP` or `CUDA`.
    pub runtime: String,
    /// The first GPU's architecture, such as `gfx942` or `sm_90`.
    pub architecture: String,
    /// How many GPUs there are.
    pub gpus: usize,
}

pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl TestMachine {
    /// Detects the machine once, in a separate process, so that the tests' process never holds a GPU.
    pub fn get() -> Result<&'static Self, Missing> {
        static TEST_MACHINE: LazyLock<Result<TestMachine, Missing>> = LazyLock::new(TestMachine::find);
        Self::report_if_asked();
        TEST_MACHINE.as_ref().map_err(Clone::clone)
    }

    /// The machine, if its GPUs are real.
    pub fn real() -> Result<&'static Self, Missing> {
        let test_machine = Self::get()?;
        test_machine
            .machine
            .as_ref()
            .map_or(Ok(test_machine), |name| Err(Missing::hardware(format!("{name} is a fake machine"))))
    }

    /// The machine, if its GPUs are NVIDIA's.
    pub fn nvidia() -> Result<&'static Self, Missing> {
        let test_machine = Self::real()?;
        (test_machine.runtime == "CUDA")
            .then_some(test_machine)
            .ok_or_else(|| Missing::hardware("there is no NVIDIA GPU"))
    }

    /// Where logs and builds are kept: `RINGLAB_GPU_OUT`, or `ringlab/gpu-tests` in the user's cache.
    pub fn out(&self) -> PathBuf {
        let cache = variable("XDG_CACHE_HOME").map(PathBuf::from);
        let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".cache"))).unwrap_or_else(std::env::temp_dir);
        let out = variable("RINGLAB_GPU_OUT").map_or_else(|| cache.join("ringlab/gpu-tests"), PathBuf::from);
        std::path::absolute(out).expect("the folder has a path")
    }

    /// The folder that holds the command's libraries, headers and device sources.
    pub fn installation(&self) -> PathBuf {
        let output = Command::new(&self.ringlab).arg("libs").output().expect("the command has run before");
        let lib = PathBuf::from(String::from_utf8_lossy(&output.stdout).trim_end());
        lib.parent().unwrap_or_else(|| panic!("{output:?}")).to_owned()
    }

    /// A `ringlab run` command, to which the caller adds options.
    pub(crate) fn launcher(&self) -> Command {
        let mut command = Command::new(&self.ringlab);
        command.arg("run").args(self.machine.iter().flat_map(|machine| ["--machine", machine]));
        MASKS.iter().for_each(|mask| _ = command.env_remove(mask));
        command
    }

    fn find() -> Result<Self, Missing> {
        let machine = variable("RINGLAB_GPU_MACHINE");
        if machine.is_none() && !DEVICE_FILES.iter().any(|file| Path::new(file).exists()) {
            return Err(Missing::hardware(format!("there is no GPU: none of {} exists", DEVICE_FILES.join(", "))));
        }
        let own = std::env::current_exe().expect("a test has a path");
        let beside = own.ancestors().skip(1).take(2).map(|folder| folder.join("ringlab")).find(|path| path.is_file());
        let ringlab = variable("RINGLAB").map(PathBuf::from).or(beside);
        let ringlab = ringlab.map_or_else(|| need::program("ringlab", "cargo build -p ringlab"), Ok)?;
        let ringlab = std::path::absolute(ringlab).expect("the command has a path");
        let test_machine = Self { ringlab, machine, runtime: String::new(), architecture: String::new(), gpus: 0 };

        let mut probe = test_machine.launcher();
        let output = probe.args(["--", "timeout", "120"]).args(this_test()).env(PROBE, "1").output();
        let output = output.unwrap_or_else(|error| panic!("{probe:?}: {error}"));
        let text = String::from_utf8_lossy(&output.stdout);
        let Some((_, report)) = text.lines().find_map(|line| line.split_once(REPORT)) else {
            panic!("{probe:?} printed:\n{text}{}", String::from_utf8_lossy(&output.stderr));
        };
        match report.splitn(3, ' ').collect::<Vec<_>>()[..] {
            [count, runtime, architecture] if let Ok(gpus @ 1..) = count.parse() => {
                Ok(Self { runtime: runtime.into(), architecture: architecture.into(), gpus, ..test_machine })
            }
            _ => Err(Missing::hardware(format!("there is no GPU: {report}"))),
        }
    }

    fn report_if_asked() {
        if variable(PROBE).is_none() {
            return;
        }
        let report = Platform::real().gpu_runtime().and_then(|runtime| {
            let architecture = runtime.device_info(DeviceIndex(0))?.architecture;
            Ok(format!("{} {} {architecture}", runtime.device_count()?, runtime.name()))
        });
        println!("{REPORT}{}", report.unwrap_or_else(|error| error.to_string()));
        std::process::exit(0);
    }
}

/// The interpreter that `RINGLAB_GPU_PYTHON` names, or `python3`, if `module` can be found in it. It gives the module's
/// folder too.
pub fn python_with(module: &str, install: &str) -> Result<(String, PathBuf), Missing> {
    const FIND: &str = "import importlib.util as u, sys; print(u.find_spec(sys.argv[1]).submodule_search_locations[0])";
    let python = variable("RINGLAB_GPU_PYTHON").unwrap_or_else(|| "python3".into());
    let found = Command::new(&python).args(["-c", FIND, module]).output().ok().filter(|it| it.status.success());
    let found = found.ok_or_else(|| Missing::tool(format!("`{module}` in {python}"), install))?;
    Ok((python, String::from_utf8_lossy(&found.stdout).trim().into()))
}
