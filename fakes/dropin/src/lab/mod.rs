//! A lab that a C, C++ or Python test opens inside its own process. `include/ringlab/lab.h` is the interface.
//!
//! The lab has one process of the fakes, with a journal in memory. While it is open, every fake library answers from it.

mod api;
mod files;
mod flushes;
mod libraries;
mod machines;
mod plugins;
mod record;
mod sweep;
mod variables;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use ringlab_fake_gpu::FakeGpu;
use ringlab_fake_machine::{Call, Fault, Lab, Machine, Uses};
use ringlab_input::{Invalid, pick, quoted};
use serde_json::json;

pub(crate) use self::api::symbols;
use self::files::Sysroot;
use self::plugins::Plugins;
use self::record::Record;
use self::sweep::Sweep;
use self::variables::Variables;
use crate::fakes::Fakes;

static OPEN: Mutex<Option<Arc<OpenLab>>> = Mutex::new(None);
/// The GPUs of the labs that leaked. A program may still point at their pinned memory, and must not crash a later test.
static LEAKED: Mutex<Vec<FakeGpu>> = Mutex::new(Vec::new());

/// The lab that is open, if any.
pub(crate) fn current() -> Option<Arc<OpenLab>> {
    OPEN.lock().clone()
}

/// A number to give to C as a pointer. None is used twice or ever followed, so a stale or wild one is only an error.
fn new_handle() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x7ab0_0000_0000);
    NEXT.fetch_add(16, Relaxed)
}

/// Every call that a lab counts and can fail.
fn calls() -> &'static [Call] {
    static CALLS: LazyLock<Vec<Call>> = LazyLock::new(|| {
        let only_from_c = [ringlab_fake_net::MAKE_V_DEVICE, ringlab_fake_coll_net::MAKE_V_DEVICE];
        [crate::calls(), ringlab_fake_net::CALLS, ringlab_fake_coll_net::CALLS, &only_from_c].concat()
    });
    &CALLS
}

fn call_named(name: &str) -> Result<Call, Invalid> {
    pick("call", name, calls().iter().map(|call| (call.name(), *call)))
}

pub(crate) struct OpenLab {
    pub(crate) fakes: Fakes,
    handle: usize,
    seed: u64,
    record: Arc<Record>,
    plugins: Plugins,
    settings: Mutex<Settings>,
    sweep: Mutex<Option<Sweep>>,
}

/// What the test has set up.
struct Settings {
    /// The machine, with the sensors as they read now.
    machine: Arc<Machine>,
    /// The faults by their position in the plan, as the test wrote them. A sweep's own have `None`.
    faults: Vec<Option<Fault>>,
    variables: Variables,
    sysroot: Option<Sysroot>,
}

impl OpenLab {
    /// Opens a lab, and gives its handle.
    fn open(machine: Arc<Machine>, seed: u64) -> Result<usize, Invalid> {
        libraries::refuse_real_rocm()?;
        let mut open = OPEN.lock();
        if open.is_some() {
            return Err(Invalid::new("another lab is open, and a process has one at a time"));
        }
        let (record, handle) = (Arc::new(Record::default()), new_handle());
        let lab = Lab::reporting_to(machine.clone(), record.clone());
        lab.restart_choices(seed);
        let process = lab.spawn(0);
        let settings =
            Mutex::new(Settings { machine, faults: Vec::new(), variables: Variables::default(), sysroot: None });
        let (plugins, fakes) = (Plugins::new(&process), Fakes::of_lab(process));
        *open = Some(Arc::new(Self { fakes, handle, seed, record, plugins, settings, sweep: Mutex::default() }));
        Ok(handle)
    }

    /// Closes the lab, and gives its findings.
    fn close(&self) -> Vec<String> {
        OPEN.lock().take_if(|open| open.handle == self.handle);
        self.fakes.stop_streams();
        let mut findings = self.end_sweep();
        findings.extend(self.take_findings(record::Mark::default()));
        let settings = &mut *self.settings.lock();
        let unfired = settings.faults.iter().enumerate().filter(|&(position, _)| !self.record.has_fired(position));
        findings.extend(unfired.filter_map(|(_, fault)| Some(format!("unfired: {} never fired", fault.as_ref()?))));
        settings.variables.restore();
        settings.sysroot = None;
        self.record.close();
        let gpu = FakeGpu::new(&self.fakes.process);
        LEAKED.lock().extend((!gpu.allocations().is_empty()).then_some(gpu));
        findings
    }

