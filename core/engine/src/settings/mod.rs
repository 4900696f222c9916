//! The parameters of a communicator.

mod algorithms;

use ringlab_base::params::Param;
use ringlab_base::{Context, Error, ErrorKind, Result};
use ringlab_control::Timeouts;
use ringlab_fifo::{Capacities, Layout, Protocol, STEPS};
use ringlab_schedule::{Collective, Selection};

pub(crate) use self::algorithms::{Allowed, PARAMETERS as ALGORITHM_PARAMETERS, log_choice};

const BUFFSIZE: Param = Param::integer("NCCL_BUFFSIZE", 524_288, "Bytes in the 8 slots of one connection");
const PROTO: Param = Param::text("NCCL_PROTO", "The protocols to choose from: LL, LL128, Simple");
const OVERRIDE_PROTO: Param = Param::text("RCCL_OVERRIDE_PROTO", "One protocol, which overrides NCCL_PROTO");
pub(crate) const MULTI_RANK_GPU: Param =
    Param::integer("NCCL_MULTI_RANK_GPU_ENABLE", 1, "0 fails init where two ranks are on one GPU");
const SHM_DISABLE: Param = Param::integer("NCCL_SHM_DISABLE", 0, "1 sends ranks of one host through the network too");

pub(crate) const PARAMETERS: &[Param] = &[BUFFSIZE, PROTO, OVERRIDE_PROTO, MULTI_RANK_GPU, SHM_DISABLE];

/// What NCCL takes for "the default".
const UNSET: i64 = -2;
const BUFFSIZE_RANGE: std::ops::RangeInclusive<i64> = 512..=1_073_741_824;
const PROTOCOL_NAMES: [&str; 3] = ["Simple", "LL128", "LL"];
/// In the order of the names, which is that of preference for bulk data.
const PROTOCOLS: [Protocol; 3] = [Protocol::Simple, Protocol::Ll128, Protocol::Ll];
/// Up to here an LL message fills one cache line. Further lines would cross between the cores only after the first.
const LL_BYTES_MAX: usize = 8;

/// Refuses the settings that init would refuse before it has talked to anyone.
pub fn check_settings(context: &Context) -> Result<()> {
    Timeouts::read(context).and(Settings::read(context)).map(drop)
}

/// The protocols that one collective may use.
#[derive(Clone, Copy)]
pub(crate) struct Protocols {
    bulk: Protocol,
    small: Protocol,
}

impl Protocols {
    /// The protocol for a message through shared memory.
    pub(crate) fn for_bytes(self, bytes: usize) -> Protocol {
        if bytes <= LL_BYTES_MAX { self.small } else { self.bulk }
    }
}

/// What shapes the data path.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) slot_bytes: usize,
    pub(crate) algorithms: Allowed,
    pub(crate) shares_memory: bool,
    /// Of a FIFO in shared memory.
    pub(crate) layout: Layout,
    /// A network connection has one protocol: flags in the data gain nothing where a plugin reports completion.
    pub(crate) net_protocol: Protocol,
    /// The settings on which all ranks must agree, as text.
    pub(crate) terms: Vec<String>,
    protocols: [Protocols; Collective::ALL.len()],
}

impl Settings {
    pub(crate) fn read(context: &Context) -> Result<Self> {
        ringlab_topo::check_file(context)?;
        let given = Some(context.integer(&BUFFSIZE)).filter(|&bytes| bytes != UNSET);
        let buffer_bytes = given.or(BUFFSIZE.default_integer()).unwrap_or_default();
        if !BUFFSIZE_RANGE.contains(&buffer_bytes) {
            let why = format!("it must be from {} to {}", BUFFSIZE_RANGE.start(), BUFFSIZE_RANGE.end());
            return Err(invalid(&BUFFSIZE, &buffer_bytes.to_string(), why));
        }
        // A slot holds whole elements of every type.
        let slot_bytes = buffer_bytes as usize / STEPS / size_of::<u64>() * size_of::<u64>();
        let (algorithms, algorithm_term) = Allowed::read(context)?;
        let (allowed, protocol_term) = selection(context, [OVERRIDE_PROTO, PROTO], &PROTOCOL_NAMES)?;
        let protocols = Collective::ALL.map(|collective| protocols(&allowed, collective));
        let in_bulk = |protocol| protocols.iter().any(|choice| choice.bulk == protocol);
        let capacity = |protocol| if in_bulk(protocol) { slot_bytes } else { 0 };
        Ok(Self {
            slot_bytes,
            algorithms,
            shares_memory: !context.enabled(&SHM_DISABLE),
            layout: Layout::new(Capacities {
                simple: capacity(Protocol::Simple),
                ll128: capacity(Protocol::Ll128),
                ll: capacity(Protocol::Ll).max(LL_BYTES_MAX),
            }),
            net_protocol: protocols[Collective::AllReduce.code() as usize].bulk,
            terms: vec![format!("{}={buffer_bytes}", BUFFSIZE.name()), algorithm_term, protocol_term],
            protocols,
        })
    }

    pub(crate) fn protocols(&self, collective: Collective) -> Protocols {
        self.protocols[collective.code() as usize]
    }
}

fn protocols(allowed: &Selection, collective: Collective) -> Protocols {
    let mut choices =
        (0..PROTOCOLS.len()).filter(|&index| allowed.allows(collective, index)).map(|index| PROTOCOLS[index]);
    let bulk = choices.next().unwrap_or(Protocol::Simple);
    Protocols { bulk, small: choices.find(|&protocol| protocol == Protocol::Ll).unwrap_or(bulk) }
}

/// Reads RCCL's override if it is set, and otherwise NCCL's variable. The text is a term for ranks to agree on.
fn selection(
    context: &Context,
    [forced, usual]: [Param; 2],
    names: &'static [&'static str],
) -> Result<(Selection, String)> {
    let param = if context.text(&forced).is_some() { &forced } else { &usual };
    let text = context.text(param).unwrap_or_default();
    let selection = Selection::parse(&text, names).map_err(|why| invalid(param, &text, why))?;
    Ok((selection, format!("{}={}", param.name(), text.to_lowercase().replace(' ', ""))))
}

#[track_caller]
fn invalid(param: &Param, value: &str, why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidUsage, format_args!("{}={value}: {why}", param.name()))
}
