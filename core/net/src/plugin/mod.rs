//! The loader of net plugins.
