//! The contract of the amd_smi seam.

use ringlab_amdsmi::sys::{self, FabricBuffer, Handle, Status};
use ringlab_amdsmi::{AmdSmi, NameForm, Reply};
use ringlab_base::pci::PciAddress;

/// Starts a library that has at least one GPU, checks what the core relies on, and stops it.
///
/// # Panics
/// If the library breaks the contract.
pub fn check(api: &dyn AmdSmi) {
    api.init(sys::INIT_AMD_GPUS).expect("the library starts");
    let [major, ..] = api.get_lib_version().expect("it has a version");
    assert!(major >= 26, "release {major} numbers its link types differently");
    assert!(api.status_code_to_string(Status::NOT_SUPPORTED).expect("it explains a status").contains("NOT_SUPPORTED"));
    let gpus = gpus(api);
    assert!(!gpus.is_empty(), "it lists a GPU");
    identities_are_distinct_and_lead_back(api, &gpus);
    for &gpu in &gpus {
        links_are_the_same_both_ways(api, gpu, &gpus);
        let firmware = api.get_fw_info(gpu).expect("a GPU has firmware");
        assert!(usize::from(firmware.count) <= firmware.list.len());
        a_fabric_is_absent_or_has_telemetry(api, gpu, NameForm::of_major(major));
    }
    starts_are_counted(api);
    api.shut_down().expect("the library stops");
}

fn listed(list: impl Fn(Option<&mut [Handle]>) -> Reply<u32>) -> Vec<Handle> {
    let count = list(None).expect("a call with no storage counts") as usize;
    let mut handles = vec![Handle::default(); count + 1];
    assert_eq!(list(Some(&mut handles)), Ok(count as u32), "spare storage is not counted");
    assert_eq!(handles.pop(), Some(Handle::default()), "spare storage is not written");
    assert!(!handles.contains(&Handle::default()), "no handle is null");
    handles
}

fn gpus(api: &dyn AmdSmi) -> Vec<Handle> {
    let sockets = listed(|storage| api.get_socket_handles(storage));
    let processors =
        sockets.into_iter().flat_map(|socket| listed(|storage| api.get_processor_handles(socket, storage)));
    processors.filter(|&processor| api.get_processor_type(processor) == Ok(sys::PROCESSOR_AMD_GPU)).collect()
}

fn identities_are_distinct_and_lead_back(api: &dyn AmdSmi, gpus: &[Handle]) {
    let id = |gpu| api.get_gpu_bdf_id(gpu).expect("a GPU has an address");
    let mut seen = Vec::new();
    for &gpu in gpus {
        let hip_id = api.get_gpu_enumeration_info(gpu).expect("a GPU has numbers").hip_id;
        assert!(!seen.contains(&hip_id), "two GPUs are HIP's number {hip_id}");
        seen.push(hip_id);
        let address = PciAddress::from_smi_id(id(gpu));
        let found = api.get_processor_handle_from_bdf(address.to_smi_bdf()).expect("an address leads to a GPU");
        assert_eq!(PciAddress::from_smi_id(id(found)), address);
    }
    let nowhere = PciAddress::from_location(0xfffe, 0xfffe);
    assert!(api.get_processor_handle_from_bdf(nowhere.to_smi_bdf()).is_err(), "an empty slot holds no GPU");
}

fn links_are_the_same_both_ways(api: &dyn AmdSmi, from: Handle, gpus: &[Handle]) {
    for &to in gpus.iter().filter(|&&to| to != from) {
        let (hops, kind) = api.topo_get_link_type(from, to).expect("two GPUs have a link");
        assert_eq!(api.topo_get_link_type(to, from), Ok((hops, kind)));
        assert!(hops > 0 && api.topo_get_link_weight(from, to).expect("a link has a weight") > 0);
        match api.get_minmax_bandwidth_between_processors(from, to) {
            Ok((one, all)) => assert!(one <= all, "one link carries {one}, and all of them {all}"),
            Err(status) => assert_eq!(status, Status::NOT_SUPPORTED),
        }
    }
}

fn a_fabric_is_absent_or_has_telemetry(api: &dyn AmdSmi, gpu: Handle, form: NameForm) {
    let mut info = FabricBuffer([0xff; _]);
    if let Err(status) = api.get_gpu_fabric_info(gpu, &mut info) {
        return assert!([Status::NOT_SUPPORTED, Status::FAIL_LOAD_SYMBOL].contains(&status), "{status:?}");
    }
    let address = PciAddress::from_smi_id(api.get_gpu_bdf_id(gpu).expect("a GPU has an address"));
    assert_eq!(info.0[..8], address.to_smi_bdf().to_ne_bytes(), "the record starts with the GPU's address");
    let buffer = api.alloc_fabric_telemetry(gpu, 1).expect("a fabric has telemetry");
    // SAFETY: the buffer is live until the last call, pointers are checked before use, and the form is the library's.
    unsafe {
        api.get_fabric_telemetry_data(gpu, buffer).expect("it can be fetched");
        let [wanted, others @ ..] = buffer.as_ref().datasets;
        assert!(others.iter().all(|dataset| dataset.is_null()), "only the categories of the mask are there");
        let dataset = wanted.as_ref().expect("the category of the mask is there");
        assert!(dataset.category == 0 && dataset.instance_count > 0 && (*dataset.instances).item_count > 0);
        let name = api.fabric_telem_id_to_string((*(*dataset.instances).items).id, form);
        assert!(!name.expect("an item has a name").is_empty());
        api.free_fabric_telemetry(gpu, buffer).expect("it can be freed");
    }
}

/// From release 27 on, several libraries of one process may each start and stop amd_smi.
fn starts_are_counted(api: &dyn AmdSmi) {
    if api.get_lib_version().expect("the library has a version")[0] < 27 {
        return;
    }
    api.init(sys::INIT_AMD_GPUS).expect("the library starts twice");
    api.shut_down().expect("the library stops");
    assert!(!gpus(api).is_empty(), "it still runs after one stop");
}
