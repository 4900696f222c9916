//! The log's `COLL` and `CALL` lines, in NCCL's form.

use std::fmt::Display;
use std::sync::atomic::Ordering;

use ringlab_base::log::{Level, Subsystem};

use crate::PLATFORM;
use crate::comm::Comm;
use crate::handle::Handle;
use crate::request::{Place, Request};

/// Logs a call that moves no data.
#[inline]
pub(crate) fn trace(call: impl Display) {
    PLATFORM.context().log().write(Level::Trace, Subsystem::Call, call);
}

/// Logs one that does.
#[inline]
pub(crate) fn operation(handle: Handle, comm: &Comm, place: Place, request: &Request) {
    let log = PLATFORM.context().log();
    if log.enabled(Level::Info, Subsystem::Coll) || log.enabled(Level::Trace, Subsystem::Call) {
        write(handle.0, comm, place, request);
    }
}

#[cold]
fn write(handle: usize, comm: &Comm, place: Place, request: &Request) {
    let (mut input, mut output, stream) = (place.input.addr(), place.output.addr(), Pointer(place.stream.addr()));
    let (name, count, datatype, op, root) = match *request {
        Request::Collective(spec) => (spec.function(), spec.count, spec.datatype, spec.op.code(), spec.root),
        Request::AllToAllV { datatype, ref send, .. } => (
            "AlltoAllv".to_owned(),
            send.iter().map(|block| block.count).fold(0, usize::saturating_add),
            datatype,
            0,
            0,
        ),
        Request::Send { peer, datatype, count } => {
            // That is where NCCL shows a send's buffer.
            output = std::mem::take(&mut input);
            ("Send".to_owned(), count, datatype, 0, peer)
        }
        Request::Recv { peer, datatype, count } => ("Recv".to_owned(), count, datatype, 0, peer),
    };
    let (number, ranks) = (comm.op_count.fetch_add(1, Ordering::Relaxed), comm.core.identity().map_or(0, |it| it.1));
    let (buffers, datatype) = (format!("sendbuff {} recvbuff {}", Pointer(input), Pointer(output)), datatype.code());
    let arguments = format!("count {count} datatype {datatype} op {op} root {root} comm {handle:#x} [nranks={ranks}]");
    let line = format_args!("{name}: opCount {number:x} {buffers} {arguments} stream {stream}");
    PLATFORM.context().log().info(Subsystem::Coll, line);
    trace(format_args!("nccl{name}({input:x},{output:x},{count},{datatype},{op},{root},{handle:#x},{stream})"));
}

/// An address, as `%p` writes it.
struct Pointer(usize);

impl Display for Pointer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.0 == 0 { f.write_str("(nil)") } else { write!(f, "{:#x}", self.0) }
    }
}
