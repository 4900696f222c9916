//! Microtests of `ringlab-net` and its fake; see `tests/net`.
