//! The contract of the rocr seam.
