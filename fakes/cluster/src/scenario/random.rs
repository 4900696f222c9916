//! Generates the `random` scenario, in which the seed picks everything.

use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use fastrand::Rng;
use ringlab_fake_machine::description::network::NetTraits;
use ringlab_fake_machine::{Effect, Fault, Machine, Uses};
use ringlab_input::Invalid;
use ringlab_reduce::DataType;
use ringlab_schedule::Collective;

use super::{Action, Device, Ending, Kind, Network, Op, Options, Peer, Ranks, Scenario, Shrink, Split, Step, Transfer};
use crate::{Report, Simulation, calls};

const BYTES_MAX: u64 = 512 << 10;
/// No call is larger than this many FIFO buffers. A larger call would only wrap round the FIFO more often.
const WRAPS_MAX: u64 = 16;
const SPLIT_DEPTH_MAX: usize = 2;

pub(super) fn scenario(options: &Options, seed: u64) -> Result<Scenario, Invalid> {
    // The lab's generator uses the seed as it is, so this generator inverts the seed to get different numbers.
    let mut generator =
        Generator { random: Rng::with_seed(!seed), collective: options.collective, bytes_max: 0, named: Vec::new() };
    let mut scenario = options.apply(generator.cluster(options.device))?;
    let buffer_bytes = scenario.environment.get("NCCL_BUFFSIZE").and_then(|text| text.parse::<u64>().ok());
    let bytes_max = buffer_bytes.map_or(BYTES_MAX, |bytes| BYTES_MAX.min(bytes.saturating_mul(WRAPS_MAX)));
    generator.bytes_max = options.bytes.unwrap_or(bytes_max);
    scenario.steps = generator.steps(0, scenario.ranks());
    if generator.one_in(4) {
        scenario
            .before_init
            .push(Step::new(Action::Idle(generator.time())).on(generator.random.usize(..scenario.ranks())));
    }
    // If the user gave a fault, no other disturbance is added, because it could keep that fault from firing.
    let disturbance = if options.faults.is_empty() { generator.random.u8(..10) } else { 0 };
    match disturbance {
        4 if scenario.ranks() > 1 && generator.one_in(4) => generator.recovery(&mut scenario),
        4 if scenario.ranks() > 1 => generator.ending(&mut scenario),
        5 if scenario.ranks() > 1 => generator.mismatch(&mut scenario),
        _ => {}
    }
    options.check_memory_limits(&scenario)?;
    if disturbance > 5 {
        // A dry run shows how often each seam call is made. If the dry run fails, no fault is added, so that its
        // failure is the one reported.
        let dry_run = Simulation::new(&scenario, seed).run()?;
        let count = if dry_run.outcome.is_ok() { 1 + usize::from(generator.one_in(4)) } else { 0 };
        // At least one rank must survive to be checked.
        let mut spare_ranks = 1..scenario.ranks();
        let leaves_one =
            |fault: &Fault| !matches!(fault.effect, Effect::Crash | Effect::Hang) || spare_ranks.next().is_some();
        scenario.optional_faults = (0..count).map(|_| generator.fault(&dry_run)).filter(leaves_one).collect();
    }
    Ok(scenario)
}

/// Each entry has a variable, an `n` such that one run in `n` sets it, and its values. Together the entries reach every
/// code path for GPU buffers.
const GPU_SETTINGS: [(&str, u8, &[&str]); 15] = [
    ("RINGLAB_GPU_MODE", 6, &["staged"]),
    ("RINGLAB_GPU_HOST_BYTES", 2, &["0", "4096", "262144"]),
    ("RINGLAB_GPU_SLOT_BYTES", 2, &["1024", "4096", "65536"]),
    ("NCCL_P2P_DISABLE", 5, &["1"]),
    ("NCCL_NET_GDR_LEVEL", 5, &["LOC", "SYS"]),
    ("NCCL_PXN_DISABLE", 3, &["0"]),
    ("NCCL_CUMEM_ENABLE", 4, &["1"]),
    ("RCCL_FORCE_ENABLE_DMABUF", 4, &["1"]),
    ("NCCL_GDRCOPY_ENABLE", 3, &["1"]),
    ("NCCL_GDRCOPY_FLUSH_ENABLE", 2, &["1"]),
    ("RCCL_IB_GDR_FLUSH_FLAG", 4, &["1"]),
    ("RCCL_NET_HDP_FLUSH", 4, &["1"]),
    ("NCCL_NET_SHARED_BUFFERS", 5, &["0"]),
    ("NCCL_NET_SHARED_COMMS", 5, &["0"]),
    ("NCCL_P2P_NET_CHUNKSIZE", 4, &["2048", "131072"]),
];

