//! Which device a pointer belongs to, and the calls that name a device inside a structure.

use std::ffi::c_int;

use crate::call::Call;
use crate::contexts::{self, Context};
use crate::devices::{self, Device};
use crate::hook::hooks;
use crate::ledger;
use crate::real::{Outcome, ask};

const LOCATION_TYPE_DEVICE: c_int = 1;
/// Where `CUmemAllocationProp` and `CUmemPoolProps` have their location, and their sizes in words.
pub(super) const PROPERTIES_LOCATION: usize = 8;
const ALLOCATION_WORDS: usize = 4;
const POOL_WORDS: usize = 11;
/// `CU_POINTER_ATTRIBUTE_*`.
const POINTER_CONTEXT: c_int = 1;
const POINTER_DEVICE_ORDINAL: c_int = 9;
/// Where `cudaPointerAttributes` has its device.
const ATTRIBUTES_DEVICE: usize = 4;

hooks! {
    4, for_all: false;
    Driver: cuPointerGetAttribute => |call| {
        call.forward()?;
        if call.int(1) == POINTER_DEVICE_ORDINAL { name_owner(call, 0, 0, call.arguments[2]) } else { Ok(()) }
    };
    Driver: cuPointerGetAttributes => pointer_attributes;
    Runtime: cudaPointerGetAttributes => |call| {
        call.forward().and_then(|()| name_owner(call, 0, ATTRIBUTES_DEVICE, call.arguments[1]))
    };

    Driver: cuMemGetAllocationGranularity => with_properties::<1>;
    Driver: cuMemGetAllocationPropertiesFromHandle => properties_of_handle;
    Driver: cuMemPoolCreate => create_pool;
    Runtime: cudaMemPoolCreate => create_pool;
    Driver: cuMemGetAccess cuMemGetDefaultMemPool cuMemGetMemPool => with_location_in::<1, 1, 0>;
    Runtime: cudaMemGetDefaultMemPool cudaMemGetMemPool => with_location_in::<1, 1, 0>;
    Driver: cuMemPoolGetAccess => with_location_in::<2, 1, 0>;
    Runtime: cudaMemPoolGetAccess => with_location_in::<2, 1, 0>;
    Driver: cuMemSetAccess => set_access::<2>;
    Driver: cuMemPoolSetAccess => set_access::<1>;
    Runtime: cudaMemPoolSetAccess => set_access::<1>;

    Driver: cuMemPrefetchAsync cuMemPrefetchAsync_ptsz => with_device_or_host::<2>;
    Driver: cuMemPrefetchAsync_v2 cuMemPrefetchAsync_v2_ptsz => with_location::<2>;
    Runtime: cudaMemPrefetchAsync cudaMemPrefetchAsync_ptsz => by_release::<2>;
    Runtime: cudaMemPrefetchAsync_v2 cudaMemPrefetchAsync_v2_ptsz => with_location::<2>;
    Driver: cuMemAdvise => with_device_or_host::<3>;
    Driver: cuMemAdvise_v2 => with_location::<3>;
    Runtime: cudaMemAdvise => by_release::<3>;
    Runtime: cudaMemAdvise_v2 => with_location::<3>;
}

/// `CUmemLocation` and `cudaMemLocation`: a type and then an id, which fit one word.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, packed(4))]
pub(super) struct Location(usize);

/// `CUmemAccessDesc` and `cudaMemAccessDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Access {
    location: Location,
    flags: c_int,
}

impl Location {
    pub(super) fn device(self) -> Option<c_int> {
        (self.0 as c_int == LOCATION_TYPE_DEVICE).then_some((self.0 >> 32) as c_int)
    }

    fn of(device: c_int) -> Self {
        Self((device as usize) << 32 | LOCATION_TYPE_DEVICE as usize)
    }

    fn on_gpu(self, call: &Call) -> Outcome<Self> {
        call.devices()?;
        self.device().map_or(Ok(self), |id| devices::numbered(id).map(|device| Self::of(device.real)))
    }
}

