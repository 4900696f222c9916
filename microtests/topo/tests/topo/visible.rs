//! The visible-device variables.

use rstest::rstest;

use crate::{LIBRARY, assert_logged, discover, process};

const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";
const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const FOUR: &str =
    "gpus: [{bdf: '4:00.0', unique_id: 0xab10000000000000}, {bdf: '3:00.0', unique_id: 0xab20000000000000},
                           {bdf: '2:00.0', unique_id: 0xcd}, {bdf: '1:00.0', unique_id: 0}]";

#[rstest]
#[case::f12_a(&[(ROCR, "0")], &[0])]
#[case::f12_b(&[(ROCR, "0"), (HIP, "0,1")], &[0])]
#[case::hip_counts_in_what_rocr_leaves(&[(ROCR, "3,1,2"), (HIP, "2,0")], &[2, 3])]
#[case::so_do_its_uuids(&[(ROCR, "2,1"), (HIP, "GPU-ab")], &[1])]
#[case::cuda_stands_in(&[(CUDA, "2,1")], &[2, 1])]
#[case::hip_beats_cuda(&[(HIP, "1"), (CUDA, "2")], &[1])]
#[case::empty_rocr_hides_all(&[(ROCR, "")], &[])]
#[case::empty_hip_hides_all(&[(HIP, ""), (CUDA, "2")], &[])]
#[case::minus_one_hides_all(&[(HIP, "-1")], &[])]
#[case::past_the_count_ends(&[(ROCR, "3,4,0")], &[3])]
#[case::a_huge_number_is_not_cut(&[(ROCR, "4294967297")], &[])]
#[case::a_last_comma(&[(HIP, "1,2,")], &[1, 2])]
#[case::a_repeat_ends_rocr(&[(ROCR, "1,1,2")], &[1])]
#[case::hip_passes_a_repeat_over(&[(HIP, "1,1,2")], &[1, 2])]
#[case::rocr_is_lenient(&[(ROCR, " 1 ,0X2,03, gpu-AB1")], &[1, 2, 3, 0])]
#[case::hip_takes_no_space(&[(HIP, "1, 2")], &[1])]
#[case::hip_takes_no_leading_zero(&[(HIP, "1,02")], &[1])]
#[case::a_whole_uuid(&[(ROCR, "GPU-00000000000000cd")], &[2])]
#[case::no_uuid_is_never_matched(&[(ROCR, "GPU-0000000000000000")], &[])]
#[case::rocr_needs_one_match(&[(ROCR, "2,GPU-ab")], &[2])]
#[case::hip_takes_the_first_match(&[(HIP, "GPU-ab")], &[0])]
#[case::hip_matches_a_bare_prefix(&[(ROCR, "2,0"), (HIP, "GPU-")], &[2])]
#[case::hip_names_a_gpu_with_no_uuid(&[(HIP, "GPU-XX")], &[3])]
#[case::rocr_does_not(&[(ROCR, "GPU-XX")], &[])]
#[case::hip_takes_quotes_off(&[(HIP, " \"2,1\" ")], &[2, 1])]
#[case::empty_quotes_hide_none(&[(HIP, "\"\""), (CUDA, "1")], &[0, 1, 2, 3])]
#[case::rocr_keeps_quotes(&[(ROCR, "\"1\"")], &[])]
#[case::rocr_takes_a_sign(&[(ROCR, "+0x2,-0,-1,3")], &[2, 0])]
#[case::only_in_front(&[(ROCR, "1,0x+2")], &[1])]
fn the_rocr_mask_applies_first_and_hips_to_what_it_leaves(
    #[case] variables: &[(&str, &str)],
    #[case] visible: &[usize],
) {
    for backend in [&[][..], &[LIBRARY]] {
        let topology = discover(&process("radeon", FOUR, &[variables, backend].concat()));
        assert_eq!(topology.visible(), visible);
        assert!(topology.gpus().iter().map(|gpu| gpu.address.bus()).eq([4, 3, 2, 1]));
    }
}

#[test]
fn rocr_matches_no_bare_prefix_even_among_one_gpu() {
    assert_eq!(discover(&process("radeon", "gpu_count: 1", &[(ROCR, "GPU-")])).visible(), [0; 0]);
}

#[test]
fn rocr_reads_numbers_as_c_does() {
    assert_eq!(discover(&process("mi300x-8-cpx", "", &[(ROCR, "10,010,0x10,63")])).visible(), [10, 8, 16, 63]);
}

#[test]
fn the_log_says_where_a_list_ended_and_what_was_left() {
    let os = process("radeon", FOUR, &[(ROCR, "2"), (HIP, "0,1"), ("NCCL_DEBUG", "INFO")]);
    discover(&os);
    assert_logged(&os, "WARN HIP_VISIBLE_DEVICES: \"1\" names no further GPU of 1, so the list ends there");
    assert_logged(&os, "INFO HIP_VISIBLE_DEVICES leaves the GPUs [2]");
}

#[test]
fn a_configuration_file_hides_nothing_as_the_runtime_does_not_read_it() {
    let os = process("radeon", "", &[]);
    os.set_file("/etc/rccl.conf", "HIP_VISIBLE_DEVICES=1\n");
    assert_eq!(discover(&os).visible(), [0, 1]);
}
