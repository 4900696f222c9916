//! `ringlab sim`.
