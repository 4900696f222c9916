//! The NET transport: its seam, proxy and socket provider.
