//! Allocating and freeing, by any caller. The runtime's own allocations come here too, through the driver.

use std::sync::Arc;

use super::current::device_of_stream;
use super::locations::{Location, PROPERTIES_LOCATION, with_properties};
use crate::call::Call;
use crate::devices::Device;
use crate::hook::hooks;
use crate::ledger::{self, Charge, Range};
use crate::real::Outcome;
use crate::{contexts, devices};

/// The driver pads each row of a pitched allocation to a multiple of this.
const PITCH_ALIGN: usize = 512;
/// `CUDA_ARRAY3D_SPARSE` and `CUDA_ARRAY3D_DEFERRED_MAPPING`, with which an array has no memory of its own.
const WITHOUT_MEMORY: u32 = 0x40 | 0x80;

hooks! {
    3, for_all: true;
    Driver: cuMemAlloc_v2 => |call| in_context(call, call.arguments[1]);
    // Managed memory may be larger than the device.
    Driver: cuMemAllocManaged => |call| in_context(call, 0);
    Driver: cuMemAllocPitch_v2 => pitched;
    Driver: cuMemAllocAsync cuMemAllocAsync_ptsz => |call| from_pool(call, device_of_stream(call.arguments[2])?);
    Driver: cuMemAllocFromPoolAsync cuMemAllocFromPoolAsync_ptsz => |call| {
        let [_, _, pool, stream, ..] = call.arguments;
        from_pool(call, ledger::device_of_pool(pool).map_or_else(|| device_of_stream(stream), Ok)?)
    };
    Driver: cuMemPoolDestroy => |call| {
        ledger::set_pool(call.arguments[0], None);
        call.forward()
    };
    Driver: cuMemFree_v2 cuMemFreeAsync cuMemFreeAsync_ptsz => |call| free(call, 1);
    Driver: cuMemGetInfo_v2 => info;

    Driver: cuArrayCreate_v2 => |call| array(call, &call.read::<[usize; 2]>(1, 0)?);
    Driver: cuArray3DCreate_v2 cuMipmappedArrayCreate => |call| match call.read::<u32>(1, 32)? & WITHOUT_MEMORY {
        0 => array(call, &call.read::<[usize; 3]>(1, 0)?),
        _ => call.forward(),
    };
    Driver: cuArrayDestroy cuMipmappedArrayDestroy => |call| {
        ledger::remove_array(call.arguments[0]);
        call.forward()
    };

    Driver: cuMemCreate => create;
    Driver: cuMemRelease => |call| {
        ledger::remove_handle(call.arguments[0]);
        call.forward()
    };
    Driver: cuMemMap => map;
    Driver: cuMemUnmap => |call| free(call, call.arguments[1]);
}

/// Makes a call that writes an address through its first argument, and takes a size as its second.
fn allocate(call: &Call, context: usize, charge: Arc<Charge>) -> Outcome {
    call.forward()?;
    call.read(0, 0).map(|start| ledger::add(start, Range { bytes: call.arguments[1], context, charge }))
}

fn in_context(call: &Call, charged_bytes: usize) -> Outcome {
    let context = contexts::current()?;
    allocate(call, context, Charge::new(contexts::device_of(context)?, charged_bytes)?)
}

fn from_pool(call: &Call, device: &'static Device) -> Outcome {
    allocate(call, 0, Charge::new(device, call.arguments[1])?)
}

fn pitched(call: &mut Call) -> Outcome {
    let ([_, _, width, height, ..], context) = (call.arguments, contexts::current()?);
    let pitch = width.checked_next_multiple_of(PITCH_ALIGN).unwrap_or(width);
    let charge = Charge::new(contexts::device_of(context)?, pitch.saturating_mul(height))?;
    call.forward()?;
    let bytes = call.read::<usize>(1, 0)? * height;
    call.read(0, 0).map(|start| ledger::add(start, Range { bytes, context, charge }))
}

/// The array's descriptor starts with these extents, and goes on with a `CUarray_format` and a number of channels.
fn array(call: &Call, extents: &[usize]) -> Outcome {
    let ([format, channels], context): ([u32; 2], _) = (call.read(1, size_of_val(extents))?, contexts::current()?);
    let channel_bytes = match format {
        0x01 | 0x08 => 1,
        0x02 | 0x09 | 0x10 => 2,
        0x03 | 0x0a | 0x20 => 4,
        // The other formats are packed, each in its own way, and are not counted.
        _ => 0,
    };
    let bytes =
        extents.iter().map(|&extent| extent.max(1)).fold(channel_bytes * channels as usize, usize::saturating_mul);
    let charge = Charge::new(contexts::device_of(context)?, bytes)?;
    call.forward()?;
    call.read(0, 0).map(|array| ledger::add_array(array, context, charge))
}

fn free(call: &Call, bytes: usize) -> Outcome {
    ledger::free(call.arguments[0]..call.arguments[0].saturating_add(bytes), || call.forward())
}

fn info(call: &mut Call) -> Outcome {
    let (places, mut answers) = (call.arguments, [0usize; 2]);
    call.arguments[..2].copy_from_slice(&answers.each_mut().map(|it| std::ptr::from_mut(it).expose_provenance()));
    call.forward()?;
    let (free, total) = ledger::free_and_total(&contexts::current_device()?.identity, answers[0], answers[1]);
    call.arguments = places;
    // Either pointer may be null.
    let _ = (call.write(0, 0, free), call.write(1, 0, total));
    Ok(())
}

fn create(call: &mut Call) -> Outcome {
    let location: Location = call.read(2, PROPERTIES_LOCATION)?;
    let Some(id) = location.device() else { return call.forward() };
    let device = match call.sees_real {
        true => contexts::current_device().ok().filter(|it| it.real == id).map_or_else(|| devices::first_on(id), Ok),
        false => devices::numbered(id),
    };
    let charge = Charge::new(device?, call.arguments[1])?;
    if call.sees_real { call.forward() } else { with_properties::<2>(call) }?;
    call.read(0, 0).map(|handle| ledger::add_handle(handle, charge))
}

fn map(call: &mut Call) -> Outcome {
    call.forward()?;
    let [start, bytes, _, handle, ..] = call.arguments;
    ledger::charge_of(handle).into_iter().for_each(|charge| ledger::add(start, Range { bytes, context: 0, charge }));
    Ok(())
}
