//! Opening one-sided communication, and registering windows. Both are collectives of the program's communicator.

use std::sync::Arc;

use parking_lot::Mutex;
use ringlab_base::os::Segment;
use ringlab_base::{Reason, Result};
use ringlab_control::deadline::rest;
use ringlab_control::{Diagnosis, PeerMessage, Wait};
use ringlab_gpu::{DeviceAddress, DeviceIndex, Gpu, Mode, Settings};
use ringlab_rma::{DeviceShare, Endpoint, Options, SharedMemory, Streams, View, Window, WindowId, device_header};
use serde::{Deserialize, Serialize};

use super::pass::State;
use super::{OneSided, OneSidedFailureHook};
use crate::BoxFuture;
use crate::executor::Phase;
use crate::member::Member;
use crate::member::metadata::Topic;
use crate::operation::{Label, Operation};

const NAME: &str = "registering a window";

/// How a rank does one-sided communication.
#[derive(Clone)]
pub struct OneSidedOptions {
    /// The endpoint's.
    pub endpoint: Options,
    /// Whether streams wait for calls. If not, the callers do.
    ///
    /// Without a choice it is as for collectives, until there is a window whose puts the endpoint must copy. On a real GPU
    /// such a copy can be stuck behind a waiting stream: in a shared hardware queue, or while a kernel is being loaded.
    pub holds_streams: Option<bool>,
}

/// A rank's part of a new window.
#[derive(Clone)]
pub struct WindowMemory {
    /// Where it starts.
    pub address: DeviceAddress,
    /// Its size.
    pub bytes: usize,
    /// The shared memory that it lies in, if it does. The window keeps that alive.
    pub shared: Option<Arc<SharedMemory>>,
    /// If every rank must give the same size, what that size is called.
    pub size_name: Option<&'static str>,
}

/// A window that has been registered.
#[derive(Clone, Copy, Debug)]
pub struct RegisteredWindow {
    /// Its number.
    pub id: WindowId,
    /// For a window on a GPU, the address of its `ncclWindow_vidmem`.
    pub device_header: Option<DeviceAddress>,
}

#[derive(Serialize, Deserialize)]
struct WindowInfo {
    bytes: usize,
    /// The same for two ranks of one host if they are of one process.
    process: (u32, usize),
    share: Share,
}

#[derive(Serialize, Deserialize)]
enum Share {
    Private,
    /// The memory starts at this offset of a segment, which follows on the control plane.
    Segment(usize),
    Device(DeviceShare),
}

