//! The functions that monitors and schedulers call, and the core does not. They exist only as C functions.
//!
//! Structures are laid out as in releases 26 and 27 of the library; the machine's description chooses.

#![allow(non_snake_case, reason = "each method is the C function of its name")]
#![allow(clippy::undocumented_unsafe_blocks, reason = "pointers are used as the C contract says that they may be")]

mod identity;
mod processes;
mod sensors;
mod topology;

use std::any::Any;
use std::ffi::{c_char, c_void};

use ringlab_amdsmi::Reply;
use ringlab_amdsmi::sys::{Handle, Status};
use ringlab_fake_machine::description::Gpu;
use ringlab_fake_machine::{CValue, Call, Machine};

use crate::FakeAmdSmi;
use crate::c::{serve, show_arguments};

const INSUFFICIENT_SIZE: Status = Status(41);
/// The size of nearly every character array.
const TEXT: usize = 256;

/// The context of a call about one GPU. Its methods implement the C functions.
struct GpuCall<'a> {
    fake: &'a FakeAmdSmi,
    call: &'a Call,
    machine: &'a Machine,
    index: usize,
    gpu: &'a Gpu,
}

impl<'a> GpuCall<'a> {
    fn enter(fake: &'a FakeAmdSmi, call: &'a Call, handle: Handle) -> Reply<Self> {
        let (machine, index) = (fake.process().machine(), fake.enter_gpu(call, handle)?);
        Ok(Self { fake, call, machine, index, gpu: &machine.gpus[index] })
    }

    /// Refuses an argument that real GPUs may accept and the fake does not, and records it as unmodelled.
    fn unmodelled<T>(&self, what: &str, value: u32) -> Reply<T> {
        self.fake.process().unmodelled(format_args!("{} with {what} {value}", self.call.name()));
        Err(Status::NOT_SUPPORTED)
    }
}

unsafe fn store<T>(to: *mut T, value: impl Into<CValue>) -> Reply<()> {
    unsafe { value.into().store(to) }.then_some(()).ok_or(Status::INVAL)
}

/// Stores as much of the text as fits, and returns `INSUFFICIENT_SIZE` if the text was cut short.
unsafe fn store_text(to: *mut c_char, room: usize, text: &str) -> Reply<()> {
    if room == 0 {
        return Err(Status::INVAL);
    }
    unsafe { store(to, CValue::text(room.min(text.len() + 1), text)) }?;
    if room > text.len() { Ok(()) } else { Err(INSUFFICIENT_SIZE) }
}

/// Declares the C functions, each of which runs the method of its name.
///
/// An `answer` function stores the method's result through its last argument, and a `text` function stores it in a
/// buffer of a given size. For the other functions, which concern one `card` or the whole `library`, the method takes
/// all arguments.
macro_rules! functions {
    (
        answer { $($answer:ident($($a:ident: $a_type:ty),*);)+ }
        text { $($text:ident($size:ty);)+ }
        card { $($card:ident($($c:ident: $c_type:ty),*);)+ }
        library { $($library:ident($($l:ident: $l_type:ty),*);)+ }
    ) => {
        $(functions!(@define $answer(gpu: Handle, $($a: $a_type,)* to: *mut u8) |fake, call| {
            store(to, GpuCall::enter(fake, call, gpu)?.$answer($($a),*)?)
        });)+
        $(functions!(@define $text(gpu: Handle, to: *mut c_char, room: $size) |fake, call| {
            store_text(to, room as usize, GpuCall::enter(fake, call, gpu)?.$text()?)
        });)+
        $(functions!(@define $card(gpu: Handle, $($c: $c_type),*) |fake, call| {
            GpuCall::enter(fake, call, gpu)?.$card($($c),*)
        });)+
        $(functions!(@define $library($($l: $l_type),*) |fake, call| {
            fake.enter_running(call).and_then(|()| fake.$library(call, $($l),*))
        });)+
        functions!(@list $($answer)+ $($text)+ $($card)+ $($library)+);
    };
    (@define $name:ident($($argument:ident: $type:ty),*) |$fake:ident, $call:ident| $body:block) => {
        unsafe extern "C" fn $name($($argument: $type),*) -> Status {
            let $call = &const { crate::calls::call(stringify!($name)) };
            show_arguments(stringify!($name), &[$((stringify!($argument), &$argument as &dyn Any)),*]);
            serve(|$fake| unsafe { $body })
        }
    };
    (@list $($name:ident)+) => {
        /// Every call that only other programs make.
        pub const FURTHER_CALLS: &[Call] = &[$(crate::calls::call(stringify!($name))),+];

        pub(crate) fn symbols() -> Vec<(&'static str, *const c_void)> {
            vec![$((stringify!($name), $name as *const c_void)),+]
        }
    };
}

