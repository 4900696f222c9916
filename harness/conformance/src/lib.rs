//! Checks a net plugin against the contract.
