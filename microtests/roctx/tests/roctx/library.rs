use std::ptr::null;

use ringlab_contracts::roctx as contract;
use ringlab_fake_machine::{Effect, Fault};
use ringlab_fake_roctx::Record::{Begin, End, Mark};
use ringlab_fake_roctx::{CALLS, FakeRoctx, exports};
use ringlab_roctx::{LIBRARY_NAMES, Roctx, RoctxLibrary};

use crate::process;

#[test]
fn the_fake_keeps_the_contract_directly_and_through_the_real_binding() {
    let (lab, os, fake) = process(true);
    let _bound = fake.add_library(&os);
    let library = RoctxLibrary::load(&*os.os().libraries).unwrap();
    for roctx in [&fake as &dyn Roctx, &library] {
        contract::ranges_nest(roctx);
        contract::each_thread_has_its_own_stack(roctx, || fake.bind());
        contract::a_pop_without_a_push_fails(roctx);
    }
    drop(library);
    let misuses: Vec<_> = lab.misuses().into_iter().map(|misuse| misuse.message).collect();
    assert_eq!((misuses, lab.leaks()), (vec!["closed a ROCTx range that is not open".to_owned(); 2], vec![]));
}

#[test]
fn each_of_the_librarys_names_will_do() {
    for name in LIBRARY_NAMES {
        let (_, os, fake) = process(false);
        let _bound = fake.bind();
        contract::ranges_nest(&RoctxLibrary::load(&*os.add_library(name, exports::symbols()).os().libraries).unwrap());
    }
}

#[test]
fn a_library_that_lacks_a_function_is_named_and_closed() {
    for lacking in ["roctxRangePushA", "roctxRangePop"] {
        let (lab, os, _) = process(false);
        os.add_library("libroctx64.so.4", exports::symbols().into_iter().filter(|(name, _)| *name != lacking));
        let error = RoctxLibrary::load(&*os.os().libraries).err().unwrap().to_string();
        assert!(error.contains("; libroctx64.so.4 lacks roctxRangePushA or roctxRangePop; "), "{error}");
        lab.assert_clean();
    }
}

#[test]
fn the_c_functions_serve_the_innermost_binding_of_their_thread() {
    let (lab, _, outer) = process(true);
    let inner = FakeRoctx::new(&lab.spawn(0));
    // SAFETY: the messages are C strings, or null.
    unsafe {
        assert_eq!((exports::roctxRangePushA(c"nobody".as_ptr()), exports::roctxRangePop()), (-1, -1));
        let _outer = outer.bind();
        let id = exports::roctxRangeStartA(c"span".as_ptr());
        let bound = inner.bind();
        exports::roctxMarkA(c"inner".as_ptr());
        drop(bound);
        exports::roctxRangeStop(id);
        assert_eq!((exports::roctxRangePushA(null()), exports::roctxRangeStartA(null())), (-1, 0));
    }
    assert_eq!(outer.take_records(), [Begin("span".into()), End("span".into())]);
    assert_eq!(inner.take_records(), [Mark("inner".into())]);
    assert_eq!((exports::roctx_version_major(), exports::roctx_version_minor()), (4, 1));
    lab.assert_clean();
}

#[test]
fn every_call_can_be_failed_and_an_open_range_is_a_leak() {
    let (lab, _, fake) = process(true);
    let (_, id) = (fake.range_push(c"nested"), fake.range_start(c"span"));
    assert_eq!(lab.leaks().len(), 2);
    CALLS.iter().for_each(|&call| lab.plan(Fault::new(call, Effect::Error(None))));
    assert_eq!((fake.range_push(c"no"), fake.range_start(c"no"), fake.range_pop()), (-1, 0, -1));
    fake.mark(c"no");
    fake.range_stop(id);
    assert_eq!(fake.take_records().len(), 4);
    lab.assert_clean();
}

/// A profiler listens to the copy that the process has, and not to a second one.
#[test]
fn a_library_that_is_loaded_comes_first_and_then_the_newest() {
    extern "C" fn level<const LEVEL: i32>() -> i32 {
        LEVEL
    }
    let (_, os, _) = process(false);
    let libraries = os.os().libraries;
    let chosen = || RoctxLibrary::load(&*libraries).unwrap().range_pop();
    let releases = [
        ("libroctx64.so", level::<0> as _),
        ("libroctx64.so.4", level::<1> as _),
        ("librocprofiler-sdk-roctx.so.1", level::<2> as _),
    ];
    for (number, (name, function)) in (0..).zip(releases) {
        os.add_library(name, [("roctxRangePushA", function), ("roctxRangePop", function)]);
        assert_eq!(chosen(), number);
    }
    let _loaded = libraries.open("libroctx64.so.4").unwrap();
    assert_eq!(chosen(), 1);
}
