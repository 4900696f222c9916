//! What a `ncclWindow_t` stands for.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use ringlab_comm::Registration;
use ringlab_comm::rma::WindowId;

use crate::handle::Handle;

/// A communicator's windows, by their handles. That of a window on a GPU is the address of its `ncclWindow_vidmem`.
pub(crate) type Windows = Arc<Mutex<BTreeMap<Handle, Window>>>;

pub(crate) struct Window {
    pub(crate) id: WindowId,
    pub(crate) addresses: Range<usize>,
    /// Whether it has `NCCL_WIN_COLL_SYMMETRIC`.
    pub(crate) is_symmetric: bool,
    /// Whether it lies in ordinary host memory.
    pub(crate) is_on_host: bool,
    /// Lets the network use a GPU buffer in place, in sends and receives.
    pub(crate) registration: Option<Registration>,
}
