//! The functions of `include/ringlab/lab.h`, which documents them. They only translate.
//!
//! # Safety
//! Every `const char *` is null or a C string. A lab's pointer is never followed, and so may have any value.

use std::cell::RefCell;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null;
use std::thread::LocalKey;
use std::time::Duration;

use ringlab_fake_machine::Journal;
use ringlab_fake_roctx::Record;
use ringlab_input::Invalid;

use super::{OpenLab, call_named, current, machines, plugins};

const FAILED: c_int = -1;
/// A hundred years, which keeps the clock and every deadline far from overflow.
const TIME_MAX: Duration = Duration::from_secs(100 * 365 * 86_400);

thread_local! {
    static ERROR: RefCell<CString> = RefCell::default();
    static TEXT: RefCell<CString> = RefCell::default();
}

/// `ringlab_lab *`.
type Handle = usize;

/// A `const char *` from the caller.
#[repr(transparent)]
struct Text(*const c_char);

impl Text {
    fn optional(&self) -> Option<&OsStr> {
        // SAFETY: only C makes a `Text`, and the module's contract says that one that is not null is a C string.
        (!self.0.is_null()).then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(self.0) }.to_bytes()))
    }

    fn bytes(&self, meaning: &str) -> Result<&OsStr, Invalid> {
        self.optional().ok_or_else(|| Invalid::new(format_args!("{meaning} is NULL")))
    }

    fn text(&self, meaning: &str) -> Result<&str, Invalid> {
        self.bytes(meaning)?.to_str().ok_or_else(|| Invalid::new(format_args!("{meaning} is not UTF-8")))
    }
}

/// Keeps a text for the calling thread, and gives its address. A thread that is ending has nowhere to keep one.
fn keep(place: &'static LocalKey<RefCell<CString>>, text: &str) -> *const c_char {
    let text = CString::new(text.replace('\0', "")).unwrap_or_default();
    let kept = place.try_with(|kept| {
        kept.replace(text);
        kept.borrow().as_ptr()
    });
    kept.unwrap_or(c"".as_ptr())
}

fn lines(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| line.replace('\n', " ") + "\n").collect()
}

/// Runs a function's body. An error becomes the last error and the result `failed`.
fn answer<T>(failed: T, body: impl FnOnce() -> Result<T, Invalid>) -> T {
    keep(&ERROR, "");
    let result = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| Err(Invalid::new("a defect in ringlab")));
    result.inspect_err(|error| _ = keep(&ERROR, &error.to_string())).unwrap_or(failed)
}

fn on<T>(handle: Handle, failed: T, body: impl FnOnce(&OpenLab) -> Result<T, Invalid>) -> T {
    let closed = || Invalid::new(if handle == 0 { "the lab is NULL" } else { "the lab is not open" });
    answer(failed, || body(&*current().filter(|lab| lab.handle == handle).ok_or_else(closed)?))
}

fn change(handle: Handle, body: impl FnOnce(&OpenLab) -> Result<(), Invalid>) -> c_int {
    on(handle, FAILED, |lab| body(lab).map(|()| 0))
}

fn list(handle: Handle, body: fn(&OpenLab) -> Vec<String>) -> *const c_char {
    on(handle, null(), |lab| Ok(keep(&TEXT, &lines(body(lab)))))
}

fn report(handle: Handle, findings: fn(&OpenLab) -> Vec<String>) -> c_int {
    on(handle, FAILED, |lab| {
        let findings = findings(lab);
        let count = findings.len().try_into().unwrap_or(c_int::MAX);
        keep(&ERROR, &lines(findings));
        Ok(count)
    })
}

fn within_limit(time: Duration) -> Result<Duration, Invalid> {
    Some(time).filter(|&time| time <= TIME_MAX).ok_or_else(|| Invalid::new("a lab's times are at most 100 years"))
}

fn ranges(lab: &OpenLab) -> Vec<String> {
    let line = |record| match record {
        Record::Begin(message) => Some(format!("begin {message}")),
        Record::End(message) => Some(format!("end {message}")),
        Record::Mark(message) => Some(format!("mark {message}")),
        _ => None,
    };
    lab.fakes.roctx.records().into_iter().filter_map(line).collect()
}

macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty = $body:expr;)+) => {
        $(extern "C" fn $name($($argument: $type),*) -> $result { $body })+

        /// Every function of `lab.h`, with its C name.
        pub(crate) fn symbols() -> Vec<(&'static str, *const c_void)> {
            vec![$((stringify!($name), $name as *const c_void)),+]
        }
    };
}

functions! {
    ringlab_lab_open(machine: Text, seed: u64) -> Handle =
        answer(0, || OpenLab::open(machines::named(machine.bytes("the machine")?)?, seed));
    ringlab_lab_open_yaml(yaml: Text, seed: u64) -> Handle =
        answer(0, || OpenLab::open(machines::described(yaml.text("the machine")?)?, seed));
    ringlab_lab_close(lab: Handle) -> c_int = report(lab, OpenLab::close);
    ringlab_last_error() -> *const c_char = ERROR.try_with(|error| error.borrow().as_ptr()).unwrap_or(c"".as_ptr());

    ringlab_lab_fault(lab: Handle, fault: Text) -> c_int = change(lab, |lab| lab.add_fault(fault.text("the fault")?));
    ringlab_lab_set_sensor(lab: Handle, gpu: c_int, sensor: Text, value: u64) -> c_int =
        change(lab, |lab| lab.set_sensor(gpu, sensor.text("the sensor")?, value));
    ringlab_lab_fail_gpu(lab: Handle, gpu: c_int) -> c_int = change(lab, |lab| lab.fail_gpu(gpu));
    ringlab_lab_setenv(lab: Handle, name: Text, value: Text) -> c_int =
        change(lab, |lab| lab.settings.lock().variables.set(name.bytes("the name")?, value.optional()));
    ringlab_lab_advance(lab: Handle, nanoseconds: u64) -> c_int = change(lab, |lab| {
        within_limit(lab.record.now() + Duration::from_nanos(nanoseconds)).map(|time| lab.record.advance_to(time))
    });
    ringlab_lab_set_timeout(lab: Handle, milliseconds: u64) -> c_int = change(lab, |lab| match milliseconds {
        0 => Err(Invalid::new("the timeout is at least 1 ms")),
        _ => within_limit(Duration::from_millis(milliseconds)).map(|timeout| lab.record.set_timeout(timeout)),
    });

    ringlab_lab_calls(lab: Handle, call: Text) -> u64 =
        on(lab, u64::MAX, |lab| Ok(lab.record.uses(call_named(call.text("the call")?)?.name())));
    ringlab_lab_fired(lab: Handle) -> u64 = on(lab, u64::MAX, |lab| Ok(lab.record.fire_count()));
    ringlab_lab_now(lab: Handle) -> u64 = on(lab, u64::MAX, |lab| Ok(lab.record.now().as_nanos() as u64));
    ringlab_lab_trace(lab: Handle) -> *const c_char = list(lab, |lab| lab.record.trace());
    ringlab_lab_held(lab: Handle) -> *const c_char = list(lab, OpenLab::held);
    ringlab_lab_ranges(lab: Handle) -> *const c_char = list(lab, ranges);

    ringlab_lab_sysroot(lab: Handle) -> *const c_char =
        on(lab, null(), |lab| Ok(lab.settings.lock().sysroot()?.path().as_ptr()));
    ringlab_lab_present_files(lab: Handle) -> c_int = change(lab, OpenLab::present_files);
    ringlab_lab_net(lab: Handle, abi: c_int) -> *const c_void =
        on(lab, null(), |lab| plugins::net_table(lab.lab().machine(), abi));
    ringlab_lab_coll_net(lab: Handle, abi: c_int) -> *const c_void =
        on(lab, null(), |lab| plugins::coll_net_table(lab.lab().machine(), abi));

    ringlab_lab_sweep_next(lab: Handle) -> *const c_char =
        on(lab, null(), |lab| Ok(lab.next_round().map_or(null(), |fault| keep(&TEXT, &fault))));
    ringlab_lab_sweep_end(lab: Handle) -> c_int = report(lab, OpenLab::end_sweep);
}
