//! The collectives that take settings of their own.

use std::ffi::c_int;

use ringlab_comm::Collective;

use super::collectives::{Input, Output, UNUSED, issue, spec};
use crate::boundary::export;
use crate::coll_config::{self, CollConfig};
use crate::comm::Comm;
use crate::handle::Handle;
use crate::request::{Place, Request, Stream};

/// Each entry has the collective, and the names of its reduction and its root where it has those.
macro_rules! configured {
    ($($name:ident($collective:ident; $($op:ident)?; $($root:ident)?))*) => {
        export! {$(
            /// The collective of the shorter name, with settings for this call alone. With none it is the same.
            fn $name(
                input: Input, output: Output, count: usize, code: c_int, $($op: c_int,)? $($root: c_int,)?
                comm: Handle, stream: Stream, config: *const CollConfig,
            ) {
                let (op, root) = ([$($op,)? UNUSED][0], [$($root,)? UNUSED][0]);
                // SAFETY: the caller vouches for the buffers, the stream and the settings.
                unsafe {
                    let plain = spec(Collective::$collective, count, code, op, root);
                    issue(comm, Place { input, output, stream }, |comm: &Comm, stream| match plain(comm, stream)? {
                        Request::Collective(spec) => coll_config::apply(config, spec, comm, stream).map(Request::Collective),
                        other => Ok(other),
                    })
                }
            }
        )*}
    };
}

configured! {
    ncclAllReduceConfig(AllReduce; op; )
    ncclReduceConfig(Reduce; op; root)
    ncclReduceScatterConfig(ReduceScatter; op; )
    ncclBroadcastConfig(Broadcast; ; root)
    ncclAllGatherConfig(AllGather; ; )
    ncclAlltoAllConfig(AllToAll; ; )
    ncclGatherConfig(Gather; ; root)
    ncclScatterConfig(Scatter; ; root)
}
