//! Two ranks on two nodes, and ways to run them.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ringlab_base::task::{moved, pause};
use ringlab_base::{Context, Result};
use ringlab_contracts::net::{End, Subject};
use ringlab_fake_base::FakeOs;
use ringlab_fake_machine::description::network::NetTraits;
use ringlab_fake_machine::{Call, Fault, Lab, Machine, Process};
use ringlab_fake_net::FakeNet;
use ringlab_net::seam::{InitConfig, Provider, SendComm};
use ringlab_net::{Config, SocketProvider, Transport};

pub(crate) const SENDER: usize = 0;
pub(crate) const RECEIVER: usize = 1;
const WAITS_MAX: usize = 100_000;

/// Reading a preset and making its files takes far longer than most tests.
static DEFAULT: LazyLock<Arc<Machine>> = LazyLock::new(Arc::default);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Via {
    Fake,
    Socket,
}

pub(crate) struct World {
    pub(crate) lab: Lab,
    pub(crate) os: [FakeOs; 2],
    waits: Cell<usize>,
    /// Whether a transport has been opened. The world then checks, when it goes, that the contract was kept.
    is_audited: Cell<bool>,
}

impl Drop for World {
    fn drop(&mut self) {
        if self.is_audited.get() && !std::thread::panicking() {
            assert_eq!((self.lab.leaks(), self.lab.misuses()), (vec![], vec![]));
            assert_eq!(ringlab_fake_net::waived_completions(&self.lab), 0, "the transport relies on `test`");
        }
    }
}

/// The default machine with some changes.
pub(crate) fn machine(change: impl FnOnce(&mut Machine)) -> Machine {
    let mut machine = Machine::clone(&DEFAULT);
    change(&mut machine);
    machine
}

/// Makes the plugin answer promptly and in the plainest way, so that a test can count calls.
pub(crate) fn prompt(traits: &mut NetTraits) {
    (traits.refusal_odds, traits.latency_us_max) = (0, 0);
    (traits.waits_for_receiver, traits.null_handles) = (Some(false), Some(false));
}

pub(crate) fn all_calls() -> Vec<Call> {
    [ringlab_fake_net::CALLS, ringlab_fake_base::CALLS, ringlab_fake_rocmwrap::CALLS].concat()
}

impl World {
    pub(crate) fn new(seed: u64) -> Self {
        Self::on(DEFAULT.clone(), seed)
    }

    pub(crate) fn on(machine: impl Into<Arc<Machine>>, seed: u64) -> Self {
        let lab = Lab::new(machine, seed);
        let os = [0, 1].map(|node| FakeOs::new(&lab.spawn(node)));
        let world = Self { lab, os, waits: Cell::new(0), is_audited: Cell::new(false) };
        world.set("NCCL_DEBUG", "INFO").set("NCCL_DEBUG_SUBSYS", "INIT,NET,REG");
        world
    }

    pub(crate) fn prompt(change: impl FnOnce(&mut NetTraits)) -> Self {
        let change = |machine: &mut Machine| {
            prompt(&mut machine.network.net);
            change(&mut machine.network.net);
        };
        Self::on(machine(change), 0)
    }

    pub(crate) fn set(&self, name: &str, value: &str) -> &Self {
        self.os.iter().for_each(|os| _ = os.set_variable(name, value));
        self
    }

    pub(crate) fn fault(&self, text: &str) -> &Self {
        self.lab.plan(Fault::parse(text, &all_calls()).unwrap());
        self
    }

    pub(crate) fn process(&self, rank: usize) -> &Process {
        self.os[rank].process()
    }

    pub(crate) fn count(&self, rank: usize, call: &str) -> u64 {
        self.lab.calls(rank).get(call).copied().unwrap_or(0)
    }

    /// A rank's log, without the prefix of each line.
    pub(crate) fn log(&self, rank: usize) -> Vec<String> {
        let text = self.os[rank].diagnostics();
        text.lines().map(|line| line.split_once(" NCCL ").unwrap().1.to_owned()).collect()
    }

    pub(crate) fn logged(&self, rank: usize, text: &str) -> bool {
        self.log(rank).iter().any(|line| line.contains(text))
    }

    /// The breaches so far. A test that asks takes the audit on itself.
    pub(crate) fn misuses(&self) -> Vec<String> {
        self.is_audited.set(false);
        self.lab.misuses().into_iter().map(|misuse| misuse.message).collect()
    }

