//! Fabric telemetry.

use std::ptr::{self, NonNull};
use std::time::Duration;

use ringlab_amdsmi::sys::{self, Handle, Status, TelemetryItem};
use ringlab_amdsmi::telemetry::Category;
use ringlab_amdsmi::{AmdSmi, Binding, NameForm};
use ringlab_base::ErrorKind;
use ringlab_fake_amdsmi::c;
use rstest::rstest;

use crate::fixture::Fixture;

#[test]
fn a_fetch_copies_out_the_current_values() {
    let fixture = Fixture::library("fabric-4");
    let smi = fixture.open();
    let mut telemetry = smi.telemetry(1, &[Category::NetPort, Category::Switch, Category::Switch]).unwrap();
    assert_eq!(telemetry.fetch().unwrap()[0].generation, 1);
    fixture.lab.advance(Duration::new(3, 4));
    let [switch, port] = &telemetry.fetch().unwrap()[..] else { panic!("two categories were asked for") };
    assert_eq!(
        (switch.category, port.category, port.generation, port.timestamp),
        (Category::Switch, Category::NetPort, 2, (3, 4))
    );
    let instance = &port.instances[1];
    assert_eq!((port.instances.len(), instance.name.as_str(), instance.logical_index), (2, "port1", 1));
    assert_eq!(instance.items, [TelemetryItem { id: 1, value: 2111 }, TelemetryItem { id: 2, value: 2112 }]);
    telemetry.free().unwrap();
    drop(smi);
    fixture.lab.assert_clean();
}

#[test]
fn the_fake_refuses_to_fill_one_gpus_buffer_from_another() {
    extern "C" fn of_the_next(gpu: Handle, room: NonNull<sys::Telemetry>) -> Status {
        // SAFETY: the buffer is the fake's.
        c::serve(|fake| unsafe { fake.get_fabric_telemetry_data(Handle(gpu.0 + 1), room) })
    }
    let fixture = Fixture::library("fabric-4").with_function("amdsmi_get_fabric_telemetry_data", of_the_next as _);
    assert!(fixture.open().telemetry(0, &Category::ALL).unwrap().fetch().is_err());
    assert!(fixture.lab.misuses()[0].to_string().ends_with("with another GPU's telemetry"));
}

#[test]
fn each_category_has_its_own_bit_and_dropping_frees() {
    let fixture = Fixture::library("fabric-4");
    for category in Category::ALL {
        let datasets = fixture.open().telemetry(0, &[category]).unwrap().fetch().unwrap();
        assert!(datasets.iter().map(|dataset| dataset.category).eq([category]));
    }
    fixture.lab.assert_clean();
}

#[test]
fn only_the_library_has_telemetry_and_only_for_its_gpus() {
    let kind = |fixture: Fixture, gpu| fixture.open().telemetry(gpu, &Category::ALL).err().map(|error| error.kind());
    assert_eq!(kind(Fixture::sysfs("fabric-4"), 0), Some(ErrorKind::System));
    assert_eq!(kind(Fixture::library("fabric-4"), 4), Some(ErrorKind::Internal));
}

#[rstest]
#[case("amdsmi_alloc_fabric_telemetry")]
#[case("amdsmi_get_fabric_telemetry_data")]
#[case("amdsmi_free_fabric_telemetry")]
fn a_failing_call_is_an_error_and_leaks_nothing(#[case] call: &str) {
    let fixture = Fixture::library("fabric-4").failing(&format!("{call}=error"));
    let smi = fixture.open();
    let error =
        smi.telemetry(0, &Category::ALL).and_then(|mut room| room.fetch().and_then(|_| room.free())).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Internal && error.cause().starts_with(&format!("{call} failed with status 7:")),
        "{error}"
    );
    drop(smi);
    fixture.lab.assert_clean();
}

#[test]
fn null_pointers_from_the_library_are_not_followed() {
    extern "C" fn no_room(_: Handle, _: u32, _: *mut *mut sys::Telemetry) -> Status {
        Status::SUCCESS
    }
    extern "C" fn no_instances(gpu: Handle, room: NonNull<sys::Telemetry>) -> Status {
        // SAFETY: the buffer is the fake's, and was allocated with category 0.
        c::serve(|fake| unsafe {
            fake.get_fabric_telemetry_data(gpu, room).map(|()| (*room.as_ref().datasets[0]).instances = ptr::null_mut())
        })
    }
    let fixture = Fixture::library("fabric-4").with_function("amdsmi_alloc_fabric_telemetry", no_room as _);
    assert!(fixture.open().telemetry(0, &Category::ALL).is_err());
    let fixture = fixture.with_function("amdsmi_get_fabric_telemetry_data", no_instances as _);
    assert_eq!(fixture.open().telemetry(0, &Category::ALL).unwrap().fetch().unwrap()[0].instances, []);
}

#[rstest]
fn names_come_in_the_form_of_the_librarys_version_or_are_unknown(#[values(26, 27, 28)] major: u32) {
    let fixture =
        Fixture::library(&format!("{{extends: fabric-4, software: {{amd_smi: {{version: [{major}, 0, 0]}}}}}}"));
    let names = |fixture: &Fixture| {
        let smi = fixture.open();
        let telemetry = smi.telemetry(0, &[]).unwrap();
        [2, 99].map(|id| telemetry.name_of(id))
    };
    assert_eq!(names(&fixture), ["RX_BYTES", "UNKNOWN"]);
    assert_eq!(names(&fixture.with_function("amdsmi_fabric_telem_id_to_string", ptr::null())), ["UNKNOWN"; 2]);
}

#[test]
fn the_binding_passes_on_why_an_item_has_no_name() {
    let fixture = Fixture::library("{extends: fabric-4, software: {amd_smi: {version: [27, 0, 0]}}}");
    let binding = Binding::load(&*fixture.os.os().libraries).unwrap();
    // SAFETY: that is the form of release 27.
    assert_eq!(unsafe { binding.fabric_telem_id_to_string(99, NameForm::Stored) }, Err(Status::NOT_FOUND));
}
