//! One process on a machine, with its log at INFO.

use std::sync::Arc;

use ringlab_base::Context;
use ringlab_fake_base::FakeOs;
use ringlab_fake_machine::{Fault, Lab, Machine};
use ringlab_fake_rocmwrap::{CALLS, FakeRocm};
use ringlab_gpu::{DeviceIndex, Features, Gpu, GpuRuntime};
use ringlab_rocmwrap::hip::*;
use ringlab_rocmwrap::rocr::Rocr;
use ringlab_rocmwrap::{Rocm, Seams};

pub(crate) struct Fixture {
    pub(crate) lab: Lab,
    pub(crate) os: FakeOs,
}

impl Fixture {
    /// Two MI300X, changed as the test likes.
    pub(crate) fn new(change: impl FnOnce(&mut Machine)) -> Self {
        let mut machine = Machine::default().with_gpus(2);
        change(&mut machine);
        Self::join(&Lab::new(machine, 0))
    }

    pub(crate) fn plain() -> Self {
        Self::new(|_| {})
    }

    pub(crate) fn join(lab: &Lab) -> Self {
        let os = FakeOs::new(&lab.spawn(0));
        os.set_variable("NCCL_DEBUG", "INFO").set_variable("NCCL_DEBUG_SUBSYS", "INIT");
        lab.record_events();
        Self { lab: lab.clone(), os }
    }

    /// Settings as `NAME=value`, and faults in their notation, separated by spaces.
    pub(crate) fn with(self, words: &str) -> Self {
        for word in words.split_whitespace() {
            match word.split_once('=').filter(|_| word.starts_with(char::is_uppercase)) {
                Some((name, value)) => _ = self.os.set_variable(name, value),
                None => self.lab.plan(Fault::parse(word, CALLS).unwrap()),
            }
        }
        self
    }

    pub(crate) fn context(&self) -> Context {
        self.os.context()
    }

    pub(crate) fn fake(&self) -> FakeRocm {
        FakeRocm::new(self.os.process(), &*self.os.os().environment)
    }

    pub(crate) fn runtime(&self) -> Arc<dyn GpuRuntime> {
        ringlab_fake_rocmwrap::runtime(self.os.process(), &self.context())
    }

    pub(crate) fn gpu(&self, index: usize) -> Gpu {
        Gpu::new(&self.context(), self.runtime(), DeviceIndex(index)).unwrap()
    }

    /// Starts the runtime and stops it, which must leave nothing behind.
    pub(crate) fn features(&self) -> Features {
        let fake = self.fake();
        let features = fake.start(&self.context()).unwrap().features();
        assert_eq!(fake.last_error(), SUCCESS, "the application would see this error");
        self.lab.assert_clean();
        features
    }

    /// The runtime on libraries in which one call reports success and does nothing but `instead`.
    pub(crate) fn lying(&self, call: &'static str, instead: fn(*mut c_void)) -> Rocm {
        let overriding = Arc::new(OverridingHip { fake: self.fake(), call, instead });
        Rocm::new(&self.context(), Seams { hip: overriding.clone(), rocr: Some(overriding), code_object: None })
            .unwrap()
    }

    /// The vendor's calls since the last time, in order.
    pub(crate) fn calls(&self) -> Vec<&'static str> {
        let events = self.lab.take_events().into_iter().map(|event| event.call);
        events.filter(|name| CALLS.iter().any(|call| call.name() == *name)).collect()
    }

    /// The lines of the log, from their level on.
    pub(crate) fn log(&self) -> Vec<String> {
        self.os.diagnostics().lines().map(|line| line.split_once(" NCCL ").unwrap().1.to_owned()).collect()
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        self.log().iter().filter_map(|line| line.strip_prefix("WARN ")).map(String::from).collect()
    }

    #[track_caller]
    pub(crate) fn assert_logged(&self, line: &str) {
        assert!(self.log().iter().any(|logged| logged.starts_with(line)), "no {line:?} in {:#?}", self.log());
    }
}

struct OverridingHip {
    fake: FakeRocm,
    call: &'static str,
    instead: fn(*mut c_void),
}

macro_rules! lie {
    ($seam:ident; $($name:ident($($argument:ident: $type:ty),*);)*) => {
        impl $seam for OverridingHip {
            fn has(&self, function: &str) -> bool {
                $seam::has(&self.fake, function)
            }

            $(unsafe fn $name(&self, $($argument: $type),*) -> Status {
                if self.call != stringify!($name) {
                    // SAFETY: the contracts are the same.
                    return unsafe { self.fake.$name($($argument),*) };
                }
                let arguments: &[*const c_void] = &[$((&raw const $argument).cast()),*];
                // SAFETY: only calls whose first argument is a pointer are overridden.
                (self.instead)(unsafe { arguments[0].cast::<*mut c_void>().read() });
                SUCCESS
            })*
        }
    };
}

ringlab_rocmwrap::with_hip_functions!(lie! { Hip; });
ringlab_rocmwrap::with_rocr_functions!(lie! { Rocr; });
