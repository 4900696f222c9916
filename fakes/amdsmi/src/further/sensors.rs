//! What a GPU is doing: memory in use, temperature, power, clocks, load and errors.

use ringlab_amdsmi::Reply;
use ringlab_amdsmi::sys::Status;
use ringlab_fake_gpu::FakeGpu;
use ringlab_fake_machine::CValue;
use ringlab_fake_machine::description::Sensors;

use super::{GpuCall, store};

const MILLION: u64 = 1_000_000;
/// The library's marker for "no value", which it also uses in wider fields.
const ABSENT: u16 = u16::MAX;
/// What one count of the energy counter is worth, in microjoules.
const ENERGY_RESOLUTION: f32 = 15.3;
/// The memory controller, which is the one block that counts errors.
const BLOCK_UMC: u64 = 1;
const MEMORY_GTT: u32 = 2;

impl GpuCall<'_> {
    fn sensors(&self) -> Reply<Sensors> {
        self.fake.sensors(self.index)
    }

    fn used(&self) -> u64 {
        FakeGpu::new(self.fake.process()).used_bytes(self.index)
    }

    fn megahertz(&self, clock: u32) -> Reply<u32> {
        match clock {
            0 => Ok(self.sensors()?.clock_mhz),
            4 => Ok(self.sensors()?.memory_clock_mhz),
            _ => self.unmodelled("clock", clock),
        }
    }

    /// Returns the energy counter and the time in nanoseconds, as if the GPU had always drawn its present power.
    fn energy(&self) -> Reply<(u64, u64)> {
        let now = self.fake.process().now();
        let microjoules = f64::from(self.sensors()?.power_w) * now.as_secs_f64() * 1e6;
        Ok(((microjoules / f64::from(ENERGY_RESOLUTION)) as u64, now.as_nanos() as u64))
    }

    pub(super) fn amdsmi_get_gpu_memory_total(&self, kind: u32) -> Reply<u64> {
        if kind < MEMORY_GTT { Ok(self.gpu.memory) } else { self.unmodelled("memory type", kind) }
    }

    pub(super) fn amdsmi_get_gpu_memory_usage(&self, kind: u32) -> Reply<u64> {
        self.amdsmi_get_gpu_memory_total(kind).map(|_| self.used())
    }

    pub(super) fn amdsmi_get_gpu_vram_usage(&self) -> Reply<[u32; 4]> {
        Ok([self.gpu.memory, self.used(), 0, 0].map(|bytes| (bytes >> 20) as u32))
    }

    /// The edge, the hot spot and the memory all read the same.
    pub(super) fn amdsmi_get_temp_metric(&self, sensor: u32, metric: u32) -> Reply<i64> {
        match (sensor, metric) {
            (0..=2, 0) => Ok(self.sensors()?.temperature_c.into()),
            (0..=2, _) => self.unmodelled("metric", metric),
            _ => self.unmodelled("sensor", sensor),
        }
    }

    /// Power is in watts, but the limit is in microwatts, as the library passes on the driver's file.
    pub(super) fn amdsmi_get_power_info(&self) -> Reply<CValue> {
        let sensors = self.sensors()?;
        Ok(CValue::zeros(192)
            .with(0, u64::from(sensors.power_w))
            .with(8, [sensors.power_w; 2])
            .with(16, [u64::from(ABSENT); 3])
            .with(40, sensors.power_cap_w.saturating_mul(MILLION as u32)))
    }

    pub(super) fn amdsmi_get_power_cap_info(&self, sensor: u32) -> Reply<[u64; 8]> {
        let cap = u64::from(self.sensors()?.power_cap_w) * MILLION;
        if sensor == 0 { Ok([cap, cap, 0, 0, cap, 0, 0, 0]) } else { Err(Status::NOT_SUPPORTED) }
    }

    pub(super) fn amdsmi_is_gpu_power_management_enabled(&self) -> Reply<bool> {
        Ok(true)
    }

    pub(super) unsafe fn amdsmi_get_energy_count(
        &self,
        count: *mut u64,
        resolution: *mut f32,
        timestamp: *mut u64,
    ) -> Reply<()> {
        let (energy, now) = self.energy()?;
        unsafe { store(count, energy).and(store(resolution, ENERGY_RESOLUTION)).and(store(timestamp, now)) }
    }

    /// A clock has one level.
    pub(super) fn amdsmi_get_clock_info(&self, clock: u32) -> Reply<CValue> {
        Ok(CValue::zeros(32).with(0, [self.megahertz(clock)?; 3]))
    }

    pub(super) fn amdsmi_get_clk_freq(&self, clock: u32) -> Reply<CValue> {
        Ok(CValue::zeros(280).with(4, 1u32).with(16, u64::from(self.megahertz(clock)?) * MILLION))
    }

    /// The performance level is always automatic.
    pub(super) fn amdsmi_get_gpu_perf_level(&self) -> Reply<u32> {
        Ok(0)
    }

    pub(super) fn amdsmi_get_gpu_activity(&self) -> Reply<CValue> {
        Ok(CValue::zeros(64).with(0, [self.sensors()?.busy_percent, 0, ABSENT.into()]))
    }

    pub(super) fn amdsmi_get_gpu_busy_percent(&self) -> Reply<u32> {
        Ok(self.sensors()?.busy_percent)
    }

    pub(super) fn amdsmi_get_gpu_ecc_enabled(&self) -> Reply<u64> {
        Ok(BLOCK_UMC)
    }

    pub(super) fn amdsmi_get_gpu_ecc_count(&self, block: u64) -> Reply<CValue> {
        if block == BLOCK_UMC { self.amdsmi_get_gpu_total_ecc_count() } else { Err(Status::NOT_SUPPORTED) }
    }

    pub(super) fn amdsmi_get_gpu_total_ecc_count(&self) -> Reply<CValue> {
        Ok(CValue::zeros(64).with(0, [self.sensors()?.correctable_errors, self.sensors()?.uncorrectable_errors]))
    }

    pub(super) fn amdsmi_get_gpu_ecc_status(&self, block: u64) -> Reply<u32> {
        const DISABLED: u32 = 1;
        const ENABLED: u32 = 6;
        Ok(if block == BLOCK_UMC { ENABLED } else { DISABLED })
    }

    /// No page has been retired.
    pub(super) unsafe fn amdsmi_get_gpu_bad_page_info(&self, count: *mut u32, _: *mut std::ffi::c_void) -> Reply<()> {
        unsafe { store(count, 0u32) }
    }

    pub(super) fn amdsmi_get_gpu_metrics_header_info(&self) -> Reply<CValue> {
        Ok(self.amdsmi_get_gpu_metrics_info()?.bytes()[..4].iter().copied().collect())
    }

    /// The driver's table of metrics. Release 27 widens two counters in the middle of it, and appends to it.
    pub(super) fn amdsmi_get_gpu_metrics_info(&self) -> Reply<CValue> {
        let mut gpu = self.gpu.clone();
        gpu.sensors = self.sensors()?;
        let (table, shift) = match self.fake.is_release_27() {
            true => (gpu.metrics(4736, [1, 8]).with(4728, 0usize), 8),
            false => (gpu.metrics(4544, [1, 8]), 0),
        };
        let (sensors, (energy, now)) = (&gpu.sensors, self.energy()?);
        let short = |value: u32| u16::try_from(value).unwrap_or(ABSENT);
        let clocks: CValue = (0..self.gpu.dies.clamp(1, 8)).map(|_| short(sensors.clock_mhz)).collect();
        // The energy and its time, the present power, and each die's clock.
        Ok(table.with(24, [energy, now]).with(120 + shift, short(sensors.power_w)).with(312 + shift, clocks))
    }
}