/// The machines to choose from: each preset that has a GPU, the default first, cut down to each size from 1 to 8 GPUs.
/// They are cached so that runs share each machine's file tree.
///
/// The list ends with variants of the default machine whose net plugins behave differently.
fn machines() -> &'static [Vec<Arc<Machine>>] {
    static MACHINES: LazyLock<Vec<Vec<Arc<Machine>>>> = LazyLock::new(|| {
        let presets = Machine::preset_names().map(|name| Machine::load(name).expect("a preset loads by its name"));
        let sizes =
            |whole: Machine| (1..=whole.gpu_count().min(8)).map(|gpus| Arc::new(whole.with_gpus(gpus))).collect();
        let with_plugin = |change: fn(&mut NetTraits)| {
            let mut machine = Machine::default();
            change(&mut machine.network.net);
            machine
        };
        let others = [
            with_plugin(|plugin| plugin.unpack = true),
            with_plugin(|plugin| (plugin.recvs_per_request, plugin.gpu_memory, plugin.hints) = (1, false, false)),
        ];
        presets.filter(|preset| preset.gpu_count() > 0).chain(others).map(sizes).collect()
    });
    &MACHINES
}

struct Generator {
    random: Rng,
    collective: Option<Collective>,
    bytes_max: u64,
    /// The names of the live communicators other than the world communicator.
    named: Vec<String>,
}

