//! `ringlab params`.
