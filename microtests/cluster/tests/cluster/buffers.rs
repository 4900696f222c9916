//! What the checkers put in a call's buffers, and which changes to those they notice.

use std::fmt::Write;
use std::sync::mpsc;
use std::time::Duration;

use ringlab_fake_cluster::{Collective, DataType, Op, Outcome, Report, Scenario, Simulation};
use ringlab_fake_gpu::{FakeGpu, Kind};
use rstest::rstest;

use crate::expect;

const GUARD: [u8; 64] = [0xa5; 64];
const FLOATS: [&str; 8] =
    ["float16", "bfloat16", "float32", "float64", "float8e4m3", "float8e5m2", "float8e4m3fnuz", "float8e5m2fnuz"];

/// A rank's buffers with their guards, call by call: the output, and then the input unless the call is in place.
type Buffers = Vec<Vec<u8>>;

/// Runs `calls`, each an operation or a whole step, on GPUs. Once they have ended, and before they are checked, one more rank
/// lets `change` at the buffers.
fn tampered(ranks: usize, calls: &[String], change: impl Fn(&mut [Buffers]) + 'static) -> Report {
    tampered_where(|bytes| bytes.len() >= 2 * GUARD.len() && bytes.starts_with(&GUARD), ranks, calls, change)
}

/// As [`tampered`], with the small allocations whose contents `is_buffer` accepts.
fn tampered_where(
    is_buffer: fn(&[u8]) -> bool,
    ranks: usize,
    calls: &[String],
    change: impl Fn(&mut [Buffers]) + 'static,
) -> Report {
    let mut text = format!("version: 1\nnodes: 1\ngpus: {}\ndevice: gpu\n", ranks + 1);
    text += "environment: {NCCL_BUFFSIZE: 4096}\nsteps:\n";
    writeln!(text, "- {{do: split, colors: 1, ranks: 0-{}, name: rest}}", ranks - 1).unwrap();
    for call in calls {
        let step = if call.starts_with('{') { call } else { &format!("{{comm: rest, blocking: false, do: {call}}}") };
        writeln!(text, "- {step}").unwrap();
    }
    text += "- {do: idle, comm: rest, time: 2s}";
    let scenario = Scenario::from_yaml(&text, "job.yaml").unwrap();
    let simulation = Simulation::new(&scenario, 3).with_program(async move |member, process| {
        if member.rank() == ranks {
            ringlab_fake_base::sleep(process, Duration::from_secs(1)).await;
            let gpus: Vec<_> = (0..ranks).map(|rank| FakeGpu::new(&process.lab().process(rank))).collect();
            let places = |gpu: &FakeGpu| {
                let mut all = gpu.allocations();
                all.retain(|it| it.kind == Kind::Device && it.bytes < 1024);
                all.retain(|it| is_buffer(&gpu.peek(it.start, it.bytes)));
                all
            };
            let places: Vec<_> = gpus.iter().map(places).collect();
            let read = |rank: usize| places[rank].iter().map(|it| gpus[rank].peek(it.start, it.bytes)).collect();
            let mut buffers: Vec<Buffers> = (0..ranks).map(read).collect();
            change(&mut buffers);
            for (rank, own) in buffers.iter().enumerate() {
                places[rank].iter().zip(own).for_each(|(place, bytes)| gpus[rank].poke(place.start, bytes));
            }
        }
        Ok(())
    });
    simulation.run().unwrap()
}

/// The `bytes` between a buffer's guards.
fn inside(buffer: &mut [u8], bytes: usize) -> &mut [u8] {
    let end = buffer.len() - GUARD.len();
    &mut buffer[end - bytes..end]
}

