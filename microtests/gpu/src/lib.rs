//! Host-only tests of the gpu unit.
