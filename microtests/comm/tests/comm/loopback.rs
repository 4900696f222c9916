//! The thread driver, on the real operating system. Ranks are threads of the test.

mod coll_net;
mod ranges;
mod resource_use;
mod shrink;
mod unreported;
mod warm;

use std::collections::BTreeMap;
use std::sync::Arc;

use ringlab_base::Context;
use ringlab_base::os::{Environment, Os};
use ringlab_comm::{
    Buffers, Collective, Communicator, DataType, ErrorKind, Operation, Platform, Progress, Result, Spec, UniqueId,
};
use rstest::rstest;

/// Settings of the test's own, so that it neither reads nor changes the process's.
struct Variables(BTreeMap<String, String>);

impl Environment for Variables {
    fn variable(&self, name: &str) -> Option<String> {
        self.0.get(name).cloned()
    }

    fn host_name(&self) -> String {
        "test".to_owned()
    }

    fn process_id(&self) -> u32 {
        1
    }

    fn write_diagnostic(&self, line: &str) {
        eprint!("{line}");
    }
}

fn platform(settings: &[(&str, &str)]) -> Platform {
    let variables = [("NCCL_SOCKET_IFNAME", "=lo"), ("RINGLAB_TIMEOUT", "60")]
        .iter()
        .chain(settings)
        .map(|&(name, value)| (name.into(), value.into()))
        .collect();
    Platform::new(Context::new(Os { environment: Arc::new(Variables(variables)), ..Os::real() }))
}

/// All ranks of a communicator, made by one thread.
fn communicators<const N: usize>(platform: &Platform) -> [Communicator; N] {
    let id = Communicator::unique_id(platform).unwrap();
    let all = std::array::from_fn(|rank| Communicator::start_init(platform, &id, rank, N).unwrap());
    all.iter().for_each(|communicator| communicator.wait().unwrap());
    all
}

fn sum(buffer: &mut [u8]) -> [Operation<'_>; 1] {
    [Operation::collective(Spec::new(Collective::AllReduce, buffer.len(), DataType::U8), Buffers::in_place(buffer))]
}

fn on_threads<T: Send, const N: usize>(body: impl Fn(usize) -> T + Sync) -> [T; N] {
    let body = &body;
    std::thread::scope(|scope| {
        std::array::from_fn::<_, N, _>(|rank| scope.spawn(move || body(rank))).map(|thread| thread.join().unwrap())
    })
}

#[rstest]
fn threads_reduce_split_and_leave(#[values("0", "1")] shm_disable: &'static str) {
    let platform = platform(&[("NCCL_SHM_DISABLE", shm_disable)]);
    let id = Communicator::unique_id(&platform).unwrap();
    let results: [Result<_>; 3] = on_threads(|rank| {
        let communicator = Communicator::init(&platform, &id, rank, 3)?;
        assert_eq!((communicator.identity(), communicator.net_name()?.as_str()), (Some((rank, 3)), "Socket"));
        let mut data = vec![rank as u8 + 1; 1_000_000];
        communicator.run(&sum(&mut data))?;
        let child = communicator.split((rank != 1).then_some(0), -(rank as i32))?;
        child.iter().try_for_each(|child| child.run(&sum(&mut data)))?;
        assert!(data.iter().all(|&byte| byte == data[0]));
        communicator.destroy().map(|()| (data[0], child.and_then(|child| child.identity())))
    });
    assert_eq!(results.map(Result::unwrap), [(12, Some((1, 2))), (6, None), (12, Some((0, 2)))]);
}

#[test]
fn one_thread_drives_several_ranks_together() {
    let [first, second] = communicators(&platform(&[]));
    let (mut ones, mut twos) = (vec![1; 2_000_000], vec![2; 2_000_000]);
    Communicator::run_together(&[(&first, &sum(&mut ones)), (&second, &sum(&mut twos))]).unwrap();
    assert!(ones == twos && ones.iter().all(|&byte| byte == 3));

    let twice = Communicator::run_together(&[(&first, &[]), (&second, &[]), (&first, &[])]).unwrap_err();
    assert_eq!(twice.cause(), "a communicator is listed twice");
    let mismatch = Communicator::run_together(&[(&first, &sum(&mut [0])), (&second, &sum(&mut [0; 2]))]).unwrap_err();
    assert_eq!(mismatch.kind(), ErrorKind::InvalidUsage);
    assert_eq!(second.status().unwrap_err().cause(), mismatch.cause());
}

#[test]
fn init_and_operations_run_in_the_background_in_order() {
    let platform = platform(&[]);
    let id = Communicator::unique_id(&platform).unwrap();
    let first = Communicator::start_init(&platform, &id, 0, 2).unwrap();
    first.submit(sum(ringlab_testkit::keep(Box::new([1]))).into());
    assert_eq!((first.status().unwrap(), first.identity()), (Progress::InProgress, Some((0, 2))));

    let (second, mut data) = (Communicator::init(&platform, &id, 1, 2).unwrap(), [2]);
    assert_eq!(first.status().unwrap(), Progress::InProgress);
    second.run(&sum(&mut data)).unwrap();
    first.wait().unwrap();
    assert_eq!((data, first.status().unwrap()), ([3], Progress::Idle));

    let child = first.start_split(Some(0), 0).unwrap().unwrap();
    assert_eq!((child.status().unwrap(), child.identity()), (Progress::InProgress, None));
    assert!(second.split(None, 0).unwrap().is_none());
    child.wait().unwrap();
    assert_eq!(child.identity(), Some((0, 1)));
}

