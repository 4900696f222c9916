//! Microtests of `ringlab-reduce`; see `tests/reduce`.