/// `offset` counts from the start of the buffer's `bytes`.
#[rstest]
#[case("all-reduce", 0, 16, -1, "all-reduce (sum) of 4 int32: byte -1 of the output was not to be written")]
#[case("all-reduce", 0, 16, 16, "byte 16 of the output was not to be written")]
#[case("all-reduce", 1, 16, 79, "byte 79 of the input was not to be written")]
#[case("all-reduce", 0, 16, 9, "element 2 of the output is 0x")]
#[case("all-reduce", 1, 16, 7, "element 1 of the input is 0x")]
#[case("gather", 1, 16, 4, "element 1 of the input is 0x")]
#[case("reduce, root: 1, type: float32", 0, 16, 0, "element 0 of the output is 0x")]
#[case("all-to-all", 0, 32, 24, "element 6 of the output is 0x")]
#[case("all-to-all", 1, 32, 20, "element 5 of the input is 0x")]
#[case("all-gather, in_place: true", 0, 32, 20, "element 5 of the output is 0x")]
#[case("reduce-scatter, in_place: true", 0, 32, 4, "element 1 of the input is 0x")]
#[case("reduce-scatter, in_place: true", 0, 32, 20, "element 5 of the output is 0x")]
#[case(
    "broadcast, send_output: true",
    2,
    16,
    0,
    "with root 0, as the previous rank sent it on: element 0 of the output"
)]
fn a_changed_byte_is_named_by_its_buffer_and_place(
    #[case] call: &str,
    #[case] buffer: usize,
    #[case] bytes: usize,
    #[case] offset: isize,
    #[case] finding: &str,
) {
    let report = tampered(2, &[format!("{call}, count: 4")], move |ranks| {
        let whole = &mut ranks[1][buffer];
        let start = whole.len() - GUARD.len() - bytes;
        whole[start.strict_add_signed(offset)] ^= 1;
    });
    expect(&report, Outcome::WrongData);
    assert!(
        matches!(&report.findings[..], [only] if only.starts_with("rank 1: ") && only.contains(finding)),
        "{report:?}"
    );
}

#[rstest]
fn no_byte_of_an_output_can_change_unnoticed(
    #[values("all-to-all-v", "all-gather, in_place: true", "scatter, root: 1, in_place: true")] call: &str,
) {
    const BYTES: usize = 2 * 3 * 2;
    let report = tampered(2, &[format!("{call}, count: 3, type: float16, repeat: {BYTES}")], |ranks| {
        let per_call = ranks[1].len() / BYTES;
        ranks[1].chunks_mut(per_call).enumerate().for_each(|(byte, call)| inside(&mut call[0], BYTES)[byte] ^= 1);
    });
    assert_eq!((report.outcome, report.findings.len()), (Outcome::WrongData, BYTES));
}

