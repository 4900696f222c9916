//! Sockets on which a test sees each poll, and can replace the bytes that a rank sends.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ringlab_base::Context;
use ringlab_base::os::{Address, Descriptor, Interface, Listener, Os, Segment, Sockets, Stream, Watch};
use ringlab_comm::Platform;

type Rewrite = dyn Fn(&[u8]) -> Option<Vec<u8>> + Send + Sync;
type Intercept = dyn Fn(&[Watch], Option<Duration>) -> Option<io::Result<()>> + Send + Sync;

/// A platform on which `rewrite` may give other bytes for those of a send.
pub fn rewriting(os: Os, rewrite: impl Fn(&[u8]) -> Option<Vec<u8>> + Send + Sync + 'static) -> Platform {
    tapped(os, Arc::new(rewrite), Arc::new(|_, _| None))
}

/// A platform on which `intercept` sees each poll, and may answer it.
pub fn intercepting(
    os: Os,
    intercept: impl Fn(&[Watch], Option<Duration>) -> Option<io::Result<()>> + Send + Sync + 'static,
) -> Platform {
    tapped(os, Arc::new(|_| None), Arc::new(intercept))
}

/// A control message with its length in front.
pub fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes(), body].concat()
}

fn tapped(os: Os, rewrite: Arc<Rewrite>, intercept: Arc<Intercept>) -> Platform {
    Platform::new(Context::new(Os { sockets: Arc::new(Tap { inner: os.sockets, rewrite, intercept }), ..os }))
}

/// Sockets, a listener or a stream.
struct Tap<T> {
    inner: T,
    rewrite: Arc<Rewrite>,
    intercept: Arc<Intercept>,
}

impl<T> Tap<T> {
    fn wrap<U>(&self, inner: U) -> Box<Tap<U>> {
        Box::new(Tap { inner, rewrite: self.rewrite.clone(), intercept: self.intercept.clone() })
    }
}

impl Sockets for Tap<Arc<dyn Sockets>> {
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
        (self.intercept)(watches, timeout).unwrap_or_else(|| self.inner.poll(watches, timeout))
    }
}

impl Listener for Tap<Box<dyn Listener>> {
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

impl Stream for Tap<Box<dyn Stream>> {
    fn send(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        let Some(other) = (self.rewrite)(&parts[0]) else { return self.inner.send(parts) };
        let mut rest = &other[..];
        while !rest.is_empty() {
            rest = &rest[self.inner.send(&[IoSlice::new(rest)])?..];
        }
        Ok(parts[0].len())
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