impl Generator {
    fn one_in(&mut self, odds: u8) -> bool {
        self.random.u8(..odds) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    /// Picks a number from `range`, with every order of magnitude equally likely.
    fn spread(&mut self, range: RangeInclusive<u64>) -> u64 {
        let bits = |value: u64| value.max(1).ilog2();
        let low = 1_u64 << self.random.u32(bits(*range.start())..=bits(*range.end()));
        self.random.u64(low..2 * low).clamp(*range.start(), *range.end())
    }

    fn time(&mut self) -> Duration {
        Duration::from_micros(self.spread(1..=20_000))
    }

    fn cluster(&mut self, device: Option<Device>) -> Scenario {
        let gpus = self.pick(&[1, 1, 2, 2, 3, 4, 5, 8]);
        let machine = if self.one_in(2) { self.pick(&machines()[1..]) } else { machines()[0].clone() };
        let machine = machine[gpus.min(machine.len()) - 1].clone();
        let mut scenario = Scenario::new(machine, self.pick(&[1, 1, 2, 2, 2, 3, 3, 4, 5]));
        scenario.network = self.pick(&[Network::Plugin, Network::Plugin, Network::Socket]);
        let settings: [(&str, u8, &[&str]); 8] = [
            ("NCCL_COLLNET_ENABLE", 3, &["1"]),
            ("NCCL_ALGO", 2, &["Ring", "Tree", "Direct", "CollNetChain", "Tree,CollNetDirect"]),
            ("NCCL_PROTO", 2, &["Simple", "LL", "LL128"]),
            ("NCCL_BUFFSIZE", 2, &["512", "1024", "4096", "12288", "65536"]),
            ("NCCL_SHM_DISABLE", 5, &["1"]),
            ("RCCL_USE_AMD_SMI_LIB", 3, &["1"]),
            ("RCCL_LOG_ROCTX", 4, &["1"]),
            ("RINGLAB_TIMEOUT", 3, &["5", "60"]),
        ];
        let drawn =
            self.pick(&[Device::Host, Device::Host, Device::Host, Device::Gpu, Device::Gpu, Device::Registered]);
        scenario.device =
            device.unwrap_or(if drawn == Device::Registered && self.one_in(2) { Device::Graph } else { drawn });
        let for_gpu = if scenario.device == Device::Host { &[][..] } else { &GPU_SETTINGS };
        for &(name, odds, values) in settings.iter().chain(for_gpu) {
            if self.one_in(odds) {
                scenario = scenario.variable(name, self.pick(values));
            }
        }
        scenario
    }

    /// Generates steps for communicators of which the largest has at least `ranks` ranks.
    fn steps(&mut self, depth: usize, ranks: usize) -> Vec<Step> {
        (0..self.random.usize(1..=6 >> depth)).map(|_| self.step(depth, ranks)).collect()
    }

    fn step(&mut self, depth: usize, ranks: usize) -> Step {
        let call = match self.random.u8(..16) {
            0 => return Step::new(Action::Idle(self.time())).on(0),
            1 | 2 if depth < SPLIT_DEPTH_MAX => return self.new_communicators(depth, ranks),
            3 | 4 => Step::new(Action::Group(self.group())),
            5 => Step::new(self.collective()).times(self.random.u64(2..=4)),
            6 | 7 => Step::new(self.dependent_collective(depth)),
            8 if self.collective.is_none_or(|only| only == Collective::AllReduce) => {
                let sum =
                    self.data(Kind::Collective(Collective::AllReduce)).of(self.pick(&[DataType::U8, DataType::I32]));
                return Step::new(Transfer { bias: true, in_place: self.one_in(3), ..sum });
            }
            9 if !self.named.is_empty() && depth == 0 => {
                let steps = (0..self.random.u8(2..=4)).map(|_| Step::new(self.collective()));
                let steps: Vec<_> = steps.collect();
                Step::new(Action::Group(steps.into_iter().map(|step| self.on_some_communicator(step)).collect()))
            }
            10 if self.one_in(2) => return Step::new(Action::Wait),
            _ => Step::new(self.collective()),
        };
        let call = if depth == 0 { self.on_some_communicator(call) } else { call };
        if self.one_in(5) { call.non_blocking() } else { call }
    }

    fn on_some_communicator(&mut self, step: Step) -> Step {
        let index = self.random.usize(..=self.named.len());
        Step { comm: self.named.get(index).cloned(), ..step }
    }

    /// Generates a split or a shrink. A child of the world communicator may get a name, and then outlives the step.
    fn new_communicators(&mut self, depth: usize, ranks: usize) -> Step {
        let is_shrink = self.one_in(3);
        let (colors, reverse) = (if is_shrink { 1 } else { self.random.usize(1..=3) }, self.one_in(2));
        let steps = self.steps(depth + 1, (ranks - 1).div_ceil(colors).max(1));
        let takers = if (is_shrink || self.one_in(4)) && ranks > 1 { Ranks::except(0) } else { Ranks::default() };
        let name = (depth == 0 && self.one_in(2)).then(|| format!("comm{}", self.named.len()));
        self.named.extend(name.clone());
        let step = match is_shrink {
            true => Step::new(Shrink { recover: false, steps, name }),
            false => Step::new(Split { colors, block: None, reverse, steps, name }),
        };
        step.on(takers)
    }

    /// Generates a collective whose buffers are also used by a send or a receive in the same group.
    fn dependent_collective(&mut self, depth: usize) -> Transfer {
        let transfer = self.collective();
        if !matches!(transfer.kind, Kind::Collective(_)) {
            return transfer;
        }
        let (receive_input, send_output) = self.pick(&[(true, false), (false, true), (true, true)]);
        let via_world = depth == 0 && receive_input != send_output && self.one_in(2);
        Transfer { receive_input, send_output, via_world, ..transfer }
    }

    /// Generates a group of collectives, with sends and receives anywhere among them. No order within a group may
    /// deadlock.
    fn group(&mut self) -> Vec<Step> {
        let mut steps: Vec<Step> = (0..self.random.u8(..3)).map(|_| self.collective().into()).collect();
        let pairs = if self.collective.is_some() { 0 } else { self.random.u8(1..=3) };
        let mut halves = [Vec::new(), Vec::new()];
        for _ in 0..pairs {
            let (send, offset) = (self.data(Kind::Send), self.random.i32(-3..=3));
            halves[0].push(send.peer(Peer::Offset(offset)));
            halves[1].push(Transfer { kind: Kind::Recv, ..send }.peer(Peer::Offset(-offset)));
        }
        // Sends keep their order, and so do receives, because order is what matches them between a pair of ranks.
        for half in halves {
            let mut position = 0;
            for transfer in half {
                position = self.random.usize(position..=steps.len());
                steps.insert(position, transfer.into());
                position += 1;
            }
        }
        steps
    }

    fn data(&mut self, kind: Kind) -> Transfer {
        let bytes = match self.random.u8(..16) {
            0 => 0,
            1 | 2 => self.bytes_max,
            _ => self.spread(0..=self.bytes_max),
        };
        let stream = if self.one_in(3) { self.random.u8(..3) } else { 0 };
        Transfer { stream, ..Transfer::new(kind).bytes(bytes).of(self.pick(&DataType::ALL)) }
    }

    fn collective(&mut self) -> Transfer {
        let kind = match (self.collective, self.random.u8(..14)) {
            (Some(collective), _) => Kind::Collective(collective),
            (None, 0) => return Transfer::new(Kind::Barrier),
            (None, 1) => return self.data(Kind::AllToAllV),
            (None, 2..=4) => Kind::Collective(Collective::AllReduce),
            (None, _) => Kind::Collective(self.pick(&Collective::ALL)),
        };
        let mut transfer = Transfer { in_place: self.one_in(3), ..self.data(kind) };
        if kind.reduces() {
            (transfer.op, transfer.inexact) = (self.pick(&Op::ALL), self.one_in(3));
        }
        if kind.has_root() {
            transfer.peer = Peer::Share(self.random.u8(..=100));
        }
        transfer
    }

    fn insert(&mut self, scenario: &mut Scenario, steps: impl IntoIterator<Item = Step>) {
        let position = self.random.usize(..=scenario.steps.len());
        scenario.steps.splice(position..position, steps);
    }

    fn ending(&mut self, scenario: &mut Scenario) {
        let ending = self.pick(&[Ending::Abort, Ending::Abort, Ending::Crash, Ending::Hang]);
        let after = (!self.one_in(4)).then(|| Duration::from_micros(self.spread(1..=2000)));
        let rank = self.random.usize(..scenario.ranks());
        let step = Step::new(Action::End(ending, after)).on(rank);
        if self.one_in(4) {
            scenario.before_init.push(step)
        } else {
            self.insert(scenario, [step])
        }
        // This step ends the rank if the other steps finish before the delayed ending is due.
        scenario.steps.extend(after.map(|_| Step::new(Action::End(ending, None)).on(rank)));
    }

    /// Adds steps in which one rank ends, and the others shrink the communicator and continue.
    fn recovery(&mut self, scenario: &mut Scenario) {
        let (ranks, ending) = (scenario.ranks(), self.pick(&[Ending::Abort, Ending::Crash, Ending::Hang]));
        let (lost, barrier) = (self.random.usize(..ranks), Step::new(Transfer::new(Kind::Barrier)));
        let shrink = Step::new(Shrink::new(self.steps(1, ranks - 1)).recovering()).on(Ranks::except(lost));
        let end = Step::new(Action::End(ending, None)).on(lost);
        scenario.steps.extend([Step::new(Action::Wait), barrier.clone(), end, barrier, shrink]);
    }

    fn mismatch(&mut self, scenario: &mut Scenario) {
        let (ranks, collective) = (scenario.ranks(), self.collective.unwrap_or(self.pick(&Collective::ALL)));
        let usual = self.data(Kind::Collective(collective));
        let (usual, count) = (usual.count(usual.count_on(ranks)), usual.count_on(ranks));
        let other = match self.random.u8(..6) {
            0 => Transfer { kind: Kind::Collective(self.pick(&Collective::ALL)), ..usual }.bytes(usual.bytes_on(ranks)),
            1 => usual.of(self.pick(&DataType::ALL)),
            2 if collective.reduces() => usual.op(self.pick(&Op::ALL)),
            2 | 3 if collective.has_root() => usual.peer(Peer::Rank(self.random.usize(1..ranks))),
            4 => usual.count(count + 1),
            _ => usual.bytes(self.spread(0..=self.bytes_max)),
        };
        let odd = self.random.usize(..ranks);
        self.insert(scenario, [Step::new(other).on(odd), Step::new(usual).on(Ranks::except(odd))]);
    }

    fn fault(&mut self, dry_run: &Report) -> Fault {
        let rank = self.random.usize(..dry_run.ranks);
        let uses = |call: &ringlab_fake_machine::Call| Some((*call, *dry_run.calls[rank].get(call.name())?));
        let (call, uses) = self.pick(&calls().iter().filter_map(uses).collect::<Vec<_>>());
        let nth = self.random.u64(1..=uses);
        let transient = call.statuses().iter().find(|(name, _)| *name == "EINTR").map(|&(_, status)| status);
        let (uses, effect) = match self.random.u8(..9) {
            0 | 1 => (Uses::Only(nth), Effect::Crash),
            2 | 3 => (Uses::Only(nth), Effect::Hang),
            4 => (Uses::Only(nth), Effect::Delay(self.time())),
            5 => (Uses::From(nth), Effect::Error(None)),
            6 => (Uses::Only(nth), Effect::Error(transient)),
            _ => (Uses::Only(nth), Effect::Error(None)),
        };
        Fault::new(call, effect).on_rank(rank).at(uses)
    }
}
