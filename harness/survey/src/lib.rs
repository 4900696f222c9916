//! Shows and captures what the core discovers about a machine.
