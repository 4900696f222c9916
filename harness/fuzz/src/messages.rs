//! Fuzzes the messages that ranks send to the bootstrap root and to each other.
//!
//! Nothing is parsed before its sender has authenticated, so the input is inserted among a real rank's own messages.
//! Its first byte picks the rank, its second the send that it goes before, and the rest is the body of a message.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ringlab_base::Context;
use ringlab_base::os::{Address, Descriptor, Interface, Listener, Segment, Sockets, Stream, Watch};
use ringlab_comm::polled::{self, Member};
use ringlab_comm::{AbortFlag, Buffers, Collective, DataType, Operation, Platform, Result, Spec, UniqueId};
use ringlab_fake_base::{Executor, FakeOs, Stop};
use ringlab_fake_machine::{Lab, Machine};
use ringlab_fake_net::FakeNet;

use crate::Target;

/// Each rank's node. Data goes through the fake plugin or shared memory, so sockets carry only messages.
const NODES: [usize; 3] = [0, 0, 1];

/// Bootstrap and control messages. Whatever a message holds, no rank may panic, hang, leak or get wrong data.
pub const MESSAGES: Target = Target {
    check: |input| {
        if let [rank, turn, body @ ..] = input {
            let frame = [&(body.len() as u32).to_le_bytes(), body].concat();
            run(usize::from(*rank) % NODES.len(), Tap { extra: Some((usize::from(*turn), frame)), sent: Vec::new() });
        }
    },
    samples: || {
        let of_rank = |rank: u8| {
            let sent = run(rank.into(), Tap::default()).into_iter().zip(0..=u8::MAX);
            sent.filter_map(move |(frame, turn)| {
                let (length, body) = frame.split_first_chunk()?;
                (u32::from_le_bytes(*length) as usize == body.len()).then(|| [&[rank, turn], body].concat())
            })
        };
        (0..NODES.len() as u8).flat_map(of_rank).collect()
    },
};

/// The frames that one rank has sent, and the frame to insert.
#[derive(Default)]
struct Tap {
    sent: Vec<Vec<u8>>,
    extra: Option<(usize, Vec<u8>)>,
}

/// Runs a job, and gives all that the tapped rank sent.
fn run(tapped: usize, tap: Tap) -> Vec<Vec<u8>> {
    static MACHINE: std::sync::LazyLock<Arc<Machine>> =
        std::sync::LazyLock::new(|| Machine::default().with_gpus(1).into());
    let (lab, tap) = (Lab::new(MACHINE.clone(), 0), Arc::new(Mutex::new(tap)));
    let assemble = |(rank, node)| {
        let os = FakeOs::new(&lab.spawn(node));
        let mut seams = os.set_variable("RINGLAB_TIMEOUT", "2").set_variable("NCCL_BUFFSIZE", "512").os();
        if rank == tapped {
            seams.sockets = Arc::new(Tapped(seams.sockets, tap.clone()));
        }
        Platform::new(Context::new(seams)).with_net(Arc::new(FakeNet::new(os.process())))
    };
    let platforms: Vec<_> = NODES.into_iter().enumerate().map(assemble).collect();
    let (id, root) = polled::unique_id(&platforms[0]).expect("nothing has gone wrong yet");
    let mut executor = Executor::new(&lab);
    root.map(|root| executor.spawn(&lab.process(0), root.serve()));
    for (rank, platform) in platforms.into_iter().enumerate() {
        executor.spawn(&lab.process(rank), work(platform, id, rank));
    }
    assert_eq!(executor.run(), Stop::Finished);
    assert_eq!(lab.leaks(), []);
    std::mem::take(&mut tap.lock().sent)
}

/// An all-reduce, and then a deadlock, which triggers the messages that ranks send only after a failure.
async fn work(platform: Platform, id: UniqueId, rank: usize) -> Result<()> {
    let mut member = Member::init(&platform, &id, rank, NODES.len(), AbortFlag::new()).await?;
    let (mut data, spec) = ([1 << rank; 4], Spec::new(Collective::AllReduce, 4, DataType::U8));
    if member.run(&[Operation::collective(spec, Buffers::in_place(&mut data))]).await.is_ok() {
        assert_eq!(data, [0b111; 4]);
        let received = member.run(&[Operation::recv((rank + 1) % NODES.len(), DataType::U8, &mut data)]).await;
        assert!(received.is_err(), "nobody sends");
    }
    member.abort().await;
    Ok(())
}

struct Tapped<T>(T, Arc<Mutex<Tap>>);

impl Sockets for Tapped<Arc<dyn Sockets>> {
    fn interfaces(&self) -> io::Result<Vec<Interface>> {
        self.0.interfaces()
    }

    fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        self.0.resolve(host)
    }

    fn listen(&self, address: &Address) -> io::Result<Box<dyn Listener>> {
        Ok(Box::new(Tapped(self.0.listen(address)?, self.1.clone())))
    }

    fn connect(&self, address: &Address) -> io::Result<Box<dyn Stream>> {
        Ok(Box::new(Tapped(self.0.connect(address)?, self.1.clone())))
    }

    fn poll(&self, watches: &mut [Watch], timeout: Option<Duration>) -> io::Result<()> {
        self.0.poll(watches, timeout)
    }
}

impl Listener for Tapped<Box<dyn Listener>> {
    fn address(&self) -> Address {
        self.0.address()
    }

    fn accept(&mut self) -> io::Result<Box<dyn Stream>> {
        Ok(Box::new(Tapped(self.0.accept()?, self.1.clone())))
    }

    fn descriptor(&self) -> Descriptor {
        self.0.descriptor()
    }
}

impl Stream for Tapped<Box<dyn Stream>> {
    fn send(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        let Tap { sent, extra } = &mut *self.1.lock();
        if let Some((_, frame)) = extra.take_if(|(turn, _)| *turn == sent.len()) {
            let mut rest = &frame[..];
            while !rest.is_empty() {
                rest = &rest[self.0.send(&[IoSlice::new(rest)])?..];
            }
        }
        sent.push(parts.iter().flat_map(|part| part.iter().copied()).collect());
        self.0.send(parts)
    }

    fn send_with_segment(&mut self, bytes: &[u8], segment: &dyn Segment) -> io::Result<usize> {
        self.0.send_with_segment(bytes, segment)
    }

    fn recv(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.recv(buffer)
    }

    fn take_segment(&mut self) -> Option<Box<dyn Segment>> {
        self.0.take_segment()
    }

    fn descriptor(&self) -> Descriptor {
        self.0.descriptor()
    }
}
