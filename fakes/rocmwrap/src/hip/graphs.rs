//! Stream capture, the graphs that it makes, and their user objects.
//!
//! Nodes can be added only at the end of a stream's capture. Graphs that are built node by node are not modelled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use ringlab_fake_gpu::StreamId;
use ringlab_fake_machine::{Call, Process, Resource};
use ringlab_gpu::host_node;
use ringlab_rocmwrap::hip::*;

use super::{Failure, HipCall, Outcome, put, put_with, require};
use crate::calls;

const CAPTURE_STATUS_INVALIDATED: c_int = 2;
const CAPTURE_MODE_GLOBAL: c_int = 0;
/// The calls that a capture forbids, unless it or the calling thread is in the relaxed mode.
const UNSAFE_CALLS: [Call; 9] = [
    calls::hipMalloc,
    calls::hipExtMallocWithFlags,
    calls::hipMallocManaged,
    calls::hipHostMalloc,
    calls::hipFree,
    calls::hipHostFree,
    calls::hipEventQuery,
    calls::hipEventSynchronize,
    calls::hipDeviceSynchronize,
];

#[derive(Default)]
pub(crate) struct Graphs {
    /// The mode of each capture and the thread that began it, by its graph.
    captures: BTreeMap<u64, (c_int, ThreadId)>,
    /// The one dependency that each captured stream's next node has. Its value is the stream's handle.
    dependencies: BTreeMap<Handle, Box<Handle>>,
    /// Each user object that the program holds, with its references.
    objects: BTreeMap<Handle, (Arc<UserObject>, c_uint)>,
}

impl Drop for Graphs {
    /// A user object that the program still holds is a leak. It stays in the ledger, and its destructor never runs.
    fn drop(&mut self) {
        std::mem::forget(std::mem::take(&mut self.objects));
    }
}

struct UserObject {
    destroy: unsafe extern "C" fn(*mut c_void),
    data: usize,
    process: Process,
    resource: Resource,
}

impl Drop for UserObject {
    fn drop(&mut self) {
        unsafe { (self.destroy)(self.data as *mut c_void) };
        self.process.release(self.resource);
    }
}

/// A graph's handle is its number in the ledger, moved clear of null.
fn graph_of(handle: Handle) -> u64 {
    (handle as u64).wrapping_sub(1)
}

fn handle_of(graph: u64) -> Handle {
    graph as Handle + 1
}

