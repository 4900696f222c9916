//! Host-only tests of the base unit.
