//! Why a command ends early, grouped by exit status.

use std::error::Error;
use std::fmt::Display;
use std::path::Path;

use ringlab_input::Invalid;

pub(crate) type Result<T> = std::result::Result<T, Stop>;

#[derive(Debug)]
pub(crate) enum Stop {
    /// The code under test is at fault, as when it does not build.
    Failed(String),
    /// Bad usage or input, a missing tool, a full disk.
    Unusable(Box<dyn Error + Send + Sync>),
    Interrupted,
}

impl Stop {
    pub(crate) fn unusable(cause: impl Display) -> Self {
        Invalid::new(cause).into()
    }
}

impl<E: Error + Send + Sync + 'static> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Unusable(Box::new(error))
    }
}

/// Names the file in an error from the file system.
pub(crate) trait AtPath<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> AtPath<T> for std::io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| Invalid::new(error).in_file(path.display()).into())
    }
}
