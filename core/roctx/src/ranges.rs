//! Ranges that end with their scope.

use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::Arc;

use ringlab_base::Context;
use ringlab_base::params::Param;

use crate::{Message, Roctx, RoctxLibrary};

/// The parameters that this crate reads.
pub const PARAMETERS: &[Param] = &[LOG_ROCTX];

const LOG_ROCTX: Param = Param::integer("RCCL_LOG_ROCTX", 0, "Other than 0 puts a ROCTx range round each call");

/// Where a process's ranges go, if anywhere. The default is nowhere.
#[derive(Clone, Default)]
pub struct Ranges(Option<Arc<dyn Roctx>>);

impl Ranges {
    /// Loads ROCTx if `RCCL_LOG_ROCTX` asks for ranges. If it cannot be loaded, that is one warning, and there are
    /// none.
    pub fn load(context: &Context) -> Self {
        Self::new(context, || Ok(Arc::new(RoctxLibrary::load(&*context.os().libraries)?)))
    }

    /// As [`Self::load`], with another way to get the seam.
    pub fn new(context: &Context, open: impl FnOnce() -> ringlab_base::Result<Arc<dyn Roctx>>) -> Self {
        let warn = |error: &_| context.log().warn(format_args!("{} is set, but {error}", LOG_ROCTX.name()));
        Self(context.enabled(&LOG_ROCTX).then(open).and_then(|opened| opened.inspect_err(warn).ok()))
    }

    /// Whether ranges go anywhere.
    #[inline]
    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Opens a range on this thread. `describe` gives a [`Payload`](crate::Payload) or any text.
    ///
    /// With ranges off this is one test of a pointer, and `describe` is not called.
    #[inline]
    pub fn open<T: Display>(&self, describe: impl FnOnce() -> T) -> Range {
        Range(self.0.as_ref().and_then(|roctx| push(roctx, &describe())), PhantomData)
    }
}

/// Pushes a range. Returns `None` if the push failed, because a pop would then close a range of the application's.
#[cold]
fn push(roctx: &Arc<dyn Roctx>, text: &dyn Display) -> Option<Arc<dyn Roctx>> {
    (roctx.range_push(Message::new(text).as_c_str()) >= 0).then(|| roctx.clone())
}

/// An open range. It stays on the thread that opened it, since that is where ROCTx keeps it.
#[must_use = "the range ends when this is dropped"]
pub struct Range(Option<Arc<dyn Roctx>>, PhantomData<*const ()>);

impl Drop for Range {
    #[inline]
    fn drop(&mut self) {
        if let Some(roctx) = &self.0 {
            roctx.range_pop();
        }
    }
}
