//! The variadic logger that `init` is given.

use std::ffi::{CStr, c_ulong};
use std::ptr::null;

use ringlab_net::plugin::abi::Logger;
use ringlab_net::plugin::raw::logger;

use super::stub::{cause, log, on, process, start_in};

fn say(level: i32, subsystems: c_ulong, text: &CStr) {
    // SAFETY: the format takes one C string.
    unsafe { logger()(level, subsystems, null(), 0, c"%s".as_ptr(), text.as_ptr()) };
}

#[test]
fn arguments_in_registers_and_on_the_stack_are_formatted() {
    let os = process();
    on("init", |[given, ..]| {
        let format = c"%d %s %ld %d %d | %g %g %g %g %g %g %g %g %g\n".as_ptr();
        // SAFETY: the argument of a v6 `init` is the logger, and the values are those of the format.
        unsafe {
            let given = std::mem::transmute::<usize, Logger>(given);
            given(
                2,
                16,
                null(),
                0,
                format,
                -1,
                c"two".as_ptr(),
                1i64 << 40,
                4,
                5,
                0.5,
                1.,
                2.,
                3.,
                4.,
                5.,
                6.,
                7.,
                8.5,
            );
        }
        0
    });
    start_in(&os, 6, &[]);
    assert_eq!(log(&os), ["WARN -1 two 1099511627776 4 5 | 0.5 1 2 3 4 5 6 7 8.5"]);
}

#[test]
fn levels_and_subsystems_are_those_of_the_log() {
    let os = process();
    os.set_variable("NCCL_DEBUG", "TRACE").set_variable("NCCL_DEBUG_SUBSYS", "NET,REG");
    let _net = start_in(&os, 12, &[]);
    let lines = [
        (1, 0, c"a"),
        (2, 1, c"b"),
        (3, 0x11, c"c"),
        (3, 1, c"hidden"),
        (3, 0, c"hidden"),
        (4, 0, c"d"),
        (5, 0x2000, c"e"),
    ];
    lines.into_iter().for_each(|(level, subsystems, text)| say(level, subsystems, text));
    assert_eq!(log(&os), ["VERSION a", "WARN b", "INFO c", "WARN d", "TRACE e"]);
}

#[test]
fn a_line_goes_to_the_newest_log_that_is_still_open_and_a_long_one_is_cut() {
    let [older, newer] = [process(), process()];
    let (_net, closed) = (start_in(&older, 6, &[]), start_in(&newer, 6, &[]));
    say(2, 0, c"first");
    drop(closed);
    say(2, 0, &std::ffi::CString::new("x".repeat(2000)).unwrap());
    assert_eq!((log(&newer), log(&older)), (vec!["WARN first".to_owned()], vec![format!("WARN {}", "x".repeat(1023))]));
}

#[test]
fn only_a_warning_from_the_failing_call_explains_it() {
    let net = start_in(&process(), 12, &[]);
    let devices = |level, status| {
        on("devices", move |_| {
            say(level, 16, c"cable out");
            status
        });
        net.devices()
    };
    assert_eq!(cause(devices(2, 2)), "the plugin's devices returned ncclSystemError (cable out)");
    devices(2, 0).unwrap();
    assert_eq!(cause(devices(3, 2)), "the plugin's devices returned ncclSystemError");
}

#[test]
fn each_subsystem_has_its_bit_of_nccl_debug_log_sub_sys() {
    let names = "INIT COLL P2P SHM NET GRAPH TUNING ENV ALLOC CALL PROXY NVLS BOOTSTRAP REG PROFILE RAS DESTROY";
    for (own, name) in names.split(' ').enumerate() {
        let os = process();
        let _net = start_in(os.set_variable("NCCL_DEBUG", "INFO").set_variable("NCCL_DEBUG_SUBSYS", name), 12, &[]);
        say(3, !(1 << own), c"of the others");
        say(3, 1 << own, c"its own");
        let said: Vec<_> =
            log(&os).into_iter().filter(|line| line.contains(" own") || line.contains("others")).collect();
        assert_eq!(said, ["INFO its own"], "{name}");
    }
}