    pub(crate) fn leaks(&self) -> Vec<&'static str> {
        self.lab.leaks().into_iter().map(|leak| leak.kind).collect()
    }

    /// The calls that a rank makes during `action`, in order.
    pub(crate) fn calls_during(&self, rank: usize, action: impl FnOnce()) -> Vec<&'static str> {
        self.lab.record_events();
        self.lab.take_events();
        action();
        self.lab.take_events().into_iter().filter(|event| event.rank == rank).map(|event| event.call).collect()
    }

    pub(crate) fn provider(&self, rank: usize, via: Via) -> (Arc<dyn Provider>, Context) {
        let provider: Arc<dyn Provider> = match via {
            Via::Fake => Arc::new(FakeNet::new(self.process(rank))),
            Via::Socket => Arc::new(SocketProvider),
        };
        (provider, self.os[rank].context())
    }

    pub(crate) fn open(&self, rank: usize, via: Via) -> Result<Transport> {
        let (provider, context) = self.provider(rank, via);
        self.is_audited.set(true);
        let mut config = Config::default();
        config.net_name = Some(provider.name().to_owned());
        Transport::open(&context, &[provider], config)
    }

    /// Moves the clock to the next thing that happens.
    pub(crate) fn wait(&self) {
        assert!(self.waits.replace(self.waits.get() + 1) < WAITS_MAX, "it never ends");
        if self.lab.next_to_run().is_none() {
            self.lab.advance(Duration::from_micros(1));
        }
    }

    pub(crate) fn until<T>(&self, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        loop {
            match attempt()? {
                Some(value) => return Ok(value),
                None => self.wait(),
            }
        }
    }

    pub(crate) fn with_subject<T>(&self, via: Via, test: impl FnOnce(&Subject<'_>) -> T) -> T {
        let (sender, receiver) = (self.provider(SENDER, via), self.provider(RECEIVER, via));
        test(&Subject { sender, receiver, wait: &|| self.wait() })
    }

    /// A fault for the first, second and last use of each call that has been made.
    pub(crate) fn sweep_points(&self, effect: &str) -> Vec<String> {
        let mut points = Vec::new();
        for rank in [SENDER, RECEIVER] {
            for (call, uses) in self.lab.calls(rank) {
                let uses = BTreeSet::from([1, uses.min(2), uses]);
                points.extend(uses.into_iter().map(|nth| format!("{call}@{rank}#{nth}={effect}")));
            }
        }
        points
    }
}

/// Polls as the core does. `step` gives its result, or else whether it moved anything.
pub(crate) async fn drive<T>(mut step: impl FnMut() -> Result<Result<T, bool>>) -> Result<T> {
    loop {
        match step()? {
            Ok(value) => return Ok(value),
            Err(true) => moved().await,
            Err(false) => {}
        }
        pause().await;
    }
}

/// The error of a call whose value cannot be printed.
#[track_caller]
pub(crate) fn failure<T>(outcome: Result<T>) -> ringlab_base::Error {
    outcome.err().expect("it must fail")
}

/// What a transport's handle holds: the slot format, the receiver's device, and the provider's handle.
pub(crate) type ConnectInfo = (String, usize, [[u8; 32]; 4]);

/// Connects to a transport's listener with the bare fake plugin.
pub(crate) fn raw_sender(world: &World, handle: &[u8]) -> End<dyn SendComm> {
    let (_, _, pieces): ConnectInfo = postcard::from_bytes(handle).unwrap();
    let (provider, context) = world.provider(SENDER, Via::Fake);
    let net = provider.init(&context, &InitConfig::default()).unwrap();
    let mut handle = pieces.as_flattened().try_into().unwrap();
    let comm = world.until(|| net.connect(0, &mut handle, None)).unwrap();
    End::new(net, comm)
}

/// Checks that `value` stops and reports the failure, whichever of its writes is refused.
#[track_caller]
pub(crate) fn assert_write_errors_are_passed_on(value: &dyn fmt::Display) {
    struct Refusing(usize, usize);

    impl fmt::Write for Refusing {
        fn write_str(&mut self, _: &str) -> fmt::Result {
            self.1 += 1;
            if self.0 == self.1 { Err(fmt::Error) } else { Ok(()) }
        }
    }

    let write = |nth| {
        let mut writer = Refusing(nth, 0);
        (fmt::write(&mut writer, format_args!("{value}")), writer.1)
    };
    (1..=write(0).1).for_each(|nth| assert_eq!(write(nth), (Err(fmt::Error), nth)));
}
