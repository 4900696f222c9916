//! One process on a fake machine, whose amd_smi is reached through the real binding.

use std::ffi::c_void;
use std::sync::Arc;

use ringlab_amdsmi::{Seams, Smi};
use ringlab_base::pci::PciAddress;
use ringlab_fake_amdsmi::{CALLS, FakeAmdSmi, c};
use ringlab_fake_base::FakeOs;
use ringlab_fake_machine::{Fault, Lab, Machine};

pub(crate) const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";

pub(crate) struct Fixture {
    pub(crate) lab: Lab,
    pub(crate) os: FakeOs,
    pub(crate) fake: Arc<FakeAmdSmi>,
    _bound: c::Bound,
}

pub(crate) fn machine(text: &str) -> Machine {
    if text.contains(':') { Machine::from_yaml(text, "test") } else { Machine::load(text) }.unwrap()
}

pub(crate) fn at(address: &str) -> PciAddress {
    address.parse().unwrap()
}

impl Fixture {
    /// `text` is a preset's name, or a machine file.
    pub(crate) fn sysfs(text: &str) -> Self {
        let lab = Lab::new(machine(text), 1);
        let process = lab.spawn(0);
        let (os, fake) = (FakeOs::new(&process), Arc::new(FakeAmdSmi::new(&process)));
        os.set_variable("NCCL_DEBUG", "WARN").add_library("libamd_smi.so", c::symbols(&fake));
        Self { lab, os, _bound: c::bind(fake.clone()), fake }
    }

    pub(crate) fn library(text: &str) -> Self {
        let fixture = Self::sysfs(text);
        fixture.os.set_variable("RCCL_USE_AMD_SMI_LIB", "1");
        fixture
    }

    pub(crate) fn both(text: &str, check: impl Fn(Self)) {
        check(Self::sysfs(text));
        check(Self::library(text));
    }

    /// Replaces one C function of the library, or removes it if the address is null.
    pub(crate) fn with_function(self, name: &'static str, address: *const c_void) -> Self {
        let others = c::symbols(&self.fake).into_iter().filter(|(other, _)| *other != name);
        self.os.add_library("libamd_smi.so", others.chain((!address.is_null()).then_some((name, address))));
        self
    }

    pub(crate) fn failing(self, fault: &str) -> Self {
        self.lab.plan(
            Fault::parse(fault, &[CALLS, ringlab_fake_base::CALLS, ringlab_fake_rocmwrap::CALLS].concat()).unwrap(),
        );
        self
    }

    pub(crate) fn try_open(&self) -> ringlab_base::Result<Smi> {
        Smi::open(&self.os.context(), &Seams::default())
    }

    pub(crate) fn open(&self) -> Smi {
        self.try_open().unwrap()
    }

    pub(crate) fn calls(&self, name: &str) -> u64 {
        self.lab.calls(0).get(name).copied().unwrap_or(0)
    }

    /// Rewrites the line of a key in a KFD properties file.
    pub(crate) fn set_line(&self, path: &str, key: &str, line: &str) {
        let text = self.os.file(path).unwrap();
        let old = text.lines().find(|old| old.starts_with(&format!("{key} "))).unwrap();
        self.os.set_file(path, format!("\n{text}").replace(&format!("\n{old}\n"), &format!("\n{line}\n")));
    }

    /// The log's lines, from their level on.
    pub(crate) fn log(&self) -> Vec<String> {
        self.os.diagnostics().lines().map(|line| line.split_once(" NCCL ").unwrap().1.to_owned()).collect()
    }

    #[track_caller]
    pub(crate) fn assert_logged(&self, part: &str) {
        assert!(self.os.diagnostics().contains(part), "{part:?} is not in {:#?}", self.log());
    }

    #[track_caller]
    pub(crate) fn assert_quiet(&self) {
        assert_eq!(self.os.diagnostics(), "");
    }
}

pub(crate) fn addresses(smi: &Smi) -> Vec<String> {
    smi.devices().iter().map(|device| device.address.to_string()).collect()
}
