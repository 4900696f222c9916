//! The thread driver under shuttle's seeded scheduler, on a fake operating system. A failure prints its schedule.

#![allow(clippy::undocumented_unsafe_blocks, reason = "buffers outlive the work on them")]

use std::sync::{Arc, LazyLock};

use ringlab_comm::{Buffers, Collective, DataType, Operation, Progress, Reason, Spec};
use ringlab_fake_base::FakeOs;
use ringlab_fake_machine::{Lab, Machine};
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_gpu::{DeviceIndex, Gpu, Placement};
use ringlab_microtests_comm::{Communicator, Platform, set_lab, step};
use ringlab_test_ranks::cluster::small_machine;
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, MaxSteps, Runner, thread};

const SCHEDULES: usize = 40;

/// One process of a story.
struct Rank {
    communicator: Communicator,
    platform: Platform,
    rocm: FakeRocm,
}

/// Tells a story of `N` ranks of one host under many schedules, and checks that nothing leaked or was misused.
fn explore<const N: usize>(story: fn([Rank; N])) {
    static MACHINE: LazyLock<Arc<Machine>> = LazyLock::new(|| small_machine().into());
    let run = move || {
        let lab = Lab::new(MACHINE.clone(), 0);
        set_lab(&lab);
        let seams: [_; N] = std::array::from_fn(|_| {
            let os = FakeOs::new(&lab.spawn(0));
            os.set_variable("RINGLAB_GPU_MODE", "stream").set_variable("NCCL_BUFFSIZE", "512");
            os.set_variable("RINGLAB_TIMEOUT", "5");
            let rocm = FakeRocm::new(os.process(), &*os.os().environment);
            let for_platform = rocm.clone();
            (Platform::new(os.context()).with_gpu_runtime(move |context| for_platform.start(context)), rocm)
        });
        let (id, mut ranks) = (Communicator::unique_id(&seams[0].0).unwrap(), 0..N);
        story(seams.map(|(platform, rocm)| {
            let communicator = Communicator::start_init(&platform, &id, ranks.next().unwrap(), N).unwrap();
            Rank { communicator, platform, rocm }
        }));
        // The root's thread is nobody's to join.
        while !lab.leaks().is_empty() && step().as_secs() < 5 {}
        // A caller may close a socket just as the progress thread goes to sleep on it. That only ends the sleep.
        let misuses = lab.misuses().into_iter().map(|it| it.to_string()).filter(|it| !it.contains("polled descriptor"));
        assert_eq!((lab.leaks(), misuses.collect()), (vec![], Vec::<String>::new()));
    };
    let mut config = Config::new();
    (config.stack_size, config.max_steps) = (1 << 20, MaxSteps::FailAfter(200_000));
    Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), config.clone()).run(run);
    Runner::new(PctScheduler::new_from_seed(1, 3, SCHEDULES / 4), config).run(run);
}

/// A sum in place, of a buffer that the caller keeps until the sum has run.
fn sum(start: *mut u8, count: usize) -> Operation<'static> {
    Operation::collective(Spec::new(Collective::AllReduce, count, DataType::U8), unsafe { Buffers::raw(start, start) })
}

/// Has each rank tell its part on a thread of its own.
fn on_threads<const N: usize>(ranks: [Rank; N], part: fn(usize, Rank)) {
    let threads: Vec<_> =
        ranks.into_iter().zip(0..).map(|(own, rank)| thread::spawn(move || part(rank, own))).collect();
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

#[test]
fn background_and_foreground_calls_keep_their_order() {
    explore::<2>(|ranks| {
        on_threads(ranks, |rank, Rank { communicator, .. }| {
            let mut data = [rank as u8 + 1; 200];
            let start = data.as_mut_ptr();
            communicator.submit(vec![sum(start, 200)]);
            communicator.submit(vec![sum(start, 200)]);
            communicator.run(&[sum(start, 200)]).unwrap();
            communicator.submit(vec![sum(start, 200)]);
            while communicator.status().unwrap() == Progress::InProgress {
                step();
            }
            assert_eq!(data, [24; 200]);
            communicator.destroy().unwrap();
        });
    });
}

#[test]
fn an_abort_ends_every_call_wherever_it_falls() {
    explore::<2>(|[own, peer]| {
        let own = Arc::new(own.communicator);
        let callers = [false, true].map(|blocks| {
            let own = own.clone();
            thread::spawn(move || match blocks {
                true => own.run(&[Operation::barrier()]),
                false => (own.submit(vec![Operation::barrier()]), own.wait()).1,
            })
        });
        // Some schedules abort during init, and the others in or between the calls.
        (0..shuttle::rand::Rng::gen_range(&mut shuttle::rand::thread_rng(), 0..150)).for_each(|_| _ = step());
        own.abort();
        assert!(callers.map(|caller| caller.join().unwrap()).iter().all(Result::is_err));
        // The peer may still pass the one barrier that the aborted rank had entered.
        assert!([(); 2].map(|()| peer.communicator.run(&[Operation::barrier()]))[1].is_err());
    });
}

#[test]
fn an_idle_rank_serves_the_sockets_that_its_last_call_made() {
    explore::<4>(|ranks| {
        ranks.iter().for_each(|rank| rank.communicator.wait().unwrap());
        let [first, _, third, _] = &ranks;
        // These two are not neighbours, so each gets a new socket. The third fails, and tells that to all.
        let mut room = [0];
        let groups = [[Operation::send(2, DataType::U8, &[1, 2])], [Operation::recv(0, DataType::U8, &mut room)]];
        assert!(
            Communicator::run_together(&[(&first.communicator, &groups[0]), (&third.communicator, &groups[1])])
                .is_err()
        );
        for rank in &ranks {
            while rank.communicator.status().is_ok() {
                step();
            }
        }
    });
}

#[test]
fn a_split_in_the_background_ends_on_both_communicators() {
    explore::<2>(|ranks| {
        on_threads(ranks, |rank, Rank { communicator, .. }| {
            let child = communicator.start_split(Some(0), -(rank as i32)).unwrap().unwrap();
            child.submit(vec![Operation::barrier()]);
            child.wait().unwrap();
            assert_eq!(child.identity(), Some((1 - rank, 2)));
            communicator.run(&[Operation::barrier()]).unwrap();
            child.destroy().and(communicator.destroy()).unwrap();
        });
    });
}

/// A program that only waits for its stream must find the error as soon as the stream has run.
#[test]
fn a_failure_shows_before_the_stream_goes_on() {
    explore::<2>(|[own, peer]| {
        [&own, &peer].iter().for_each(|rank| rank.communicator.wait().unwrap());
        let gpu = Gpu::new(own.platform.context(), own.platform.gpu_runtime().unwrap(), DeviceIndex(0)).unwrap();
        let (buffer, stream) = (gpu.allocate(8, Placement::Ordinary).unwrap(), gpu.create_stream().unwrap());
        unsafe { own.communicator.launch(&[sum(buffer.address().as_ptr(), 8)], stream.stream().raw) }.unwrap();
        let leaver = thread::spawn(move || peer.communicator.abort());
        while {
            own.rocm.gpu().settle();
            !stream.is_idle().unwrap()
        } {
            step();
        }
        assert_eq!(own.communicator.status().unwrap_err().blame().unwrap().reason, Reason::Left);
        leaver.join().unwrap();
        own.communicator.abort();
    });
}
