//! Host-only tests of the machine description, fault plan and ledger.
