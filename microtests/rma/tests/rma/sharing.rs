//! Mapping a peer's memory.

use ringlab_gpu::{DeviceAddress, Placement};
use ringlab_rma::*;
use rstest::rstest;

use crate::job::*;

#[test]
fn shared_memory_is_mapped_from_an_offset_if_the_range_fits() {
    let lab = lab();
    let (os, context, _) = process(&lab);
    let memory = SharedMemory::new(&context, 8192).unwrap();
    let (addresses, segment) = (memory.addresses(), memory.segment().unwrap());
    let (view, owner) = SharedMemory::open(&context, &*segment, 100, 8092).unwrap();
    assert_eq!(
        (addresses.end - addresses.start, view),
        (8192, View { address: DeviceAddress(addresses.start + 100), is_on_device: false })
    );
    assert!(SharedMemory::open(&context, &*segment, 100, 8093).is_none());
    plan(&lab, "mmap#4+=error");
    assert!(SharedMemory::open(&context, &*segment, 0, 1).is_none());
    assert!(os.diagnostics().contains("a window is not shared: mapping a peer's window"), "{}", os.diagnostics());
    assert!(SharedMemory::new(&context, 8).err().unwrap().cause().contains("allocating 8 bytes of shared memory"));
    drop((memory, segment, owner));
    lab.assert_clean();
}

#[rstest]
#[case("", true)]
#[case("hipIpcGetMemHandle=error", false)]
#[case("hipIpcOpenMemHandle=error", false)]
fn another_process_maps_gpu_memory_from_the_middle_of_its_allocation(#[case] fault: &str, #[case] is_mapped: bool) {
    let lab = lab();
    fault.split_whitespace().for_each(|fault| plan(&lab, fault));
    let [(owner, own), (peer, theirs)] = [0, 1].map(|index| {
        let (os, context, fake) = process(&lab);
        (open_gpu(&os, &context, index), fake)
    });
    let memory = owner.allocate(4096, Placement::Ordinary).unwrap();
    own.poke(memory.address() + 300, &[7]);
    let opened = DeviceShare::new(&owner, memory.address() + 300).open(&peer, false);
    assert_eq!(
        opened.as_ref().map(|(view, _)| (theirs.peek(view.address, 1), view.is_on_device)),
        is_mapped.then_some((vec![7], true))
    );
    drop((opened, memory, owner, peer));
    lab.assert_clean();
}

#[test]
fn a_rank_of_the_same_process_uses_the_address_itself() {
    let lab = lab();
    let (os, context, fake) = process(&lab);
    let gpu = open_gpu(&os, &context, 0);
    let (memory, pinned) = (gpu.allocate(4096, Placement::Ordinary).unwrap(), gpu.allocate_pinned(8).unwrap());
    let (view, _) = DeviceShare::new(&gpu, memory.address() + 8)
        .open(&gpu.sibling(ringlab_gpu::DeviceIndex(1)).unwrap(), true)
        .unwrap();
    assert_eq!(view, View::of(Some(&gpu), memory.address() + 8).unwrap());
    assert_eq!([fake.disable_peer(1, 0), fake.disable_peer(0, 1)], [true, false], "the opener reaches the owner");
    assert!(view.is_on_device && !View::of(Some(&gpu), pinned.address()).unwrap().is_on_device);
}

#[test]
fn a_header_lists_the_windows_that_kernels_reach() {
    let lab = lab();
    let (os, context, _) = process(&lab);
    let view = |address, is_on_device| Some(View { address: DeviceAddress(address), is_on_device });
    let header =
        device_header(&open_gpu(&os, &context, 0), &[view(5, true), None, view(6, false), view(7, true)], 3).unwrap();
    // SAFETY: nothing else uses the memory.
    let words: Vec<_> =
        unsafe { header.bytes().as_ref() }.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
    assert_eq!(words, [0, header.address().0 + 24, 3, 5, 0, 0, 7]);
}
