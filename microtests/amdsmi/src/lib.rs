//! Host-only tests of the GPU inventory.