#[test]
fn a_refused_argument_in_the_background_fails_every_rank() {
    let [first, second] = communicators(&platform(&[]));
    first.submit(vec![Operation::send(2, DataType::U8, &[])]);
    assert_eq!(first.wait().unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(
        second.run(&[Operation::barrier()]).unwrap_err().cause(),
        "rank 0 failed: peer 2 is not one of the 2 ranks"
    );
}

#[test]
fn abort_ends_another_threads_call_and_every_later_one() {
    let [first, second] = communicators(&platform(&[]));
    let [waited, _] = on_threads(|thread| match thread {
        0 => first.run(&[Operation::recv(1, DataType::U8, &mut [0])]),
        _ => {
            first.abort();
            Ok(())
        }
    });
    assert_eq!(waited.unwrap_err().cause(), "the communicator was aborted");
    assert_eq!(first.split(Some(0), 0).err().unwrap().cause(), "the communicator was aborted");
    first.submit(Vec::new());
    assert_eq!(first.wait().unwrap_err().cause(), "the communicator was aborted");
    assert_eq!(second.run(&[Operation::barrier()]).unwrap_err().cause(), "rank 0 aborted the communicator");
    first.destroy().unwrap();
}

#[test]
fn the_flag_ends_an_init_and_a_bad_id_never_starts_one() {
    let platform = platform(&[]);
    let lonely = Communicator::start_init(&platform, &Communicator::unique_id(&platform).unwrap(), 0, 2).unwrap();
    lonely.abort_flag().raise();
    assert_eq!(lonely.wait().unwrap_err().to_string(), "rank 0: init: the communicator was aborted");
    let refused = Communicator::start_init(&platform, &UniqueId::from_bytes([1; 128]), 0, 1).err().unwrap();
    assert_eq!(refused.kind(), ErrorKind::InvalidArgument);
}

#[test]
fn a_failed_init_gives_no_communicator() {
    let id = Communicator::unique_id(&platform(&[])).unwrap();
    let error = Communicator::init(&platform(&[("NCCL_ALGO", "Rung")]), &id, 0, 1).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::InvalidUsage);
}

#[test]
fn a_rank_in_no_call_answers_a_roll_call_and_hears_the_verdict() {
    let (os, clock) = (platform(&[("RINGLAB_TIMEOUT", "3")]).context().os().clone(), crate::skipping::Skipping::new());
    let [first, second] = communicators(&Platform::new(Context::new(Os { clock: clock.clone(), ..os })));
    first.submit(vec![Operation::barrier()]);
    clock.skip(std::time::Duration::from_secs(3));
    let error = first.wait().unwrap_err();
    assert!(error.cause().starts_with("rank 1 is alive but absent"), "{error}");
    drop(first);
    let pause = |_: &_| std::thread::sleep(std::time::Duration::from_millis(1));
    assert!((0..60_000).inspect(pause).any(|_| second.status().is_err()));
    assert_eq!(second.run(&sum(&mut [0])).unwrap_err().cause(), error.cause());
}

#[test]
fn the_status_shows_a_failure_as_soon_as_the_call_has_returned() {
    let [alone] = communicators(&platform(&[]));
    // Its own thread falls asleep, and no socket will wake it.
    std::thread::sleep(std::time::Duration::from_millis(50));
    alone.abort_flag().raise();
    let error = alone.run(&[Operation::barrier()]).unwrap_err();
    assert_eq!(alone.status().unwrap_err().cause(), error.cause());
}

#[test]
fn revoking_ends_a_rank_s_work_and_fails_those_who_wait_for_it() {
    let [revoker, waiter] = communicators(&platform(&[]));
    revoker.revoke().unwrap();
    let error = waiter.run(&sum(&mut [1])).unwrap_err();
    assert!(error.cause().contains("rank 0 revoked its communicator"), "{error}");
}

#[test]
fn a_revoked_communicator_can_still_be_split() {
    let platform = platform(&[]);
    let parents = communicators::<2>(&platform);
    assert!(parents[0].number().is_some() && parents[0].number() == parents[1].number());
    let sums = on_threads::<_, 2>(|rank| {
        parents[rank].revoke().unwrap();
        let (child, mut data) = (parents[rank].split_revoked(&platform, Some(0), 0).unwrap().unwrap(), [1]);
        assert_ne!(child.number(), parents[rank].number());
        child.run(&sum(&mut data)).unwrap();
        child.destroy().map(|()| data).unwrap()
    });
    assert_eq!(sums, [[2]; 2]);
}

#[test]
fn the_first_observer_is_called_when_it_is_set_and_whenever_it_is_prompted() {
    struct Sender(std::sync::mpsc::Sender<usize>);
    impl ringlab_engine::Observer for Sender {
        fn observe(&self, member: &mut ringlab_comm::polled::Member, _: ringlab_engine::Activity) {
            let _ = self.0.send(member.rank());
        }
    }
    let ([communicator], (sender, calls)) = (communicators(&platform(&[])), std::sync::mpsc::channel());
    let (second, never) = std::sync::mpsc::channel();
    communicator.set_observer(Arc::new(Sender(sender)));
    assert_eq!(calls.try_recv(), Ok(0));
    communicator.set_observer(Arc::new(Sender(second)));
    for _ in 0..3 {
        calls.try_iter().for_each(drop);
        communicator.prompt_observer();
        assert_eq!(calls.recv_timeout(std::time::Duration::from_secs(60)), Ok(0));
    }
    assert_eq!(communicator.last_placement(), Some((ringlab_comm::DataPath::Host, false)));
    communicator.destroy().unwrap();
    assert!(never.try_recv().is_err());
}
