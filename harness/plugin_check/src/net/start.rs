//! Checks of the table, `init` and the properties.

use ringlab_net::plugin::abi::{NET, Slot};
use ringlab_net::seam::{Offload, Properties};

use super::connection::{self, Net};
use crate::probe::Probe;
use crate::rule::{Step, Stop, demand};

pub(super) fn init(probe: &Probe) -> Step {
    connection::init(probe).map_err(|stop| match stop {
        Stop::Call(failure) => {
            Stop::Violation(format!("{failure}. That is right only if this machine has no device for it"))
        }
        other => other,
    })?;
    demand!(probe.devices()? > 0, "init succeeded, and devices gave 0");
    Ok(())
}

pub(super) fn required_slots(probe: &Probe) -> Step {
    // Some plugins fill in their table during `init`.
    connection::init(probe)?;
    let optional = [Slot::RegMrDmaBuf, Slot::GetDeviceMr, Slot::IrecvConsumed, Slot::MakeVDevice, Slot::SetNetAttr];
    probe.demand_slots(&NET, &optional)
}

pub(super) fn properties(probe: &Probe) -> Step {
    connection::init(probe)?;
    for device in 0..probe.devices()? {
        let Properties { max_comms, max_recvs, .. } = probe.describe(device)?;
        demand!(max_comms > 0, "device {device}: maxComms is {max_comms}");
        demand!(max_recvs > 0, "device {device}: maxRecvs is {max_recvs}");
    }
    Ok(())
}

pub(super) fn known_offload(probe: &Probe) -> Step {
    probe.since(7)?;
    let offload @ Offload { kind, version } = Net::start(probe)?.properties.offload;
    demand!(kind == Offload::HOST.kind || offload == Offload::UNPACK, "netDeviceType is {kind}, at version {version}");
    Ok(())
}

pub(super) fn max_p2p_bytes(probe: &Probe) -> Step {
    connection::init(probe)?;
    probe.demand_size_limit("maxP2pBytes", |properties| properties.max_p2p_bytes)
}

pub(super) fn dma_buf_slot(probe: &Probe) -> Step {
    connection::init(probe)?;
    probe.demand_dma_buf_slot()
}
