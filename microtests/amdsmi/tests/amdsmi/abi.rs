//! The numbers and offsets of amdsmi.h. The fake shares the core's declarations, so only these tests hold them.

use std::mem::offset_of;

use ringlab_amdsmi::sys::{
    self, EnumerationInfo, Firmware, FirmwareInfo, Status, TelemetryDataset, TelemetryInstance, TelemetryItem,
};
use ringlab_amdsmi::telemetry::Category;

#[test]
fn the_constants_are_the_librarys() {
    let statuses = [
        Status::SUCCESS,
        Status::INVAL,
        Status::NOT_SUPPORTED,
        Status::FAIL_LOAD_SYMBOL,
        Status::NOT_FOUND,
        Status::NOT_INIT,
        Status::DRIVER_NOT_LOADED,
        Status::UNEXPECTED_DATA,
    ];
    assert_eq!(statuses.map(|status| status.0), [0, 1, 2, 5, 31, 32, 34, 43]);
    assert_eq!([sys::LINK_INTERNAL, sys::LINK_PCIE, sys::LINK_XGMI, sys::LINK_UNKNOWN], [0, 1, 2, 4]);
    assert_eq!((sys::INIT_AMD_GPUS, sys::PROCESSOR_AMD_GPU, sys::PROCESSOR_AMD_CPU, sys::FIRMWARE_MEC), (2, 1, 2, 7));
    let categories = Category::ALL.map(|category| format!("{}={category:?}", category as u32)).join(" ");
    assert_eq!(categories, "0=Ualoe 1=Switch 2=Crypto 3=Pfc 4=NetPort 5=DerivedUaloe 6=DerivedNetPort");
}

#[test]
fn each_field_is_where_the_library_writes_it() {
    macro_rules! offsets {
        ($type:ty: $($field:ident),*) => { [$(offset_of!($type, $field)),*] };
    }
    assert_eq!(offsets!(EnumerationInfo: drm_render, drm_card, hsa_id, hip_id, hip_uuid), [0, 4, 8, 12, 16]);
    assert_eq!((offsets!(Firmware: id, version), offsets!(FirmwareInfo: count, list)), ([0, 8], [0, 8]));
    assert_eq!(offsets!(TelemetryItem: id, value), [0, 8]);
    assert_eq!(offsets!(TelemetryInstance: name, logical_index, item_count, items), [0, 32, 36, 40]);
    let dataset =
        offsets!(TelemetryDataset: category, generation_count, seconds, nanoseconds, instance_count, instances);
    assert_eq!(dataset, [0, 8, 16, 24, 32, 40]);
}
