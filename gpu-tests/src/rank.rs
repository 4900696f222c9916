//! The code that runs inside a rank.

use std::ffi::c_int;
use std::fs;
use std::time::Duration;

use ringlab_comm::{Collective, Platform, Spec};
use ringlab_gpu::{DeviceIndex, Gpu, OwnedStream};
use ringlab_workload::{Data, GpuBuffer, POISON};

use crate::job::RankMode;
use crate::nccl;
use crate::nccl::{Comm, Failure};
use crate::test_machine::variable;

/// The size of a rank's buffers until it asks for more.
const BUFFER_BYTES: usize = 1 << 20;

/// A rank's number, job size and GPU, which are known before it has a communicator.
#[non_exhaustive]
pub struct RankInfo {
    /// The rank's number.
    pub rank: usize,
    /// The number of ranks.
    pub ranks: usize,
    /// The rank's GPU.
    pub gpu: Gpu,
}

/// One rank of a communicator, with a stream and two buffers.
#[non_exhaustive]
pub struct Rank {
    /// The rank's number, job size and GPU.
    pub info: RankInfo,
    /// The communicator. It is destroyed when the test's body returns, unless the body has set this field to null.
    pub comm: Comm,
    /// A stream that does not synchronise with the default stream.
    pub stream: OwnedStream,
    /// The input of [`Self::call`].
    pub input: GpuBuffer,
    /// The output of [`Self::call`].
    pub output: GpuBuffer,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Id([u8; 128]);

impl RankInfo {
    fn new(platform: &Platform, rank: usize, ranks: usize) -> Self {
        let runtime = platform.gpu_runtime().unwrap();
        let device = DeviceIndex(rank % runtime.device_count().unwrap());
        Self { rank, ranks, gpu: Gpu::new(platform.context(), runtime, device).unwrap() }
    }

    pub(crate) fn of_process(ranks: usize) -> Self {
        Self::new(&Platform::real(), variable("RANK").and_then(|rank| rank.parse().ok()).unwrap(), ranks)
    }

    /// Publishes bytes to the other ranks through a file, so that the library under test is not involved.
    pub fn publish(&self, name: &str, bytes: &[u8]) {
        let draft = format!("{name}.{}", self.rank);
        fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, name)).unwrap();
    }

    /// Waits for the bytes that a rank publishes under `name`. The rank's time limit bounds the wait.
    pub fn wait_for(&self, name: &str) -> Vec<u8> {
        loop {
            match fs::read(name) {
                Ok(bytes) => return bytes,
                Err(_) => std::thread::sleep(Duration::from_millis(2)),
            }
        }
    }

    /// Returns once every rank has reached the barrier of this name.
    pub fn barrier(&self, name: &str) {
        self.publish(&format!("{name}-{}", self.rank), &[]);
        (0..self.ranks).for_each(|rank| drop(self.wait_for(&format!("{name}-{rank}"))));
    }
}

/// Runs `body` for each rank of this process.
#[allow(clippy::undocumented_unsafe_blocks, reason = "the arguments have the types that nccl.h gives")]
pub(crate) fn run_ranks(ranks: usize, mode: RankMode, body: &(impl Fn(&mut Rank) + Sync)) {
    let run_rank = |info: RankInfo, comm: Comm| {
        let [input, output] = [(); 2].map(|()| GpuBuffer::new(&info.gpu, BUFFER_BYTES).unwrap());
        let mut rank = Rank { stream: info.gpu.create_stream().unwrap(), info, comm, input, output };
        rank.info.barrier("start");
        body(&mut rank);
        unsafe { nccl!(ncclCommDestroy(rank.comm)) }.unwrap();
        if mode == RankMode::Threads {
            // Freeing the buffers would keep the other threads out of the driver until their streams had run.
            rank.info.barrier("end");
        }
    };
    if mode == RankMode::Processes {
        let (info, mut id, mut comm) = (RankInfo::of_process(ranks), Id([0; _]), Comm::default());
        if info.rank == 0 {
            unsafe { nccl!(ncclGetUniqueId(&raw mut id)) }.unwrap();
            info.publish("id", &id.0);
        }
        id.0.copy_from_slice(&info.wait_for("id"));
        unsafe { nccl!(ncclCommInitRank(&raw mut comm, ranks as c_int, id, info.rank as c_int)) }.unwrap();
        return run_rank(info, comm);
    }
    let (platform, mut comms) = (Platform::real(), vec![Comm::default(); ranks]);
    unsafe { nccl!(ncclCommInitAll(comms.as_mut_ptr(), ranks as c_int, std::ptr::null::<c_int>())) }.unwrap();
    // A panic aborts the process, because the other threads would wait for the one that panicked.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    std::thread::scope(|scope| {
        for (rank, comm) in comms.into_iter().enumerate() {
            let info = RankInfo::new(&platform, rank, ranks);
            scope.spawn(move || run_rank(info, comm));
        }
    });
}

