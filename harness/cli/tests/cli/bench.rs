//! `ringlab bench`.
