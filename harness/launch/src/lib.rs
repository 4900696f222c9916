//! Starts programs on ringlab's libraries.
