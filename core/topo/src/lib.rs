//! GPUs, NICs and the distances between them.
