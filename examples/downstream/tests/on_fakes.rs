//! The crate's code on a simulated cluster, on a fake GPU, and on a real one if there is any.

use downstream::{allocate_batch, mean_loss};
use ringlab_base::Context;
use ringlab_base::os::Os;
use ringlab_fake_base::FakeOs;
use ringlab_fake_cluster::{Machine, Outcome, Report, Scenario, Simulation, parse_fault};
use ringlab_fake_machine::Lab;
use ringlab_gpu::{DeviceIndex, Gpu};
use ringlab_testkit::{KnownBug, need, require};

/// Four ranks on two nodes, whose losses are their numbers.
fn average(faults: &[&str], seed: u64) -> Report {
    let cluster = Scenario::new(Machine::default().with_gpus(2), 2);
    let scenario = faults.iter().fold(cluster, |scenario, fault| scenario.fault(parse_fault(fault).unwrap()));
    let simulation = Simulation::new(&scenario, seed).with_program(async |member, _| {
        let loss = member.rank() as f32;
        assert_eq!(mean_loss(member, loss).await?, 1.5);
        Ok(())
    });
    simulation.run().unwrap()
}

/// The batch that 64 samples of 1 GiB end up as, on a card of 24 GiB.
fn batch(faults: &[&str]) -> usize {
    let lab = Lab::new(Machine::load("radeon").unwrap(), 0);
    faults.iter().for_each(|fault| lab.plan(parse_fault(fault).unwrap()));
    let process = lab.spawn(0);
    let context = FakeOs::new(&process).context();
    let gpu = Gpu::new(&context, ringlab_fake_rocmwrap::runtime(&process, &context), DeviceIndex(0)).unwrap();
    let samples = allocate_batch(&gpu, 64, 1 << 30).map_or(0, |(samples, _)| samples);
    drop(gpu);
    // No leak, no misuse, and every fault has fired.
    lab.assert_clean();
    samples
}

#[test]
fn the_mean_is_right_in_any_interleaving() {
    (0..3).for_each(|seed| assert_eq!(average(&[], seed).outcome, Outcome::Correct));
}

#[test]
fn a_rank_that_dies_is_named_by_the_others() {
    let report = average(&["net.isend@3#1=crash"], 0);
    assert_eq!((report.outcome, report.errors.len()), (Outcome::CleanError, 3));
    assert!(report.errors.iter().all(|error| error.message.contains("rank 3")));
}

#[test]
fn a_batch_shrinks_until_it_fits() {
    assert_eq!([batch(&[]), batch(&["hipMalloc#3=error:hipErrorOutOfMemory"])], [16, 8]);
}

/// A pin: only a full GPU should shrink the batch, and any other failure should be passed on.
#[test]
fn known_bug_a_broken_gpu_is_taken_for_a_full_one() {
    KnownBug { ticket: "TRAIN-7", today: 8, right: 0 }.pin(batch(&["hipMalloc#3=error:hipErrorIllegalAddress"]));
}

#[test]
fn a_small_batch_fits_a_real_gpu() {
    require!(need::device("/dev/kfd"));
    let context = Context::new(Os::real());
    let gpu = Gpu::new(&context, ringlab_comm::load_gpu_runtime(&context).unwrap(), DeviceIndex(0)).unwrap();
    assert_eq!(allocate_batch(&gpu, 4, 1024).unwrap().0, 4);
}
