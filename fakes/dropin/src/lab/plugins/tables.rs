//! The tables: a name, and then the functions that a version has, in the order that the core's loader knows.

use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};

use parking_lot::Mutex;
use ringlab_coll_net::plugin::raw::COLL_NET;
use ringlab_fake_machine::Machine;
use ringlab_input::Invalid;
use ringlab_net::plugin::abi::{Interface, NET, Slot, VERSIONS};

use super::{coll_net, common, net};

type Function = *const ();

const ABSENT: Function = std::ptr::null();

pub(in crate::lab) fn net_table(machine: &Machine, abi: c_int) -> Result<*const c_void, Invalid> {
    let traits = &machine.network.net;
    table(&NET, abi, |slot, version| match (slot, version) {
        (Slot::Init, 11..) => common::net_init_v11 as _,
        (Slot::Connect, ..10) => net::connect_v6 as _,
        (Slot::Connect, 10) => net::connect_v10 as _,
        (Slot::Connect, _) => net::connect_v11 as _,
        (Slot::Accept, 6) => net::accept_v6 as _,
        (Slot::Accept, _) => net::accept_v7 as _,
        (Slot::Isend, ..9) => net::isend_v6::<c_int> as _,
        (Slot::Isend, 9) => net::isend_v6::<usize> as _,
        (Slot::Isend, _) => net::isend_v10 as _,
        (Slot::Irecv, ..9) => net::irecv_v6::<c_int> as _,
        (Slot::Irecv, 9) => net::irecv_v6::<usize> as _,
        (Slot::Irecv, _) => net::irecv_v10 as _,
        (Slot::Iflush, _) => net::iflush as _,
        (Slot::CloseSend, _) => net::close_send as _,
        (Slot::CloseRecv, _) => net::close_recv as _,
        (Slot::CloseListen, _) => net::close_listen as _,
        (Slot::GetDeviceMr, _) if traits.unpack => net::device_mr as _,
        (Slot::IrecvConsumed, _) => net::irecv_consumed as _,
        (Slot::SetNetAttr, _) if traits.hints => net::set_attributes as _,
        _ => common_function::<false>(machine, slot, version),
    })
}

pub(in crate::lab) fn coll_net_table(machine: &Machine, abi: c_int) -> Result<*const c_void, Invalid> {
    let has_windows = machine.network.coll_net.windows;
    table(&COLL_NET, abi, |slot, version| match (slot, version) {
        (Slot::Init, 11..) => common::coll_init_v11 as _,
        (Slot::Connect, _) => coll_net::connect as _,
        (Slot::ReduceSupport, _) => coll_net::reduce_support as _,
        (Slot::Iallreduce, ..9) => coll_net::iallreduce::<c_int> as _,
        (Slot::Iallreduce, _) => coll_net::iallreduce::<usize> as _,
        (Slot::Iallgather, 8) if has_windows => coll_net::iallgather::<u32> as _,
        (Slot::Iallgather, _) if has_windows => coll_net::iallgather::<usize> as _,
        (Slot::Ireducescatter, 8) if has_windows => coll_net::ireducescatter::<u32> as _,
        (Slot::Ireducescatter, _) if has_windows => coll_net::ireducescatter::<usize> as _,
        (Slot::Iflush, _) => coll_net::iflush as _,
        (Slot::CloseColl, _) => coll_net::close_coll as _,
        (Slot::CloseListen, _) => coll_net::close_listen as _,
        _ => common_function::<true>(machine, slot, version),
    })
}

fn common_function<const COLL: bool>(machine: &Machine, slot: Slot, version: u32) -> Function {
    match (slot, version) {
        (Slot::Init, _) => common::init_v6::<COLL> as _,
        (Slot::Devices, _) => common::devices::<COLL> as _,
        (Slot::GetProperties, 6) => common::properties::<COLL, 6, 0, 4> as _,
        (Slot::GetProperties, 7) => common::properties::<COLL, 7, 0, 4> as _,
        (Slot::GetProperties, 8) => common::properties::<COLL, 8, 1, 4> as _,
        (Slot::GetProperties, 9 | 10) => common::properties::<COLL, 9, 2, 4> as _,
        (Slot::GetProperties, 11) => common::properties::<COLL, 11, 2, 4> as _,
        (Slot::GetProperties, _) => common::properties::<COLL, 12, 2, 8> as _,
        (Slot::Listen, ..11) => common::listen_v6::<COLL> as _,
        (Slot::Listen, _) => common::listen_v11::<COLL> as _,
        (Slot::RegMr, ..8) => common::register::<COLL, c_int> as _,
        (Slot::RegMr, _) => common::register::<COLL, usize> as _,
        (Slot::RegMrDmaBuf, _) if machine.network.net.dma_buf => common::register_dma_buf::<COLL> as _,
        (Slot::DeregMr, _) => common::deregister::<COLL> as _,
        (Slot::Test, _) => common::test::<COLL> as _,
        (Slot::MakeVDevice, _) if !machine.network.net.virtual_devices => ABSENT,
        (Slot::MakeVDevice, ..12) => common::make_virtual_device::<COLL, 4> as _,
        (Slot::MakeVDevice, _) => common::make_virtual_device::<COLL, 8> as _,
        (Slot::Finalize, _) => common::finalize::<COLL> as _,
        _ => ABSENT,
    }
}

/// A table that lasts as long as the process, since a caller may keep it beyond its lab.
fn table(
    interface: &Interface,
    abi: c_int,
    function: impl Fn(Slot, u32) -> Function,
) -> Result<*const c_void, Invalid> {
    static TABLES: Mutex<BTreeSet<Vec<usize>>> = Mutex::new(BTreeSet::new());
    let (first, last) = VERSIONS.into_inner();
    let unknown = || Invalid::new(format_args!("there is no table of ABI {abi}; the versions are {first} to {last}"));
    let version = u32::try_from(abi).ok().filter(|version| VERSIONS.contains(version)).ok_or_else(unknown)?;
    let functions = interface.slots_of(version).map(|slot| function(slot, version).expose_provenance());
    let words: Vec<_> = [c"Fake".as_ptr().expose_provenance()].into_iter().chain(functions).collect();
    let mut tables = TABLES.lock();
    tables.insert(words.clone());
    Ok(tables.get(&words).map_or(std::ptr::null(), |kept| kept.as_ptr().cast()))
}
