//! The exported tables.

use std::ffi::{c_char, c_int};
use std::ptr::null;

use crate::comm::{
    close_recv, close_send, deregister, iflush, irecv_v6, irecv_v10, isend_v6, isend_v10, register, test,
};
use crate::connect::{
    accept_v6, accept_v7, close_listen, connect_v6, connect_v7, connect_v10, connect_v11, listen_v6, listen_v11,
};
use crate::device::{devices, finalize, init_v6, init_v10, init_v11, properties};

type Function = *const ();

/// `ncclNet_v12_t`. Each older table is a prefix of this one, and an older loader reads only that prefix.
#[repr(C)]
struct Table {
    name: *const c_char,
    init: Function,
    devices: Function,
    get_properties: Function,
    listen: Function,
    connect: Function,
    accept: Function,
    reg_mr: Function,
    reg_mr_dma_buf: Function,
    dereg_mr: Function,
    isend: Function,
    irecv: Function,
    iflush: Function,
    test: Function,
    close_send: Function,
    close_recv: Function,
    close_listen: Function,
    get_device_mr: Function,
    irecv_consumed: Function,
    make_v_device: Function,
    finalize: Function,
    set_net_attr: Function,
}

// SAFETY: a table points only at constants and code.
unsafe impl Sync for Table {}

const V6: Table = Table {
    name: c"ringlab".as_ptr(),
    init: init_v6 as _,
    devices: devices as _,
    get_properties: properties::<6, 0, 4> as _,
    listen: listen_v6 as _,
    connect: connect_v6 as _,
    accept: accept_v6 as _,
    reg_mr: register::<c_int> as _,
    reg_mr_dma_buf: null(),
    dereg_mr: deregister as _,
    isend: isend_v6::<c_int> as _,
    irecv: irecv_v6::<c_int> as _,
    iflush: iflush as _,
    test: test as _,
    close_send: close_send as _,
    close_recv: close_recv as _,
    close_listen: close_listen as _,
    get_device_mr: null(),
    irecv_consumed: null(),
    make_v_device: null(),
    finalize: null(),
    set_net_attr: null(),
};
const V7: Table =
    Table { get_properties: properties::<7, 0, 4> as _, connect: connect_v7 as _, accept: accept_v7 as _, ..V6 };
const V8: Table = Table { get_properties: properties::<8, 1, 4> as _, reg_mr: register::<usize> as _, ..V7 };
const V9: Table = Table {
    get_properties: properties::<9, 2, 4> as _,
    isend: isend_v6::<usize> as _,
    irecv: irecv_v6::<usize> as _,
    ..V8
};
const V10: Table =
    Table { init: init_v10 as _, connect: connect_v10 as _, isend: isend_v10 as _, irecv: irecv_v10 as _, ..V9 };
const V11: Table = Table {
    init: init_v11 as _,
    get_properties: properties::<11, 2, 4> as _,
    listen: listen_v11 as _,
    connect: connect_v11 as _,
    finalize: finalize as _,
    ..V10
};
const V12: Table = Table { get_properties: properties::<12, 2, 8> as _, ..V11 };

macro_rules! export {
    ($($symbol:ident = $table:ident),*) => {
        $(
            #[unsafe(no_mangle)]
            static $symbol: Table = $table;
        )*
    };
}

export!(
    ncclNetPlugin_v6 = V6,
    ncclNetPlugin_v7 = V7,
    ncclNetPlugin_v8 = V8,
    ncclNetPlugin_v9 = V9,
    ncclNetPlugin_v10 = V10,
    ncclNetPlugin_v11 = V11,
    ncclNetPlugin_v12 = V12
);
