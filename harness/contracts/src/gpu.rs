//! The contract of the gpu seam.
