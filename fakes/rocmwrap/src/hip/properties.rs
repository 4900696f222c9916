//! A device's properties. One table gives the attributes and both layouts of the structure, so they always agree.

use ringlab_fake_machine::CValue;
use ringlab_fake_machine::description::Gpu;
use ringlab_rocmwrap::hip::*;

use super::{HipCall, Outcome, put, store};

/// The size of `hipDeviceProp_t` before HIP 6, which `hipGetDeviceProperties` still fills.
const OLD_BYTES: usize = 792;
/// Marks a property that has no offset in a structure.
const NO: usize = usize::MAX;
const INT: usize = size_of::<c_int>();
const SIZE: usize = size_of::<usize>();

/// A property's attribute number, its offsets in the structures of HIP 6 and HIP 5, its width and its value.
type Row = (usize, usize, usize, usize, u64);

impl HipCall<'_> {
    /// The table of a GPU's properties. Textures, surfaces and cooperative launches read as absent.
    fn properties(&self, gpu: &Gpu) -> Vec<Row> {
        let software = &self.machine().software;
        let [major, minor, _] = gpu.gfx_version().unwrap_or_default().map(u64::from);
        let (int_max, shared, coherent) = (i32::MAX as u64, Gpu::LOCAL_BYTES.into(), (!gpu.needs_flush).into());
        let threads = u64::from(gpu.waves_per_unit() * gpu.wavefront);
        let kilohertz = |megahertz: u32| u64::from(megahertz) * 1000;
        let rdma_to_virtual_memory = software.hip.virtual_memory && software.rocr.dmabuf;
        vec![
            (0, 580, 740, INT, gpu.has_ecc().into()),                     // error correction
            (2, 600, NO, INT, 8),                                         // copy engines
            (3, 400, 388, INT, 1),                                        // maps host memory
            (5, 348, 308, INT, kilohertz(gpu.sensors.clock_mhz)),         // clock
            (6, 404, 348, INT, 0),                                        // compute mode
            (8, 576, 360, INT, 1),                                        // concurrent kernels
            (9, 676, 780, INT, 1),                                        // concurrent managed access
            (10, 688, 656, INT, 0),                                       // cooperative launch
            (11, 692, 660, INT, 0),                                       // the same on several devices
            (12, 384, NO, INT, 1),                                        // copies overlap kernels
            (13, 708, 776, INT, coherent),                                // the host uses managed memory directly
            (16, 396, 652, INT, gpu.integrated.into()),                   // integrated
            (17, 656, 384, INT, 0),                                       // several GPUs on the board
            (18, 392, 736, INT, 0),                                       // kernels time out
            (19, 616, 340, INT, Gpu::L2_BYTES.into()),                    // L2 cache
            (23, 360, 328, INT, major),                                   // major version
            (24, 652, 772, INT, 1),                                       // managed memory
            (25, 712, NO, INT, threads / 1024),                           // blocks in a compute unit
            (26, 324, 284, INT, 1024),                                    // threads along x
            (27, 328, 288, INT, 1024),                                    // along y
            (28, 332, 292, INT, 1024),                                    // along z
            (29, 336, 296, INT, int_max),                                 // blocks along x
            (30, 340, 300, INT, 65_536),                                  // along y
            (31, 344, 304, INT, 65_536),                                  // along z
            (56, 320, 280, INT, 1024),                                    // threads in a block
            (57, 624, 344, INT, threads),                                 // threads in a compute unit
            (58, 312, 712, SIZE, int_max),                                // pitch
            (59, 612, 316, INT, gpu.memory_bus_bits().into()),            // memory bus
            (60, 608, 312, INT, kilohertz(gpu.sensors.memory_clock_mhz)), // memory clock
            (61, 364, 332, INT, minor),                                   // minor version
            (63, 388, 336, INT, gpu.compute_units.into()),                // compute units
            (65, 672, 784, INT, 0),                                       // kernels use pageable memory
            (67, 584, 368, INT, gpu.bdf.bus().into()),                    // PCI bus
            (68, 588, 372, INT, gpu.bdf.device().into()),                 // PCI device
            (69, 592, 364, INT, gpu.bdf.domain().into()),                 // PCI domain
            (71, 304, 272, INT, 65_536),                                  // registers of a block
            (72, 648, NO, INT, 65_536),                                   // of a compute unit
            (74, 296, 264, SIZE, shared),                                 // shared memory of a block
            (75, 696, NO, SIZE, shared),                                  // on request
            (76, 640, NO, SIZE, shared),                                  // of a compute unit
            (78, 628, NO, INT, 1),                                        // stream priorities
            (83, 352, 320, SIZE, int_max),                                // constant memory
            (84, 288, 256, SIZE, gpu.memory),                             // memory
            (85, 604, NO, INT, 1),                                        // unified addresses
            (87, 308, 276, INT, gpu.wavefront.into()),                    // wavefront
            (88, 744, NO, INT, 0),                                        // memory pools
            (89, NO, NO, INT, software.hip.virtual_memory.into()),        // virtual memory
            (90, 728, NO, INT, 1),                                        // registers host memory
            (92, NO, NO, INT, gpu.numa as u64),                           // nearest NUMA node
            (93, NO, NO, INT, software.rocr.dmabuf.into()),               // DMA-BUF
            (94, NO, NO, INT, rdma_to_virtual_memory.into()),             // RDMA to virtual memory
            (10_002, 1416, 376, SIZE, shared),                            // AMD's own name for 76
            (10_011, 1464, 764, INT, software.gdrcopy.into()),            // large BAR
            (10_012, 1468, 768, INT, 0),                                  // revision
            (10_013, NO, NO, INT, software.hip.stream_memory_ops.into()), // streams wait on values
            (10_014, NO, NO, INT, 0),                                     // images
            (10_015, NO, NO, INT, gpu.compute_units.into()),              // physical compute units
            (10_018, NO, NO, INT, gpu.dies.into()),                       // accelerator dies
            (10_020, NO, NO, INT, gpu.device_id.into()),                  // PCI device id
        ]
    }

    /// A structure of `bytes`, with the names in it and each property where `column` says.
    fn structure(&self, gpu: &Gpu, bytes: usize, architecture_at: usize, column: fn(&Row) -> usize) -> CValue {
        let names = CValue::zeros(bytes).with(0, CValue::text(256, &gpu.name));
        let names = names.with(architecture_at, CValue::text(256, &gpu.full_architecture()));
        self.properties(gpu).iter().filter(|row| column(row) != NO).fold(names, |record, row @ &(.., width, value)| {
            record.with(column(row), if width == SIZE { CValue::from(value) } else { CValue::from(value as u32) })
        })
    }

    /// The address of the register that flushes the host data path, or 0 for a GPU that needs no flush.
    fn hdp_flush_register(&self, device: c_int) -> Outcome<usize> {
        Ok(if self.described(device)?.needs_flush { self.fake.hdp_register(device as usize) as usize } else { 0 })
    }

    fn uuid(&self, gpu: usize) -> [u8; 16] {
        format!("{:016x}", self.machine().unique_id(gpu)).into_bytes().try_into().unwrap_or_default()
    }

    pub(crate) unsafe fn hipGetDevicePropertiesR0600(&self, to: *mut DeviceProperties, device: c_int) -> Outcome {
        let index = self.physical(device)?;
        let gpu = &self.machine().gpus[index];
        let record = self.structure(gpu, size_of::<DeviceProperties>(), 1160, |row| row.1);
        unsafe { store(to, record.with(256, self.uuid(index)).with(1432, self.hdp_flush_register(device)?)) }
    }

    pub(crate) unsafe fn hipGetDevicePropertiesR0000(&self, to: *mut c_void, device: c_int) -> Outcome {
        unsafe { store(to, self.structure(self.described(device)?, OLD_BYTES, 396, |row| row.2)) }
    }

    pub(crate) unsafe fn hipGetDeviceProperties(&self, to: *mut c_void, device: c_int) -> Outcome {
        unsafe { self.hipGetDevicePropertiesR0000(to, device) }
    }

    pub(crate) unsafe fn hipDeviceGetAttribute(&self, value: *mut c_int, attribute: c_int, device: c_int) -> Outcome {
        const HDP_MEM_FLUSH_CNTL: c_int = 10_005;
        if attribute == HDP_MEM_FLUSH_CNTL {
            // HIP writes a whole pointer for this attribute.
            return unsafe { put(value.cast(), self.hdp_flush_register(device)?) };
        }
        let row = self.properties(self.described(device)?).into_iter().find(|row| row.0 == attribute as usize);
        let (.., answer) = row.ok_or_else(|| self.unmodelled(format_args!("attribute {attribute}")))?;
        unsafe { put(value, answer.try_into().unwrap_or(c_int::MAX)) }
    }

    pub(crate) unsafe fn hipDeviceGetName(&self, text: *mut c_char, bytes: c_int, device: c_int) -> Outcome {
        let name = &self.described(device)?.name;
        super::require(bytes > 0, ERROR_INVALID_VALUE)?;
        unsafe { store(text, CValue::text((bytes as usize).min(name.len() + 1), name)) }
    }

    pub(crate) unsafe fn hipDeviceGetUuid(&self, uuid: *mut [u8; 16], device: c_int) -> Outcome {
        unsafe { put(uuid, self.uuid(self.physical(device)?)) }
    }

    pub(crate) unsafe fn hipDeviceTotalMem(&self, bytes: *mut usize, device: c_int) -> Outcome {
        unsafe { put(bytes, self.described(device)?.memory as usize) }
    }

    pub(crate) unsafe fn hipDeviceComputeCapability(
        &self,
        major: *mut c_int,
        minor: *mut c_int,
        device: c_int,
    ) -> Outcome {
        let version = self.described(device)?.gfx_version().unwrap_or_default();
        unsafe { put(major, version[0] as c_int).and(put(minor, version[1] as c_int)) }
    }
}
