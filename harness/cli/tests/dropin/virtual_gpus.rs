//! `ringlab run --gpus`, over a fake of NVIDIA's libraries.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use rstest::rstest;

use crate::{Ran, ringlab};

/// Builds the libraries, and the program with each kind of runtime. The table of functions is missing from `opaque`.
const BUILD: &str = r#"set -e; fake="$0/fake_cuda.c"; library="cc -w -shared -fPIC -Wl,-Bsymbolic $fake"
$library -DDRIVER -o libcuda.so.1 -Wl,-soname,libcuda.so.1
$library -DNVML -o libnvidia-ml.so.1
older="-DRUNTIME -DcudaMemGetDefaultMemPool=absent"
for major in 12 13; do echo "libcudart.so.$major { global: *; };" >$major.map; done
$library -DRUNTIME -o libcudart.so.13 -ldl -Wl,--version-script=13.map
$library $older -o libcudart.so.12 -ldl -Wl,--version-script=12.map
$library -DEXTENSION -o libextension.so -L. -l:libcudart.so.12
echo "{ global: choose_device; launch; take_error; bus_at; local: *; };" >custom.map
$library $older -DEXTENSION -s -o libcustom.so -ldl -Wl,--version-script=custom.map
$library -DRUNTIME -DcudaGetDeviceCount=count -DcudaSetDevice=choice -s -o libcublas.so -ldl
program="cc -w -pthread -std=gnu11 -Wno-implicit-function-declaration $0/many_gpus.c -L. -l:libcuda.so.1 -l:libnvidia-ml.so.1"
$program -l:libcudart.so.13 -ldl -o shared
$program -DRUNTIME "$fake" -ldl -o static
strip static -o stripped
objcopy --rename-section .eh_frame_hdr=.other stripped opaque"#;

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fake-cuda");
    std::fs::create_dir_all(&folder).unwrap();
    let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/dropin/programs");
    Ran::of(Command::new("sh").args(["-c", BUILD, sources]).current_dir(&folder)).succeeded();
    folder
});

/// `ringlab run OPTIONS -- sh -c LINE`, on so many real GPUs.
fn run(gpus: usize, options: &str, line: &str) -> Command {
    let mut command = ringlab();
    command.arg("run").args(options.split_whitespace()).args(["--timeout", "60s", "--", "sh", "-c", line]);
    command.current_dir(&*FOLDER).env("LD_LIBRARY_PATH", &*FOLDER).env("FAKE_GPUS", gpus.to_string());
    command
}

#[rstest]
#[case::all(None, &[0, 1, 2])]
#[case::by_number(Some("2,1"), &[2, 1])]
#[case::by_uuid(Some("GPU-76677001,0"), &[1, 0])]
#[case::by_uuid_in_capitals_and_whatever_follows(Some("GPU-76677002-ABAB-ABAB-ABAB-ABABABABAB00x"), &[2])]
#[case::by_the_number_that_starts_an_entry(Some("'2abc, +1.5,-0'"), &[2, 1, 0])]
#[case::up_to_a_uuid_after_a_space(Some("'2, GPU-76677001'"), &[2])]
#[case::up_to_a_bad_entry(Some("1,3,0"), &[1])]
#[case::up_to_an_ambiguous_uuid(Some("2,GPU-7667,0"), &[2])]
fn devices_go_round_the_gpus_and_the_mask_selects_among_them(#[case] mask: Option<&str>, #[case] devices: &[usize]) {
    const ALL: [&str; 3] = [
        "card 0 0000:10:00.0 GPU-76677000 600; ",
        "card 1 0000:30:00.0 GPU-76677001 1200; ",
        "card 0 0100:11:00.0 GPU-76677002 600; ",
    ];
    let mask = mask.map(|mask| format!("CUDA_VISIBLE_DEVICES={mask}")).unwrap_or_default();
    let listed = Ran::of(&mut run(2, "--gpus 3", &format!("{mask} ./shared list"))).succeeded();
    assert_eq!(listed, devices.iter().map(|&device| ALL[device]).collect::<String>() + "3 in all\n");
}

#[rstest]
#[case("", 100)]
#[case("-1", 100)]
#[case("1,1", 101)]
fn a_mask_that_leaves_no_device_gives_the_drivers_error(#[case] mask: &str, #[case] status: i32) {
    let listed = Ran::of(&mut run(1, "--gpus 2", &format!("CUDA_VISIBLE_DEVICES={mask} ./shared list")));
    assert_eq!(listed.succeeded(), format!("error {status}\n"));
}

#[test]
fn the_launchers_own_mask_chooses_the_real_gpus_also_for_a_run_inside_it() {
    let inner = format!("{} run --gpus 1 -- ./shared list", crate::RINGLAB);
    let listed = Ran::of(run(2, "--gpus 2", &format!("./shared list; {inner}")).env("CUDA_VISIBLE_DEVICES", "1"));
    let two = "card 1 0000:30:00.0 GPU-76677000 600; card 1 0100:31:00.0 GPU-76677001 600; 2 in all";
    assert_eq!(listed.succeeded(), format!("{two}\ncard 1 0000:30:00.0 GPU-76677000 1200; 1 in all\n"));
}

