//! Making and completing errors.

use std::fmt::Display;

use ringlab_base::{Context, Error, ErrorKind, Result};

#[track_caller]
pub(crate) fn invalid(cause: impl Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, cause)
}

/// Refuses a rank that the communicator lacks. `role` is what the argument is, such as `root`.
#[inline]
pub(crate) fn check_rank(role: &str, rank: usize, ranks: usize) -> Result<()> {
    if rank < ranks { Ok(()) } else { Err(invalid(format_args!("{role} {rank} is not one of the {ranks} ranks"))) }
}

/// Completes an error on its way to the caller, and logs it.
pub fn report(context: &Context, rank: usize, operation: &str, error: Error) -> Error {
    let error = error.on_rank(rank).during(operation);
    context.log().error(&error);
    error
}
