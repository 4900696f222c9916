//! The source of the reduction kernels, compiled for the host and compared with the host's own arithmetic.

use std::fs;
use std::process::Command;

use libloading::Library;
use ringlab_gpu::DeviceAddress;
use ringlab_gpu::kernel::{self, Arguments, RELEASED, Reduction};
use ringlab_reduce::{DataType, Local, ReduceOp, Reducer, Scalar};
use ringlab_testkit::{Missing, need, require};

const GRID_THREADS: u32 = 6;
const BYTES: usize = 65_536 + 24;

fn compile() -> Result<Library, Missing> {
    let (compiler, folder) = (need::program("g++", "apt-get install g++")?, tempfile::tempdir().unwrap());
    let files = [
        ("intrinsics.h", include_str!("host.h")),
        ("arithmetic.h", include_str!("../../../core/gpu/device/arithmetic.h")),
        ("reduce.cc", include_str!("../../../core/gpu/device/reduce.cu")),
    ];
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let flags = "-shared -fPIC -O1 -ffp-contract=off -fno-strict-aliasing reduce.cc -o kernels.so";
    let output = Command::new(compiler).args(flags.split(' ')).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    // SAFETY: it has no constructors.
    Ok(unsafe { Library::new(folder.path().join("kernels.so")) }.unwrap())
}

/// # Safety
/// The addresses are the host's.
unsafe fn launch(kernels: &Library, reduction: &Reduction) {
    // SAFETY: those are their types, and the caller vouches for the addresses.
    unsafe {
        let function = kernels.get::<unsafe extern "C" fn(Arguments)>(kernel::name(reduction.datatype)).unwrap();
        for thread in 0..GRID_THREADS {
            kernels.get::<*mut u32>("grid_thread").unwrap().write(thread);
            function(reduction.arguments());
        }
    }
}

/// Every pair of 8-bit elements. Wider ones are random, and one in four is a small number, zero or infinite.
fn operand(datatype: DataType, side: usize) -> Vec<u8> {
    let mut bytes: Vec<u8> = (0..BYTES).map(|at| (at >> (8 * side)) as u8).collect();
    let mut random = fastrand::Rng::with_seed(side as u64);
    for element in bytes.chunks_mut(datatype.size_bytes()).filter(|element| element.len() > 1) {
        match random.choice([0.0, -0.0, f64::INFINITY, -f64::INFINITY, 1.0, -3.0, 6e-8]).filter(|_| random.u8(..4) == 0)
        {
            Some(special) => datatype.encode(special, element),
            None => random.fill(element),
        }
    }
    bytes
}

#[test]
fn the_kernels_source_gives_the_hosts_bits_at_any_alignment_unless_it_is_called_off() {
    let kernels = require!(compile());
    for datatype in DataType::WITH_FNUZ {
        let ops = ReduceOp::BUILT_IN.into_iter().chain([ReduceOp::PreMulSum(Scalar::from_f64(datatype, -3.3))]);
        for (index, op) in ops.enumerate() {
            let ([received, local], reducer) =
                ([0, 1].map(|side| operand(datatype, side)), Reducer::new(datatype, op, 3));
            let mut right = vec![0; BYTES];
            reducer.combine(&mut right, &received, Local::Input(&local));
            reducer.finish(&mut right);

            // Every other output is off the alignment that whole vectors need.
            let (mut output, skew, mut guard) = (vec![0; BYTES + 16], index % 2 * 8, RELEASED);
            let reduction = Reduction {
                datatype,
                op,
                ranks: 3,
                count: BYTES / datatype.size_bytes(),
                received: Some(DeviceAddress::of(received.as_ptr())),
                local: Some(DeviceAddress::of(local.as_ptr())),
                operand_is_input: true,
                finishes: true,
                store: None,
                send: Some(DeviceAddress::of(output.as_mut_ptr()) + skew),
                guard: Some(DeviceAddress::of(&raw mut guard)),
            };
            // SAFETY: all are this test's.
            unsafe { launch(&kernels, &reduction) };
            assert!(output.iter().all(|&byte| byte == 0));
            // SAFETY: as above.
            unsafe { launch(&kernels, &Reduction { guard: None, ..reduction }) };
            assert!(output == [&[0; 8][..skew], &right, &[0; 16][skew..]].concat(), "{datatype} {op}");
        }
    }
}
