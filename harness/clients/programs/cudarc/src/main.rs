//! Collectives through cudarc's `nccl::result` layer. Its safe layer needs a CUDA driver.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::time::Duration;
use std::{array, env, fs, thread};

use cudarc::nccl::result::{self as nccl, NcclError};
use cudarc::nccl::sys::ncclDataType_t::ncclInt64;
use cudarc::nccl::sys::ncclRedOp_t::{ncclMax, ncclSum};
use cudarc::nccl::sys::ncclUniqueId;

const COUNT: usize = 100_003;

fn share_id(rank: i32) -> Result<ncclUniqueId, NcclError> {
    if rank == 0 {
        fs::write("id.part", nccl::get_uniqueid()?.internal.map(|byte| byte as u8)).unwrap();
        fs::rename("id.part", "id").unwrap();
    }
    let read = |_| fs::read("id").inspect_err(|_| thread::sleep(Duration::from_millis(10))).ok();
    let bytes = (0..6000).find_map(read).expect("rank 0 writes the id");
    Ok(ncclUniqueId { internal: array::from_fn(|index| bytes[index] as c_char) })
}

fn main() -> Result<(), NcclError> {
    let [rank, size] = ["RANK", "WORLD_SIZE"].map(|name| env::var(name).unwrap().parse::<i32>().unwrap());
    let block = |from: i32, first: usize| (first..first + COUNT).map(move |index| i64::from(from) << 32 | index as i64);
    let sum = |first| {
        (0..size).fold(vec![0; COUNT], |total, from| total.iter().zip(block(from, first)).map(|(a, b)| a + b).collect())
    };
    let input: Vec<i64> = (0..size as usize).flat_map(|part| block(rank, part * COUNT)).collect();
    let (send, stream, mut comm) = (input.as_ptr().cast::<c_void>(), null_mut(), null_mut());
    let (mut one, mut all) = (vec![0_i64; COUNT], vec![0_i64; input.len()]);
    let previous = (rank + size - 1) % size;

    // SAFETY: each buffer holds the elements that its call names, and a call on host memory ends before it returns.
    unsafe {
        nccl::comm_init_rank(&raw mut comm, size, share_id(rank)?, rank)?;
        assert_eq!((nccl::comm_user_rank(comm)?, nccl::comm_count(comm)?), (rank, size));

        nccl::all_reduce(send, one.as_mut_ptr().cast(), COUNT, ncclInt64, ncclSum, comm, stream)?;
        assert!(one == sum(0), "all-reduce");
        nccl::reduce_scatter(send, one.as_mut_ptr().cast(), COUNT, ncclInt64, ncclSum, comm, stream)?;
        assert!(one == sum(rank as usize * COUNT), "reduce-scatter");
        nccl::reduce(send, one.as_mut_ptr().cast(), COUNT, ncclInt64, ncclMax, 0, comm, stream)?;
        assert!(rank != 0 || one.iter().copied().eq(block(size - 1, 0)), "reduce");
        nccl::broadcast(send, one.as_mut_ptr().cast(), COUNT, ncclInt64, 1, comm, stream)?;
        assert!(one.iter().copied().eq(block(1, 0)), "broadcast");
        nccl::all_gather(send, all.as_mut_ptr().cast(), COUNT, ncclInt64, comm, stream)?;
        assert!(all.iter().copied().eq((0..size).flat_map(|from| block(from, 0))), "all-gather");

        nccl::group_start()?;
        nccl::send(send, COUNT, ncclInt64, (rank + 1) % size, comm, stream)?;
        nccl::recv(one.as_mut_ptr().cast(), COUNT, ncclInt64, previous, comm, stream)?;
        nccl::group_end()?;
        assert!(one.iter().copied().eq(block(previous, 0)), "send and receive");
        nccl::comm_destroy(comm)?;
    }
    println!("rank {rank} of {size} is right");
    Ok(())
}
