//! Which GPU runtime a process gets.

use std::ffi::c_int;

use ringlab_comm::load_gpu_runtime;
use ringlab_fake_base::FakeOs;
use ringlab_fake_machine::{Lab, Machine};
use ringlab_fake_rocmwrap::FakeRocm;
use rstest::rstest;

/// Stands for every function of a CUDA driver with one device, as each writes at most one number.
unsafe extern "C" fn answer_one(answer: *mut c_int) -> c_int {
    // SAFETY: only functions whose first argument is such a pointer are bound to this.
    unsafe { answer.write(1) };
    0
}

extern "C" fn succeed() -> c_int {
    0
}

extern "C" fn no_device() -> c_int {
    100
}

/// For each vendor, how many GPUs it has, if its library is there.
#[rstest]
#[case::both("", Some(1), Some(1), Ok("HIP"))]
#[case::only_cuda_has_a_gpu("", Some(0), Some(1), Ok("CUDA"))]
#[case::neither_has_a_gpu("", Some(0), Some(0), Ok("HIP"))]
#[case::only_hip_loads("", Some(0), None, Ok("HIP"))]
#[case::only_cuda_loads("", None, Some(0), Ok("CUDA"))]
#[case::neither_loads("", None, None, Err("; cannot load the driver of CUDA"))]
#[case::cuda_by_name(" Cuda ", Some(1), Some(1), Ok("CUDA"))]
#[case::hip_by_name("hip", Some(0), Some(1), Ok("HIP"))]
#[case::none("none", Some(1), Some(1), Err("RINGLAB_GPU_RUNTIME is none"))]
#[case::unknown("metal", Some(1), Some(1), Err("RINGLAB_GPU_RUNTIME=metal: it must be hip, cuda or none"))]
fn it_is_the_named_one_or_the_first_with_a_gpu(
    #[case] name: &str,
    #[case] hip: Option<usize>,
    #[case] cuda: Option<usize>,
    #[case] right: Result<&str, &str>,
) {
    let os = FakeOs::new(&Lab::new(Machine::default(), 0).spawn(0));
    os.set_variable("RINGLAB_GPU_RUNTIME", name)
        .set_variable("HIP_VISIBLE_DEVICES", if hip == Some(1) { "0" } else { "-1" });
    let _bound = hip.map(|_| FakeRocm::new(os.process(), &*os.os().environment).add_libraries(&os));
    if let Some(gpus) = cuda {
        let init = if gpus == 0 { no_device as _ } else { succeed as _ };
        let asking = ["cuDeviceGetCount", "cuDeviceGet", "cuDeviceGetAttribute"].map(|name| (name, answer_one as _));
        os.add_library("libcuda.so.1", asking.into_iter().chain([("cuInit", init), ("cuStreamWaitValue64_v2", init)]));
    }
    match (load_gpu_runtime(&os.context()), right) {
        (Ok(runtime), Ok(right)) => assert_eq!(runtime.name(), right),
        (Err(error), Err(right)) => assert!(error.cause().contains(right), "{error}"),
        (got, _) => panic!("{:?}", got.map(|runtime| runtime.name())),
    }
}
