//! PCI addresses and their three packings.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ringlab_base::ErrorKind;
use ringlab_base::pci::PciAddress;
use rstest::rstest;

#[test]
fn each_packing_puts_the_fields_in_its_own_bits() {
    let address: PciAddress = "002a:c3:1b.3".parse().unwrap();
    assert_eq!((address.domain(), address.bus(), address.device(), address.function()), (0x2a, 0xc3, 0x1b, 3));
    assert_eq!(address.location(), 0xc3db);
    assert_eq!(
        (address.to_smi_id(), address.to_smi_bdf(), address.to_bus_id()),
        (0x2a_0000_c3db, 0x2a_c3db, 0x2ac_31b3)
    );
    assert_eq!(format!("{:?}", address.first_function()), "002a:c3:1b.0");
}

#[rstest]
#[case(0x1234_0000_00d2, "1234:00:1a.2")]
#[case(0x2a_7fff_c3db, "002a:c3:1b.3")]
#[case(0x1_0000_0000_0300, "10000:03:00.0")]
fn an_smi_id_prints_without_its_partition_and_with_its_whole_domain(#[case] id: u64, #[case] text: &str) {
    assert_eq!(PciAddress::from_smi_id(id).to_string(), text);
}

#[test]
fn a_field_that_does_not_fit_is_refused_and_not_cut() {
    assert_eq!(PciAddress::new(0, 0, 31, 7).map(PciAddress::location), Some(0xff));
    assert_eq!([PciAddress::new(0, 0, 32, 0), PciAddress::new(0, 0, 0, 8)], [None; 2]);
    assert_eq!([1 << 52, 0x200, 0x8].map(PciAddress::from_bus_id), [None; 3]);
    assert_eq!(PciAddress::from_smi_bdf(1 << 48), None);
}

#[test]
fn text_may_lack_the_domain_and_have_any_case_and_spaces_round_it() {
    assert_eq!(" C3:1B.3\r\n".parse::<PciAddress>().unwrap().to_string(), "0000:c3:1b.3");
}

#[test]
fn other_text_is_refused_with_the_form_to_use() {
    for text in
        ["", "c3", "c3.0", "0:c3:20.0", "0:c3:00.8", "0:100:00.0", "100000000:0:0.0", "0:0:0:0.0", "+0:+1.0", "0:0.0x"]
    {
        let error = text.parse::<PciAddress>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        assert!(error.cause().starts_with(&format!("`{text}` is not a PCI address: write dddd:bb:dd.f")), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn f8_every_address_is_unchanged_by_packing_and_unpacking(domain: u32, location: u16) {
        let address = PciAddress::from_location(domain, location);
        prop_assert_eq!(PciAddress::from_smi_id(address.to_smi_id()), address);
        prop_assert_eq!(PciAddress::from_smi_bdf(address.to_smi_bdf()), Some(address));
        prop_assert_eq!(PciAddress::from_bus_id(address.to_bus_id()), Some(address));
        prop_assert_eq!(address.to_string().parse::<PciAddress>().unwrap(), address);
    }

    #[test]
    fn any_text_is_refused_or_reads_back_the_same(text in "[0-9a-fA-F:.+ é]{0,16}") {
        if let Ok(address) = text.parse::<PciAddress>() {
            prop_assert_eq!(address.to_string().parse::<PciAddress>().unwrap(), address);
        }
    }
}
