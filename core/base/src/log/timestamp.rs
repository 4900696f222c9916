//! The syntax of `NCCL_DEBUG_TIMESTAMP_FORMAT`.

use std::ffi::CString;
use std::time::Duration;

/// NCCL's own limit.
const STAMP_BYTES_MAX: usize = 256;

/// The local time, as `strftime` writes it. `%1f` to `%9f` are so many digits of the second, and `_` is a space.
pub(super) fn format(pattern: &str, since_1970: Duration) -> String {
    let nanoseconds = format!("{:09}", since_1970.subsec_nanos());
    let expand = |part: &str| {
        (1..=9)
            .fold(part.replace('_', " "), |part, digits| part.replace(&format!("%{digits}f"), &nanoseconds[..digits]))
    };
    let pattern = CString::new(pattern.split("%%").map(expand).collect::<Vec<_>>().join("%%")).unwrap_or_default();
    let (seconds, mut stamp) = (since_1970.as_secs() as libc::time_t, [0u8; STAMP_BYTES_MAX]);
    // SAFETY: zeros are a valid `tm`, the pattern is terminated, and the length is the buffer's.
    let bytes = unsafe {
        let mut time = std::mem::zeroed();
        libc::localtime_r(&seconds, &mut time);
        libc::strftime(stamp.as_mut_ptr().cast(), stamp.len(), pattern.as_ptr(), &time)
    };
    String::from_utf8_lossy(&stamp[..bytes]).into_owned()
}
