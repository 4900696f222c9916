//! The real library, where this machine has one.

use std::path::Path;

use ringlab_amdsmi::Binding;
use ringlab_base::os::Os;
use ringlab_testkit::{need, require, skip};

#[test]
fn the_real_library_keeps_the_contract() {
    if Path::new("/dev/dxg").exists() {
        skip!("this is WSL2, which has no amdgpu driver for amd_smi to use");
    }
    require!(need::device("/dev/kfd"));
    match Binding::load(&*Os::real().libraries) {
        Ok(binding) => ringlab_contracts::amdsmi::check(&binding),
        Err(error) => skip!("amd_smi cannot be loaded: {error}"),
    }
}
