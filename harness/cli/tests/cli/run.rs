//! `ringlab run`.
