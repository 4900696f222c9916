//! The backend for machines with no amdgpu driver, where only the GPU runtime knows the devices.

use ringlab_base::log::Subsystem;
use ringlab_base::{Context, Result};
use ringlab_gpu::{DeviceIndex, GpuRuntime};

use crate::backend::Backend;
use crate::{Device, Fabric, Link, nvml};

#[derive(Default)]
pub(crate) struct Runtime(Vec<Device>);

impl Runtime {
    pub(crate) fn open(context: &Context, runtime: &dyn GpuRuntime) -> Result<Self> {
        let device = |runtime_index| {
            let address = runtime.device_info(DeviceIndex(runtime_index)).and_then(|info| info.bus_id.parse());
            let address = address.inspect_err(|error| context.log().warn(format_args!("GPU {runtime_index}: {error}")));
            let address = address.ok()?;
            let Err(why) = nvml::device_at(address);
            context
                .log()
                .info(Subsystem::Graph, format_args!("GPU {runtime_index} has no known links or firmware: {why}"));
            Some(Device { address, runtime_index, unique_id: 0, node: None })
        };
        Ok(Self((0..runtime.device_count()?).filter_map(device).collect()))
    }
}

impl Backend for Runtime {
    fn devices(&self) -> &[Device] {
        &self.0
    }

    fn link(&self, _from: usize, _to: usize) -> Result<Link> {
        Ok(Link { hops: 1, ..Link::UNKNOWN })
    }

    fn firmware_version(&self, _index: usize) -> Result<u64> {
        Ok(0)
    }

    fn fabrics(&self) -> Vec<Option<Fabric>> {
        vec![None; self.0.len()]
    }
}
