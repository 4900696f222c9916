//! Range annotations.