/// The device that holds memory at an address, which the driver says is on the GPU `real`.
fn owner_of(address: usize, real: c_int) -> Outcome<&'static Device> {
    // SAFETY: the driver takes any address, and the answer is a handle.
    let context = || unsafe { ask!(Context, Driver::cuPointerGetAttribute(POINTER_CONTEXT, address)) }.ok();
    let known = ledger::owner_of(address).or_else(|| context().and_then(contexts::known_owner));
    known.filter(|device| device.real == real).map_or_else(|| devices::first_on(real), Ok)
}

/// Replaces a real GPU's number in an answer with that of the device. A negative number means no device.
fn name_owner(call: &Call, position: usize, offset: usize, address: usize) -> Outcome {
    match call.read(position, offset)? {
        real @ 0.. => call.write(position, offset, call.devices().and_then(|_| owner_of(address, real))?.ordinal),
        _ => Ok(()),
    }
}

fn pointer_attributes(call: &mut Call) -> Outcome {
    call.forward()?;
    for index in 0..call.int(0) as usize {
        if call.read::<c_int>(1, index * size_of::<c_int>())? == POINTER_DEVICE_ORDINAL {
            // The function has four arguments, so the fifth is free to point at this answer.
            call.arguments[4] = call.read(2, index * size_of::<usize>())?;
            name_owner(call, 4, 0, call.arguments[3])?;
        }
    }
    Ok(())
}

/// For an argument that points to a structure of `WORDS` words, of which the one at `AT` is a location.
fn with_location_in<const POSITION: usize, const WORDS: usize, const AT: usize>(call: &mut Call) -> Outcome {
    let mut copy: [usize; WORDS] = call.read(POSITION, 0)?;
    copy[AT] = Location(copy[AT]).on_gpu(call)?.0;
    call.arguments[POSITION] = copy.as_ptr().expose_provenance();
    call.forward()
}

/// For an argument that points to a `CUmemAllocationProp`.
pub(super) fn with_properties<const POSITION: usize>(call: &mut Call) -> Outcome {
    with_location_in::<POSITION, ALLOCATION_WORDS, 1>(call)
}

fn create_pool(call: &mut Call) -> Outcome {
    let location: Location = call.read(1, PROPERTIES_LOCATION)?;
    with_location_in::<1, POOL_WORDS, 1>(call)?;
    let device = location.device().map(devices::numbered).transpose()?;
    call.read(0, 0).map(|pool| ledger::set_pool(pool, device))
}

fn properties_of_handle(call: &mut Call) -> Outcome {
    call.forward()?;
    let Some(real) = call.read::<Location>(0, PROPERTIES_LOCATION)?.device() else { return Ok(()) };
    let device = ledger::charge_of(call.arguments[1]).map_or_else(|| devices::first_on(real), |it| Ok(it.device))?;
    call.write(0, PROPERTIES_LOCATION, Location::of(device.ordinal))
}

/// For a list of accesses, with its length in the next argument. A GPU gets the most that any of its devices is given.
fn set_access<const POSITION: usize>(call: &mut Call) -> Outcome {
    let mut accesses: Vec<Access> = Vec::new();
    for index in 0..call.arguments[POSITION + 1] {
        let Access { location: given, flags } = call.read(POSITION, index * size_of::<Access>())?;
        let location = given.on_gpu(call)?;
        if flags == 0 && given.device().is_some_and(|id| devices::numbered(id).is_ok_and(|it| it.identity.is_shared()))
        {
            return call.refuse("taking access from one device would take it from all that share its GPU");
        }
        match accesses.iter_mut().find(|access| access.location == location) {
            Some(access) => access.flags |= flags,
            None => accesses.push(Access { location, flags }),
        }
    }
    (call.arguments[POSITION], call.arguments[POSITION + 1]) = (accesses.as_ptr().expose_provenance(), accesses.len());
    call.forward()
}

fn with_location<const POSITION: usize>(call: &mut Call) -> Outcome {
    call.arguments[POSITION] = Location(call.arguments[POSITION]).on_gpu(call)?.0;
    call.forward()
}

fn with_device_or_host<const POSITION: usize>(call: &mut Call) -> Outcome {
    if call.int(POSITION) < 0 { call.forward() } else { super::on_gpu::<POSITION>(call) }
}

fn by_release<const POSITION: usize>(call: &mut Call) -> Outcome {
    if call.is_from_13() { with_location::<POSITION>(call) } else { with_device_or_host::<POSITION>(call) }
}
