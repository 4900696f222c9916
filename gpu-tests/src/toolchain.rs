//! Building the device library and a program that links it, with the vendor's own tools.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use ringlab_testkit::{Missing, need};

use crate::test_machine::variable;

/// How long one compiler may take, as `timeout` reads it.
const TIME_LIMIT: &str = "300";

/// A vendor's compilers, and the target that they build for.
#[derive(Clone, Debug)]
pub enum Toolchain {
    /// `hipcc`, and the clang that makes the bitcode.
    Rocm {
        /// The driver.
        hipcc: PathBuf,
        /// The compiler that `hipcc` runs.
        clang: PathBuf,
        /// The target, such as `gfx942`.
        architecture: String,
    },
    /// `nvcc`.
    Cuda {
        /// The driver.
        nvcc: PathBuf,
        /// The target, such as `sm_90`.
        architecture: String,
    },
}

impl Toolchain {
    /// The tools under `ROCM_PATH` or `CUDA_HOME`, for the target that `ARCH` names, or else for `architecture`.
    pub fn find(runtime: &str, architecture: &str) -> Result<Self, Missing> {
        let architecture = variable("ARCH").unwrap_or_else(|| architecture.into());
        let under = |home: &str, default: &str, tool: &str| {
            let path = PathBuf::from(variable(home).unwrap_or_else(|| default.into())).join(tool);
            let missing = Missing::tool(path.display(), &format!("the vendor's installer, and set {home}"));
            path.is_file().then_some(path).ok_or(missing)
        };
        if runtime == "CUDA" {
            let nvcc = under("CUDA_HOME", "/usr/local/cuda", "bin/nvcc");
            let nvcc = nvcc.or_else(|missing| need::program("nvcc", "").map_err(|_| missing))?;
            return Ok(Self::Cuda { nvcc, architecture });
        }
        let rocm = |tool| under("ROCM_PATH", "/opt/rocm", tool);
        let (hipcc, clang) = (rocm("bin/hipcc")?, rocm("llvm/bin/clang++").or_else(|_| rocm("bin/clang++"))?);
        Ok(Self::Rocm { hipcc, clang, architecture })
    }

    /// Builds the device library of an installation of ringlab's in `folder`, links `source` with it, and gives the
    /// program. What is up to date there is used again. `Err` holds the log of a failed build.
    pub fn build(&self, folder: &Path, source: &str, installation: &Path) -> Result<PathBuf, String> {
        fs::create_dir_all(folder).map_err(|error| format!("{}: {error}", folder.display()))?;
        // Another run of the suite may be building here.
        let _lock = File::create(folder.join("lock")).and_then(|file| file.lock().map(|()| file)).unwrap();
        // An installation's folder is named after its content, so the commands stand for the library's sources too.
        let [library, program] = self.commands(&installation.to_string_lossy());
        let library_inputs = step(folder, "library", &library, &[], "")?;
        step(folder, "program", &program, &[("program.cu", source)], &library_inputs)?;
        Ok(folder.join("program"))
    }

    /// The commands that build the library and the program. Each ends with its output file. No installation has a space
    /// in its path.
    fn commands(&self, installation: &str) -> [Vec<String>; 2] {
        let words = |tool: &Path, flags: &str| -> Vec<String> {
            [tool.to_string_lossy().into_owned()].into_iter().chain(flags.split_whitespace().map(Into::into)).collect()
        };
        let compile = format!("-I{installation}/include -c {installation}/src/ringlab_device.cu");
        let link = format!("-I{installation}/include -L{installation}/collectives -lnccl -o program");
        match self {
            Self::Rocm { hipcc, clang, architecture } => [
                words(
                    clang,
                    &format!(
                        "-x hip --offload-arch={architecture} --offload-device-only -fgpu-rdc -nogpulib -nogpuinc -O2 \
                     -Xclang -mcode-object-version=none -emit-llvm {compile} -o ringlab_device.bc"
                    ),
                ),
                // Without `-fgpu-rdc` a kernel is finished before the link, and has no shared memory for the library.
                words(
                    hipcc,
                    &format!(
                        "--offload-arch={architecture} -O0 -fgpu-rdc program.cu -Xoffload-linker ringlab_device.bc {link}"
                    ),
                ),
            ],
            Self::Cuda { nvcc, architecture } => [
                words(nvcc, &format!("-arch={architecture} -rdc=true {compile} -o ringlab_device.o")),
                words(nvcc, &format!("-arch={architecture} -rdc=true program.cu ringlab_device.o {link}")),
            ],
        }
    }
}

/// Runs a command unless it has made its file from the same inputs before, and gives a record of those inputs.
fn step(folder: &Path, name: &str, words: &[String], files: &[(&str, &str)], earlier: &str) -> Result<String, String> {
    let changed = fs::metadata(&words[0]).and_then(|tool| tool.modified()).ok();
    let inputs = format!("{words:?} {changed:?} {files:?} {earlier}");
    let (stamp, log) = (folder.join(format!("{name}.inputs")), folder.join(format!("{name}.log")));
    if folder.join(&words[words.len() - 1]).exists() && fs::read_to_string(&stamp).is_ok_and(|old| old == inputs) {
        return Ok(inputs);
    }
    let run = || {
        fs::write(&stamp, "")?;
        files.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))?;
        let mut file = File::create(&log)?;
        writeln!(file, "{}", shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default())?;
        let mut command = Command::new("timeout");
        command.arg(TIME_LIMIT).args(words).current_dir(folder).stdout(file.try_clone()?).stderr(file);
        let built = command.status()?.success();
        fs::write(&stamp, if built { &inputs } else { "" }).map(|()| built)
    };
    match run() {
        Ok(true) => Ok(inputs),
        Ok(false) => Err(format!("{} says:\n{}", log.display(), fs::read_to_string(&log).unwrap_or_default())),
        Err(error) => Err(format!("{}: {error}", folder.display())),
    }
}
