//! One-line notations. What is accepted must print as something that reads back the same.

use std::fmt::{Debug, Display};

use ringlab_base::interface::NameFilter;
use ringlab_base::pci::PciAddress;
use ringlab_input::{Shard, Size, Span};
use ringlab_schedule::{Algorithm, Collective, Selection};

use crate::{Target, bytes_of};

// The gate keeps its `filter` module private, and the module depends on nothing, so it is included by path.
#[path = "../../gate/src/filter.rs"]
mod filter;

/// `CALL[@RANK][#N[+]]=EFFECT`.
pub const FAULTS: Target = Target {
    check: |input| round_trip(input, ringlab_fake_cluster::parse_fault),
    samples: || {
        bytes_of(&[
            "net.isend@7#2=crash",
            "mmap#3+=error:ENOMEM",
            " recv = delay:1.5ms",
            "send=corrupt",
            "open=error:-5",
        ])
    },
};

/// PCI addresses, and their packings.
pub const PCI: Target = Target {
    check: |input| {
        round_trip(input, str::parse::<PciAddress>);
        if let Ok(address) = String::from_utf8_lossy(input).parse::<PciAddress>() {
            assert_eq!(PciAddress::from_smi_id(address.to_smi_id()), address);
            assert_eq!(PciAddress::from_smi_bdf(address.to_smi_bdf()), Some(address));
            assert_eq!(PciAddress::from_bus_id(address.to_bus_id()), Some(address));
        }
    },
    samples: || bytes_of(&["0000:03:00.3", "C1:1F.7", " 10000:ff:00.0\n"]),
};

/// Sizes, durations and shards.
pub const QUANTITIES: Target = Target {
    check: |input| {
        round_trip(input, str::parse::<Size>);
        round_trip(input, str::parse::<Span>);
        round_trip(input, str::parse::<Shard>);
    },
    samples: || bytes_of(&["4096", "1.5 MiB", "16777215T", "0.3s", "1_000 \u{b5}s", "3/4"]),
};

/// Filters of tests, interfaces and algorithms. The first line is the filter, and the rest a name.
pub const FILTERS: Target = Target {
    check: |input| {
        let text = String::from_utf8_lossy(input);
        let (list, name) = text.split_once('\n').unwrap_or((&text, ""));
        check_test_filter(list, name);
        check_name_filter(list, name);
        if let Ok(selection) = Selection::parse(list, &Algorithm::NAMES) {
            let in_capitals = Selection::parse(&list.to_ascii_uppercase(), &Algorithm::NAMES).expect("case is free");
            assert!(Collective::ALL.iter().all(|&which| selection.algorithms(which) == in_capitals.algorithms(which)));
        }
    },
    samples: || {
        bytes_of(&[
            "A*.b?:C/*-*.slow\nAx.bc",
            "*a*ab\naaab",
            "^=eth0,ib:1\neth0",
            "bond0\nbond0.100",
            "^Ring;allreduce:Tree,ring",
        ])
    },
};

fn round_trip<T: Debug + Display + PartialEq, E: Display>(input: &[u8], parse: impl Fn(&str) -> Result<T, E>) {
    match parse(&String::from_utf8_lossy(input)) {
        Ok(value) => assert_eq!(parse(&value.to_string()).ok(), Some(value)),
        Err(error) => assert!(!error.to_string().contains(char::is_control), "the error is not one line of text"),
    }
}

fn check_test_filter(list: &str, name: &str) {
    let (positive, negative) = filter::sides(list);
    let any = |side| filter::patterns(side).any(|pattern| matches_by_table(pattern, name));
    let expected = (any(positive) || filter::patterns(positive).count() == 0) && !any(negative);
    assert_eq!(filter::selects(list, name), expected);
}

/// The textbook method, which keeps every length of the name that the pattern so far can match.
fn matches_by_table(pattern: &str, name: &str) -> bool {
    let name: Vec<_> = name.chars().collect();
    let mut reached: Vec<_> = (0..=name.len()).map(|length| length == 0).collect();
    for wanted in pattern.chars() {
        let shortest = reached.iter().position(|&is_reached| is_reached).unwrap_or(usize::MAX);
        let next = |length: usize| match wanted {
            '*' => length >= shortest,
            _ => length > 0 && reached[length - 1] && (wanted == '?' || wanted == name[length - 1]),
        };
        reached = (0..=name.len()).map(next).collect();
    }
    reached[name.len()]
}

fn check_name_filter(list: &str, name: &str) {
    let allows = |flags| NameFilter::new(&format!("{flags}x,{list}")).allows(name);
    assert!(allows("") != allows("^") && allows("=") != allows("^="));
    assert!(allows("") || !allows("="), "a whole name is a prefix too");
}
