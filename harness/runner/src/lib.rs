//! The gate: test categories, precheckin, coverage and mutation reports.
