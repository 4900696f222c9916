//! Where a GPU is, and what it can reach.

use std::ffi::c_void;

use ringlab_amdsmi::Reply;
use ringlab_amdsmi::sys::{self, Handle, Status};
use ringlab_fake_gpu::FakeGpu;
use ringlab_fake_machine::CValue;
use ringlab_fake_machine::description::LinkKind;

use super::{GpuCall, store};
use crate::FakeAmdSmi;
use crate::fake::link_type;

impl GpuCall<'_> {
    fn peers(&self) -> impl Iterator<Item = usize> {
        (0..self.machine.gpus.len()).filter(|&peer| peer != self.index)
    }

    fn reaches(&self, peer: usize) -> bool {
        peer == self.index || FakeGpu::new(self.fake.process()).can_reach(self.index, peer)
    }

    pub(super) fn amdsmi_topo_get_numa_node_number(&self) -> Reply<u32> {
        Ok(self.gpu.numa as u32)
    }

    pub(super) fn amdsmi_get_gpu_topo_numa_affinity(&self) -> Reply<u32> {
        self.amdsmi_topo_get_numa_node_number()
    }

    pub(super) fn amdsmi_get_pcie_info(&self) -> Reply<CValue> {
        const UNKNOWN_SLOT: u32 = 3;
        let (width, generation) = (u16::from(self.gpu.pcie_width), u32::from(self.gpu.pcie_generation));
        Ok(CValue::zeros(512)
            .with(0, width)
            .with(4, [self.gpu.pcie_megatransfers(), generation, UNKNOWN_SLOT, generation])
            .with(96, width)
            .with(100, self.gpu.pcie_megatransfers()))
    }

    /// A hive has the serial number of its first GPU, as in KFD.
    pub(super) fn amdsmi_get_xgmi_info(&self) -> Reply<CValue> {
        let first = self.peers().find(|&peer| self.machine.link(self.index, peer).kind == LinkKind::Xgmi);
        let hive = first.map_or(0, |peer| self.machine.unique_id(peer.min(self.index)));
        Ok(CValue::zeros(64).with(8, [hive, self.machine.unique_id(self.index)]).with(24, self.index as u32))
    }

    pub(super) fn amdsmi_is_P2P_accessible(&self, peer: Handle) -> Reply<bool> {
        Ok(self.reaches(self.fake.gpu(self.call, peer)?))
    }

    pub(super) unsafe fn amdsmi_topo_get_p2p_status(
        &self,
        peer: Handle,
        kind: *mut u32,
        capabilities: *mut c_void,
    ) -> Reply<()> {
        let peer = Some(self.fake.gpu(self.call, peer)?).filter(|&peer| peer != self.index).ok_or(Status::INVAL)?;
        let link = self.reaches(peer).then(|| self.machine.link(self.index, peer)).ok_or(Status::NOT_SUPPORTED)?;
        // The capabilities are: coherent, 32-bit atomics, 64-bit atomics, DMA and bidirectional.
        let abilities = [link.kind == LinkKind::Xgmi, true, true, true, true];
        unsafe { store(kind, link_type(link.kind)).and(store(capabilities, abilities)) }
    }

    /// Lists the GPUs that this GPU reaches over a kind of link, nearest first. Release 27 has room for more GPUs.
    pub(super) fn amdsmi_get_link_topology_nearest(&self, kind: u32) -> Reply<CValue> {
        if kind > sys::LINK_UNKNOWN {
            return Err(Status::INVAL);
        }
        let room = if self.fake.is_release_27() { 256 } else { 32 };
        let link = |peer| self.machine.link(self.index, peer);
        let mut peers: Vec<_> =
            self.peers().filter(|&peer| self.reaches(peer) && link_type(link(peer).kind) == kind).collect();
        peers.sort_by_key(|&peer| (link(peer).hops, link(peer).weight));
        peers.truncate(room);
        let handles: CValue = peers.iter().map(|&peer| FakeAmdSmi::handle(peer).0).collect();
        Ok(CValue::zeros(128 + room * 8).with(0, peers.len() as u32).with(8, handles))
    }
}
