//! Flushing, the flush flag, the host data path and GDRCOPY.

use std::sync::mpsc;

use ringlab_fake_gpu::Kind;
use ringlab_fake_machine::{HdpRegister, Machine};
use ringlab_net::Path;
use rstest::rstest;

use super::{Fixture, TAG, data, each_gpu, world};
use crate::support::{RECEIVER, SENDER, World, failure};

type Settings = &'static [(&'static str, &'static str)];

const FLAG: (&str, &str) = ("RCCL_IB_GDR_FLUSH_FLAG", "1");
const GDRCOPY: (&str, &str) = ("NCCL_GDRCOPY_ENABLE", "1");
const READ: (&str, &str) = ("NCCL_GDRCOPY_FLUSH_ENABLE", "1");
const FORCE: (&str, &str) = ("NCCL_NET_FORCE_FLUSH", "1");
const NO_GDR: (&str, &str) = ("NCCL_NET_GDR_LEVEL", "LOC");
const HDP: (&str, &str) = ("RCCL_NET_HDP_FLUSH", "1");

fn with(settings: Settings, change: impl FnOnce(&mut Machine)) -> World {
    let world = world(change);
    settings.iter().for_each(|(name, value)| _ = world.set(name, value));
    world
}

fn plain(_: &mut Machine) {}

fn coherent(machine: &mut Machine) {
    each_gpu(machine, |gpu| gpu.needs_flush = false);
}

fn architecture(machine: &mut Machine, name: &str) {
    each_gpu(machine, |gpu| gpu.architecture = name.into());
}

#[rstest]
#[case::needed(&[], plain, "iflush")]
#[case::not_needed(&[], coherent, "no flush")]
#[case::forced_by_the_user(&[FORCE], coherent, "iflush")]
#[case::forced_by_the_plugin(&[], |m: &mut Machine| (_, m.network.net.force_flush) = (coherent(m), true), "iflush")]
#[case::never_without_gdr(&[FORCE, NO_GDR, FLAG], plain, "no flush")]
#[case::read(&[GDRCOPY, READ], plain, "a GDRCOPY read")]
#[case::read_is_opt_in(&[GDRCOPY], plain, "iflush")]
#[case::read_needs_gdrcopy(&[READ], plain, "iflush")]
#[case::read_needs_a_mapping(&[GDRCOPY, READ], |m: &mut Machine| m.software.gdrcopy = false, "iflush")]
#[case::read_beats_the_flag(&[GDRCOPY, READ, FLAG], plain, "a GDRCOPY read")]
#[case::flag(&[FLAG], plain, "the flush flag")]
#[case::flag_on_gfx950(&[FLAG], |m: &mut Machine| architecture(m, "gfx950"), "the flush flag")]
#[case::flag_not_on_gfx90a(&[FLAG], |m: &mut Machine| architecture(m, "gfx90a"), "iflush")]
#[case::flag_not_on_gfx1250(&[FLAG], |m: &mut Machine| architecture(m, "gfx1250"), "iflush")]
#[case::flag_needs_the_plugin(&[FLAG], |m: &mut Machine| m.network.net.flush_flag = false, "iflush")]
fn the_first_method_that_applies_flushes_each_step_that_is_not_empty(
    #[case] settings: Settings,
    #[case] change: fn(&mut Machine),
    #[case] method: &str,
) {
    let world = with(settings, change);
    let fixture = Fixture::new(&world);
    fixture.exercise();
    assert!(world.logged(RECEIVER, &format!(" and {method}")), "{:?}", world.log(RECEIVER));
    let paths = [Path::ProviderFlush, Path::GdrcopyFlush, Path::FlushFlag].map(|path| fixture.receiver.took(path));
    assert_eq!(paths, ["iflush", "a GDRCOPY read", "the flush flag"].map(|own| own == method));
    assert_eq!(world.count(RECEIVER, "net.iflush"), if method == "iflush" { 2 } else { 0 });
    fixture.finish();
}

#[test]
fn a_step_is_shown_only_when_its_flush_is_done() {
    let late = (0..8).filter(|&seed| {
        let slow = |machine: &mut Machine| {
            crate::support::prompt(&mut machine.network.net);
            machine.network.net.latency_us_max = 1000;
        };
        let world = World::on(crate::support::machine(slow), seed);
        let fixture = Fixture::new(&world);
        let (mut sending, mut receiving) = fixture.connect(false).unwrap();
        fixture.sender.send(&mut *sending, &[8]).and(fixture.receiver.receive(&mut *receiving, &[8])).unwrap();
        fixture.sender.fake.settle();
        let flushing =
            || sending.progress().and(receiving.progress()).map(|_| world.lab.calls(RECEIVER).remove("net.iflush"));
        world.until(flushing).unwrap();
        fixture.receiver.fake.settle();
        let is_late = !fixture.receiver.stream.is_idle().unwrap();
        fixture.run(&mut (sending, receiving)).unwrap();
        assert_eq!(fixture.receiver.holds(8), data(8));
        is_late
    });
    assert!((1..8).contains(&late.count()), "the seeds must show flushes that end at once and that end later");
}

