//! The fault plan, ledger and clock.
