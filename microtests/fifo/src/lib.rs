//! Microtests of `ringlab-fifo`; see `tests/fifo`.
