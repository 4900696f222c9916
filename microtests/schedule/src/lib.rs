//! Host-only tests of the schedule unit.
