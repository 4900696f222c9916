//! The control plane and its connections, when the system under them is slow or gives what it should not.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ringlab_base::Context;
use ringlab_base::os::{
    Address, Descriptor, Interface, Listener, Mapping, Memory, Os, Segment, Sockets, Stream, Watch,
};
use ringlab_comm::{DataType, ErrorKind, Operation, Platform};
use ringlab_fake_base::FakeOs;

use crate::cluster::{Cluster, GRACE, SECOND, barrier};

#[test]
fn a_listener_with_a_full_backlog_is_dialled_again_after_10_ms() {
    let waits = Cluster::new(&[0; 4]).succeed(async |rank, member| {
        rank.idle(member, SECOND).await;
        let start = rank.process.now();
        // These two are not neighbours, so they have no link yet.
        match rank.rank {
            0 => {
                rank.fail_next("connect", "error:EAGAIN");
                member.run(&[Operation::recv(2, DataType::U8, &mut [0])]).await?;
            }
            2 => member.run(&[Operation::send(0, DataType::U8, &[1])]).await?,
            _ => rank.idle(member, SECOND).await,
        }
        Ok(rank.process.now() - start)
    });
    assert!((10..18).contains(&waits[0].as_millis()), "{waits:?}");
}

#[test]
fn a_goodbye_that_cannot_leave_at_once_is_waited_for() {
    let endings = Cluster::new(&[0, 0]).run(async |rank| {
        let mut member = rank.init().await?;
        rank.idle(&mut member, SECOND).await;
        if rank.rank == 0 {
            return barrier(&mut member).await;
        }
        // The ranks may have dialled each other at once, and then there are two links.
        let used = rank.process.lab().calls(1)["send"];
        (1..=2)
            .for_each(|nth| crate::cluster::plan(rank.process.lab(), &format!("send@1#{}=error:EAGAIN", used + nth)));
        member.destroy().await
    });
    assert_eq!(endings[0].as_ref().unwrap_err().cause(), "rank 1 destroyed its communicator too early");
}

/// Sockets, a listener or a stream, on which a rank's goodbye is replaced by `frame`.
struct Misspoken<T> {
    inner: T,
    frame: &'static [u8],
}

const GOODBYE: &[u8] = &[2, 0, 0, 0, 8, 0];

impl<T> Misspoken<T> {
    fn wrap<U>(&self, inner: U) -> Box<Misspoken<U>> {
        Box::new(Misspoken { inner, frame: self.frame })
    }
}

impl Sockets for Misspoken<Arc<dyn Sockets>> {
    fn interfaces(&self) -> io::Result<Vec<Interface>> {
        self.inner.interfaces()
    }

    fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        self.inner.resolve(host)
    }

    fn listen(&self, address: &Address) -> io::Result<Box<dyn Listener>> {
        Ok(self.wrap(self.inner.listen(address)?))
    }

    fn connect(&self, address: &Address) -> io::Result<Box<dyn Stream>> {
        Ok(self.wrap(self.inner.connect(address)?))
    }

    fn poll(&self, watches: &mut [Watch], timeout: Option<Duration>) -> io::Result<()> {
        self.inner.poll(watches, timeout)
    }
}

impl Listener for Misspoken<Box<dyn Listener>> {
    fn address(&self) -> Address {
        self.inner.address()
    }

    fn accept(&mut self) -> io::Result<Box<dyn Stream>> {
        let stream = self.inner.accept()?;
        Ok(self.wrap(stream))
    }

    fn descriptor(&self) -> Descriptor {
        self.inner.descriptor()
    }
}

impl Stream for Misspoken<Box<dyn Stream>> {
    fn send(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        if *parts[0] != *GOODBYE {
            return self.inner.send(parts);
        }
        let mut rest = self.frame;
        while !rest.is_empty() {
            rest = &rest[self.inner.send(&[IoSlice::new(rest)])?..];
        }
        Ok(GOODBYE.len())
    }

    fn send_with_segment(&mut self, bytes: &[u8], segment: &dyn Segment) -> io::Result<usize> {
        self.inner.send_with_segment(bytes, segment)
    }

    fn recv(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.recv(buffer)
    }

