//! The host's side of NCCL's own device API, as `nccl_device.h` declares it. The properties say that there is none.

use std::ffi::{c_int, c_void};

use super::unsupported::refuse;
use crate::arguments::{Preamble, non_null, versioned};
use crate::boundary::export;
use crate::handle::Handle;

type Any = *mut c_void;

/// `ncclTeam_t`: ranks at equal distances. One of no ranks is the answer to a bad handle.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Team {
    ranks: c_int,
    rank: c_int,
    stride: c_int,
}

/// `ncclCommProperties_t`. Zeros say that a feature is absent.
#[repr(C)]
pub struct Properties {
    preamble: Preamble,
    rank: c_int,
    ranks: c_int,
    devices: [c_int; 2],
    device_api_multimem_and_gin: [u8; 8],
    lsa_teams: c_int,
    has_host_rma: u8,
    railed_gin: [u8; 7],
    hash: u64,
    later_features: [u64; 11],
}

export! {
    /// Fills in as much as the caller's structure has room for.
    fn ncclCommQueryProperties(comm: Handle, properties: *mut Properties) {
        let (comm, place) = (comm.comm()?, non_null("the place for the properties", properties)?);
        let ((rank, ranks), hash) = (comm.identity()?, comm.core.number().unwrap_or_default());
        let (rank, ranks, devices) = (rank as c_int, ranks as c_int, [comm.device; 2]);
        let lsa_teams = ranks / comm.core.lsa_size().unwrap_or(1) as c_int;
        // SAFETY: zeros are a valid structure, and no more is read or written than the caller's size.
        unsafe {
            let preamble = versioned(place, std::mem::zeroed(), "NCCL_COMM_PROPERTIES_INITIALIZER")?.preamble;
            let answer = Properties { preamble, rank, ranks, devices, lsa_teams, has_host_rma: 1, hash, ..std::mem::zeroed() };
            let bytes = preamble.size.min(size_of::<Properties>());
            std::ptr::copy_nonoverlapping((&raw const answer).cast::<u8>(), place.as_ptr().cast(), bytes);
        }
        Ok(())
    }

    /// All ranks.
    fn ncclTeamWorld(comm: Handle) -> Team {
        world(comm)
    }

    /// The neighbouring ranks that reach each other's windows.
    fn ncclTeamLsa(comm: Handle) -> Team {
        lsa(comm)
    }

    /// One rank of each such team.
    fn ncclTeamRail(comm: Handle) -> Team {
        let (Team { ranks, rank, .. }, stride) = (world(comm), lsa(comm).ranks.max(1));
        Team { ranks: ranks / stride, rank: rank / stride, stride }
    }

    /// This rank alone.
    fn ncclTeamCft(comm: Handle, _mode: c_int) -> Team {
        alone(comm)
    }

    /// This rank alone.
    fn ncclTeamCftMultimem(comm: Handle) -> Team {
        alone(comm)
    }

    /// A team's rank, as the communicator numbers it.
    fn ncclTeamRankToWorld(comm: Handle, team: Team, rank: c_int) -> c_int {
        team.translate(rank, world(comm))
    }

    /// A team's rank, as [`ncclTeamLsa()`] numbers it.
    fn ncclTeamRankToLsa(comm: Handle, team: Team, rank: c_int) -> c_int {
        team.translate(rank, lsa(comm))
    }

    /// The 8-byte slots that so many elements take.
    fn ncclLLA2ACalcSlots(elements: c_int, element_bytes: c_int) -> c_int {
        elements.wrapping_mul(element_bytes.cast_unsigned().div_ceil(8).cast_signed())
    }
}

macro_rules! refused {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        export! {$(
            /// Refuses.
            fn $name($($argument: $type),*) {
                refuse("NCCL's own device API")
            }
        )*}
    };
}

refused! {
    ncclGetMultimemDevicePointer(_window: Handle, _offset: usize, _multimem: Any, _pointer: Any);
    ncclGetMultimemDeviceLeInfo(_window: Handle, _offset: usize, _id: Any, _id_offset: Any);
    ncclGetPeerDeviceLeInfo(_window: Handle, _offset: usize, _peer: c_int, _id: Any, _id_offset: Any);
    ncclGetCftDeviceLeInfo(_window: Handle, _offset: usize, _peer: c_int, _team: Team, _id: Any, _id_offset: Any);
    ncclLsaBarrierCreateRequirement(_team: Team, _barriers: c_int, _handle: Any, _needs: Any);
    ncclGinBarrierCreateRequirement(_comm: Handle, _team: Team, _barriers: c_int, _handle: Any, _needs: Any);
    ncclGinInboxA2ACreateRequirement(_team: Team, _blocks: c_int, _size_log2: c_int, _handle: Any, _needs: Any);
    ncclGinOutboxCreateRequirement(_blocks: c_int, _size_log2: c_int, _handle: Any, _needs: Any);
    ncclLLA2ACreateRequirement(_blocks: c_int, _slots: c_int, _handle: Any, _needs: Any);
}

impl Team {
    fn translate(self, rank: c_int, into: Self) -> c_int {
        if into.ranks == 0 {
            -1
        } else {
            into.rank.wrapping_add(rank.wrapping_sub(self.rank).wrapping_mul(self.stride))
        }
    }
}

fn world(comm: Handle) -> Team {
    let identity = comm.comm().ok().and_then(|comm| comm.core.identity());
    identity.map(|(rank, ranks)| Team { ranks: ranks as c_int, rank: rank as c_int, stride: 1 }).unwrap_or_default()
}

fn lsa(comm: Handle) -> Team {
    let size = comm.comm().ok().and_then(|comm| comm.core.lsa_size()).unwrap_or(0) as c_int;
    Team { ranks: size, rank: world(comm).rank.checked_rem(size).unwrap_or(0), stride: 1 }
}

fn alone(comm: Handle) -> Team {
    Team { ranks: world(comm).ranks.min(1), rank: 0, stride: 1 }
}
