//! What the fake plugin objects to in a send of GPU memory.

use ringlab_contracts::net::Pair;
use ringlab_fake_machine::HdpRegister;
use ringlab_net::seam::{Buffer, Completion, MemoryKind, Part};
use rstest::rstest;

use super::{Fixture, each_gpu, world};
use crate::support::{SENDER, Via};

const STALE: &str =
    "net.isend: the NIC would read stale data, as the GPU's HDP was not flushed after the buffer was written";
const CHANGED: &str = "net.isend: the send buffer changed before the request was done";

/// The letters are steps: the GPU writes (`w`), the host flushes the HDP (`f`), a send starts (`s`) and it ends (`t`).
#[rstest]
#[case("gfx908", "wfst wfst st", None)]
#[case("gfx908", "ws", Some(STALE))]
#[case("gfx908", "wfsft ws", Some(STALE))]
#[case("gfx942", "wst wst", None)]
#[case("gfx942", "wswt", Some(CHANGED))]
fn a_send_needs_its_data_flushed_and_left_alone(#[case] name: &str, #[case] steps: &str, #[case] breach: Option<&str>) {
    let world = world(|machine| each_gpu(machine, |gpu| gpu.architecture = name.into()));
    let (rank, mut pair) = (Fixture::new(&world).sender, world.with_subject(Via::Fake, Pair::connect));
    let (comm, buffer) = (&mut pair.sender.comm, Buffer { address: rank.at(0).0 as usize, bytes: 8 });
    // SAFETY: the fake checks every handle and address, and its register is plain memory.
    unsafe {
        let (part, mut request) =
            (Part { buffer, tag: 0, mr: comm.register(buffer, MemoryKind::Device).unwrap() }, None);
        for (position, step) in steps.bytes().enumerate() {
            match step {
                b'w' => rank.fake.poke(rank.at(0), &position.to_ne_bytes()),
                b'f' => HdpRegister::of(world.process(SENDER), 0).as_ptr().write(1),
                b's' => request = comm.isend(part, Completion::Required).ok().flatten(),
                b't' => assert!(comm.test(request.unwrap(), None).unwrap_or(true)),
                _ => {}
            }
        }
    }
    assert_eq!(world.misuses(), Vec::from_iter(breach));
}
