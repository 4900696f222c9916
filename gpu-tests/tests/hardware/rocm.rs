//! The contracts of ROCm's other libraries, through the core's bindings.

use std::path::Path;

use ringlab_base::Context;
use ringlab_base::os::Os;
use ringlab_contracts::{amdsmi, rocr, roctx};
use ringlab_gpu_tests::{Job, TestMachine};
use ringlab_rocmwrap::rocr::RocrLibrary;
use ringlab_roctx::RoctxLibrary;
use ringlab_testkit::{Missing, require};

fn on_rocm() -> Result<Job, Missing> {
    match Job::is_rank() || TestMachine::get()?.runtime == "HIP" {
        true => Ok(Job::new(1)),
        false => Err(Missing::hardware("there is no AMD GPU")),
    }
}

#[test]
fn amd_smi_keeps_its_contract() {
    require!(require!(on_rocm()).run_bare(|info| {
        if Path::new("/dev/dxg").exists() {
            return Err("this is WSL2, where amd_smi has no amdgpu driver to ask");
        }
        let library = ringlab_amdsmi::Binding::load(&*info.gpu.context().os().libraries);
        amdsmi::check(&library.map_err(|_| "libamd_smi.so cannot be loaded")?);
        Ok(())
    }));
}

#[test]
fn rocr_keeps_its_contract() {
    // HIP would keep ROCr running.
    require!(require!(on_rocm()).run_without_runtime(|| {
        let context = Context::new(Os::real());
        rocr::CHECKS.iter().for_each(|(_, check)| check(&RocrLibrary::load(&context).unwrap()));
        Ok(())
    }));
}

#[test]
fn roctx_keeps_its_contract() {
    require!(require!(on_rocm()).run_bare(|info| {
        let library = RoctxLibrary::load(&*info.gpu.context().os().libraries);
        let library = library.map_err(|_| "no ROCTx library can be loaded")?;
        roctx::ranges_nest(&library);
        roctx::each_thread_has_its_own_stack(&library, || ());
        Ok(())
    }));
}
