//! Host-only tests of the cudawrap unit.
