//! The counters of the GPUs that are in a fabric. Only the amd_smi library has them.

use ringlab_amdsmi::Smi;
use ringlab_amdsmi::telemetry::Category;
use ringlab_base::pci::PciAddress;
use ringlab_base::{Context, Result};
use ringlab_topo::{Seams, Source, Topology};
use serde::Serialize;

use crate::report::word;

/// One sample of a GPU's fabric counters.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TelemetryReport {
    /// The counters of every category, in the library's order.
    pub counters: Vec<CounterReport>,
    /// Why the counters could not be read.
    pub error: Option<String>,
}

/// One fabric counter.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CounterReport {
    /// The library's category, such as `ualoe` or `switch`.
    pub category: String,
    /// The port or engine that the counter belongs to.
    pub instance: String,
    /// The library's name for the counter.
    pub name: String,
    /// The counter's value.
    pub value: u64,
}

/// Discovers the topology, and samples the counters of each of its GPUs. A GPU outside a fabric gets `None`.
pub(crate) fn discover(context: &Context, seams: &Seams) -> (Topology, Vec<Option<TelemetryReport>>) {
    let topology = Topology::discover(context, seams);
    let in_fabric = |gpu| topology.fabric(gpu).map(|_| topology.gpus()[gpu].address);
    let addresses: Vec<_> = (0..topology.gpus().len()).map(in_fabric).collect();
    let each = |read: &dyn Fn(PciAddress) -> std::result::Result<Vec<CounterReport>, String>| {
        let report = |address| match read(address) {
            Ok(counters) => TelemetryReport { counters, error: None },
            Err(error) => TelemetryReport { counters: Vec::new(), error: Some(error) },
        };
        addresses.iter().map(|address| address.map(report)).collect()
    };
    if topology.source() != Some(Source::Library) || addresses.iter().all(Option::is_none) {
        return (topology, each(&|_| Err("needs the amd_smi library (RCCL_USE_AMD_SMI_LIB=1)".to_owned())));
    }
    // A topology keeps its `Smi` private, and before release 27 amd_smi does not count its users, so closing a second
    // `Smi` would stop the library under the first. The two are therefore never open together.
    drop(topology);
    let smi = Smi::open(context, seams);
    let reports = each(&|address| {
        let sample = smi.as_ref().map_err(Clone::clone).and_then(|smi| counters(smi, address));
        sample.map_err(|error| error.cause().to_string())
    });
    drop(smi);
    (Topology::discover(context, seams), reports)
}

fn counters(smi: &Smi, address: PciAddress) -> Result<Vec<CounterReport>> {
    let mut telemetry = smi.telemetry(smi.index_of(address)?, &Category::ALL)?;
    let mut counters = Vec::new();
    for dataset in telemetry.fetch()? {
        for instance in &dataset.instances {
            counters.extend(instance.items.iter().map(|item| CounterReport {
                category: word(dataset.category),
                instance: instance.name.clone(),
                name: telemetry.name_of(item.id),
                value: item.value,
            }));
        }
    }
    Ok(counters)
}
