use std::sync::Arc;

use ringlab_fake_machine::{Effect, Fault, Uses};
use ringlab_fake_roctx::Record::{Begin, End};
use ringlab_roctx::{PARAMETERS, Payload, Ranges};

use crate::process;

fn unreachable_text() -> &'static str {
    panic!("nothing is described while ranges are off")
}

#[test]
fn ranges_are_off_by_default_and_then_load_and_describe_nothing() {
    let (lab, os, fake) = process(true);
    let _bound = fake.add_library(&os);
    drop(Ranges::load(&os.context()).open(unreachable_text));
    drop(Ranges::default().open(unreachable_text));
    assert!(!Ranges::default().is_on());
    assert!(!lab.calls(0).contains_key("dlopen"));
    assert_eq!((fake.take_records(), os.diagnostics()), (vec![], String::new()));
    assert_eq!(PARAMETERS.iter().map(|param| param.name()).collect::<Vec<_>>(), ["RCCL_LOG_ROCTX"]);
}

#[test]
fn ranges_nest_as_their_scopes_do_and_outlive_their_maker() {
    let (lab, os, fake) = process(true);
    let _bound = fake.add_library(&os);
    let ranges = Ranges::load(&os.set_variable("RCCL_LOG_ROCTX", "1").context());
    let outer = ranges.open(|| Payload::new("Bcast").with("root", 7));
    drop(ranges.open(|| ""));
    assert!(ranges.is_on());
    drop(ranges);
    drop(outer);
    let outer = || "{Bcast: root: 7}".to_owned();
    assert_eq!(fake.take_records(), [Begin(outer()), Begin(String::new()), End(String::new()), End(outer())]);
    lab.assert_clean();
}

#[test]
fn a_range_is_one_push_and_then_one_pop() {
    let (lab, os, fake) = process(false);
    let context = os.set_variable("RCCL_LOG_ROCTX", "-5").context();
    drop(Ranges::new(&context, || Ok(Arc::new(fake.clone()))).open(|| "plain"));
    assert_eq!(fake.take_records(), [Begin("plain".into()), End("plain".into())]);
    lab.assert_clean();
}

#[test]
fn a_failed_push_is_not_popped() {
    let (lab, os, fake) = process(true);
    lab.plan(Fault::new(ringlab_fake_roctx::RANGE_PUSH, Effect::Error(None)).at(Uses::Only(2)));
    let ranges = Ranges::new(&os.set_variable("RCCL_LOG_ROCTX", "1").context(), || Ok(Arc::new(fake.clone())));
    let outer = ranges.open(|| "outer");
    drop(ranges.open(|| "lost"));
    assert_eq!(fake.take_records(), [Begin("outer".into())]);
    drop(outer);
    lab.assert_clean();
}

#[test]
fn a_missing_library_is_one_warning_however_many_ranges_follow() {
    let (lab, os, fake) = process(false);
    let _bound = fake.add_library(&os);
    let ranges = Ranges::load(&os.set_variable("RCCL_LOG_ROCTX", "1").context());
    (0..3).for_each(|_| drop(ranges.open(unreachable_text)));
    let log = os.diagnostics();
    assert!(
        log.contains("WARN RCCL_LOG_ROCTX is set, but cannot load ROCTx: librocprofiler-sdk-roctx.so.1: "),
        "{log}"
    );
    assert_eq!((log.lines().count(), log.matches("No such file").count()), (1, 3));
    lab.assert_clean();
}

#[test]
fn the_library_stays_loaded_until_its_last_range_has_ended() {
    let (lab, os, fake) = process(true);
    let _bound = fake.add_library(&os);
    let range = Ranges::load(&os.set_variable("RCCL_LOG_ROCTX", "1").context()).open(|| "last");
    assert_eq!(lab.calls(0).get("dlclose"), None);
    drop(range);
    assert_eq!(lab.calls(0).get("dlclose"), Some(&1));
}
