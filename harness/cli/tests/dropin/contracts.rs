//! Each seam's contract, through the core's real binding on the drop-in library.
//!
//! A test starts this program again under `ringlab run --machine`, to run that one test there.

use std::sync::Arc;

use ringlab_base::Context;
use ringlab_base::os::Os;
use ringlab_contracts::{amdsmi, gpu, rocr, roctx};
use ringlab_fake_dropin::FOLDER_VARIABLE;
use ringlab_gpu::{DeviceIndex, Gpu, IpcHandle};
use ringlab_rocmwrap::Rocm;
use ringlab_rocmwrap::rocr::RocrLibrary;
use ringlab_roctx::RoctxLibrary;

use crate::{Ran, on};

const HANDLE_VARIABLE: &str = "LENT_HANDLE";

/// Runs `body` on each of the machines, each of which must leave this report.
fn inside(test: &str, machines: &[&str], report: &[&str], body: impl FnOnce(&Context)) {
    if std::env::var_os(FOLDER_VARIABLE).is_some() {
        return body(&Context::new(Os::real()));
    }
    for options in machines {
        let mut command = on(options, std::env::current_exe().unwrap());
        let ran = Ran::of(command.args(["--exact", &format!("contracts::{test}")]).env("NCCL_CUMEM_ENABLE", "1"));
        assert_eq!(ran.report(), report, "on {options}: {}", ran.out);
        assert!(ran.succeeded().contains("1 passed"));
    }
}

fn gpu(context: &Context, device: usize) -> Gpu {
    Gpu::new(context, Arc::new(Rocm::load(context).unwrap()), DeviceIndex(device)).unwrap()
}

#[test]
fn amd_smi() {
    let machines = ["mi300x-8", "mi300a-4", "mi210-8", "radeon", "fabric-4", "fabric-4 --amd-smi 27"];
    inside("amd_smi", &machines, &[], |context| {
        amdsmi::check(&ringlab_amdsmi::Binding::load(&*context.os().libraries).unwrap());
    });
}

#[test]
fn rocr() {
    inside("rocr", &["mi300x-8"], &[], |context| {
        rocr::CHECKS.iter().for_each(|(_, check)| check(&RocrLibrary::load(context).unwrap()));
    });
}

#[test]
fn roctx() {
    inside("roctx", &["mi300x-8"], &["misuse: rank 0 closed a ROCTx range that is not open"], |context| {
        let library = RoctxLibrary::load(&*context.os().libraries).unwrap();
        roctx::ranges_nest(&library);
        roctx::each_thread_has_its_own_stack(&library, || ());
        roctx::a_pop_without_a_push_fails(&library);
    });
}

#[test]
fn hip() {
    inside("hip", &["mi300x-8"], &[], |context| {
        gpu::CHECKS.iter().for_each(|(name, check)| assert_eq!(check(&gpu(context, 1)), Ok(()), "{name}"));
    });
}

#[test]
fn hip_between_two_processes() {
    inside("hip_between_two_processes", &["mi300x-8"], &[], |context| {
        if let Ok(text) = std::env::var(HANDLE_VARIABLE) {
            let handle = IpcHandle(serde_json::from_str::<Vec<u8>>(&text).unwrap().try_into().unwrap());
            return gpu::borrow(&gpu(context, 3), &handle);
        }
        let (memory, handle) = gpu::lend(&gpu(context, 0));
        let mut borrower = std::process::Command::new(std::env::current_exe().unwrap());
        borrower.args(std::env::args().skip(1)).env(HANDLE_VARIABLE, format!("{:?}", handle.0));
        assert!(Ran::of(&mut borrower).succeeded().contains("1 passed"));
        drop(memory);
        assert!(Ran::of(&mut borrower).out.contains("hipIpcOpenMemHandle"), "memory that was freed cannot be opened");
    });
}