impl Member {
    /// Starts one-sided communication. Every rank calls it, once. The result shares this communicator's abort flag.
    ///
    /// The result must be served, and [`Self::register_signals`] must be the next call.
    pub fn open_one_sided(
        &mut self,
        options: OneSidedOptions,
        failure_hook: OneSidedFailureHook,
    ) -> BoxFuture<'_, Result<OneSided>> {
        Box::pin(async move {
            let is_holding_chosen = options.holds_streams.is_some();
            let parts = self.one_sided_parts(options).map_err(|error| self.control.fail(error));
            let (endpoint, streams) = parts.map_err(|error| self.report(NAME, error))?;
            let member =
                self.split(Some(0), 0, self.abort.clone()).await?.expect("a rank with a colour gets a communicator");
            let (failure, callers, is_contended, has_calls, has_host_calls) = Default::default();
            let (state, streams) = (Mutex::new(Some(State::new(member, endpoint))), Mutex::new(streams));
            let abort = self.abort.clone();
            Ok(OneSided {
                state,
                streams,
                is_holding_chosen,
                abort,
                failure,
                failure_hook,
                callers,
                is_contended,
                has_calls,
                has_host_calls,
            })
        })
    }

    /// Registers the counters of NCCL's signals.
    pub fn register_signals<'a>(
        &'a mut self,
        one_sided: &'a OneSided,
        options: &'a Options,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let bytes = options.signal_bytes(self.ranks());
            let shared = SharedMemory::new(self.context(), bytes).map_err(|error| self.control.fail(error));
            let shared = Arc::new(shared.map_err(|error| self.report(NAME, error))?);
            let (address, size_name) =
                (DeviceAddress(shared.addresses().start), Some("the bytes for numRmaCtx and numRmaSig"));
            // SAFETY: the window keeps its memory.
            unsafe { self.register_window(one_sided, WindowMemory { address, bytes, shared: Some(shared), size_name }) }
                .await
                .map(drop)
        })
    }

    /// Registers a window. Every rank calls it, and it waits for them all.
    ///
    /// # Safety
    /// The memory is valid until the window has been deregistered.
    pub unsafe fn register_window<'a>(
        &'a mut self,
        one_sided: &'a OneSided,
        memory: WindowMemory,
    ) -> BoxFuture<'a, Result<RegisteredWindow>> {
        Box::pin(async move {
            let registered = async {
                let (window, device_header) = self.map_window(memory).await?;
                let streams_copy = window.views.iter().all(|view| view.is_some_and(|view| view.is_on_device));
                if device_header.is_some() && !streams_copy && !one_sided.is_holding_chosen {
                    one_sided.lock_any(&one_sided.streams).await.iter_mut().for_each(Streams::stop_holding);
                }
                // SAFETY: the caller vouches for this rank's part, and the window owns the mappings of the others.
                let id = unsafe { one_sided.lock_sound().await?.endpoint.add_window(window) };
                // Nobody may use a window that another has yet to add, or free one that another has yet to map.
                self.run_unreported(&[Operation::barrier()]).await.map(|()| RegisteredWindow { id, device_header })
            };
            registered.await.map_err(|error| {
                let error = self.control.fail(error);
                self.report(NAME, error)
            })
        })
    }

    fn one_sided_parts(&self, options: OneSidedOptions) -> Result<(Endpoint, Option<Streams>)> {
        let gpu = self.window_gpu()?;
        let streams = |gpu: &Gpu| -> Result<Streams> {
            let wanted = options.holds_streams.unwrap_or(Settings::read(gpu, None)?.mode == Mode::Stream);
            Ok(Streams::new(gpu, wanted && gpu.info().stream_words))
        };
        let streams = gpu.as_ref().map(streams).transpose()?;
        let job_ranks = self.control.peers.infos.iter().map(|info| info.job_rank).collect();
        Endpoint::new(self.context(), gpu.as_ref(), self.rank(), job_ranks, options.endpoint)
            .map(|endpoint| (endpoint, streams))
    }

    fn window_gpu(&self) -> Result<Option<Gpu>> {
        let runtime = self.seams.device.and_then(|device| Some((self.seams.gpu_runtime().ok()?, DeviceIndex(device))));
        let gpu = runtime.map(|(runtime, device)| Gpu::new(self.context(), runtime, device)).transpose()?;
        Ok(gpu.map(|gpu| gpu.deferring_to(&self.seams.gpu_resources)))
    }

    async fn map_window(&mut self, memory: WindowMemory) -> Result<(Window, Option<DeviceAddress>)> {
        let (gpu, rank, context) = (self.window_gpu()?, self.rank(), self.context().clone());
        let own = View::of(gpu.as_ref(), memory.address)?;
        let maps_peers = gpu.as_ref().map(|gpu| Settings::read(gpu, None)).transpose()?.is_some_and(|it| it.maps_peers);
        let share = match (&memory.shared, &gpu) {
            (Some(shared), _) => Share::Segment((memory.address.0 - shared.addresses().start) as usize),
            (None, Some(gpu)) if own.is_on_device => Share::Device(DeviceShare::new(gpu, memory.address)),
            _ => Share::Private,
        };
        let process = (context.os().environment.process_id(), Arc::as_ptr(&self.seams.process).addr());
        let all = self.all_gather_metadata(Topic::Window, &WindowInfo { bytes: memory.bytes, process, share }).await?;
        let sizes: Vec<_> = all.iter().map(|info| info.bytes).collect();
        memory.size_name.map(|name| self.check_sizes(name, &sizes)).transpose()?;

        let local: Vec<_> =
            (0..all.len()).filter(|&peer| peer != rank && self.control.peers.shares_memory_with(peer)).collect();
        for (&peer, shared) in local.iter().zip(memory.shared.iter().cycle()) {
            self.control.post(peer, PeerMessage::WindowSegment(Some(shared.segment()?)));
        }
        let mut window = Window { views: vec![None; sizes.len()], sizes, owners: vec![Box::new(memory.shared)] };
        window.views[rank] = Some(own);
        for peer in local {
            let mapped = match (&all[peer].share, &gpu) {
                (&Share::Segment(offset), _) => {
                    SharedMemory::open(&context, &*self.await_segment(peer).await?, offset, all[peer].bytes)
                }
                (Share::Device(share), Some(gpu)) if maps_peers => share.open(gpu, all[peer].process == process),
                _ => None,
            };
            window.views[peer] = mapped.map(|(view, owner)| (view, window.owners.push(owner)).0);
        }
        let lsa_size = self.lsa_size();
        let header = |gpu| device_header(gpu, &window.views[rank - rank % lsa_size..][..lsa_size], rank % lsa_size);
        let header = gpu.as_ref().filter(|_| own.is_on_device).map(header).transpose()?;
        let address = header.as_ref().map(ringlab_gpu::PinnedMemory::address);
        window.owners.push(Box::new(header));
        Ok((window, address))
    }

    fn check_sizes(&mut self, name: &str, sizes: &[usize]) -> Result<()> {
        let Some(other) = sizes.iter().position(|&size| size != sizes[0]) else { return Ok(()) };
        let names = [0, other].map(|rank| self.control.peers.name(rank));
        let cause = format!(
            "ranks disagree about {name}: {} has {}, and {} has {}",
            names[0], sizes[0], names[1], sizes[other]
        );
        Err(self.control.fail_by(Diagnosis::new(Reason::Mismatch, &names, cause)))
    }

    async fn await_segment(&mut self, peer: usize) -> Result<Box<dyn Segment>> {
        let mut stalled_since = None;
        self.control.begin_call();
        let segment = loop {
            let taken = self.control.take(peer, &|message| matches!(message, PeerMessage::WindowSegment(_)));
            if let Some(PeerMessage::WindowSegment(Some(segment))) = taken {
                break Ok(segment);
            }
            self.waits = vec![Wait { peer, may_lag: true }];
            let news = self.supervise(&mut stalled_since, Some(NAME), (Label::default(), Phase::Collective));
            if let Err(error) = self.check() {
                break Err(error);
            }
            rest(news).await;
        };
        self.control.end_call();
        segment
    }
}