functions! {
    answer {
        amdsmi_get_gpu_device_bdf();
        amdsmi_get_gpu_id();
        amdsmi_get_gpu_revision();
        amdsmi_get_gpu_subsystem_id();
        amdsmi_get_gpu_asic_info();
        amdsmi_get_gpu_board_info();
        amdsmi_get_gpu_kfd_info();
        amdsmi_get_gpu_driver_info();
        amdsmi_get_gpu_vbios_info();
        amdsmi_get_gpu_vram_info();
        amdsmi_get_gpu_virtualization_mode();
        amdsmi_get_gpu_xcd_counter();
        amdsmi_get_gpu_memory_partition_config();

        amdsmi_get_gpu_memory_total(kind: u32);
        amdsmi_get_gpu_memory_usage(kind: u32);
        amdsmi_get_gpu_vram_usage();
        amdsmi_get_temp_metric(sensor: u32, metric: u32);
        amdsmi_get_power_info();
        amdsmi_get_power_cap_info(sensor: u32);
        amdsmi_is_gpu_power_management_enabled();
        amdsmi_get_clock_info(clock: u32);
        amdsmi_get_clk_freq(clock: u32);
        amdsmi_get_gpu_perf_level();
        amdsmi_get_gpu_activity();
        amdsmi_get_gpu_busy_percent();
        amdsmi_get_gpu_ecc_enabled();
        amdsmi_get_gpu_ecc_count(block: u64);
        amdsmi_get_gpu_total_ecc_count();
        amdsmi_get_gpu_ecc_status(block: u64);
        amdsmi_get_gpu_metrics_info();
        amdsmi_get_gpu_metrics_header_info();

        amdsmi_topo_get_numa_node_number();
        amdsmi_get_gpu_topo_numa_affinity();
        amdsmi_get_pcie_info();
        amdsmi_get_xgmi_info();
        amdsmi_is_P2P_accessible(peer: Handle);
        amdsmi_get_link_topology_nearest(kind: u32);
    }
    text {
        amdsmi_get_gpu_vendor_name(usize);
        amdsmi_get_gpu_subsystem_name(usize);
        amdsmi_get_gpu_vram_vendor(u32);
        amdsmi_get_gpu_compute_partition(u32);
        amdsmi_get_gpu_memory_partition(u32);
    }
    card {
        amdsmi_get_gpu_device_uuid(room: *mut u32, to: *mut c_char);
        amdsmi_get_gpu_accelerator_partition_profile(profile: *mut c_void, partition: *mut u32);
        amdsmi_get_gpu_bad_page_info(count: *mut u32, pages: *mut c_void);
        amdsmi_get_energy_count(count: *mut u64, resolution: *mut f32, timestamp: *mut u64);
        amdsmi_topo_get_p2p_status(peer: Handle, kind: *mut u32, capabilities: *mut c_void);
        amdsmi_get_gpu_process_list(count: *mut u32, list: *mut c_void);
    }
    library {
        amdsmi_get_socket_info(socket: Handle, room: usize, to: *mut c_char);
        amdsmi_get_processor_handles_by_type(socket: Handle, kind: u32, list: *mut Handle, count: *mut u32);
        amdsmi_get_gpu_compute_process_info(list: *mut c_void, count: *mut u32);
        amdsmi_get_gpu_compute_process_info_by_pid(id: u32, to: *mut c_void);
    }
}
