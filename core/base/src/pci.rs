//! PCI addresses and their packings.
//!
//! Unpacking refuses a value whose fields do not fit, so two devices never end up with one address.

use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind};

/// A PCI function, written `dddd:bb:dd.f` in hex. Addresses sort in the order of the bus.
///
/// The domain has 32 bits, as in Linux: Intel's VMD starts at `10000`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    domain: u32,
    /// Bus in bits 15:8, device in 7:3 and function in 2:0.
    location: u16,
}

impl PciAddress {
    /// The address with these fields, unless the device is above 31 or the function above 7.
    pub fn new(domain: u32, bus: u8, device: u8, function: u8) -> Option<Self> {
        (device < 32 && function < 8)
            .then(|| Self::from_location(domain, u16::from_be_bytes([bus, device * 8 + function])))
    }

    /// The address with this domain and KFD `location_id`.
    pub const fn from_location(domain: u32, location: u16) -> Self {
        Self { domain, location }
    }

    /// The domain, also called the segment.
    pub fn domain(self) -> u32 {
        self.domain
    }

    /// The bus.
    pub fn bus(self) -> u8 {
        self.location.to_be_bytes()[0]
    }

    /// The device, from 0 to 31.
    pub fn device(self) -> u8 {
        self.location.to_be_bytes()[1] / 8
    }

    /// The function, from 0 to 7.
    pub fn function(self) -> u8 {
        self.location.to_be_bytes()[1] % 8
    }

    /// KFD's `location_id`.
    pub fn location(self) -> u16 {
        self.location
    }

    /// Function 0 of the same device. The partitions of a GPU have function numbers that are not on the bus.
    #[must_use]
    pub fn first_function(self) -> Self {
        Self { location: self.location & !7, ..self }
    }

    /// As `amdsmi_get_gpu_bdf_id` packs it, with the domain in bits 63:32.
    pub fn to_smi_id(self) -> u64 {
        (u64::from(self.domain) << 32) + u64::from(self.location)
    }

    /// Undoes [`Self::to_smi_id`]. Bits 31:16 hold a partition number, which is no part of the address.
    pub fn from_smi_id(id: u64) -> Self {
        Self::from_location((id >> 32) as u32, id as u16)
    }

    /// As `amdsmi_bdf_t` packs it, with the domain in bits 63:16.
    pub fn to_smi_bdf(self) -> u64 {
        (u64::from(self.domain) << 16) + u64::from(self.location)
    }

    /// Undoes [`Self::to_smi_bdf`].
    pub fn from_smi_bdf(bdf: u64) -> Option<Self> {
        Some(Self::from_location((bdf >> 16).try_into().ok()?, bdf as u16))
    }

    /// As NCCL packs it: the hex digits of the text, read as one number.
    pub fn to_bus_id(self) -> u64 {
        let low = (u64::from(self.bus()) << 12) + (u64::from(self.device()) << 4) + u64::from(self.function());
        (u64::from(self.domain) << 20) + low
    }

    /// Undoes [`Self::to_bus_id`].
    pub fn from_bus_id(id: u64) -> Option<Self> {
        Self::new((id >> 20).try_into().ok()?, (id >> 12) as u8, (id >> 4) as u8, id as u8 % 16)
    }
}

/// Reads `dddd:bb:dd.f`, or `bb:dd.f` for domain 0, in either letter case and with spaces round it.
impl FromStr for PciAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse(text.trim()).ok_or_else(|| {
            let shown: String = text.chars().take(40).flat_map(char::escape_debug).collect();
            let form = "write dddd:bb:dd.f in hex, with a device up to 1f and a function up to 7";
            Error::new(ErrorKind::InvalidArgument, format_args!("`{shown}` is not a PCI address: {form}"))
        })
    }
}

fn parse(text: &str) -> Option<PciAddress> {
    let (rest, function) = text.split_once('.')?;
    let (rest, device) = rest.rsplit_once(':')?;
    let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
    PciAddress::new(hex(domain)?, hex(bus)?, hex(device)?, hex(function)?)
}

fn hex<T: TryFrom<u32>>(digits: &str) -> Option<T> {
    u32::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))?.try_into().ok()
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus(), self.device(), self.function())
    }
}

impl fmt::Debug for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
