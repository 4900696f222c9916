//! The calls that cannot be made faithful.

use crate::hook::hooks;

hooks! {
    5, for_all: false;
    Driver: cuMulticastCreate cuMulticastAddDevice cuMulticastUnbind => |call| call.refuse("multicast needs real GPUs");
    Driver: cuGreenCtxCreate cuDeviceGetDevResource => |call| call.refuse(NO_OWN_MULTIPROCESSORS);
    Runtime: cudaGreenCtxCreate cudaDeviceGetDevResource cudaDeviceGetExecutionCtx
        => |call| call.refuse(NO_OWN_MULTIPROCESSORS);
    Driver: cuLaunchCooperativeKernelMultiDevice => |call| call.refuse(TAKE_TURNS);
    Runtime: cudaLaunchCooperativeKernelMultiDevice => |call| call.refuse(TAKE_TURNS);
    Driver: cuDeviceSetMemPool cuMemSetMemPool => |call| call.refuse(ONE_POOL);
    Runtime: cudaDeviceSetMemPool cudaMemSetMemPool => |call| call.refuse(ONE_POOL);
    Driver: cuMemRangeGetAttribute cuMemRangeGetAttributes cuGraphAddMemAllocNode cuGraphMemAllocNodeGetParams
        cuMemPrefetchBatchAsync cuMemPrefetchBatchAsync_ptsz cuMemDiscardAndPrefetchBatchAsync
        cuMemDiscardAndPrefetchBatchAsync_ptsz cuDeviceGetP2PAtomicCapabilities => |call| call.refuse(NOT_MAPPED);
    Runtime: cudaMemRangeGetAttribute cudaMemRangeGetAttributes cudaGraphAddMemAllocNode cudaGraphMemAllocNodeGetParams
        cudaMemPrefetchBatchAsync cudaMemPrefetchBatchAsync_ptsz cudaMemDiscardAndPrefetchBatchAsync
        cudaMemDiscardAndPrefetchBatchAsync_ptsz cudaDeviceGetP2PAtomicCapabilities cudaSetValidDevices
        cudaMemcpy3DPeer cudaMemcpy3DPeer_ptds cudaMemcpy3DPeerAsync cudaMemcpy3DPeerAsync_ptsz
        => |call| call.refuse(NOT_MAPPED);
}

const NO_OWN_MULTIPROCESSORS: &str = "a virtual device has no multiprocessors of its own to divide";
const TAKE_TURNS: &str = "the devices of one GPU take turns, so their kernels do not run together";
const ONE_POOL: &str = "the devices of one GPU have one current pool";
const NOT_MAPPED: &str = "it names devices in a way that is not mapped to the virtual ones";
