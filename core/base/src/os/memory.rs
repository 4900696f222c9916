//! The seam for private and shared memory.

use std::any::Any;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

/// Zeroed, page-aligned memory that costs nothing until it is touched.
pub trait Memory: Send + Sync {
    /// Memory for this process alone. Zero bytes are [`io::ErrorKind::InvalidInput`].
    fn allocate(&self, bytes: usize) -> io::Result<Arc<dyn Mapping>>;
    /// Memory that can be passed to another process of this host. It has no name, and its size never changes.
    fn create_segment(&self, bytes: usize) -> io::Result<Box<dyn Segment>>;
    /// Maps a whole segment. The mapping outlives the segment's handle.
    fn map(&self, segment: &dyn Segment) -> io::Result<Arc<dyn Mapping>>;
}

/// A handle to shared memory, which only the implementation that made it understands. Dropping it closes it.
pub trait Segment: Any + Send + Sync {
    /// Another handle to the same memory.
    fn duplicate(&self) -> io::Result<Box<dyn Segment>>;
}

/// Mapped memory. Dropping the last reference unmaps it.
///
/// # Safety
/// `bytes` always returns the same page-aligned range, which stays readable and writable until the value is dropped.
pub unsafe trait Mapping: Any + Send + Sync {
    /// The mapped range.
    fn bytes(&self) -> NonNull<[u8]>;
}