impl HipCall<'_> {
    /// Refuses a call that some capture forbids, and invalidates that capture.
    pub(super) fn check_captures(&self) -> Outcome {
        let mut state = self.fake.state();
        if state.graphs.captures.is_empty() || UNSAFE_CALLS.iter().all(|call| call.name() != self.call.name()) {
            return Ok(());
        }
        let (own_mode, own) = (state.thread().capture_mode, thread::current().id());
        let forbids = |&(mode, thread): &(c_int, ThreadId)| match own_mode {
            CAPTURE_MODE_RELAXED => false,
            _ if thread == own => mode != CAPTURE_MODE_RELAXED,
            _ => own_mode == CAPTURE_MODE_GLOBAL && mode == CAPTURE_MODE_GLOBAL,
        };
        let broken: Vec<u64> =
            state.graphs.captures.iter().filter(|(_, it)| forbids(it)).map(|(&graph, _)| graph).collect();
        drop(state);
        broken.iter().for_each(|&graph| self.gpu().invalidate(graph));
        require(broken.is_empty(), ERROR_STREAM_CAPTURE_UNSUPPORTED)
    }

    pub(crate) fn hipStreamBeginCapture(&self, stream: Handle, mode: c_int) -> Outcome {
        require((CAPTURE_MODE_GLOBAL..=CAPTURE_MODE_RELAXED).contains(&mode), ERROR_INVALID_VALUE)?;
        let graph = self.gpu().begin_capture(self.stream(stream)?)?;
        self.fake.state().graphs.captures.insert(graph, (mode, thread::current().id()));
        Ok(())
    }

    pub(crate) unsafe fn hipStreamEndCapture(&self, stream: Handle, graph: *mut Handle) -> Outcome {
        let stream = self.stream(stream)?;
        unsafe { put(graph, 0) }?;
        let (own, ended) = (self.gpu().capture_of(stream), self.gpu().end_capture(stream));
        if let (Some(own), None) = (own, self.gpu().capture_of(stream)) {
            self.fake.state().graphs.captures.remove(&own);
        }
        unsafe { put(graph, handle_of(ended?)) }
    }

    pub(crate) unsafe fn hipStreamIsCapturing(&self, stream: Handle, status: *mut c_int) -> Outcome {
        unsafe { self.hipStreamGetCaptureInfo(stream, status, std::ptr::null_mut()) }
    }

    pub(crate) unsafe fn hipStreamGetCaptureInfo(&self, stream: Handle, status: *mut c_int, id: *mut u64) -> Outcome {
        use std::ptr::null_mut;
        unsafe { self.hipStreamGetCaptureInfo_v2(stream, status, id, null_mut(), null_mut(), null_mut()) }
    }

    pub(crate) unsafe fn hipStreamGetCaptureInfo_v2(
        &self,
        stream: Handle,
        status: *mut c_int,
        id: *mut u64,
        graph: *mut Handle,
        dependencies: *mut *const Handle,
        count: *mut usize,
    ) -> Outcome {
        if stream == 0 {
            let streams = self.fake.state().streams.clone();
            let mut blocking = streams.iter().filter(|(_, (flags, _))| *flags == 0).map(|(&own, _)| self.stream(own));
            let is_captured = |own: Outcome<StreamId>| own.is_ok_and(|own| self.gpu().capture_of(own).is_some());
            require(!blocking.any(is_captured), ERROR_STREAM_CAPTURE_IMPLICIT)?;
        }
        self.gpu().gpu_of(self.stream(stream)?)?;
        let Some(own) = self.gpu().capture_of(self.stream(stream)?) else {
            return unsafe { put(status, CAPTURE_STATUS_NONE) };
        };
        let last: *const Handle = &**self.fake.state().graphs.dependencies.entry(stream).or_insert(Box::new(stream));
        // Every answer but the status may be left out.
        let _ = unsafe { (put(id, own), put(graph, handle_of(own)), put(dependencies, last), put(count, 1)) };
        unsafe {
            put(status, if self.gpu().is_invalidated(own) { CAPTURE_STATUS_INVALIDATED } else { CAPTURE_STATUS_ACTIVE })
        }
    }

    /// The node goes straight to the end of the capture whose dependency it is given.
    unsafe fn add_event_node(
        &self,
        node: *mut Handle,
        at: (Handle, *const Handle, usize),
        event: Handle,
        records: bool,
    ) -> Outcome {
        let (graph, dependencies, count) = at;
        let last = if count == 1 { unsafe { dependencies.as_ref() }.copied() } else { None };
        let is_its_graph =
            |&last: &Handle| self.stream(last).is_ok_and(|it| self.gpu().capture_of(it) == Some(graph_of(graph)));
        let last =
            last.filter(is_its_graph).ok_or_else(|| self.unmodelled("other dependencies than a capture's last"))?;
        unsafe {
            put_with(node, || Ok(self.gpu().capture_event(self.stream(last)?, event as u64, records).map(|()| last)?))
        }
    }

    pub(crate) unsafe fn hipGraphAddEventRecordNode(
        &self,
        node: *mut Handle,
        graph: Handle,
        dependencies: *const Handle,
        count: usize,
        event: Handle,
    ) -> Outcome {
        unsafe { self.add_event_node(node, (graph, dependencies, count), event, true) }
    }

    pub(crate) unsafe fn hipGraphAddEventWaitNode(
        &self,
        node: *mut Handle,
        graph: Handle,
        dependencies: *const Handle,
        count: usize,
        event: Handle,
    ) -> Outcome {
        unsafe { self.add_event_node(node, (graph, dependencies, count), event, false) }
    }

    pub(crate) unsafe fn hipStreamUpdateCaptureDependencies(
        &self,
        stream: Handle,
        dependencies: *mut Handle,
        count: usize,
        flags: c_uint,
    ) -> Outcome {
        require(self.gpu().capture_of(self.stream(stream)?).is_some(), ERROR_ILLEGAL_STATE)?;
        require(flags <= SET_CAPTURE_DEPENDENCIES, ERROR_INVALID_VALUE)?;
        let is_own = count == 1 && unsafe { dependencies.as_ref() } == Some(&stream);
        if is_own { Ok(()) } else { Err(self.unmodelled("other nodes than the stream's last")) }
    }

    pub(crate) unsafe fn launch_host_node(&self, stream: Handle, node: *mut c_void) -> Outcome {
        let (node, other) = unsafe { (host_node::from_raw(node), host_node::from_raw(node)) };
        Ok(self.gpu().capture_polled(self.stream(stream)?, move || node.begin(), move || other.is_done())?)
    }

    pub(crate) unsafe fn hipGraphInstantiateWithFlags(
        &self,
        executable: *mut Handle,
        graph: Handle,
        _: u64,
    ) -> Outcome {
        unsafe { put_with(executable, || Ok(handle_of(self.gpu().instantiate(graph_of(graph))?))) }
    }

    pub(crate) unsafe fn hipGraphInstantiate(
        &self,
        executable: *mut Handle,
        graph: Handle,
        _: *mut Handle,
        _: *mut c_char,
        _: usize,
    ) -> Outcome {
        unsafe { self.hipGraphInstantiateWithFlags(executable, graph, 0) }
    }

    pub(crate) fn hipGraphLaunch(&self, executable: Handle, stream: Handle) -> Outcome {
        let stream = self.stream(stream)?;
        if self.gpu().capture_of(stream).is_some() {
            return Err(self.unmodelled("a stream that is being captured"));
        }
        Ok(self.gpu().launch_graph(graph_of(executable), stream)?)
    }

    pub(crate) fn hipGraphDestroy(&self, graph: Handle) -> Outcome {
        Ok(self.gpu().destroy_graph(graph_of(graph))?)
    }

    pub(crate) fn hipGraphExecDestroy(&self, executable: Handle) -> Outcome {
        self.hipGraphDestroy(executable)
    }

    pub(crate) unsafe fn hipUserObjectCreate(
        &self,
        object: *mut Handle,
        data: *mut c_void,
        destroy: HostFunction,
        references: c_uint,
        flags: c_uint,
    ) -> Outcome {
        require(flags == USER_OBJECT_NO_DESTRUCTOR_SYNC && references != 0, ERROR_INVALID_VALUE)?;
        let (destroy, process) = (destroy.ok_or(Failure(ERROR_INVALID_VALUE))?, self.fake.process().clone());
        let create = || {
            let resource = process.acquire("user object");
            let made = Arc::new(UserObject { destroy, data: data as usize, process, resource });
            self.fake.state().graphs.objects.insert(handle_of(resource.serial()), (made, references));
            Ok(handle_of(resource.serial()))
        };
        unsafe { put_with(object, create) }
    }

    /// Takes some of the program's references to a user object.
    fn take_references(&self, object: Handle, count: c_uint) -> Outcome<Arc<UserObject>> {
        let objects = &mut self.fake.state().graphs.objects;
        let (found, held) = objects.get_mut(&object).filter(|it| it.1 >= count).ok_or(Failure(ERROR_INVALID_VALUE))?;
        *held -= count;
        let found = found.clone();
        objects.retain(|_, (_, held)| *held != 0);
        Ok(found)
    }

    pub(crate) fn hipUserObjectRelease(&self, object: Handle, count: c_uint) -> Outcome {
        require(count != 0, ERROR_INVALID_VALUE).and_then(|()| self.take_references(object, count)).map(drop)
    }

    pub(crate) fn hipGraphRetainUserObject(
        &self,
        graph: Handle,
        object: Handle,
        count: c_uint,
        flags: c_uint,
    ) -> Outcome {
        require(count != 0 && flags <= GRAPH_USER_OBJECT_MOVE, ERROR_INVALID_VALUE)?;
        self.gpu().keep_in_graph(graph_of(graph), self.take_references(object, 0)?)?;
        self.take_references(object, count * flags).map(drop)
    }
}
