//! Host-only tests of the comm unit.
