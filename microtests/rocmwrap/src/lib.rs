//! Host-only tests of the rocmwrap unit.
