//! Adding nodes to a stream's capture.
//!
//! HIP 6 captures neither waits on words nor external events. So event nodes are added to the graph directly, and a host
//! function does the waiting.

use std::sync::Arc;

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_gpu::host_node::{self, HostNode};
use ringlab_gpu::{EventHandle, Stream};

use crate::calls::{check_hip, hip_call, hip_get};
use crate::hip::{self, Handle, Hip};

/// A stream's capture, as it is until the next call on the stream.
pub(crate) struct Capture<'a> {
    hip: &'a dyn Hip,
    stream: Handle,
    pub(crate) id: u64,
    graph: Handle,
    dependencies: *const Handle,
    count: usize,
}

#[allow(clippy::undocumented_unsafe_blocks, reason = "answers have the right types, and handles are the caller's")]
impl<'a> Capture<'a> {
    /// # Safety
    /// The stream is live, as is any event that the result is given.
    pub(crate) unsafe fn of(hip: &'a dyn Hip, Stream { raw: stream, .. }: Stream) -> Result<Self> {
        let (mut status, mut id, mut graph, mut dependencies, mut count) = (0, 0, 0, std::ptr::null(), 0);
        unsafe {
            hip_call!(
                hip,
                hipStreamGetCaptureInfo_v2(stream, &mut status, &mut id, &mut graph, &mut dependencies, &mut count)
            )
        }?;
        match status {
            hip::CAPTURE_STATUS_ACTIVE => Ok(Self { hip, stream, id, graph, dependencies, count }),
            _ => Err(Error::new(ErrorKind::Device, "the stream has no valid capture")),
        }
    }

    pub(crate) fn add_record(self, event: EventHandle) -> Result<()> {
        let Self { hip, graph, dependencies, count, .. } = self;
        self.go_on_from(unsafe { hip_get!(hip, hipGraphAddEventRecordNode(graph, dependencies, count, event.raw)) }?)
    }

    pub(crate) fn add_wait(self, event: EventHandle) -> Result<()> {
        let Self { hip, graph, dependencies, count, .. } = self;
        self.go_on_from(unsafe { hip_get!(hip, hipGraphAddEventWaitNode(graph, dependencies, count, event.raw)) }?)
    }

    pub(crate) fn add_host_node(self, node: Arc<dyn HostNode>) -> Result<()> {
        let (hip, node, flags) = (self.hip, host_node::into_raw(node), hip::USER_OBJECT_NO_DESTRUCTOR_SYNC);
        unsafe {
            let object = hip_get!(hip, hipUserObjectCreate(node, Some(host_node::release), 1, flags))
                .inspect_err(|_| host_node::release(node))?;
            hip_call!(hip, hipGraphRetainUserObject(self.graph, object, 1, hip::GRAPH_USER_OBJECT_MOVE))
                .inspect_err(|_| drop(hip_call!(hip, hipUserObjectRelease(object, 1))))?;
            check_hip(hip, "hipLaunchHostFunc", hip.launch_host_node(self.stream, node))
        }
    }

    fn go_on_from(&self, mut node: Handle) -> Result<()> {
        let set = hip::SET_CAPTURE_DEPENDENCIES;
        unsafe { hip_call!(self.hip, hipStreamUpdateCaptureDependencies(self.stream, &mut node, 1, set)) }
    }
}
