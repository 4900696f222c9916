//! Which virtual devices there are, what they are called, and which of them `CUDA_VISIBLE_DEVICES` leaves.
//!
//! All of it follows from the environment, without a call of the driver.

use std::ffi::{CStr, CString, c_char};
use std::sync::{LazyLock, Mutex, PoisonError};

pub(crate) const MASK: &CStr = c"CUDA_VISIBLE_DEVICES";
/// The launcher's variable: the number of virtual devices, and then the UUID of each real GPU, with commas between.
const VARIABLE: &str = "RINGLAB_VIRTUAL_GPUS";
pub(crate) const DEVICES_MAX: usize = 64;
/// A virtual device's UUID is its GPU's, with these bytes and then its index at the start.
const UUID_START: [u8; 3] = *b"vgp";

pub(crate) type Uuid = [u8; 16];

/// A virtual device, whether or not it is visible.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Identity {
    /// The device's number with no mask, which is also its number in NVML.
    pub(crate) index: usize,
    /// The real GPU.
    pub(crate) gpu: Uuid,
    /// The device's position among those of its GPU.
    position: u32,
    /// How many virtual devices its GPU has.
    sharers: usize,
}

/// The devices go round the GPUs.
pub(crate) static ALL: LazyLock<Vec<Identity>> = LazyLock::new(|| {
    let text = std::env::var(VARIABLE).unwrap_or_default();
    let (count, gpus) = text.split_once(',').unwrap_or_default();
    let gpus: Vec<Uuid> = gpus.split(',').filter_map(parse_uuid).collect();
    let count = count.parse().ok().filter(|&count| count <= DEVICES_MAX && !gpus.is_empty()).unwrap_or_else(|| {
        crate::real::say(format!("{VARIABLE} is {text:?}, and not what `ringlab run` sets, so there is no device"));
        0
    });
    let identity = |index: usize| {
        let (gpu, position) = (index % gpus.len(), (index / gpus.len()) as u32);
        Identity { index, gpu: gpus[gpu], position, sharers: (count - gpu).div_ceil(gpus.len()) }
    };
    (0..count).map(identity).collect()
});

impl Identity {
    pub(crate) fn uuid(&self) -> Uuid {
        let mut uuid = self.gpu;
        uuid[..3].copy_from_slice(&UUID_START);
        uuid[3] = self.index as u8;
        uuid
    }

    /// The device's PCI address, from its GPU's. The bus differs for programs that look only at that, and the domain so
    /// that the address is no other card's.
    pub(crate) fn pci(&self, real: Pci) -> Pci {
        Pci { domain: real.domain ^ (self.position << 8), bus: (real.bus + self.position) % 256, ..real }
    }

    /// The device's share of so much memory.
    pub(crate) fn share(&self, bytes: usize) -> usize {
        bytes / self.sharers
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.sharers > 1
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Pci {
    pub(crate) domain: u32,
    pub(crate) bus: u32,
    pub(crate) device: u32,
}

impl Pci {
    /// Reads `domain:bus:device.function`, in which the domain and the function may be left out.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let numbers = text.split('.').next()?.split(':').map(|number| u32::from_str_radix(number, 16).ok());
        match numbers.collect::<Option<Vec<_>>>()?[..] {
            [domain, bus, device] => Some(Self { domain, bus, device }),
            [bus, device] => Some(Self { domain: 0, bus, device }),
            _ => None,
        }
    }

    pub(crate) fn text(&self, domain_digits: usize) -> String {
        format!("{:0domain_digits$X}:{:02X}:{:02X}.0", self.domain, self.bus, self.device)
    }
}

pub(crate) fn uuid_text(uuid: Uuid) -> String {
    let digits = format!("{:032x}", u128::from_be_bytes(uuid));
    format!("GPU-{}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &digits[range]).join("-"))
}

fn parse_uuid(text: &str) -> Option<Uuid> {
    u128::from_str_radix(text, 16).ok().map(u128::to_be_bytes)
}

/// The number that a text starts with, as the driver reads it: after any spaces, and whatever follows.
fn leading_number(text: &str) -> Option<usize> {
    let text = text.trim_start();
    let end = text.char_indices().find(|&(at, it)| !it.is_ascii_digit() && (at > 0 || !"+-".contains(it)));
    text[..end.map_or(text.len(), |(at, _)| at)].parse::<isize>().ok()?.try_into().ok()
}

/// The devices that a mask lists, by number or by the start of a UUID. It ends at its first entry that names none.
fn select(mask: Option<&str>) -> Vec<Identity> {
    let has_uuid = |identity: &Identity, start: &str| {
        uuid_text(identity.uuid()).bytes().zip(start.bytes()).all(|(own, given)| own.eq_ignore_ascii_case(&given))
    };
    let named = |entry: &str| match entry.starts_with("GPU-") && entry != "GPU-" {
        true => match ALL.iter().filter(|it| has_uuid(it, entry)).collect::<Vec<_>>()[..] {
            [only] => Some(*only),
            _ => None,
        },
        false => ALL.get(leading_number(entry)?).copied(),
    };
    mask.map_or_else(|| ALL.clone(), |mask| mask.split(',').map_while(named).collect())
}

/// What the mask selected when the driver last read it. A later change of the variable has no effect.
static SELECTED: Mutex<Option<Vec<Identity>>> = Mutex::new(None);

fn select_now() -> Vec<Identity> {
    select(std::env::var(&*MASK.to_string_lossy()).ok().as_deref())
}

pub(crate) fn selected() -> Vec<Identity> {
    SELECTED.lock().unwrap_or_else(PoisonError::into_inner).clone().unwrap_or_else(select_now)
}

/// The real GPUs of the selected devices, in their order. So the driver's first GPU holds the first device.
pub(crate) fn mask_for_driver() -> *const c_char {
    let (devices, mut gpus) = (select_now(), Vec::new());
    for gpu in devices.iter().map(|device| uuid_text(device.gpu)) {
        gpus.extend((!gpus.contains(&gpu)).then_some(gpu));
    }
    *SELECTED.lock().unwrap_or_else(PoisonError::into_inner) = Some(devices);
    // What `getenv` gives must stay valid.
    CString::new(gpus.join(",")).unwrap_or_default().into_raw()
}
