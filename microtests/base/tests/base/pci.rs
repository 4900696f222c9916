//! PCI addresses.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use ringlab_base::pci::PciAddress;
use rstest::rstest;

fn address(text: &str) -> PciAddress {
    text.parse().unwrap()
}

#[test]
fn each_packing_has_its_own_layout() {
    let gpu = address(" 10002:C3:1f.5 ");
    assert_eq!((gpu.domain(), gpu.bus(), gpu.device(), gpu.function()), (0x10002, 0xc3, 31, 5));
    assert_eq!((gpu.location(), gpu.to_bus_id()), (0xc3fd, 0x10_002c_31f5));
    assert_eq!((gpu.to_smi_id(), gpu.to_smi_bdf()), (0x1_0002_0000_c3fd, 0x1_0002_c3fd));
    assert_eq!(format!("{:?} {}", gpu.first_function(), address("3:0.1")), "10002:c3:1f.0 0000:03:00.1");
}

#[test]
fn fields_that_do_not_fit_are_refused() {
    assert_eq!([0x200, 0x8, 1 << 52].map(PciAddress::from_bus_id), [None; 3]);
    assert_eq!(PciAddress::from_smi_bdf(1 << 48), None);
    assert_eq!(PciAddress::from_smi_id(0x3000_0301), address("03:00.1"));
}

#[rstest]
fn a_text_that_is_no_address_is_named(
    #[values("", "03:00", "00.0", "03:20.0", "03:00.8", "100:00.0", "+3:00.0")] text: &str,
) {
    let error = text.parse::<PciAddress>().unwrap_err().to_string();
    assert!(error.starts_with(&format!("`{text}` is not a PCI address")), "{error}");
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_address_survives_every_packing(domain: u32, location: u16) {
        let own = PciAddress::from_location(domain, location);
        prop_assert_eq!(address(&own.to_string()), own);
        prop_assert_eq!(PciAddress::from_smi_id(own.to_smi_id()), own);
        prop_assert_eq!(PciAddress::from_smi_bdf(own.to_smi_bdf()), Some(own));
        prop_assert_eq!(PciAddress::from_bus_id(own.to_bus_id()), Some(own));
    }
}
