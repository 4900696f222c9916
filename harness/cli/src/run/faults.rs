//! The options that make calls fail and cut links.

use std::error::Error;
use std::process::ExitCode;

use ringlab_fake_machine::{Call, Effect, Fault, Uses};
use ringlab_findings::{Cut, FUNCTIONS};
use ringlab_input::{Invalid, pick, quoted};

const SWEEP_EFFECTS: [(&str, Effect); 3] =
    [("error", Effect::Error(None)), ("crash", Effect::Crash), ("hang", Effect::Hang)];

#[derive(clap::Args)]
#[group(id = "drills")]
#[command(next_help_heading = "Faults")]
pub(super) struct Args {
    /// Fail a call of NCCL, the network or the fake machine: CALL[@RANK][#N[+]]=EFFECT
    #[arg(long = "fault", value_name = "F")]
    faults: Vec<String>,
    /// Cut the link between two of the --nodes, from the start or from each rank's Nth use of a call: A-B[@CALL#N]
    #[arg(long = "cut", value_name = "LINK", requires = "nodes", value_parser = parse_cut)]
    pub(super) cuts: Vec<Cut>,
    /// Run once for each call that the program makes, with the first use of that call failing
    #[arg(long, conflicts_with_all = ["strict", "trace", "record"])]
    pub(super) sweep: bool,
    /// What a sweep does: error, or crash or hang to kill or freeze one rank at each collective, send and receive
    #[arg(long, value_name = "EFFECT", requires = "sweep", value_parser = |text: &str| pick("effect", text, SWEEP_EFFECTS))]
    sweep_effect: Option<Effect>,
    /// Name every call that can be failed
    #[arg(long)]
    pub(super) list: bool,
}

/// Which library makes a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Library {
    Collectives,
    Network,
    Machine,
}

impl Library {
    pub(super) fn of(call: &Call) -> Self {
        match call {
            _ if FUNCTIONS.contains(call) => Self::Collectives,
            _ if ringlab_fake_net::CALLS.contains(call) => Self::Network,
            _ => Self::Machine,
        }
    }

    /// Those of the faults that are for this library.
    pub(super) fn share(self, faults: &[Fault]) -> Vec<Fault> {
        faults.iter().filter(|fault| Self::of(&fault.call) == self).copied().collect()
    }
}

/// Every call that can be failed.
pub(super) fn calls() -> Vec<Call> {
    [FUNCTIONS, ringlab_fake_net::CALLS, ringlab_fake_dropin::calls()].concat()
}

fn parse_cut(text: &str) -> Result<Cut, Invalid> {
    let malformed = || Invalid::new("write two hosts, which count from 0, as in 0-1 or 0-1@ncclAllReduce#5");
    let (link, from) = text.split_once('@').map_or((text, None), |(link, from)| (link, Some(from)));
    let nodes =
        link.split_once('-').and_then(|(one, other)| Some([one.trim().parse().ok()?, other.trim().parse().ok()?]));
    let parse_start = |from: &str| match Fault::parse(&format!("{from}=hang"), FUNCTIONS)
        .map_err(|it| Invalid::new(it.cause().replace("=hang", "")))?
    {
        Fault { call, rank: None, uses: Uses::Only(nth) | Uses::From(nth), .. } => Ok((call.name().to_owned(), nth)),
        Fault { call, rank: None, .. } => Ok((call.name().to_owned(), 1)),
        _ => Err(malformed()),
    };
    Ok(Cut {
        nodes: nodes.filter(|[one, other]| one != other).ok_or_else(malformed)?,
        from: from.map(parse_start).transpose()?,
    })
}

impl Args {
    pub(super) fn sweep_effect(&self) -> Effect {
        self.sweep_effect.unwrap_or(Effect::Error(None))
    }

    /// The faults, if all of these options fit the rest of the run.
    pub(super) fn faults(&self, run: &super::Args) -> Result<Vec<Fault>, Box<dyn Error>> {
        let nodes = run.nodes.unwrap_or(1);
        if let Some(cut) = self.cuts.iter().find(|cut| cut.nodes.iter().any(|&node| node >= nodes)) {
            return Err(format!("--cut {cut}: the {nodes} hosts are 0 to {}", nodes - 1).into());
        }
        if self.sweep_effect() != Effect::Error(None) && run.ranks.unwrap_or(1) < 2 {
            return Err("a sweep that kills or freezes a rank judges the others, so it needs -n with 2 or more".into());
        }
        let (calls, refuse) = (calls(), |text: &str, why: String| format!("fault {}: {why}", quoted(text)));
        let parse = |text: &String| {
            let fault = Fault::parse(text, &calls).map_err(|invalid| {
                match Fault::parse(text, ringlab_fake_cluster::calls()) {
                    Ok(fault) => refuse(text, format!("only `ringlab sim` can fail {}", fault.call.name())),
                    Err(_) => invalid.to_string(),
                }
            })?;
            match (fault.rank.zip(run.ranks), Library::of(&fault.call)) {
                (Some((rank, ranks)), _) if rank >= ranks.into() => {
                    Err(refuse(text, format!("there is no rank {rank} among {ranks}")))
                }
                (_, Library::Machine) if run.fake.machine.is_none() => {
                    Err(refuse(text, format!("{} needs --machine", fault.call.name())))
                }
                (_, Library::Network) if !self.cuts.is_empty() => {
                    Err(refuse(text, "faults of the network do not go with --cut".into()))
                }
                _ => Ok(fault),
            }
        };
        Ok(self.faults.iter().map(parse).collect::<Result<_, _>>()?)
    }
}

pub(super) fn list(json: bool) -> crate::Outcome {
    let mut names: Vec<_> = calls().iter().map(|call| call.name()).collect();
    names.sort_unstable();
    crate::print(if json { serde_json::json!({ "calls": names }).to_string() } else { names.join("\n") });
    Ok(ExitCode::SUCCESS)
}
