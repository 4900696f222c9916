//! PCI addresses and their packings.