#[rstest]
fn without_its_wait_for_the_flag_a_stream_reads_stale_data(#[values(true, false)] waits: bool) {
    let world = with(&[FLAG], plain);
    let fixture = Fixture::new(&world);
    let mut ports = fixture.connect(false).unwrap();
    fixture.sender.send(&mut *ports.0, &[8]).unwrap();
    let mut access = ports.1.plan(TAG, 8, None).unwrap();
    access.waits[1] = access.waits[1].filter(|_| waits);
    fixture.receiver.enqueue(access, fixture.receiver.at(0), access.address, 8).unwrap();
    fixture.run(&mut ports).unwrap();
    assert_eq!(fixture.receiver.holds(8) == data(8), waits);
}

#[rstest]
fn an_empty_step_has_no_flag(#[values(1, 8)] max_recvs: u8) {
    let world = with(&[FLAG], |machine| machine.network.net.recvs_per_request = max_recvs);
    let fixture = Fixture::new(&world);
    let mut ports = fixture.connect(false).unwrap();
    let [_, accesses] = fixture.transfer(&mut ports, &[4, 0, 4, 0]).unwrap();
    assert_eq!(
        accesses.iter().map(|access| access.waits[1].map(|mark| mark.value)).collect::<Vec<_>>(),
        [Some(1), None, Some(3), None]
    );
    assert_eq!(fixture.receiver.fake.peek(accesses[0].waits[1].unwrap().word.address, 8), 3u64.to_ne_bytes());
}

#[test]
fn a_step_that_needs_no_flush_has_no_flag() {
    let world = with(&[FLAG], coherent);
    let fixture = Fixture::new(&world);
    let [_, accesses] = fixture.transfer(&mut fixture.connect(false).unwrap(), &[4]).unwrap();
    assert_eq!((accesses[0].waits[1], fixture.receiver.took(Path::FlushFlag)), (None, false));
}

#[rstest]
#[case("hipExtMallocWithFlags", 4)]
#[case("net.regMr", 3)]
fn a_flag_that_cannot_be_had_leaves_no_state_and_ordinary_flushing(#[case] call: &str, #[case] nth: u64) {
    let world = with(&[FLAG], plain);
    let fixture = Fixture::new(&world);
    let mut ports = fixture.fail(RECEIVER, call, nth).connect(false).unwrap();
    let held = |rank| world.lab.leaks().iter().filter(|leak| leak.rank == rank).count();
    assert_eq!(held(RECEIVER), held(SENDER));
    let [_, accesses] = fixture.transfer(&mut ports, &[4]).unwrap();
    assert_eq!((accesses[0].waits[1], world.count(RECEIVER, "net.iflush")), (None, 1));
    assert!(world.logged(RECEIVER, "NET: flushing in the ordinary way: "));
    drop(ports);
    fixture.finish();
}

#[rstest]
#[case("gfx908", &[], [true, false])]
#[case("gfx1100", &[HDP], [true, true])]
#[case("gfx908", &[HDP, NO_GDR], [false, false])]
#[case("gfx90a", &[], [false, false])]
#[case("gfx942", &[HDP], [false, true])]
#[case("gfx942", &[HDP, GDRCOPY, READ], [false, true])]
#[case("gfx942", &[HDP, FLAG], [false, false])]
#[case("gfx950", &[], [false, false])]
#[case("gfx1250", &[], [false, false])]
fn the_host_data_path_is_flushed_by_old_senders_and_on_request(
    #[case] name: &str,
    #[case] settings: Settings,
    #[case] expected: [bool; 2],
) {
    let world = with(settings, |machine| architecture(machine, name));
    let fixture = Fixture::new(&world);
    fixture.exercise();
    for (rank, expected) in [&fixture.sender, &fixture.receiver].into_iter().zip(expected) {
        let flushes = HdpRegister::of(rank.fake.process(), 0).flushes();
        assert_eq!((flushes > 0, rank.took(Path::HdpFlush)), (expected, expected));
    }
}

#[test]
fn a_sender_flushes_the_host_data_path_once_for_each_new_count() {
    let world = with(&[], |machine| architecture(machine, "gfx908"));
    let fixture = Fixture::new(&world);
    let (mut sending, _receiving) = fixture.connect(false).unwrap();
    let flushes = [0, 1, 0, 2].map(|steps| {
        fixture.sender.send(&mut *sending, &vec![1; steps]).unwrap();
        fixture.sender.fake.settle();
        sending.progress().unwrap();
        HdpRegister::of(world.process(SENDER), 0).flushes()
    });
    assert_eq!(flushes, [0, 1, 1, 2]);
}

#[rstest]
#[case(&[HDP], "net.iflush")]
#[case(&[HDP, GDRCOPY, READ], "gdrcopy.read")]
fn a_receiver_flushes_the_host_data_path_before_its_own_flush(#[case] settings: Settings, #[case] call: &'static str) {
    let world = with(settings, plain);
    let (register, (report, seen)) = (HdpRegister::of(world.process(RECEIVER), 0), mpsc::channel());
    world.lab.on_call(move |_, made| {
        if made == call {
            report.send(register.flushes()).unwrap();
        }
    });
    Fixture::new(&world).exercise();
    assert_eq!(seen.try_iter().collect::<Vec<_>>(), [1, 2]);
}

