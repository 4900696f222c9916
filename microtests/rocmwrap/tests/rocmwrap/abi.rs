//! The numbers of `hip_runtime_api.h` and `hsa.h`. The fakes share the core's constants, so only these tests hold them.
//! The flags that the core passes are in `arguments`.

use ringlab_rocmwrap::{hip, rocr};

fn listed(statuses: &[(&str, i32)], prefix: &str) -> String {
    let mut statuses = statuses.to_vec();
    statuses.sort_by_key(|&(_, number)| number);
    statuses.iter().map(|(name, number)| format!("{}={number}", &name[prefix.len()..])).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_status_has_its_number() {
    let expected = "InvalidValue=1 OutOfMemory=2 NotInitialized=3 Deinitialized=4 InvalidConfiguration=9 \
        InvalidDevicePointer=17 InsufficientDriver=35 InvalidDeviceFunction=98 NoDevice=100 InvalidDevice=101 \
        InvalidImage=200 InvalidContext=201 MapFailed=205 NoBinaryForGpu=209 ECCNotCorrectable=214 \
        PeerAccessUnsupported=217 SharedObjectSymbolNotFound=302 OperatingSystem=304 InvalidHandle=400 \
        IllegalState=401 NotFound=500 NotReady=600 IllegalAddress=700 LaunchOutOfResources=701 LaunchTimeOut=702 \
        PeerAccessAlreadyEnabled=704 ContextIsDestroyed=709 LaunchFailure=719 NotSupported=801 \
        StreamCaptureUnsupported=900 StreamCaptureInvalidated=901 StreamCaptureUnjoined=904 \
        StreamCaptureIsolation=905 StreamCaptureImplicit=906 Unknown=999";
    assert_eq!(listed(hip::STATUSES, "hipError"), expected);
    let expected = "ERROR=4096 ERROR_INVALID_ARGUMENT=4097 ERROR_INVALID_ALLOCATION=4099 ERROR_INVALID_AGENT=4100 \
        ERROR_OUT_OF_RESOURCES=4104 ERROR_RESOURCE_FREE=4106 ERROR_NOT_INITIALIZED=4107";
    assert_eq!(listed(rocr::STATUSES, "HSA_STATUS_"), expected);
    assert_eq!([hip::SUCCESS, rocr::SUCCESS], [0, 0]);
}

#[test]
fn the_answers_that_the_core_reads_have_their_numbers() {
    let types =
        [hip::MEMORY_TYPE_UNREGISTERED, hip::MEMORY_TYPE_HOST, hip::MEMORY_TYPE_DEVICE, hip::MEMORY_TYPE_MANAGED];
    assert_eq!(types, [0, 1, 2, 3]);
    assert_eq!([hip::CAPTURE_STATUS_NONE, hip::CAPTURE_STATUS_ACTIVE, hip::CAPTURE_MODE_RELAXED], [0, 1, 2]);
    assert_eq!(hip::DEFAULT_STREAM_LAST, 2);
}
