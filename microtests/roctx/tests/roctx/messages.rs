use ringlab_reduce::{DataType, ReduceOp, Scalar};
use ringlab_roctx::{Lifecycle, MESSAGE_BYTES_MAX, Message, Payload, Value};
use ringlab_schedule::Collective;

fn text(text: impl std::fmt::Display) -> String {
    Message::new(text).as_c_str().to_str().unwrap().to_owned()
}

#[test]
fn a_payload_is_its_id_and_its_named_values() {
    let all = Payload::new("AllReduce").with("count", Value::Int(-3)).with("bytes", 1 << 40);
    let all = all.with("op", Value::Op(ReduceOp::Prod)).with("type", Value::DataType(DataType::F32));
    assert_eq!(text(all), "{AllReduce: count: -3, bytes: 1099511627776, op: Prod, type: f32}");
    assert_eq!(text(Payload::new("Bcast").with("root", 7)), "{Bcast: root: 7}");
    assert_eq!(text(Payload::new("Empty")), "{Empty: }");
}

#[test]
fn every_type_and_every_public_operator_has_its_own_name() {
    let types = DataType::ALL.map(|datatype| text(Value::DataType(datatype)));
    assert_eq!(types.join(" "), "i8 u8 i32 u32 i64 u64 f16 f32 f64 b16 f8 b8");
    let ops = ReduceOp::BUILT_IN.into_iter().chain([ReduceOp::PreMulSum(Scalar::default())]);
    assert_eq!(ops.map(|op| text(Value::Op(op))).collect::<Vec<_>>().join(" "), "Sum Prod Max Min Avg PreMulSum");
}

#[test]
fn a_collective_shows_its_root_and_its_reduction_only_if_it_has_them() {
    let shown = Collective::ALL.map(|call| text(Payload::collective(9, call, 64, DataType::Bf16, ReduceOp::Min, 2)));
    let shown = shown.map(|line| line.replace("NCCL communicator ID: 9, Message size [bytes]: 64,", "..."));
    let expected = [
        "{AllReduce: ... Reduction operation: Min, Data type: b16}",
        "{AllGather: ... Data type: b16}",
        "{ReduceScatter: ... Reduction operation: Min, Data type: b16}",
        "{Broadcast: ... Root: 2, Data type: b16}",
        "{Reduce: ... Root: 2, Reduction operation: Min, Data type: b16}",
        "{AlltoAll: ... Data type: b16}",
        "{Gather: ... Root: 2, Data type: b16}",
        "{Scatter: ... Root: 2, Data type: b16}",
        "{SendRecv: ... Data type: b16}",
    ];
    assert_eq!(shown, expected);
}

#[test]
fn transfers_show_their_peer_and_both_sizes() {
    let rest = "NCCL communicator ID: 1, Message size [bytes]: 8, Peer rank: 3, Data type: u8}";
    assert_eq!(text(Payload::send(1, 8, DataType::U8, 3)), format!("{{Send: {rest}"));
    assert_eq!(text(Payload::recv(1, 8, DataType::U8, 3)), format!("{{Recv: {rest}"));
    assert_eq!(
        text(Payload::all_to_all_v(1, 8, 16, DataType::I64)),
        "{AlltoAllv: NCCL communicator ID: 1, Message size [bytes] (Send): 8, Message size [bytes] (Recv): 16, Data type: i64}"
    );
}

#[test]
fn a_communicators_life_shows_its_rank_and_its_device() {
    for call in [Lifecycle::CommInitRank, Lifecycle::CommDestroy, Lifecycle::CommAbort] {
        let expected = format!("{{{call:?}: NCCL communicator ID: 5, No. of ranks: 8, Rank: 3, CUDA device: 2}}");
        assert_eq!(text(Payload::lifecycle(call, 5, 8, 3, Some(2))), expected);
    }
    assert_eq!(
        text(Payload::split(5, 8, 3, None, -1, 7)),
        "{CommSplit: Parent NCCL communicator ID: 5, No. of ranks: 8, Rank: 3, CUDA device: -1, Color: -1, Key: 7}"
    );
}

/// Upstream reads 4 bytes of the communicator's id as a signed number.
#[test]
fn a_communicators_id_keeps_all_64_bits() {
    let shown = text(Payload::send(0xffff_ffff_0000_002a, 0, DataType::I8, 0));
    assert!(shown.starts_with("{Send: NCCL communicator ID: 18446744069414584362, "), "{shown}");
}

#[test]
#[should_panic(expected = "at most 7 entries")]
fn an_eighth_value_is_a_mistake_in_the_program() {
    let _ = (0..8).fold(Payload::new("Long"), |payload, value| payload.with("v", value));
}

/// Upstream writes past its buffer when something follows the part that was cut.
#[test]
fn a_long_message_is_cut_inside_its_buffer() {
    let id = "x".repeat(1100);
    assert_eq!(text(Payload::new(&id).with("after", 1)), format!("{{{}", &id[..1022]));
    for bytes in [MESSAGE_BYTES_MAX - 2, MESSAGE_BYTES_MAX - 1, MESSAGE_BYTES_MAX] {
        let (head, tail) = (&id[..bytes - 1], "y".to_owned());
        let shown = text(format_args!("{head}{tail}"));
        assert_eq!((shown.len(), shown.ends_with('y')), (bytes.min(1023), bytes < 1024));
    }
}

#[test]
fn a_message_is_cut_between_characters_and_nothing_follows_the_cut() {
    let (head, wide, tail) = ("x".repeat(1021), "€".to_owned(), "y".to_owned());
    assert_eq!(text(format_args!("{head}{wide}{tail}")), head);
}

#[test]
fn a_nul_does_not_end_a_message() {
    assert_eq!(text("one\0two"), "one two");
}

#[test]
fn nothing_of_a_payload_follows_a_cut_in_its_id_or_in_a_name() {
    let (head, wide) = ("x".repeat(1010), "𝄞".repeat(9));
    let (id, name) = (format!("{head}xxxxxxxxx{wide}"), format!("{head}xxxxx{wide}"));
    assert_eq!(text(Payload::new(&id)), format!("{{{}", &id[..1019]));
    assert_eq!(text(Payload::new("I").with(&name, 1)), format!("{{I: {}", &name[..1019]));
    assert_eq!(text(Payload::new("I").with(&name[1..], 1)), format!("{{I: {}", &name[1..1019]));
}