    fn lab(&self) -> &Lab {
        self.fakes.process.lab()
    }

    /// Reports the misuses and leaks since `mark`, and forgets them.
    fn take_findings(&self, mark: record::Mark) -> Vec<String> {
        self.forget_closed_descriptors();
        self.record.take_findings(mark)
    }

    fn held(&self) -> Vec<String> {
        self.forget_closed_descriptors();
        self.record.held()
    }

    fn forget_closed_descriptors(&self) {
        self.fakes.started_rocm().inspect(|rocm| rocm.forget_closed_descriptors());
    }

    fn add_fault(&self, text: &str) -> Result<(), Invalid> {
        let fault = Fault::parse(text, calls())?;
        if fault.rank.is_some_and(|rank| rank != 0) {
            let cause = "a lab counts the calls of the whole process as those of rank 0, so leave the rank out";
            return Err(Invalid::new(format_args!("fault {}: {cause}", quoted(text))));
        }
        self.plan(fault, Some(fault));
        Ok(())
    }

    /// Plans a fault whose uses count from now on, and gives its position in the plan.
    fn plan(&self, fault: Fault, written: Option<Fault>) -> usize {
        let (faults, before) = (&mut self.settings.lock().faults, self.record.uses(fault.call.name()));
        self.lab().plan(fault.at(match fault.uses {
            Uses::All => Uses::All,
            Uses::Only(nth) => Uses::Only(nth.saturating_add(before)),
            Uses::From(nth) => Uses::From(nth.saturating_add(before)),
        }));
        faults.push(written);
        faults.len() - 1
    }

    fn gpu(&self, gpu: i32) -> Result<usize, Invalid> {
        let count = self.lab().machine().gpus.len();
        let known = usize::try_from(gpu).ok().filter(|&gpu| gpu < count);
        known.ok_or_else(|| Invalid::new(format_args!("there is no GPU {gpu} among {count}")))
    }

    fn set_sensor(&self, gpu: i32, name: &str, value: u64) -> Result<(), Invalid> {
        let (gpu, settings) = (self.gpu(gpu)?, &mut *self.settings.lock());
        let mut machine = Machine::clone(&settings.machine);
        let mut sensors = json!(machine.gpus[gpu].sensors);
        *pick("sensor", name, sensors.as_object_mut().into_iter().flatten())? = value.into();
        let too_large = |_| Invalid::new(format_args!("{value} is too large for the sensor {}", quoted(name)));
        machine.gpus[gpu].sensors = serde_json::from_value(sensors).map_err(too_large)?;
        settings.sysroot.iter().try_for_each(|sysroot| sysroot.update(&settings.machine, &machine))?;
        self.fakes.amd_smi().set_sensors(gpu, machine.gpus[gpu].sensors.clone());
        settings.machine = machine.into();
        Ok(())
    }

    fn fail_gpu(&self, gpu: i32) -> Result<(), Invalid> {
        let gpu = self.gpu(gpu)?;
        FakeGpu::new(&self.fakes.process).fault(gpu);
        self.fakes.amd_smi().fail_gpu(gpu);
        Ok(())
    }

    fn present_files(&self) -> Result<(), Invalid> {
        let settings = &mut *self.settings.lock();
        let root = settings.sysroot()?.path().to_owned();
        files::present(&root, &settings.machine, &mut settings.variables)
    }
}

impl Settings {
    /// The machine's files, which are written at the first request.
    fn sysroot(&mut self) -> Result<&Sysroot, Invalid> {
        let sysroot = self.sysroot.take().map_or_else(|| Sysroot::write(&self.machine), Ok)?;
        Ok(self.sysroot.insert(sysroot))
    }
}
