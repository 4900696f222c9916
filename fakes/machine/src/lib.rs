//! The machine description, fault plan and resource ledger that all fakes share.
