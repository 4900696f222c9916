//! The contract of the ROCr seam. Each check needs a process in which nothing else has started ROCr.

#![allow(clippy::undocumented_unsafe_blocks, reason = "every answer goes to a local of the attribute's type")]

use ringlab_rocmwrap::rocr::{self, Rocr};

/// A check, which panics if the contract is broken.
pub type Check = fn(&dyn Rocr);

/// Every check, by name.
pub const CHECKS: &[(&str, Check)] = &[
    ("it_answers_only_between_init_and_the_last_shut_down", it_answers_only_between_init_and_the_last_shut_down),
    ("attributes_have_their_documented_widths", attributes_have_their_documented_widths),
    ("host_memory_is_not_exported", host_memory_is_not_exported),
];

/// The status of a query, and the bytes that it leaves in a buffer of `0xa5`.
fn ask(rocr: &dyn Rocr, attribute: i32) -> (rocr::Status, [u8; 8]) {
    let mut value = u64::from_ne_bytes([0xa5; 8]);
    (unsafe { rocr.hsa_system_get_info(attribute, (&raw mut value).cast()) }, value.to_ne_bytes())
}

fn while_started(rocr: &dyn Rocr, body: impl FnOnce()) {
    assert_eq!(unsafe { rocr.hsa_init() }, rocr::SUCCESS);
    body();
    assert_eq!(unsafe { rocr.hsa_shut_down() }, rocr::SUCCESS);
}

fn it_answers_only_between_init_and_the_last_shut_down(rocr: &dyn Rocr) {
    let status = || ask(rocr, rocr::INFO_VERSION_MAJOR).0;
    assert_eq!(status(), rocr::ERROR_NOT_INITIALIZED);
    while_started(rocr, || {
        while_started(rocr, || assert_eq!(status(), rocr::SUCCESS));
        assert_eq!(status(), rocr::SUCCESS);
    });
    assert_eq!(status(), rocr::ERROR_NOT_INITIALIZED);
}

fn attributes_have_their_documented_widths(rocr: &dyn Rocr) {
    while_started(rocr, || {
        let (status, major) = ask(rocr, rocr::INFO_VERSION_MAJOR);
        assert_eq!((status, &major[..3]), (rocr::SUCCESS, &[1, 0, 0xa5][..]));
        let (status, minor) = ask(rocr, rocr::INFO_VERSION_MINOR);
        assert_eq!((status, &minor[1..3]), (rocr::SUCCESS, &[0, 0xa5][..]));
        let (status, dmabuf) = ask(rocr, rocr::INFO_DMABUF_SUPPORTED);
        assert!(status == rocr::SUCCESS && dmabuf[0] <= 1 && dmabuf[1] == 0xa5, "{status}, {dmabuf:?}");
        assert_eq!(ask(rocr, 0x7fff), (rocr::ERROR_INVALID_ARGUMENT, [0xa5; 8]));
    });
}

fn host_memory_is_not_exported(rocr: &dyn Rocr) {
    while_started(rocr, || {
        let (memory, mut descriptor, mut offset) = ([0u8; 64], -1, 0);
        let mut export = |address, bytes| unsafe {
            rocr.hsa_amd_portable_export_dmabuf(address, bytes, &mut descriptor, &mut offset)
        };
        assert_ne!(export(memory.as_ptr().cast(), memory.len()), rocr::SUCCESS);
        assert_ne!(export(std::ptr::null(), 1), rocr::SUCCESS);
        assert_eq!(descriptor, -1);
    });
}
