//! The contract of the os seam.
