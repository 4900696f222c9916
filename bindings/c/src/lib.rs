//! The NCCL and RCCL C API.
