use std::time::Duration;

use proptest::prelude::*;
use ringlab_input::{Shard, Size, Span};
use rstest::rstest;

#[rstest]
#[case("0", 0, "0")]
#[case("1_000 B", 1000, "1000")]
#[case(" 4k ", 4096, "4K")]
#[case("4KB", 4096, "4K")]
#[case("1.5 MiB", 3 << 19, "1536K")]
#[case("2gi", 2 << 30, "2G")]
#[case("1.0T", 1 << 40, "1T")]
#[case("18446744073709551615", u64::MAX, "18446744073709551615")]
fn a_size_is_read_and_shown(#[case] text: &str, #[case] bytes: u64, #[case] shown: &str) {
    assert_eq!(text.parse(), Ok(Size(bytes)));
    assert_eq!(Size(bytes).to_string(), shown);
}

#[rstest]
#[case("", "write a number")]
#[case("K", "write a number")]
#[case("-1", "write a number")]
#[case("12abc", "write a number")]
#[case("1,024", "write a number")]
#[case("1.2.3", "write a number")]
#[case("0.5", "not a whole number of bytes")]
#[case("18446744073709551616", "too large")]
#[case("16777216T", "too large")]
#[case("99999999999999999999999999999999999999999T", "too large")]
fn a_bad_size_is_refused_with_its_cause(#[case] text: &str, #[case] cause: &str) {
    let message = text.parse::<Size>().unwrap_err().to_string();
    assert!(message.starts_with(&format!("`{text}` is not a valid size: ")) && message.contains(cause), "{message}");
}

#[rstest]
#[case("250ns", 250, "250ns")]
#[case("10µs", 10_000, "10us")]
#[case("20 MS", 20_000_000, "20ms")]
#[case("0.3s", 300_000_000, "300ms")]
#[case("90sec", 90_000_000_000, "90s")]
#[case("5m", 300_000_000_000, "5min")]
#[case("2h", 7_200_000_000_000, "2h")]
fn a_duration_is_read_and_shown(#[case] text: &str, #[case] nanoseconds: u64, #[case] shown: &str) {
    let span = Span(Duration::from_nanos(nanoseconds));
    assert_eq!(text.parse(), Ok(span));
    assert_eq!(span.to_string(), shown);
}

#[test]
fn a_duration_needs_a_unit() {
    assert!("20".parse::<Span>().unwrap_err().cause().contains("write a number with a unit"));
}

#[test]
fn shards_deal_items_out_in_turn() {
    let shard: Shard = " 1 / 3 ".parse().unwrap();
    assert_eq!((shard.index(), shard.count(), shard.to_string().as_str()), (1, 3, "1/3"));
    assert_eq!(shard.select(10..18).collect::<Vec<_>>(), [11, 14, 17]);
    assert_eq!(Shard::default().select(0..3).count(), 3);
}

#[rstest]
#[case("3/3", "shards count from 0")]
#[case("0/0", "shards count from 0")]
#[case("3", "write K/N")]
#[case("-1/2", "write K/N")]
fn a_bad_shard_is_refused(#[case] text: &str, #[case] cause: &str) {
    assert!(text.parse::<Shard>().unwrap_err().cause().contains(cause));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn what_is_shown_reads_back(amount: u32, shift in 0..32u32) {
        let amount = u64::from(amount) << shift;
        prop_assert_eq!(Size(amount).to_string().parse(), Ok(Size(amount)));
        let span = Span(Duration::from_nanos(amount));
        prop_assert_eq!(span.to_string().parse(), Ok(span));
    }
}