#[rstest]
#[case("shared")]
#[cfg_attr(target_arch = "x86_64", case("static"), case("stripped"))]
fn each_device_has_its_own_context_and_memory_and_what_is_refused_is_named(#[case] program: &str) {
    let ran = Ran::of(&mut run(1, "--gpus 3", &format!("./{program} use")));
    let refused =
        ran.report().into_iter().map(|line| line.split_once(" is refused: ").map_or(line, |it| it.0).to_owned());
    let names = ["cuMulticastCreate", "cudaSetValidDevices", "nvmlDeviceSetComputeMode"];
    assert_eq!(refused.collect::<Vec<_>>(), names.map(|name| format!("--gpus: {name}")), "{ran:?}");
    assert_eq!(ran.succeeded(), "all is well\n");
}

#[cfg(target_arch = "x86_64")]
#[rstest]
#[case::shared("libextension.so")]
#[case::stripped_and_named_like_nvidias("libcustom.so")]
fn a_second_runtime_sees_the_devices_and_has_its_own_release_and_errors(#[case] library: &str) {
    let ran = Ran::of(&mut run(1, "--gpus 3", &format!("./shared {library}")));
    assert!(ran.report().is_empty(), "{ran:?}");
    assert_eq!(ran.succeeded(), "all is well\n");
}

#[rstest]
#[case("0,1", "the static CUDA runtime of opaque is refused: ", "error 801\n")]
#[case("1", "opaque sees only the real GPUs", "line ")]
fn a_runtime_that_cannot_be_hooked_is_refused_if_it_would_miss_a_device(
    #[case] mask: &str,
    #[case] said: &str,
    #[case] printed: &str,
) {
    let ran = Ran::of(&mut run(1, "--gpus 3", &format!("CUDA_VISIBLE_DEVICES={mask} ./opaque list")));
    assert!(ran.report()[0].starts_with(&format!("--gpus: {said}")) && ran.out.starts_with(printed), "{ran:?}");
}

#[rstest]
#[case("shared private", "shared sees only the real GPUs")]
#[cfg_attr(
    target_arch = "x86_64",
    case("stripped private", "stripped uses private interfaces, so the functions that it looks up see only")
)]
#[case("shared deep", "libextension.so is opened with RTLD_DEEPBIND")]
fn a_file_that_gets_past_the_hooks_is_named(#[case] line: &str, #[case] said: &str) {
    let ran = Ran::of(&mut run(1, "--gpus 3", &format!("./{line}")));
    assert!(matches!(&ran.report()[..], [only] if only.starts_with(&format!("--gpus: {said}"))), "{ran:?}");
    ran.succeeded();
}

#[rstest]
fn ranks_are_numbered_by_the_virtual_devices(#[values(false, true)] in_an_inner_run: bool) {
    let inner = if in_an_inner_run { format!("-- {} run", crate::RINGLAB) } else { String::new() };
    let options = format!("--gpus 2 {inner} -n 4 --nodes 2");
    let ran = Ran::of(&mut run(1, &options, "CUDA_VISIBLE_DEVICES=$LOCAL_RANK ./shared list"));
    assert!(ran.report().is_empty(), "{ran:?}");
    let listed = ran.succeeded();
    for (rank, bus_id) in ["0000:10", "0100:11", "0000:10", "0100:11"].into_iter().enumerate() {
        assert!(listed.contains(&format!("[rank {rank}] card 0 {bus_id}")), "{listed}");
    }
}

#[rstest]
#[case(0, "--gpus 2", "--gpus needs an NVIDIA GPU, and the driver has none")]
#[case(1, "--gpus 0", "1..=64")]
#[case(1, "--gpus 65", "1..=64")]
#[case(1, "--gpus 2 --machine mi300x-8", "cannot be used with")]
fn a_run_that_cannot_have_the_devices_starts_nothing(#[case] gpus: usize, #[case] options: &str, #[case] cause: &str) {
    let ran = Ran::of(&mut run(gpus, options, "echo started"));
    assert!(ran.code == Some(2) && ran.out.is_empty() && ran.err.contains(cause), "{ran:?}");
}

#[rstest]
#[case("-n 1", "exit 1", true)]
#[case("-n 1", "exit 0", false)]
#[case("-n 1 --gpus 2", "exit 1", false)]
fn a_failure_for_want_of_a_device_earns_a_hint(#[case] options: &str, #[case] end: &str, #[case] has_hint: bool) {
    let ran = Ran::of(&mut run(1, options, &format!("echo 'CUDA error: invalid device ordinal' >&2; {end}")));
    assert_eq!(ran.report().iter().any(|line| line.contains("ringlab run --gpus N")), has_hint, "{ran:?}");
}
