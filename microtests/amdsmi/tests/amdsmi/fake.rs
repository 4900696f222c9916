//! The fake itself: it keeps the contract, and catches callers that do not.

use std::ptr;

use ringlab_amdsmi::sys::{Handle, Status};
use ringlab_amdsmi::{AmdSmi, Binding, NameForm};
use ringlab_contracts::amdsmi::check;
use ringlab_fake_amdsmi::{CALLS, FakeAmdSmi, c};
use ringlab_fake_machine::Machine;

use crate::fixture::Fixture;

fn misuses(fixture: &Fixture) -> Vec<String> {
    fixture.lab.misuses().into_iter().map(|misuse| misuse.message).collect()
}

#[test]
fn it_keeps_the_contract_directly_and_through_the_binding() {
    let release_27 = "{extends: fabric-4, software: {amd_smi: {version: [27, 0, 0], fabric_layout: extended}}}";
    for name in Machine::preset_names().filter(|name| !["wsl2", "cpu-only"].contains(name)).chain([release_27]) {
        let fixture = Fixture::sysfs(name);
        check(&*fixture.fake);
        check(&Binding::load(&*fixture.os.os().libraries).unwrap());
        fixture.lab.assert_clean();
    }
}

#[test]
fn every_call_that_can_be_failed_has_a_c_function_of_its_name() {
    let fixture = Fixture::sysfs("fabric-4");
    assert!(c::symbols(&fixture.fake).iter().map(|(name, _)| *name).eq(CALLS.iter().map(|call| call.name())));
}

#[test]
fn with_no_driver_it_does_not_start_and_where_it_is_not_installed_there_is_none() {
    assert_eq!(Fixture::sysfs("wsl2").fake.init(2), Err(Status::DRIVER_NOT_LOADED));
    assert!(FakeAmdSmi::seam(Fixture::sysfs("cpu-only").os.process()).is_none());
}

#[test]
fn a_call_before_the_start_or_with_a_made_up_handle_is_a_misuse() {
    let fixture = Fixture::sysfs("radeon");
    assert_eq!((fixture.fake.get_socket_handles(None), fixture.fake.shut_down()), (Err(Status::NOT_INIT), Ok(())));
    fixture.fake.init(2).unwrap();
    assert_eq!(fixture.fake.get_processor_handles(Handle(0), None), Err(Status::INVAL));
    assert_eq!(fixture.fake.get_gpu_bdf_id(Handle(0)), Err(Status::INVAL));
    let expected = [
        "called amdsmi_get_socket_handles before amdsmi_init",
        "called amdsmi_shut_down before amdsmi_init",
        "called amdsmi_get_processor_handles with an unknown socket",
        "called amdsmi_get_gpu_bdf_id with an unknown processor",
    ];
    assert_eq!(misuses(&fixture), expected);
    assert_eq!(fixture.lab.leaks()[0].kind, "start of amd_smi");
}

#[test]
fn a_second_free_and_the_wrong_signature_are_misuses() {
    let fixture = Fixture::sysfs("fabric-4");
    fixture.fake.init(2).unwrap();
    let gpu = fixture.fake.get_processor_handle_from_bdf(0x1300).unwrap();
    let room = fixture.fake.alloc_fabric_telemetry(gpu, 1).unwrap();
    // SAFETY: the fake looks a pointer up before it uses it, and has only one signature in Rust.
    unsafe {
        assert_eq!([(); 2].map(|()| fixture.fake.free_fabric_telemetry(gpu, room)), [Ok(()), Err(Status::INVAL)]);
        assert_eq!(fixture.fake.fabric_telem_id_to_string(1, NameForm::Stored), Err(Status::INVAL));
    }
    assert_eq!(misuses(&fixture).len(), 2);
}

#[test]
fn c_functions_go_to_the_threads_latest_binding_and_refuse_null() {
    // SAFETY: the function takes no pointer.
    let start = || unsafe { c::amdsmi_init(2) };
    assert_eq!(start(), Status::NOT_INIT);
    let outer = Fixture::sysfs("radeon");
    let inner = Fixture::sysfs("wsl2");
    assert_eq!(start(), Status::DRIVER_NOT_LOADED);
    drop(inner);
    assert_eq!((start(), outer.calls("amdsmi_init")), (Status::SUCCESS, 1));
    // SAFETY: null is allowed.
    assert_eq!(unsafe { c::amdsmi_get_socket_handles(ptr::null_mut(), ptr::null_mut()) }, Status::INVAL);
}

#[test]
fn only_release_27_counts_its_starts() {
    for (release, after_one_stop) in [(26, Err(Status::NOT_INIT)), (27, Ok(2))] {
        let fixture =
            Fixture::sysfs(&format!("{{extends: radeon, software: {{amd_smi: {{version: [{release}, 0, 0]}}}}}}"));
        assert_eq!([fixture.fake.init(2), fixture.fake.init(2), fixture.fake.shut_down()], [Ok(()); 3]);
        assert_eq!(fixture.fake.get_socket_handles(None), after_one_stop);
    }
}

#[test]
fn cpus_have_sockets_only_if_the_first_init_asks_and_are_never_among_the_handles() {
    for (flags, expected) in [(2, 4), (3, 8)] {
        let (fixture, mut sockets) = (Fixture::sysfs("mi300a-4"), [Handle(0); 8]);
        assert_eq!([fixture.fake.init(flags), fixture.fake.init(3)], [Ok(()); 2]);
        assert_eq!(fixture.fake.get_socket_handles(Some(&mut sockets)), Ok(expected));
        let handles = sockets[..expected as usize]
            .iter()
            .map(|&socket| fixture.fake.get_processor_handles(socket, None).unwrap());
        assert_eq!(handles.sum::<u32>(), 4);
    }
}
