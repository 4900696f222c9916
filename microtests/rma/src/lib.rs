//! Microtests of the rma unit. They are in `tests/`.
