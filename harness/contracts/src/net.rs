//! The contract of the net seam.
