//! A listening socket.

use std::io;

use ringlab_base::os::{Address, Descriptor, Listener, Stream};

use super::Kernel;
use super::stream::FakeStream;
use crate::calls;
use crate::handle::{Handle, errno};

pub(super) struct FakeListener {
    pub(super) kernel: Kernel,
    pub(super) handle: Handle,
    pub(super) descriptor: Descriptor,
    pub(super) address: Address,
}

impl Listener for FakeListener {
    fn address(&self) -> Address {
        self.address.clone()
    }

    fn accept(&mut self) -> io::Result<Box<dyn Stream>> {
        let Kernel { process, network, .. } = &self.kernel;
        self.kernel.enter(&calls::ACCEPT)?;
        let accepted = network.lock().accept(process, self.descriptor).ok_or_else(|| errno(libc::EAGAIN))?;
        // One wake-up may have covered several connections, so the process runs again to accept the others.
        self.kernel.retry_soon();
        Ok(Box::new(FakeStream::new(self.kernel.clone(), Handle::new(process, "socket", &calls::CLOSE), accepted)))
    }

    fn descriptor(&self) -> Descriptor {
        self.descriptor
    }
}

impl Drop for FakeListener {
    fn drop(&mut self) {
        if self.handle.release() {
            self.kernel.network.lock().close(&self.kernel.process, self.descriptor);
        }
    }
}
