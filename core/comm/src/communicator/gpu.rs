//! A communicator's calls that take streams, and groups over several communicators. The engine orders them, and the
//! calling thread polls it.

use ringlab_base::Result;
use ringlab_engine::{DataPath, Driver, GpuBytes, Group, Launcher, Operation, Part, Progress, Registration, Spec};
use ringlab_net::Lifetime;

use super::{Communicator, in_one_order};
use crate::wait::block_on;

impl Communicator {
    /// Runs a group of operations as NCCL's C API would, on whichever memory its buffers are.
    ///
    /// On ordinary host memory, and on pinned memory with no stream, it waits for the stream and is then [`Self::run`].
    /// Otherwise it returns once the group is on the stream; see [`Member::enqueue`](ringlab_engine::Member::enqueue). An
    /// error that comes later shows in [`Self::status`] before the stream goes on.
    ///
    /// # Safety
    /// As for `Member::enqueue`, if the buffers are not ordinary host memory.
    #[inline]
    pub unsafe fn launch(&self, operations: &[Operation<'_>], stream: usize) -> Result<()> {
        self.shared.wait();
        // SAFETY: the contracts are the same.
        self.give(unsafe { self.shared.launch(operations, stream) })
    }

    /// As [`Self::launch`], in the background. The group is on the stream once [`Self::status`] says that nothing is in
    /// progress. A group on GPU buffers waits for earlier background work, and is refused before init has ended.
    ///
    /// # Safety
    /// As for `launch`.
    pub unsafe fn start_launch(&self, operations: Vec<Operation<'static>>, stream: usize) -> Result<()> {
        // SAFETY: the contracts are the same.
        self.give(unsafe { self.shared.submit(operations, stream) })
    }

    /// As [`Self::launch`] on several communicators, in rotation, so that one thread can drive several ranks.
    ///
    /// # Safety
    /// As for `launch`, for each group with its stream.
    pub unsafe fn launch_together(groups: &[(&Self, &[Operation<'_>], usize)]) -> Result<()> {
        let groups = in_one_order(groups, |group| group.0)?;
        groups.iter().try_for_each(|group| group.0.shared.check_process())?;
        let parts = groups.iter().map(|(communicator, operations, stream)| Part {
            driver: communicator.driver(),
            operations,
            streams: std::slice::from_ref(stream),
        });
        // SAFETY: the contracts are the same.
        let result = unsafe { block_on(ringlab_engine::launch(&parts.collect::<Vec<_>>())) };
        result.inspect_err(|_| groups.iter().for_each(|group| drop(group.0.status())))
    }

    /// Runs a group, with the communicator of each of its [keys](Group::keys). See [`Group::run`].
    ///
    /// # Safety
    /// As for [`Self::launch`], for each operation with its stream.
    pub unsafe fn run_group(group: &mut Group, communicators: &[&Self]) -> Result<Progress> {
        communicators.iter().try_for_each(|communicator| communicator.shared.check_process())?;
        let drivers: Vec<_> = communicators.iter().map(|communicator| communicator.driver()).collect();
        // SAFETY: the contracts are the same.
        block_on(unsafe { group.run(&drivers) }).inspect_err(|_| communicators.iter().for_each(|it| drop(it.status())))
    }

    /// Launches an all-reduce, and waits until this rank's `bias` has been reduced into the result too.
    ///
    /// # Safety
    /// As for [`Self::launch`] with [`Buffers::raw`](ringlab_engine::Buffers::raw), and `bias` is null or as long as the
    /// output.
    pub unsafe fn all_reduce_with_bias(
        &self,
        spec: Spec,
        input: *const u8,
        output: *mut u8,
        bias: *const u8,
        stream: usize,
    ) -> Result<()> {
        self.shared.check_process()?;
        self.shared.wait();
        // SAFETY: the contracts are the same.
        self.give(block_on(unsafe {
            ringlab_engine::all_reduce_with_bias(self.driver(), spec, input, output, bias, stream)
        }))
    }

    /// See [`Launcher::last_placement`]. There is none before init has succeeded.
    pub fn last_placement(&self) -> Option<(DataPath, bool)> {
        self.shared.launcher.get().map(Launcher::last_placement)
    }

    /// The device memory that the communicator holds now.
    pub fn gpu_bytes(&self) -> GpuBytes {
        self.shared.launcher.get().map(Launcher::gpu_bytes).unwrap_or_default()
    }

    /// Frees what calls on GPU buffers use, until the next such call.
    ///
    /// Every rank calls it after a barrier, and makes no other call before the next barrier.
    pub fn release_gpu_memory(&self) -> Result<()> {
        self.wait()?;
        block_on(self.launcher()?.release_gpu_memory(self.driver()))
    }

    /// See [`Member::register`](ringlab_engine::Member::register).
    ///
    /// # Safety
    /// As there.
    pub unsafe fn register(
        &self,
        address: *const u8,
        bytes: usize,
        lifetime: Lifetime,
    ) -> Result<Option<Registration>> {
        // SAFETY: the contracts are the same.
        self.give(
            self.launcher().and_then(|it| block_on(unsafe { it.register(self.driver(), address, bytes, lifetime) })),
        )
    }

    /// The launcher, once init has ended. The error says why there is none.
    fn launcher(&self) -> Result<&Launcher> {
        self.shared.check_process()?;
        self.shared.wait();
        self.shared
            .launcher
            .get()
            .ok_or_else(|| self.shared.check().err().unwrap_or_else(ringlab_control::AbortFlag::error))
    }
}
