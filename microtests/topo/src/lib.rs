//! Host-only tests of discovery and the choice of NIC.