impl Rank {
    /// Replaces both buffers.
    pub fn make_room(&mut self, bytes: usize) {
        [self.input, self.output] = [(); 2].map(|()| GpuBuffer::new(&self.info.gpu, bytes).unwrap());
    }

    /// Puts a call on the stream, from the input to the output. The buffers must be large enough.
    pub fn call(&self, spec: Spec) -> Result<(), Failure> {
        // SAFETY: a GPU refuses ranges past its memory, and freeing the buffers waits for the stream.
        unsafe { self.comm.call(spec, [self.input.address(), self.output.address()], self.stream.stream().raw) }
    }

    /// Fills the input for a call, and the output with poison.
    pub fn load(&mut self, spec: Spec) {
        let (data, rank) = (self.data(spec), self.info.rank);
        self.input.write(&self.stream, &data.input(rank)).unwrap();
        self.output.write(&self.stream, &vec![POISON; data.output_bytes(rank) + 1]).unwrap();
    }

    /// Asserts that the stream leaves a call's result in the output, and writes nothing past the result.
    #[track_caller]
    pub fn expect(&mut self, spec: Spec) {
        let (data, rank) = (self.data(spec), self.info.rank);
        let output = self.output.read(&self.stream, data.output_bytes(rank) + 1).unwrap();
        let (behind, output) = output.split_last().unwrap();
        assert_eq!((self.comm.status(), data.wrong(rank, output), *behind), (Ok(()), 0, POISON), "{spec:?}");
    }

    /// Makes a call and checks it.
    #[track_caller]
    pub fn check(&mut self, spec: Spec) {
        self.load(spec);
        self.call(spec).unwrap();
        self.expect(spec);
    }

    /// Makes a call in place and checks it. All-to-all and send-receive have no such form.
    #[track_caller]
    pub fn check_in_place(&mut self, spec: Spec) {
        assert!(!matches!(spec.collective, Collective::AllToAll | Collective::SendRecv));
        let (data, rank) = (self.data(spec), self.info.rank);
        let (input, output_bytes) = (data.input(rank), data.output_bytes(rank));
        // The smaller side is this rank's block of the larger.
        let offset = |own: usize, other: usize| if own < other { own * rank } else { 0 };
        let (input_at, output_at) = (offset(input.len(), output_bytes), offset(output_bytes, input.len()));
        self.output.write(&self.stream, &[vec![POISON; input_at], input].concat()).unwrap();
        let buffers = [input_at, output_at].map(|offset| self.output.address() + offset);
        // SAFETY: as in `call`.
        unsafe { self.comm.call(spec, buffers, self.stream.stream().raw) }.unwrap();
        let output = &self.output.read(&self.stream, output_at + output_bytes).unwrap()[output_at..];
        assert_eq!((self.comm.status(), data.wrong(rank, output)), (Ok(()), 0), "in place: {spec:?}");
    }

    fn data(&self, spec: Spec) -> Data {
        // The library reads float8 in the GPU's own format.
        let datatype = if self.info.gpu.info().has_fnuz_float8() { spec.datatype.in_fnuz() } else { spec.datatype };
        let mut data = Data { spec, ranks: self.info.ranks };
        data.spec.datatype = datatype;
        data
    }
}
