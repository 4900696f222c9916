//! GPU inventory, links and fabric.
