//! Thin calls that only `ncclCollNet` has. The others are methods of [`Table`].
//!
//! # Safety
//! The duties are those that [`ringlab_net::plugin::raw`] states, and the table is a [`COLL_NET`].
#![allow(clippy::missing_safety_doc, reason = "the module states the duties, which are the same for every call")]

use std::ffi::c_int;
use std::ptr::null_mut;

use ringlab_net::call_plugin;
use ringlab_net::plugin::abi::{Interface, Logger, Pointer, Slot};
use ringlab_net::plugin::raw::{Failure, Outcome, Table, logger};

use crate::seam::{Reduction, Region, Request, Window};

/// `ncclCollNet_vN_t`.
pub const COLL_NET: Interface = Interface {
    symbol: "ncclCollNetPlugin_v",
    slots: &[
        (Slot::Init, 6),
        (Slot::Devices, 6),
        (Slot::GetProperties, 6),
        (Slot::Listen, 6),
        (Slot::Connect, 6),
        (Slot::ReduceSupport, 6),
        (Slot::RegMr, 6),
        (Slot::RegMrDmaBuf, 6),
        (Slot::DeregMr, 6),
        (Slot::Iallreduce, 6),
        (Slot::Iallgather, 8),
        (Slot::Ireducescatter, 8),
        (Slot::Iflush, 6),
        (Slot::Test, 6),
        (Slot::CloseColl, 6),
        (Slot::CloseListen, 6),
        (Slot::MakeVDevice, 9),
        (Slot::Finalize, 11),
    ],
};

const INT_MAX: usize = c_int::MAX as usize;
/// The most elements where the count has 32 bits: `MAX_NET_SIZE`.
const NARROW_COUNT_MAX: usize = 1 << 30;
/// The largest part where its size has 32 bits: `MAX_COLLNET_SIZE`.
const NARROW_PART_BYTES_MAX: usize = 1 << 29;

/// `ncclNetSGE_vN_t`.
#[repr(C)]
struct Part {
    mhandle: Pointer,
    address: *mut u8,
    size: PartSize,
}

/// A part's size in either version. Padding gives a part the same stride in both versions.
#[repr(C)]
union PartSize {
    v8: c_int,
    v9: usize,
}

fn parts(table: &Table, slot: Slot, regions: &[Region]) -> Outcome<(c_int, Vec<Part>)> {
    let part = |&Region { buffer, mr }: &Region| {
        let size = match table.version() {
            9.. => PartSize { v9: buffer.bytes },
            _ => PartSize { v8: Failure::narrow(slot, buffer.bytes, NARROW_PART_BYTES_MAX)? },
        };
        Ok(Part { mhandle: mr.pointer(), address: buffer.pointer(), size })
    };
    Ok((Failure::narrow(slot, regions.len(), INT_MAX)?, regions.iter().map(part).collect::<Outcome<_>>()?))
}

/// Runs a call that may give a request.
fn start(call: impl FnOnce(*mut Pointer) -> Outcome) -> Outcome<Option<Request>> {
    let mut request = null_mut();
    call(&raw mut request).map(|()| Request::from_pointer(request))
}

/// `init`. The context is null before v11.
pub unsafe fn init(table: &Table, comm_id: u64) -> Outcome<Pointer> {
    let mut context = null_mut();
    // SAFETY: these are the signatures of these versions.
    unsafe {
        match table.version() {
            11.. => {
                call_plugin!(table, Slot::Init, &raw mut context => *mut Pointer, comm_id => u64, logger() => Logger)
            }
            _ => call_plugin!(table, Slot::Init, logger() => Logger),
        }
    }?;
    Ok(context)
}