    fn take_segment(&mut self) -> Option<Box<dyn Segment>> {
        self.inner.take_segment()
    }

    fn descriptor(&self) -> Descriptor {
        self.inner.descriptor()
    }
}

/// The error of an idle rank 0, after rank 1 has sent `frame` in the place of its goodbye and gone.
fn error_after(frame: &'static [u8]) -> Option<String> {
    thread_local!(static FRAME: std::cell::Cell<&'static [u8]> = const { std::cell::Cell::new(&[]) });
    FRAME.set(frame);
    let cluster = Cluster::new(&[0, 0]).using(|os| {
        let sockets = Arc::new(Misspoken { inner: os.os().sockets, frame: FRAME.get() });
        Platform::new(Context::new(Os { sockets, ..os.os() }))
    });
    let mut endings = cluster.run(async |rank| {
        let mut member = rank.init().await?;
        rank.idle(&mut member, if rank.rank == 0 { 3 * GRACE } else { GRACE }).await;
        if rank.rank == 0 { member.status() } else { member.destroy().await }
    });
    endings.remove(0).err().map(|error| error.cause().to_owned())
}

#[test]
fn a_control_message_that_makes_no_sense_is_blamed_on_its_sender() {
    let no_such_message = &[1, 0, 0, 0, 99];
    let the_roots_own = &[1, 0, 0, 0, 3];
    let a_trail_through_rank_2 = &[4, 0, 0, 0, 12, 1, 2, 0];
    let one_byte_over_16_mib = &[1, 0, 0, 1];
    for frame in [&no_such_message[..], the_roots_own, a_trail_through_rank_2, one_byte_over_16_mib] {
        assert_eq!(
            error_after(frame).as_deref(),
            Some("rank 1 sent a control message that makes no sense"),
            "{frame:?}"
        );
    }
    let a_trail_through_rank_1 = &[4, 0, 0, 0, 12, 1, 1, 0];
    let the_start_of_16_mib = &[0, 0, 0, 1];
    for frame in [GOODBYE, a_trail_through_rank_1, the_start_of_16_mib] {
        assert_eq!(error_after(frame), None, "{frame:?}");
    }
}

/// Memory whose segments are larger or smaller than was asked.
struct Misfit(Arc<dyn Memory>, fn(usize) -> usize);

impl Memory for Misfit {
    fn allocate(&self, bytes: usize) -> io::Result<Arc<dyn Mapping>> {
        self.0.allocate(bytes)
    }

    fn create_segment(&self, bytes: usize) -> io::Result<Box<dyn Segment>> {
        self.0.create_segment(self.1(bytes))
    }

    fn map(&self, segment: &dyn Segment) -> io::Result<Arc<dyn Mapping>> {
        self.0.map(segment)
    }
}

fn with_segments(os: &FakeOs, size: fn(usize) -> usize) -> Platform {
    Platform::new(Context::new(Os { memory: Arc::new(Misfit(os.os().memory, size)), ..os.os() }))
}

#[test]
fn a_segment_that_is_too_small_is_not_used_and_a_larger_one_is() {
    let log = |assemble| {
        let cluster = Cluster::new(&[0, 0]).using(assemble).set("NCCL_DEBUG", "INFO");
        cluster.succeed(async |_, member| barrier(member).await);
        cluster.log(0)
    };
    let (small, large) = (log(|os| with_segments(os, |_| 4096)), log(|os| with_segments(os, |bytes| bytes + 4096)));
    assert!(small.contains("bytes has only 4096; receiving from rank 1 over the network"), "{small}");
    assert!(large.contains("rank 1 -> rank 0 via SHM"), "{large}");
}

#[test]
fn an_interrupted_poll_or_accept_is_no_failure() {
    for fault in ["poll@1#2=error:EINTR", "accept@1#1=error:ECONNABORTED"] {
        assert_eq!(Cluster::new(&[0, 0, 0]).fault(fault).succeed(async |_, member| barrier(member).await).len(), 3);
    }
    let errors = Cluster::new(&[0, 0]).fault("poll@1#2=error:ENOMEM").errors(async |_, member| barrier(member).await);
    assert_eq!(errors[1].kind(), ErrorKind::System);
}
