//! The shared libraries, built and carried inside the command.