/// `connect`, which blocks. The comm is not null.
pub unsafe fn connect(table: &Table, handles: &mut [*mut u8], rank: usize, listener: Pointer) -> Outcome<Pointer> {
    let (slot, mut comm) = (Slot::Connect, null_mut());
    let (ranks, rank) = (Failure::narrow(slot, handles.len(), INT_MAX)?, Failure::narrow(slot, rank, INT_MAX)?);
    // SAFETY: every version has this signature.
    unsafe {
        call_plugin!(
            table, slot,
            handles.as_mut_ptr() => *mut *mut u8, ranks => c_int, rank => c_int, listener => Pointer,
            &raw mut comm => *mut Pointer
        )
    }?;
    if comm.is_null() { Err(Failure::gave(slot, "a null comm")) } else { Ok(comm) }
}

/// `reduceSupport`. The plugin sees what `answer` was preset to.
pub unsafe fn reduce_support(table: &Table, Reduction { datatype, op }: Reduction, answer: &mut c_int) -> Outcome {
    // SAFETY: every version has this signature.
    unsafe { call_plugin!(table, Slot::ReduceSupport, datatype.code() => u32, op.code() => u32, answer => *mut c_int) }
}

/// `iallreduce`, of as many elements as `send` holds.
pub unsafe fn iallreduce(
    table: &Table,
    comm: Pointer,
    send: Region,
    recv: Region,
    Reduction { datatype, op }: Reduction,
) -> Outcome<Option<Request>> {
    macro_rules! iallreduce {
        ($count:expr => $type:ty) => {
            // SAFETY: versions differ only in the type of the count.
            start(|request| unsafe {
                call_plugin!(
                    table, Slot::Iallreduce,
                    comm => Pointer, send.buffer.pointer() => *mut u8, recv.buffer.pointer() => *mut u8, $count => $type,
                    datatype.code() => u32, op.code() => u32, send.mr.pointer() => Pointer, recv.mr.pointer() => Pointer,
                    request => *mut Pointer
                )
            })
        };
    }
    let count = send.buffer.bytes / datatype.size_bytes();
    if table.version() >= 9 {
        return iallreduce!(count => usize);
    }
    let count = Failure::narrow(Slot::Iallreduce, count, NARROW_COUNT_MAX)?;
    iallreduce!(count => c_int)
}

/// `iallgather`.
pub unsafe fn iallgather(
    table: &Table,
    comm: Pointer,
    send: Region,
    recv: &[Region],
    window: Window,
) -> Outcome<Option<Request>> {
    let (count, mut parts) = parts(table, Slot::Iallgather, recv)?;
    // SAFETY: every version that has this function has this signature.
    start(|request| unsafe {
        call_plugin!(
            table, Slot::Iallgather,
            comm => Pointer, send.buffer.pointer() => *mut u8, count => c_int, parts.as_mut_ptr() => *mut Part,
            window.bytes_per_rank => usize, window.offset => usize, window.bytes => usize,
            send.mr.pointer() => Pointer, request => *mut Pointer
        )
    })
}

/// `ireducescatter`.
pub unsafe fn ireducescatter(
    table: &Table,
    comm: Pointer,
    send: &[Region],
    recv: Region,
    window: Window,
    Reduction { datatype, op }: Reduction,
) -> Outcome<Option<Request>> {
    let (count, mut parts) = parts(table, Slot::Ireducescatter, send)?;
    // SAFETY: every version that has this function has this signature.
    start(|request| unsafe {
        call_plugin!(
            table, Slot::Ireducescatter,
            comm => Pointer, count => c_int, parts.as_mut_ptr() => *mut Part, recv.buffer.pointer() => *mut u8,
            window.bytes_per_rank => usize, window.offset => usize, window.bytes => usize,
            datatype.code() => u32, op.code() => u32, recv.mr.pointer() => Pointer, request => *mut Pointer
        )
    })
}

/// `iflush`.
pub unsafe fn iflush(table: &Table, comm: Pointer, Region { buffer, mr }: Region) -> Outcome<Option<Request>> {
    let bytes = Failure::narrow(Slot::Iflush, buffer.bytes, INT_MAX)?;
    // SAFETY: every version has this signature.
    start(|request| unsafe {
        call_plugin!(
            table, Slot::Iflush,
            comm => Pointer, buffer.pointer() => *mut u8, bytes => c_int, mr.pointer() => Pointer, request => *mut Pointer
        )
    })
}