#[test]
fn the_log_names_the_paths_in_the_order_in_which_a_step_takes_them() {
    let world = with(&[HDP], plain);
    Fixture::new(&world).exercise();
    let log = world.log(RECEIVER);
    let paths: Vec<_> = log.iter().filter_map(|line| line.strip_prefix("INFO NET path taken: ")).collect();
    assert_eq!(paths.join(" "), "hints peer-memory gdr dedicated-slots grouped-receive hdp-flush provider-flush");
}

#[rstest]
fn a_gpu_whose_flush_register_cannot_be_had_gets_no_connection(#[values(SENDER, RECEIVER)] rank: usize) {
    let world = with(&[HDP], |machine| architecture(machine, "gfx908"));
    let fixture = Fixture::new(&world);
    let error = failure(fixture.fail_next(rank, "hipGetDevicePropertiesR0600").connect(false));
    assert!(error.rank() == Some(rank) && error.cause().starts_with("hipGetDevicePropertiesR0600 failed"), "{error}");
}

#[test]
fn a_read_that_fails_flushes_nothing_and_is_the_ports_error() {
    let world = with(&[GDRCOPY, READ], plain);
    let fixture = Fixture::new(&world);
    let mut ports = fixture.connect(false).unwrap();
    let error = fixture.fail_next(RECEIVER, "gdrcopy.read").transfer(&mut ports, &[8]).unwrap_err();
    assert_eq!((error.operation(), fixture.receiver.took(Path::GdrcopyFlush)), (Some("flushing"), false));
}

#[test]
fn a_receive_whose_flag_is_refused_is_not_posted() {
    let world = with(&[FLAG], plain);
    let fixture = Fixture::new(&world);
    let (_sending, mut receiving) = fixture.connect(false).unwrap();
    receiving.plan(TAG, 8, None).unwrap();
    fixture.fail_next(RECEIVER, "net.irecv");
    assert_eq!(world.calls_during(RECEIVER, || assert!(receiving.progress().is_err())), ["net.irecv"]);
}

#[test]
fn a_flush_names_the_message_and_not_its_slot() {
    let world = with(&[], plain);
    let fixture = Fixture::new(&world);
    let [_, accesses] = fixture.transfer(&mut fixture.connect(false).unwrap(), &[7]).unwrap();
    let flushed = ringlab_fake_net::last_flush(world.process(RECEIVER)).unwrap();
    assert_eq!((flushed.address as u64, flushed.bytes), (accesses[0].address.0, 7));
}

#[test]
fn any_test_of_a_receive_or_of_its_flush_that_fails_is_the_ports_error() {
    let transfer = |world: &World| {
        let fixture = Fixture::new(world);
        fixture.transfer(&mut fixture.connect(false).unwrap(), &[1; 3]).map(drop)
    };
    let rehearsal = with(&[], plain);
    transfer(&rehearsal).unwrap();
    for nth in 1..=rehearsal.count(RECEIVER, "net.test") {
        let error = failure(transfer(with(&[], plain).fault(&format!("net.test@1#{nth}=error"))));
        assert_eq!((error.rank(), error.operation()), (Some(RECEIVER), Some("net.test")));
    }
}

#[rstest]
#[case(&[], true, Kind::Signal)]
#[case(&[GDRCOPY], true, Kind::CpuMapped)]
#[case(&[GDRCOPY], false, Kind::Signal)]
#[case(&[GDRCOPY, ("NCCL_GDRCOPY_SYNC_ENABLE", "0")], true, Kind::Signal)]
fn with_gdrcopy_a_stream_waits_on_gpu_memory(#[case] settings: Settings, #[case] can_map: bool, #[case] kind: Kind) {
    let world = with(settings, |machine| machine.software.gdrcopy = can_map);
    let fixture = Fixture::new(&world);
    let mut ports = fixture.connect(false).unwrap();
    for (rank, accesses) in
        [&fixture.sender, &fixture.receiver].into_iter().zip(fixture.transfer(&mut ports, &[1; 9]).unwrap())
    {
        assert_eq!(rank.fake.allocation_at(accesses[8].waits[0].unwrap().word.address).unwrap().kind, kind);
        assert_eq!(rank.took(Path::GdrcopySync), kind == Kind::CpuMapped);
    }
    drop(ports);
    fixture.finish();
}

#[rstest]
fn each_flush_names_its_own_step_whether_staged_or_in_place(#[values(true, false)] is_registered: bool) {
    let world = with(&[], plain);
    let fixture = Fixture::new(&world);
    let _registration = is_registered.then(|| fixture.receiver.register_all());
    let [_, accesses] = fixture.transfer(&mut fixture.connect(true).unwrap(), &[5, 6, 7]).unwrap();
    let flushed = ringlab_fake_net::last_flush(world.process(RECEIVER)).unwrap();
    assert_eq!((flushed.address as u64, flushed.bytes), (accesses[2].address.0, 7));
}
