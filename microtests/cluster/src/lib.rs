//! Host-only tests of the simulator.
