//! The contract of the amdsmi seam.