#[test]
fn a_wrong_element_is_shown_in_all_its_digits() {
    let calls = ["uint8", "float16", "int32", "uint64"].map(|name| format!("broadcast, count: 2, type: {name}"));
    let report = tampered(2, &calls, |ranks| {
        ranks[1].chunks_mut(2).zip([1, 2, 4, 8]).for_each(|(call, size)| inside(&mut call[0], size).fill(0));
    });
    insta::assert_snapshot!(report.findings.join("\n"), @r"
    rank 1: broadcast of 2 uint8 with root 0: element 1 of the output is 0x00, not 0x67
    rank 1: broadcast of 2 float16 with root 0: element 1 of the output is 0x0000, not 0x6990
    rank 1: broadcast of 2 int32 with root 0: element 1 of the output is 0x00000000, not 0x37facd3f
    rank 1: broadcast of 2 uint64 with root 0: element 1 of the output is 0x0000000000000000, not 0xed160c8fda03cb0d
    ");
}

#[test]
fn a_wrong_sum_is_shown_as_found_whichever_rank_is_checked_first() {
    let report = tampered(2, &["all-reduce, count: 1, repeat: 2".into()], |ranks| {
        ranks.iter_mut().enumerate().for_each(|(rank, buffers)| inside(&mut buffers[2 * rank], 4).fill(0));
    });
    assert_eq!(report.findings.iter().filter(|line| line.contains(" is 0x00000000, not 0x")).count(), 2);
}

#[test]
fn a_changed_input_is_shown_as_found() {
    let report = tampered(2, &["all-to-all, count: 1".into()], |ranks| inside(&mut ranks[1][1], 4).fill(0));
    assert!(report.findings[0].contains("element 1 of the input is 0x00000000, not 0x"), "{:?}", report.findings);
}

#[test]
fn two_shrinks_to_the_same_ranks_move_different_data() {
    let steps = ["a", "b"].map(|name| format!("{{do: shrink, comm: rest, ranks: 0-1, name: {name}}}"));
    let calls = ["a", "b"].map(|name| format!("{{do: broadcast, comm: {name}, count: 2, blocking: false}}"));
    let report = tampered(3, &[steps, calls].concat(), |ranks| {
        assert_ne!(inside(&mut ranks[1][0], 8).to_vec(), inside(&mut ranks[1][2], 8));
    });
    expect(&report, Outcome::Correct);
}

/// Rank 0 is late, so rank 1's call has not run when its buffers are looked at.
#[rstest]
#[case::an_input_that_is_to_be_received_is_blank("receive_input: true", 1, true)]
#[case::a_bias_is_not("bias: true", 2, false)]
fn before_a_call_runs(#[case] extra: &str, #[case] buffer: usize, #[case] is_blank: bool) {
    let steps = ["{do: idle, ranks: 0, time: 2s}".into(), format!("{{do: all-reduce, comm: rest, count: 4, {extra}}}")];
    let report =
        tampered(2, &steps, move |ranks| assert_eq!(inside(&mut ranks[1][buffer], 16) == &GUARD[..16], is_blank));
    expect(&report, Outcome::Correct);
}

/// Rank 0 crashes in place of making the call, for which rank 1 is waiting when its output is changed.
#[rstest]
#[case::inside(1, &[])]
#[case::outside(17, &["rank 1: all-reduce (sum) of 4 int32: byte -1 of the output was not to be written"])]
fn a_call_that_fails_may_write_anything_but_only_inside_its_buffers(
    #[case] from_end: usize,
    #[case] findings: &[&str],
) {
    let steps = ["{do: idle, ranks: 0, time: 2s}", "{do: crash, ranks: 0}", "{do: all-reduce, comm: rest, count: 4}"];
    let report = tampered(2, &steps.map(String::from), move |ranks| inside(&mut ranks[1][0], from_end)[0] ^= 1);
    assert!(report.findings == findings && !report.errors.is_empty(), "{report:?}");
}

/// Lets `change` at rank 1's window before the step has begun, as rank 0 is late. A window starts with a guard and a word
/// of zeros.
fn tampered_window(step: &str, change: impl Fn(&mut [u8]) + 'static) -> Report {
    let steps = ["{do: idle, ranks: 0, time: 2s}".into(), format!("{{comm: rest, do: {step}}}")];
    let is_window = |bytes: &[u8]| bytes.len() >= 40 && bytes[..8] != [0; 8] && bytes[8..16] == [0; 8];
    tampered_where(is_window, 2, &steps, move |ranks| change(&mut ranks[1][0]))
}

/// The window holds a word, an inbox and a source, between four guards.
#[test]
fn a_wrong_byte_of_a_window_is_shown_as_found() {
    let report = tampered_window("put, bytes: 5", |window| {
        assert_eq!(window.len(), 50);
        window[49] = 0;
    });
    insta::assert_snapshot!(report.findings.join("\n"), @"rank 1: put of 5 bytes: byte 49 of the window is 0x00, not 0x0e");
    assert_eq!(report.bytes_checked, 2 * 50);
}

#[test]
fn atomics_that_do_not_start_from_zero_are_no_chain() {
    let report = tampered_window("atomic", |window| window[8] = 1);
    insta::assert_snapshot!(report.findings.join("\n"), @r"
    rank 1: atomic: these fetched values and addends are no chain: {(1, 292834008748), (292834008749, 135187787845), (428021796594, 585134552122)}
    rank 1: atomic of 0 bytes: byte 8 of the window is 0x2c, not 0x2b
    ");
}

/// Two terms are each rounded twice, by at most 2^-23 of their magnitudes with the checker's own margin.
#[rstest]
#[case(-1.1, Outcome::WrongData)]
#[case(-0.8, Outcome::Correct)]
#[case(0.8, Outcome::Correct)]
#[case(1.1, Outcome::WrongData)]
fn a_sum_that_rounds_may_be_off_by_its_bound_and_no_more(#[case] share: f64, #[case] outcome: Outcome) {
    let report = tampered(2, &["reduce, count: 1, type: float32, inexact: true".into()], move |ranks| {
        let term = |rank: &mut Buffers| f64::from(f32::from_ne_bytes(inside(&mut rank[1], 4).try_into().unwrap()));
        let [first, second] = [term(&mut ranks[0]), term(&mut ranks[1])];
        let bound = 4.0 * f64::from(f32::EPSILON) * (first.abs() + second.abs());
        inside(&mut ranks[0][0], 4).copy_from_slice(&((first + second + share * bound) as f32).to_ne_bytes());
    });
    expect(&report, outcome);
}

#[test]
fn ranks_that_round_an_all_reduce_differently_are_wrong() {
    let call = "all-reduce, count: 1, type: float32, inexact: true".to_owned();
    expect(&tampered(2, &[call], |ranks| inside(&mut ranks[1][0], 4)[0] ^= 1), Outcome::WrongData);
}

#[test]
fn each_float_is_decoded_and_has_a_bound_of_its_own() {
    let sizes = [2, 2, 4, 8, 1, 1, 1, 1];
    let calls = FLOATS.map(|name| format!("reduce, count: 1, op: avg, type: {name}, repeat: 3"));
    let report = tampered(3, &calls, move |ranks| {
        for (index, call) in ranks[0].chunks_mut(2).enumerate() {
            let size = sizes[index / 3];
            let sign = 1_u64 << (8 * size - 1);
            // The least value above 0, the sign alone, and a large negative value.
            let bits = [1, sign, sign | sign >> 1 | sign >> 2][index % 3];
            inside(&mut call[0], size).copy_from_slice(&bits.to_le_bytes()[..size]);
        }
    });
    let lines = report.findings.iter().map(|line| {
        let (call, rest) = line.split_once(" with root 0: element 0 of the output is ").unwrap();
        let (found, bound) = rest.split_once(", not ").unwrap();
        format!("{} {:e} {bound}\n", call.rsplit(' ').next().unwrap(), found.parse::<f64>().unwrap())
    });
    insta::assert_snapshot!(lines.collect::<String>(), @r"
    float16 5.960464477539063e-8 within 4.1e-1 of 29
    float16 -0e0 within 1.9e-1 of -36.333333333333336
    float16 -5.12e2 within 4.9e-1 of -7.666666666666668
    bfloat16 9.183549615799121e-41 within 1.2e0 of 30.666666666666664
    bfloat16 -0e0 within 1.0e0 of 26
    bfloat16 -3.6893488147419103e19 within 1.3e0 of 7
    float32 1.401298464324817e-45 within 8.2e-5 of 47.99999999999999
    float32 -0e0 within 2.8e-5 of 1.333333333333334
    float32 -3.6893488147419103e19 within 5.7e-5 of 28.333333333333336
    float64 2.2250738585072014e-308 within 1.1e-13 of -47
    float64 -0e0 within 1.5e-13 of 44
    float64 -2.6815615859885194e154 within 1.2e-13 of 111.33333333333333
    float8e4m3 -0e0 within 1.1e0 of 1.6666666666666665
    float8e4m3 -3.2e1 within 1.3e0 of -2
    float8e5m2 -5.12e2 within 1.3e0 of 0.3333333333333333
    float8e4m3fnuz NaN within 1.1e0 of -0.33333333333333337
    float8e4m3fnuz -1.6e1 within 1.1e0 of 1
    float8e5m2fnuz NaN within 1.3e0 of -0.3333333333333333
    float8e5m2fnuz -2.56e2 within 1.3e0 of 0.3333333333333333
    ");
}

/// A hash of the buffers of each of `calls`, with the outputs or without. The calls must pass.
fn digest(ranks: usize, calls: &[String], has_outputs: bool) -> String {
    let (report_hash, hash) = mpsc::channel::<u64>();
    let report = tampered(ranks, calls, move |ranks| {
        let buffers = ranks.iter().flatten().skip(usize::from(!has_outputs)).step_by(if has_outputs { 1 } else { 2 });
        let bytes = buffers.flatten().map(|&byte| u64::from(byte));
        report_hash.send(bytes.fold(0, |hash, byte| (hash ^ byte).wrapping_mul(0x100_0000_01b3))).unwrap();
    });
    expect(&report, Outcome::Correct);
    format!("{:016x}", hash.recv().unwrap())
}

/// A saved scenario must replay with its seed, so the data is a part of the format. With five ranks, only some add to
/// each element of a product or of a narrow float.
#[test]
fn a_seed_always_gives_a_reduction_the_same_inputs() {
    let digests = Op::ALL.map(|op| {
        let call =
            |datatype: DataType, inexact| format!("reduce, count: 9, op: {}, type: {datatype}{inexact}", op.name());
        let exact = DataType::WITH_FNUZ.map(|datatype| call(datatype, ""));
        let rounded = [DataType::F16, DataType::F8E5M2].map(|datatype| call(datatype, ", inexact: true"));
        format!("{} {}\n", op.name(), digest(5, &[&exact[..], &rounded].concat(), false))
    });
    insta::assert_snapshot!(digests.concat(), @r"
    sum f3a44394d0ea336f
    prod ed539212add2d38c
    max 44d71759d90e0a90
    min e9f67f285fe03850
    avg facc91a53357d185
    premulsum 20f3a7085d759c22
    ");
}

#[test]
fn a_seed_always_gives_each_kind_of_call_the_same_buffers() {
    let kinds = Collective::ALL.map(|collective| collective.to_string());
    let calls = kinds
        .iter()
        .flat_map(|kind| ["", ", in_place: true", ", receive_input: true"].map(|how| format!("{kind}{how}")));
    let others =
        ["all-to-all-v, repeat: 4", "all-reduce, op: premulsum", "all-reduce, op: premulsum, type: float32, repeat: 6"];
    let mut calls: Vec<_> = calls.chain(others.map(String::from)).map(|call| call + ", count: 3").collect();
    calls.push(
        "group, steps: [{do: send, peer: next, count: 3}, {do: recv, peer: previous, count: 3}], repeat: 2".into(),
    );
    insta::assert_snapshot!(digest(3, &calls, true), @"afe3d878b37da8c1");
}
