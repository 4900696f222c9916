//! The contract of the roctx seam.
