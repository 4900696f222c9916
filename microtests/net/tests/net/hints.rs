//! What the provider is told about traffic, and the device handle of a provider with offload.

use std::sync::Arc;

use ringlab_fake_net::FakeNet;
use ringlab_fifo::Protocol;
use ringlab_net::seam::{Attributes, Load};
use ringlab_net::{Config, Path, Setup, Traffic, Transport};
use ringlab_schedule::{Algorithm, Collective};
use rstest::rstest;

use crate::proxy::connect;
use crate::support::{RECEIVER, SENDER, World, machine};

const UNKNOWN: Load =
    Load { max_concurrent_peers: -1, min_concurrent_peers: -1, max_flows_per_peer: -1, min_flows_per_peer: -1 };

fn open(world: &World, rank: usize) -> (Transport, Arc<FakeNet>) {
    let (fake, config) = (Arc::new(FakeNet::new(world.process(rank))), Config::default());
    (Transport::open(&world.os[rank].context(), &[fake.clone() as _], config).unwrap(), fake)
}

fn load(min: i32, max: i32) -> Load {
    Load { max_concurrent_peers: max, min_concurrent_peers: min, max_flows_per_peer: 1, min_flows_per_peer: 1 }
}

#[rstest]
#[case(Some(3), false, 3, u32::MAX)]
#[case(Some(5), false, 4, u32::MAX)]
#[case(None, false, 4, u32::MAX)]
#[case(Some(7), true, 7, 0x7c0)]
#[case(Some(9), true, 8, 0x7c0)]
fn every_attempt_to_connect_comes_with_hints(
    #[case] ranks: Option<usize>,
    #[case] is_p2p: bool,
    #[case] peers: i32,
    #[case] op: u32,
) {
    let world = World::prompt(|_| {});
    let [sender, receiver] = [SENDER, RECEIVER].map(|rank| open(&world, rank));
    let mut setup = Setup::new(0, 1, Protocol::Simple, 8);
    (setup.is_p2p, setup.ranks) = (is_p2p, ranks);
    let (mut accepting, handle) = receiver.0.listen(&setup).unwrap();
    let calls = world.calls_during(RECEIVER, || (0..2).for_each(|_| assert!(accepting.poll().unwrap().is_none())));
    assert_eq!(calls, ["net.setNetAttr", "net.accept", "net.setNetAttr", "net.accept"]);
    sender.0.connect(&setup, handle).unwrap().poll().unwrap();
    let expected = Attributes { send: load(1, peers), recv: load(1, peers), op, algo: u32::MAX, proto: u32::MAX };
    assert_eq!([sender.1.hints(), receiver.1.hints()], [expected; 2]);
}

#[test]
fn an_operation_is_one_bit_of_ncclfunc() {
    let (transport, fake) = open(&World::new(0), 0);
    let bit = |collective| {
        transport.hint(&Traffic::new(collective, 1, 1));
        (fake.hints().op.count_ones(), fake.hints().op.trailing_zeros())
    };
    assert_eq!(Collective::ALL.map(bit), [4, 2, 3, 0, 1, 8, 10, 9, 5].map(|bit| (1, bit)));
}

#[rstest]
#[case(Some(Algorithm::Tree), Protocol::Ll, 1, 1)]
#[case(Some(Algorithm::Ring), Protocol::Ll128, 2, 2)]
#[case(Some(Algorithm::Direct), Protocol::Simple, u32::MAX, 4)]
#[case(None, Protocol::Simple, u32::MAX, 4)]
fn a_transfer_changes_only_what_it_knows(
    #[case] algorithm: Option<Algorithm>,
    #[case] protocol: Protocol,
    #[case] algo: u32,
    #[case] proto: u32,
) {
    let (transport, fake) = open(&World::new(0), 0);
    let mut traffic = Traffic::new(Collective::AllReduce, 3, 0);
    traffic.method = Some((algorithm, protocol));
    transport.hint(&traffic);
    assert_eq!(fake.hints(), Attributes { send: load(3, 3), recv: UNKNOWN, op: 16, algo, proto });
    transport.hint(&Traffic::new(Collective::SendRecv, 0, 2));
    assert_eq!(fake.hints(), Attributes { send: load(3, 3), recv: load(2, 2), op: 32, algo, proto });
}

#[rstest]
#[case(true, 2, &[Path::Hints])]
#[case(false, 0, &[])]
fn only_news_is_passed_on_and_a_failure_is_ignored(#[case] takes: bool, #[case] calls: u64, #[case] paths: &[Path]) {
    let world = World::prompt(|traits| traits.hints = takes);
    let (transport, _) = open(world.fault("net.setNetAttr=error"), 0);
    [1, 1, 2, 2].into_iter().for_each(|peers| transport.hint(&Traffic::new(Collective::Gather, peers, 1)));
    assert_eq!((world.count(0, "net.setNetAttr"), &transport.paths()[..]), (calls, paths));
}

#[rstest]
fn only_a_receiver_with_unpack_gets_a_device_handle_and_keeps_it_across_retries(#[values(true, false)] unpack: bool) {
    let world = World::on(machine(|machine| machine.network.net.unpack = unpack), 0);
    let pair = connect(&world).unwrap();
    assert!(world.count(RECEIVER, "net.accept") > 1);
    assert_eq!([SENDER, RECEIVER].map(|rank| world.count(rank, "net.getDeviceMr")), [0, unpack.into()]);
    assert_eq!(pair.transports.each_ref().map(|own| own.paths().contains(&Path::Offload)), [false, unpack]);
    drop(pair);
    world.lab.assert_clean();
}

#[test]
fn a_registration_that_cannot_be_given_to_the_device_fails_the_connection_and_is_released() {
    let world = World::prompt(|traits| traits.unpack = true);
    let error = crate::support::failure(connect(world.fault("net.getDeviceMr=error")));
    assert_eq!(error.to_string(), "rank 1: net.getDeviceMr: net.getDeviceMr failed with an injected fault");
    world.lab.assert_clean();
}

#[test]
fn paths_have_the_names_of_their_table() {
    assert!(Path::ALL.iter().all(|(name, path)| path.to_string() == *name));
}

/// The log then explains a plugin that crashes in the call.
#[test]
fn the_first_hint_is_logged_before_the_plugin_gets_it() {
    let world = World::prompt(|_| {});
    let ((transport, _), os) = (open(&world, SENDER), world.os[SENDER].clone());
    let (report, seen) = std::sync::mpsc::channel();
    world.lab.on_call(move |_, call| _ = report.send((call, os.diagnostics().contains("path taken: hints"))));
    transport.hint(&Traffic::new(Collective::Gather, 1, 1));
    world.lab.on_call(|_, _| {});
    assert_eq!(seen.iter().collect::<Vec<_>>(), [("net.setNetAttr", true)]);
}
