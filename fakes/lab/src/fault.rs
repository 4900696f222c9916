//! Faults, and their notation: `CALL[@RANK][#N[+]]=EFFECT`.

use std::fmt;
use std::time::Duration;

use ringlab_input::{Invalid, Span, pick, quoted};

use crate::Call;

/// The longest delay. No test waits longer, and the bound keeps sums of delays far from overflow.
const DELAY_MAX: Duration = Duration::from_secs(86_400);

/// The uses of a call to which a fault applies, counted from 1 on each rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uses {
    /// Every use.
    All,
    /// Only the use with this number.
    Only(u64),
    /// The use with this number, and every later use.
    From(u64),
}

/// What a fault does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effect {
    /// The call fails, with this status or else its usual one.
    Error(Option<i32>),
    /// The call takes this long.
    Delay(Duration),
    /// The process freezes in the call. Its sockets stay open.
    Hang,
    /// The process dies in the call.
    Crash,
    /// A bit flips in the middle of the buffer that the call moves.
    Corrupt,
}

/// One planned fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// The call to which the fault applies.
    pub call: Call,
    /// The rank to which the fault applies, or `None` for every rank.
    pub rank: Option<usize>,
    /// The uses of the call to which the fault applies.
    pub uses: Uses,
    /// What the fault does.
    pub effect: Effect,
}

impl Fault {
    /// A fault on every use of a call, on every rank.
    pub fn new(call: Call, effect: Effect) -> Self {
        Self { call, rank: None, uses: Uses::All, effect }
    }

    /// Restricts the fault to one rank.
    #[must_use]
    pub fn on_rank(self, rank: usize) -> Self {
        Self { rank: Some(rank), ..self }
    }

    /// Restricts the fault to some uses of its call.
    #[must_use]
    pub fn at(self, uses: Uses) -> Self {
        Self { uses, ..self }
    }

    /// Reads the notation. The call must be one of `calls`.
    pub fn parse(text: &str, calls: &[Call]) -> Result<Self, Invalid> {
        parse(text, calls).map_err(|invalid| Invalid::new(format_args!("fault {}: {}", quoted(text), invalid.cause())))
    }

    pub(crate) fn applies_to(&self, call: &Call, rank: usize, nth: u64) -> bool {
        let in_range = match self.uses {
            Uses::All => true,
            Uses::Only(only) => nth == only,
            Uses::From(first) => nth >= first,
        };
        in_range && self.rank.is_none_or(|own| own == rank) && self.call.name() == call.name()
    }
}

fn parse(text: &str, calls: &[Call]) -> Result<Fault, Invalid> {
    let (target, effect) =
        text.split_once('=').ok_or_else(|| Invalid::new("it has no effect; write CALL[@RANK][#N[+]]=EFFECT"))?;
    let (target, uses) = split(target, '#');
    let (name, rank) = split(target, '@');
    let call = pick("call", name, calls.iter().map(|call| (call.name(), *call)))?;
    let rank = rank.map(|rank| number(rank, "a rank")).transpose()?;
    Ok(Fault { call, rank, uses: uses.map_or(Ok(Uses::All), parse_uses)?, effect: parse_effect(effect, &call)? })
}

fn split(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text.trim(), None), |(head, tail)| (head.trim(), Some(tail.trim())))
}

fn number<T: std::str::FromStr>(text: &str, meaning: &str) -> Result<T, Invalid> {
    text.parse().map_err(|_| Invalid::new(format_args!("{} is not {meaning}", quoted(text))))
}

fn parse_uses(text: &str) -> Result<Uses, Invalid> {
    let first = text.strip_suffix('+');
    let nth: std::num::NonZeroU64 = number(first.unwrap_or(text), "a use; uses count from 1")?;
    Ok(if first.is_some() { Uses::From(nth.get()) } else { Uses::Only(nth.get()) })
}

fn parse_effect(text: &str, call: &Call) -> Result<Effect, Invalid> {
    let (name, argument) = split(text, ':');
    let bare = [Effect::Error(None), Effect::Delay(Duration::ZERO), Effect::Hang, Effect::Crash, Effect::Corrupt];
    match (pick("effect", name, bare.map(|effect| (effect.name(), effect)))?, argument) {
        (Effect::Error(_), Some(status)) => parse_status(status, call).map(|status| Effect::Error(Some(status))),
        (Effect::Delay(_), Some(span)) => match span.parse::<Span>()?.0 {
            delay if delay > DELAY_MAX => Err(Invalid::new(format_args!("a delay is at most {}", Span(DELAY_MAX)))),
            delay => Ok(Effect::Delay(delay)),
        },
        (Effect::Delay(_), None) => Err(Invalid::new("a delay needs a duration, as in delay:20ms")),
        (effect, Some(_)) => Err(Invalid::new(format_args!("{} takes no argument", effect.name()))),
        (Effect::Corrupt, None) if !call.moves_data() => {
            Err(Invalid::new(format_args!("{} moves no buffer that could be corrupted", call.name())))
        }
        (effect, None) => Ok(effect),
    }
}

fn parse_status(text: &str, call: &Call) -> Result<i32, Invalid> {
    match text.parse() {
        Ok(0) => Err(Invalid::new("status 0 means success")),
        Ok(status) => Ok(status),
        Err(_) => pick("status", text, call.statuses().iter().copied()),
    }
}

impl Effect {
    /// The effect's name in the fault notation.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Error(_) => "error",
            Self::Delay(_) => "delay",
            Self::Hang => "hang",
            Self::Crash => "crash",
            Self::Corrupt => "corrupt",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.call.name())?;
        if let Some(rank) = self.rank {
            write!(f, "@{rank}")?;
        }
        match self.uses {
            Uses::All => {}
            Uses::Only(nth) => write!(f, "#{nth}")?,
            Uses::From(nth) => write!(f, "#{nth}+")?,
        }
        write!(f, "={}", self.effect.name())?;
        match self.effect {
            Effect::Error(Some(status)) => match self.call.statuses().iter().find(|(_, code)| *code == status) {
                Some((name, _)) => write!(f, ":{name}"),
                None => write!(f, ":{status}"),
            },
            Effect::Delay(delay) => write!(f, ":{}", Span(delay)),
            _ => Ok(()),
        }
    }
}
