//! How a rank's [`Platform`] is put together from fakes.

use std::sync::{Arc, LazyLock};

use ringlab_comm::Platform;
use ringlab_fake_base::FakeOs;
use ringlab_fake_machine::{Call, Fault, Process};
use ringlab_fake_net::FakeNet;
use ringlab_input::Invalid;

use crate::{Network, Scenario};

/// Every seam call that a scenario can fail.
pub fn calls() -> &'static [Call] {
    static CALLS: LazyLock<Vec<Call>> = LazyLock::new(|| [ringlab_fake_base::CALLS, ringlab_fake_net::CALLS].concat());
    &CALLS
}

/// Reads `CALL[@RANK][#N[+]]=EFFECT`, for one of [`calls`].
pub fn parse_fault(text: &str) -> Result<Fault, Invalid> {
    Fault::parse(text, calls())
}

/// A rank's operating system, before the rank has made any call.
pub(crate) fn boot(scenario: &Scenario, process: &Process) -> FakeOs {
    let os = FakeOs::new(process);
    for (name, value) in &scenario.environment {
        os.set_variable(name, value);
    }
    os
}

pub(crate) fn assemble(scenario: &Scenario, os: &FakeOs) -> Platform {
    let platform = Platform::new(os.context());
    match scenario.network {
        Network::Plugin => platform.with_net(Arc::new(FakeNet::new(os.process()))),
        Network::Socket => platform,
    }
}
