//! Ranks on fakes, and the steps that connect their proxies.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use ringlab_base::Result;
use ringlab_coll_net::seam::{ListenHandle, Reduction};
use ringlab_coll_net::{Capabilities, Group, Layout, Proxy, Session};
use ringlab_fake_base::FakeOs;
use ringlab_fake_coll_net::FakeCollNet;
use ringlab_fake_machine::{Fault, Lab, Machine, Process};
use ringlab_reduce::{DataType, ReduceOp};
use ringlab_topo::{Seams, Topology};

/// Four elements.
pub(crate) const SLOT_BYTES: usize = 16;
pub(crate) const SUM: Reduction = Reduction { datatype: DataType::I32, op: ReduceOp::Sum };

pub(crate) struct World {
    pub(crate) lab: Lab,
    pub(crate) os: Vec<FakeOs>,
    /// The size of the slots for host buffers.
    pub(crate) host_slot_bytes: usize,
    /// The GPU of each node's first rank.
    pub(crate) first_gpu: usize,
    /// Whether a session has been opened. The world then checks, when it goes, that the contract was kept.
    is_audited: Cell<bool>,
}

impl Drop for World {
    fn drop(&mut self) {
        if self.is_audited.get() && !std::thread::panicking() {
            assert_eq!((self.lab.leaks(), self.lab.misuses()), (vec![], vec![]));
        }
    }
}

/// Capabilities as another rank would send them.
pub(crate) fn capabilities(device: usize, reductions: u64, has_windows: bool, bytes_max: usize) -> Capabilities {
    postcard::from_bytes(&postcard::to_allocvec(&(device, reductions, has_windows, bytes_max)).unwrap()).unwrap()
}

pub(crate) fn never_spawns(_: Box<dyn FnOnce() + Send>) -> Result<()> {
    panic!("the job does not block")
}

#[track_caller]
pub(crate) fn cause<T>(outcome: Result<T>) -> String {
    outcome.err().expect("it fails").cause().to_owned()
}

impl World {
    /// One rank for each entry, on that node. The plugin answers promptly and in the plainest way, so that a test can
    /// count calls.
    pub(crate) fn new(nodes: &[usize], change: impl FnOnce(&mut Machine)) -> Self {
        Self::seeded(nodes, 0, |machine| {
            let nic = &mut machine.network.net;
            (nic.refusal_odds, nic.latency_us_max, nic.null_handles) = (0, 0, Some(false));
            change(machine);
        })
    }

    pub(crate) fn pair() -> Self {
        Self::new(&[0, 1], |_| ())
    }

    pub(crate) fn seeded(nodes: &[usize], seed: u64, change: impl FnOnce(&mut Machine)) -> Self {
        let mut machine = Machine::default();
        change(&mut machine);
        let lab = Lab::new(machine, seed);
        let os = nodes.iter().map(|&node| FakeOs::new(&lab.spawn(node))).collect();
        let world = Self { os, lab, host_slot_bytes: SLOT_BYTES, first_gpu: 0, is_audited: Cell::new(false) };
        world.set("NCCL_DEBUG", "INFO").set("NCCL_DEBUG_SUBSYS", "NET");
        world
    }

    pub(crate) fn set(&self, name: &str, value: &str) -> &Self {
        self.os.iter().for_each(|os| _ = os.set_variable(name, value));
        self
    }

    pub(crate) fn fault(&self, text: &str) -> &Self {
        let calls = [ringlab_fake_coll_net::CALLS, ringlab_fake_base::CALLS, ringlab_fake_rocmwrap::CALLS].concat();
        self.lab.plan(Fault::parse(text, &calls).unwrap());
        self
    }

    pub(crate) fn process(&self, rank: usize) -> &Process {
        self.os[rank].process()
    }

    pub(crate) fn count(&self, rank: usize, call: &str) -> u64 {
        self.lab.calls(rank).get(call).copied().unwrap_or(0)
    }

    pub(crate) fn logged(&self, rank: usize, text: &str) -> bool {
        self.os[rank].diagnostics().contains(text)
    }

    /// The plugin's calls that rank 0 makes during `action`, in order.
    pub(crate) fn calls_during(&self, action: impl FnOnce()) -> Vec<&'static str> {
        self.lab.record_events();
        self.lab.take_events();
        action();
        let own = self.lab.take_events().into_iter().filter(|event| event.rank == 0);
        own.filter_map(|event| event.call.strip_prefix("coll_net.")).collect()
    }

    /// Repeats an attempt while time passes.
    pub(crate) fn until<T>(&self, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        for _ in 0..20_000 {
            if let Some(value) = attempt()? {
                return Ok(value);
            }
            self.lab.advance(Duration::from_micros(10));
        }
        panic!("the ranks are stuck")
    }

    /// A rank uses the GPU of its place on its node.
    pub(crate) fn open(&self, rank: usize) -> Result<Arc<Session>> {
        let (process, context) = (self.process(rank), self.os[rank].context());
        self.is_audited.set(true);
        let gpu = self.first_gpu + (0..rank).filter(|&other| self.process(other).node() == process.node()).count();
        let topology = Arc::new(Topology::discover(&context, &Seams { amd_smi: None, runtime: None }));
        Session::open(&context, &FakeCollNet::new(process), 7, Some((&topology, gpu)))
    }

    pub(crate) fn group(&self, sessions: &[&Arc<Session>]) -> Result<Vec<Group>> {
        let (listeners, handles): (Vec<_>, Vec<ListenHandle>) =
            sessions.iter().map(|session| session.listen()).collect::<Result<Vec<_>>>()?.into_iter().unzip();
        let jobs = listeners.into_iter().enumerate().map(|(member, it)| it.connect(&handles, member, &never_spawns));
        let mut jobs: Vec<_> = jobs.map(|job| (job.unwrap(), None)).collect();
        self.until(|| {
            for (job, group) in jobs.iter_mut().filter(|(_, group)| group.is_none()) {
                *group = job.poll()?;
            }
            Ok(jobs.iter().all(|(_, group)| group.is_some()).then_some(()))
        })?;
        Ok(jobs.into_iter().flat_map(|(_, group)| group).collect())
    }

    /// Each rank's layout, and each head's proxy. No host has more than `heads_max` heads.
    pub(crate) fn connect(&self, heads_max: usize) -> Result<Vec<(Layout, Option<Proxy>)>> {
        let sessions = (0..self.os.len()).map(|rank| self.open(rank)).collect::<Result<Vec<_>>>()?;
        let mut all = Vec::new();
        for (rank, session) in sessions.iter().enumerate() {
            let (device, reductions, has_windows, bytes_max): (usize, _, _, _) =
                postcard::from_bytes(&postcard::to_allocvec(&session.capabilities()?).unwrap()).unwrap();
            all.push((
                self.process(rank).node() as u64,
                capabilities(device % heads_max, reductions, has_windows, bytes_max),
            ));
        }
        let mut ranks: Vec<_> = (0..all.len()).map(|rank| (Layout::new(rank, &all), None)).collect();
        for group in 0..ranks[0].0.groups() {
            let members = ranks[0].0.members(group);
            let groups = self.group(&members.iter().map(|&rank| &sessions[rank]).collect::<Vec<_>>())?;
            for (rank, group) in members.into_iter().zip(groups) {
                ranks[rank].1 = Some(Proxy::new(group, self.host_slot_bytes)?);
            }
        }
        Ok(ranks)
    }
}
