//! Fakes of the operating-system seams.
