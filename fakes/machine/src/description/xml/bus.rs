//! The PCI tree of a topology file.
//!
//! NCCL leaves out every other bridge: the root ports, and the ports below each switch. They are put back, at free
//! addresses, so that NCCL would read from the machine's sysfs the tree that the file has.

use std::collections::BTreeSet;

use ringlab_base::pci::PciAddress;
use ringlab_input::Invalid;

use super::element::Element;
use crate::description::Switch;

/// With a port for each, they fill half of the slots in a PCI domain, so a free one is always found.
const ELEMENTS_MAX: usize = 2048;

/// A GPU or a NIC, and where it is.
pub(super) struct Slot<'a> {
    pub(super) pci: Element<'a>,
    pub(super) address: PciAddress,
    pub(super) upstream: Vec<PciAddress>,
    pub(super) numa: usize,
}

#[derive(Default)]
pub(super) struct Bus<'a> {
    pub(super) gpus: Vec<Slot<'a>>,
    pub(super) nics: Vec<Slot<'a>>,
    pub(super) switches: Vec<Switch>,
    /// The addresses that the file names, and those that have been made up.
    named: BTreeSet<PciAddress>,
    /// The addresses of all devices, and of the switches so far.
    used: BTreeSet<PciAddress>,
}

enum Role {
    Gpu,
    Nic,
    Switch,
}

/// A file for `NCCL_TOPO_FILE` may give only the class of a device.
fn role(pci: Element<'_>) -> Result<Role, Invalid> {
    let has = |child| pci.children(child).next().is_some();
    Ok(match pci.number::<u32>("class")?.map(|class| class >> 16) {
        _ if has("gpu") => Role::Gpu,
        _ if has("nic") => Role::Nic,
        _ if has("pci") => Role::Switch,
        Some(0x03 | 0x12) => Role::Gpu,
        Some(0x02) => Role::Nic,
        _ => Role::Switch,
    })
}

impl<'a> Bus<'a> {
    pub(super) fn read(cpus: &[(usize, Element<'a>)]) -> Result<Self, Invalid> {
        let mut bus = Self::default();
        bus.named.insert(PciAddress::default()); // the host bridge
        for (index, pci) in cpus.iter().flat_map(|(_, cpu)| cpu.descendants("pci")).enumerate() {
            if index == ELEMENTS_MAX {
                return Err(pci.refuse(format_args!("the limit is {ELEMENTS_MAX} <pci> elements")));
            }
            let address = pci.address("busid")?;
            bus.named.insert(address);
            if !matches!(role(pci)?, Role::Switch) {
                bus.used.insert(address);
            }
        }
        cpus.iter().try_for_each(|&(numa, cpu)| bus.add_below(cpu, &[], numa))?;
        Ok(bus)
    }

    /// Adds the children of a `<cpu>` or a switch. For a switch, `above` ends with its own address.
    fn add_below(&mut self, parent: Element<'a>, above: &[PciAddress], numa: usize) -> Result<(), Invalid> {
        let mut ports = Vec::from_iter(above.last().copied());
        for pci in parent.children("pci") {
            let address = pci.address("busid")?;
            let port = match above.last() {
                Some(switch) => self.make_up(switch.domain(), switch.bus().saturating_add(1)),
                None => self.make_up(address.domain(), address.bus().saturating_sub(1)),
            };
            ports.push(port);
            let mut upstream = [above, &[port]].concat();
            match role(pci)? {
                Role::Gpu => self.gpus.push(Slot { pci, address, upstream, numa }),
                Role::Nic => self.nics.push(Slot { pci, address, upstream, numa }),
                Role::Switch => {
                    // Some of RCCL's models give two switches one address. RCCL takes them for two, and so does this.
                    let is_free = self.used.insert(address);
                    upstream.push(if is_free { address } else { self.make_up(address.domain(), address.bus()) });
                    self.add_below(pci, &upstream, numa)?;
                }
            }
        }
        if !above.is_empty()
            && let Some((vendor_id, device_id)) = parent.number("vendor")?.zip(parent.number("device")?)
        {
            self.switches.push(Switch { vendor_id, device_id, ports });
        }
        Ok(())
    }

    /// The first free slot on this bus, or else on one after it.
    fn make_up(&mut self, domain: u32, bus: u8) -> PciAddress {
        let locations = (0..=u16::MAX).step_by(8).map(|step| (u16::from(bus) << 8).wrapping_add(step));
        let mut slots = locations.map(|location| PciAddress::from_location(domain, location));
        slots.find(|&slot| self.named.insert(slot)).expect("the limit on elements leaves free slots")
    }
}
