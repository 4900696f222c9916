//! A GPU's place in a UALink fabric, from sysfs or from the library's bytes.

use std::io;
use std::ops::Range;

use crate::host::{HostPath, decimal};
use crate::sys::{FabricBuffer, fabric as offset};

/// The most devices whose fabric is looked for.
pub(crate) const FABRIC_DEVICES_MAX: usize = 72;

/// What the fabric runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FabricKind {
    /// UALink over Ethernet.
    Ualoe,
    /// Native UALink.
    Ualink,
    /// Anything else.
    Unknown,
}

/// How far a GPU has come in joining its virtual pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "these are the driver's words")]
pub enum FabricState {
    Unconfigured,
    Configured,
    Ready,
    Active,
    Error,
    Unknown,
}

/// How the fabric tells senders apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "these are the driver's words")]
pub enum AddressMode {
    SourceAliasing,
    SourceIdentification,
    Unknown,
}

/// The values of an enum with their names in sysfs, in the order of the library's numbers, and then the value for
/// anything else.
struct EnumNames<T: 'static>(&'static [(&'static str, T)], T);

const KINDS: EnumNames<FabricKind> =
    EnumNames(&[("UALoE", FabricKind::Ualoe), ("UALink", FabricKind::Ualink)], FabricKind::Unknown);
const STATES: EnumNames<FabricState> = EnumNames(
    &[
        ("unconfigured", FabricState::Unconfigured),
        ("configured", FabricState::Configured),
        ("ready", FabricState::Ready),
        ("active", FabricState::Active),
        ("error", FabricState::Error),
    ],
    FabricState::Unknown,
);
const MODES: EnumNames<AddressMode> = EnumNames(
    &[("source-aliasing", AddressMode::SourceAliasing), ("source-identification", AddressMode::SourceIdentification)],
    AddressMode::Unknown,
);

impl<T: Copy> EnumNames<T> {
    fn numbered(&self, number: u32) -> T {
        self.0.get(number as usize).map_or(self.1, |&(_, value)| value)
    }

    fn read(&self, file: &HostPath<'_>) -> T {
        let known = |text: &str| {
            let word = match text {
                "invalid" => return Some(self.1),
                // The library has one state for the driver's two, and captured machines have its spellings.
                "ppod_configured" | "vpod_configured" => "configured",
                "UALLink" => "UALink",
                word => word,
            };
            self.0.iter().find(|(known, _)| *known == word).map(|&(_, value)| value)
        };
        file.parsed("one of the driver's words", known).unwrap_or(self.1)
    }
}

/// A GPU's place in a fabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fabric {
    /// What the fabric runs on.
    pub kind: FabricKind,
    /// Whether the fabric can carry traffic.
    pub state: FabricState,
    /// How the fabric tells senders apart.
    pub address_mode: AddressMode,
    /// The GPU's number in the pod.
    pub accelerator_id: u32,
    /// The bandwidth as the driver gives it. The library's header says that the unit is Mb/s.
    pub bandwidth: u32,
    /// The latency in nanoseconds.
    pub latency_ns: u32,
    /// The UUID of the physical pod, which NCCL calls the cluster. All zeros if it is not known.
    pub pod_id: [u8; 16],
    /// The GPUs in the physical pod.
    pub pod_size: u32,
    /// The virtual pod, which NCCL calls the clique.
    pub virtual_pod_id: u32,
    /// The GPUs in the virtual pod.
    pub virtual_pod_size: u32,
}

impl Fabric {
    /// Whether the fabric is of a known kind, and ready or active.
    pub fn is_supported(&self) -> bool {
        self.kind != FabricKind::Unknown && matches!(self.state, FabricState::Ready | FabricState::Active)
    }

    /// Reads a card's `ualink` folder, if it has one. A number that is absent is 0; a damaged number means that the GPU
    /// has no fabric.
    pub(crate) fn read(folder: &HostPath<'_>) -> Option<Self> {
        folder.clone().optional().list().ok()?;
        let number = |name| {
            let file = folder.join(name);
            match file.text() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Some(0),
                text => file.parse_or_warn(&text.ok()?, "a number in range", decimal),
            }
        };
        Some(Self {
            kind: KINDS.read(&folder.join("link_type")),
            state: STATES.read(&folder.join("accel_state")),
            address_mode: MODES.read(&folder.join("addr_mode")),
            accelerator_id: number("accel_id")?,
            bandwidth: number("bandwidth")?,
            latency_ns: number("latency")?,
            pod_id: folder.join("ppod_id").parsed("a UUID", uuid).unwrap_or_default(),
            pod_size: number("ppod_size")?,
            virtual_pod_id: number("vpod_id")?,
            virtual_pod_size: number("vpod_size")?,
        })
    }

    /// Reads what the library wrote, unless it claims a version other than 1, which is then the error.
    pub(crate) fn decode(FabricBuffer(bytes): &FabricBuffer, [mode, state]: TailOffsets) -> Result<Self, u32> {
        const NOT_REPORTED: u32 = u32::MAX;
        let number = |at: usize| u32::from_ne_bytes(std::array::from_fn(|index| bytes[at + index]));
        match number(offset::VERSION) {
            1 | NOT_REPORTED => Ok(Self {
                kind: KINDS.numbered(number(offset::TYPE)),
                state: STATES.numbered(number(state)),
                address_mode: MODES.numbered(number(mode)),
                accelerator_id: number(offset::ACCELERATOR_ID),
                bandwidth: number(offset::BANDWIDTH),
                latency_ns: number(offset::LATENCY),
                pod_id: std::array::from_fn(|index| bytes[offset::POD_ID + index]),
                pod_size: number(offset::POD_SIZE),
                virtual_pod_id: number(offset::VIRTUAL_POD_ID),
                virtual_pod_size: number(offset::VIRTUAL_POD_SIZE),
            }),
            version => Err(version),
        }
    }
}

fn uuid(text: &str) -> Option<[u8; 16]> {
    let digits = text.replace('-', "");
    let shaped = text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && !digits.starts_with('+');
    u128::from_str_radix(&digits, 16).ok().filter(|_| shaped).map(u128::to_be_bytes)
}

/// Where a layout has the address mode and the state.
pub(crate) type TailOffsets = [usize; 2];

const CANARY: u8 = 0xa5;

impl FabricBuffer {
    /// A buffer that shows how much of it is written. The header, which the library may read, is zero.
    pub(crate) fn with_canary() -> Self {
        let mut bytes = [CANARY; _];
        bytes[..offset::ACCELERATOR_ID].fill(0);
        Self(bytes)
    }

    /// The layout that the library wrote over the canary, or why it cannot be used.
    ///
    /// The fields may hold the canary's own value, so only the reserved words after them must have changed throughout.
    pub(crate) fn layout(&self) -> Result<TailOffsets, &'static str> {
        let kept = |range: Range<usize>| self.0[range].iter().all(|&byte| byte == CANARY);
        let gone = |range: Range<usize>| !self.0[range].contains(&CANARY);
        if kept(256..288) && !kept(offset::ACCELERATOR_ID..256) {
            Err("it has the extended layout")
        } else if gone(256..288) && kept(288..316) {
            Ok(offset::TAIL_8)
        } else if gone(256..316) && kept(320..self.0.len()) {
            Ok(offset::TAIL_16)
        } else {
            Err("its layout is unknown")
        }
    }
}
