//! Host-only tests of the control unit.
