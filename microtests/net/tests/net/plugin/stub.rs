//! A table of any version. Its slots take their arguments as bare words, so the layouts here are independent of the
//! loader's.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::ptr;
use std::rc::Rc;

use ringlab_base::Result;
use ringlab_fake_base::FakeOs;
use ringlab_fake_machine::{Lab, Machine};
use ringlab_net::plugin::Plugin;
use ringlab_net::seam::{InitConfig, Net, Provider};

/// `ncclNet_v12_t` after its name.
const SLOTS: &str = "init devices getProperties listen connect accept regMr regMrDmaBuf deregMr isend irecv iflush test \
    closeSend closeRecv closeListen getDeviceMr irecvConsumed makeVDevice finalize setNetAttr";

/// The slots that only `ncclCollNet` has.
const MORE_SLOTS: &str = "reduceSupport iallreduce iallgather ireducescatter closeColl";

fn names() -> impl Iterator<Item = &'static str> {
    SLOTS.split(' ').chain(MORE_SLOTS.split(' '))
}

/// A call's first eleven arguments. Those that it lacks, and the top of an `int`, hold anything.
pub(super) type Arguments = [usize; 11];
type Behaviour = Rc<dyn Fn(Arguments) -> i32>;

thread_local! {
    static BEHAVIOURS: RefCell<BTreeMap<&'static str, Behaviour>> = RefCell::default();
    static CALLS: RefCell<Vec<(&'static str, Arguments)>> = RefCell::default();
}

extern "C" fn slot<const N: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    g: usize,
    h: usize,
    i: usize,
    j: usize,
    k: usize,
) -> i32 {
    let (name, arguments) = (names().nth(N).unwrap(), [a, b, c, d, e, f, g, h, i, j, k]);
    CALLS.with_borrow_mut(|calls| calls.push((name, arguments)));
    BEHAVIOURS.with_borrow(|all| all.get(name).cloned()).map_or(0, |behaviour| behaviour(arguments))
}

/// Says what a slot does on this thread. Otherwise it does nothing, and succeeds.
pub(super) fn on(name: &'static str, behaviour: impl Fn(Arguments) -> i32 + 'static) {
    BEHAVIOURS.with_borrow_mut(|all| all.insert(name, Rc::new(behaviour)));
}

/// Makes a slot write a value through one of its arguments.
pub(super) fn gives<T: Copy + 'static>(name: &'static str, position: usize, value: T) {
    on(name, move |arguments| put(arguments[position], value));
}

/// Writes through an argument, and gives success.
pub(super) fn put<T>(address: usize, value: T) -> i32 {
    // SAFETY: the test names an argument that points at a `T`.
    unsafe { ptr::with_exposed_provenance_mut::<T>(address).write_unaligned(value) };
    0
}

pub(super) fn get<T>(address: usize) -> T {
    // SAFETY: the test names an argument that points at a `T`.
    unsafe { ptr::with_exposed_provenance::<T>(address).read_unaligned() }
}

pub(super) fn count(name: &str) -> usize {
    CALLS.with_borrow(|calls| calls.iter().filter(|(own, _)| *own == name).count())
}

/// The arguments of a slot's latest call, cut to 32 bits.
pub(super) fn last<const N: usize>(name: &str) -> [u32; N] {
    let arguments = last_whole(name);
    std::array::from_fn(|position| arguments[position] as u32)
}

/// The arguments of a slot's latest call, for those that have 64 bits.
pub(super) fn last_whole(name: &str) -> Arguments {
    CALLS.with_borrow(|calls| calls.iter().rfind(|(own, _)| *own == name).unwrap().1)
}

/// A table with every slot of v12, whatever version it is exported as, but for those that are `missing`.
pub(super) fn table(name: Option<&'static CStr>, missing: &[&str]) -> *const c_void {
    table_of(name, SLOTS.split(' ').map(|slot| if missing.contains(&slot) { "null" } else { slot }))
}

/// A table with these slots, in this order.
pub(super) fn table_of<'a>(name: Option<&'static CStr>, slots: impl Iterator<Item = &'a str>) -> *const c_void {
    macro_rules! functions {
        ($($n:literal)*) => { [$(slot::<$n> as *const c_void),*] };
    }
    let functions = functions!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25);
    let slots = slots.map(|slot| names().position(|own| own == slot).map_or(ptr::null(), |at| functions[at]));
    let name = name.map_or(ptr::null(), |name| name.as_ptr().cast());
    ringlab_testkit::keep::<[_]>([name].into_iter().chain(slots).collect()).as_ptr().cast()
}

/// A process in which this thread's slots have done nothing yet.
pub(super) fn process() -> FakeOs {
    BEHAVIOURS.take();
    CALLS.take();
    let os = FakeOs::new(&Lab::new(Machine::bare(), 0).spawn(0));
    os.set_variable("NCCL_DEBUG", "WARN");
    os
}

pub(super) fn install(os: &FakeOs, file: &str, version: u32, table: *const c_void) {
    os.add_library(file, [(format!("ncclNetPlugin_v{version}").as_str(), table)]);
}

pub(super) fn load(os: &FakeOs, version: u32, missing: &[&str]) -> Plugin {
    install(os, "libstub.so", version, table(Some(c"stub"), missing));
    Plugin::load(&os.os(), "libstub.so").unwrap()
}

pub(super) const CONTEXT: u32 = 0xC0;

pub(super) fn start_in(os: &FakeOs, version: u32, missing: &[&str]) -> Box<dyn Net> {
    if version >= 11 {
        gives("init", 0, CONTEXT as usize);
    }
    let mut config = InitConfig::default();
    config.traffic_class = Some(5);
    load(os, version, missing).init(&os.context(), &config).unwrap()
}

pub(super) fn start(version: u32) -> Box<dyn Net> {
    start_in(&process(), version, &[])
}

#[track_caller]
pub(super) fn cause<T>(outcome: Result<T>) -> String {
    outcome.err().expect("it fails").cause().to_owned()
}

/// The log, without each line's host and process.
pub(super) fn log(os: &FakeOs) -> Vec<String> {
    os.diagnostics().lines().map(|line| line.split_once(" NCCL ").unwrap().1.to_owned()).collect()
}

/// Records what `read` makes of a slot's arguments during its latest call.
pub(super) fn watch<T: Default + 'static>(
    name: &'static str,
    read: impl Fn(Arguments) -> T + 'static,
) -> Rc<RefCell<T>> {
    let seen = Rc::new(RefCell::default());
    let kept = seen.clone();
    on(name, move |arguments| {
        kept.replace(read(arguments));
        0
    });
    seen
}

/// Whether this process runs only the current test. If not, the test is run in one that does.
pub(super) fn is_alone() -> bool {
    const VARIABLE: &str = "RINGLAB_TEST_IS_ALONE";
    if std::env::var_os(VARIABLE).is_some() {
        return true;
    }
    let mut test = std::process::Command::new(std::env::current_exe().unwrap());
    let output = test.args(["--exact", std::thread::current().name().unwrap()]).env(VARIABLE, "1").output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
    false
}
