//! Errors, parameters, logging and the operating-system seams.
