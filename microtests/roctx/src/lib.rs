//! Host-only tests of the roctx unit.
