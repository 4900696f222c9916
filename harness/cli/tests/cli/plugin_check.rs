//! `ringlab plugin-check`.
