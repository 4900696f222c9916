//! What a launch and a group decide: who moves the data, in which order, and what is left to the driver.

#![allow(clippy::undocumented_unsafe_blocks, reason = "buffers outlive their streams' work, and the fake checks that")]

use std::cell::{RefCell, RefMut};
use std::sync::Arc;

use futures_lite::future::or;
use ringlab_base::task;
use ringlab_comm::polled::Member;
use ringlab_comm::{AbortFlag, Buffers, Collective, DataType, Lifetime, Operation, Progress, Result, Spec};
use ringlab_engine::{
    DataPath, Driver, Group, Launcher, MemberGuard, Part, all_reduce_with_bias, launch, run_together,
};
use ringlab_fake_gpu::{FakeGpu, Kind, StreamId, Work};
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_test_ranks::cluster::{Cluster, Rank};
use rstest::rstest;

use super::polled::cluster;

/// A driver that runs nothing in the background, and only notes the sizes of the groups that it is left.
struct Bare {
    member: RefCell<Member>,
    launcher: Launcher,
    submitted: RefCell<Vec<usize>>,
}

impl Driver for Bare {
    fn launcher(&self) -> Option<&Launcher> {
        Some(&self.launcher)
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn is_idle(&self) -> bool {
        true
    }

    fn try_lock(&self) -> Result<Option<MemberGuard<'_>>> {
        Ok(self.member.try_borrow_mut().ok().map(|member: RefMut<'_, Member>| Box::new(member) as _))
    }

    fn start_relaying(&self) {}

    unsafe fn submit(&self, operations: Vec<Operation<'static>>, _: usize) -> Result<()> {
        self.submitted.borrow_mut().push(operations.len());
        Ok(())
    }
}

impl Bare {
    fn new(member: Member) -> Self {
        Self {
            launcher: Launcher::new(&member, Arc::new(|_| ())),
            member: member.into(),
            submitted: RefCell::default(),
        }
    }

    /// Relays while something else goes on.
    async fn beside<T>(&self, work: impl Future<Output = T>) -> T {
        let relay = async {
            loop {
                if let Some(mut member) = self.try_lock().unwrap().filter(|_| self.launcher.is_relaying()) {
                    member.relay().await.unwrap();
                }
                task::pause().await;
            }
        };
        or(work, relay).await
    }

    async fn launch(&self, operations: &[Operation<'_>], stream: usize) -> Result<()> {
        unsafe { self.beside(launch(&[Part { driver: self, operations, streams: &[stream] }])).await }
    }
}

/// One process on GPU 0.
fn process(story: impl AsyncFn(&Rank, &FakeGpu)) {
    let plain = cluster(&[0], "");
    let assemble = plain.assemble;
    let cluster = Cluster { assemble: Box::new(move |os| assemble(os).on_device(0)), ..plain };
    cluster.run(async |rank| FakeGpu::new(&rank.process).drive(story(rank, &FakeGpu::new(&rank.process))).await);
}

/// The same, with the one rank of a communicator and another communicator that is split from it.
fn alone(story: impl AsyncFn(&[Bare; 2], &FakeGpu)) {
    process(async |rank, gpu| {
        let mut member = rank.init().await.unwrap();
        let child = member.split(Some(0), 0, AbortFlag::new()).await.unwrap().unwrap();
        let both = [member, child].map(Bare::new);
        story(&both, gpu).await;
        for bare in both {
            bare.member.into_inner().destroy().await.unwrap();
        }
    });
}

fn sum(input: *const u8, output: *mut u8, count: usize) -> Operation<'static> {
    Operation::collective(Spec::new(Collective::AllReduce, count, DataType::U8), unsafe { Buffers::raw(input, output) })
}

#[rstest]
#[case(None, None, 0, Some(DataPath::Host))]
#[case(None, None, 9, Some(DataPath::HostAfterStream))]
#[case(Some(Kind::Pinned), None, 9, Some(DataPath::HostAfterStream))]
#[case(Some(Kind::Pinned), Some(Kind::Pinned), 0, Some(DataPath::HostAfterStream))]
#[case(Some(Kind::Pinned), Some(Kind::Pinned), 9, Some(DataPath::Stream))]
#[case(Some(Kind::Pinned), Some(Kind::Device), 0, Some(DataPath::Stream))]
#[case(None, Some(Kind::Device), 0, None)]
fn the_memory_and_the_stream_decide_who_moves_the_data(
    #[case] input: Option<Kind>,
    #[case] output: Option<Kind>,
    #[case] stream: usize,
    #[case] expected: Option<DataPath>,
) {
    alone(async |[own, _], gpu| {
        let mut host = [[0; 4]; 2];
        let places = [input, output].map(|kind| kind.map(|kind| (gpu.allocate(0, 4, kind).unwrap(), kind)));
        let [input, output] = [0, 1].map(|side| places[side].map_or(host[side].as_mut_ptr(), |(at, _)| at.as_ptr()));
        assert_eq!(own.launcher.data_path(&[sum(input, output, 4)], &[0, stream]).ok(), expected);
        let is_pageable = places.iter().any(Option::is_none);
        assert_eq!(own.launcher.last_placement(), expected.map_or((DataPath::Host, false), |path| (path, is_pageable)));
        places.into_iter().flatten().for_each(|(at, kind)| gpu.free(at, &[kind]).unwrap());
    });
}

#[test]
fn a_call_with_no_data_takes_the_default_stream_only_while_the_gpu_path_holds_memory() {
    alone(async |[own, _], gpu| {
        let at = gpu.allocate(0, 4, Kind::Device).unwrap();
        let paths = || {
            [Operation::barrier(), sum(at.as_ptr(), at.as_ptr(), 0)]
                .map(|it| own.launcher.data_path(&[it], &[0]).unwrap())
        };
        assert_eq!((paths(), own.launcher.gpu_bytes().releasable), ([DataPath::Host; 2], 0));
        assert!(unsafe { own.launcher.register(own, at.as_ptr(), 4, Lifetime::Local) }.await.is_ok());
        assert_eq!(paths(), [DataPath::Stream; 2]);
        own.launcher.release_gpu_memory(own).await.unwrap();
        assert_eq!(paths(), [DataPath::Host; 2]);
        gpu.free(at, &[Kind::Device]).unwrap();
    });
}

#[test]
fn a_call_on_host_memory_waits_for_its_stream() {
    alone(async |[own, _], gpu| {
        let (stream, mut output) = (gpu.create_stream(0, false), [0; 4]);
        let [from, to] = [Kind::Device, Kind::Pinned].map(|kind| gpu.allocate(0, 4, kind).unwrap());
        gpu.poke(from, &[7; 4]);
        gpu.enqueue(StreamId::Created(stream), Work::Copy { to, from, bytes: 4, corrupt: false }).unwrap();
        own.launch(&[sum(to.as_ptr(), output.as_mut_ptr(), 4)], FakeRocm::stream_handle(stream)).await.unwrap();
        assert_eq!(output, [7; 4]);
        gpu.free(from, &[Kind::Device]).and(gpu.free(to, &[Kind::Pinned])).unwrap();
        gpu.destroy_stream(StreamId::Created(stream)).unwrap();
    });
}

#[test]
fn two_ranks_of_a_process_do_not_wait_for_each_other_on_the_default_stream() {
    process(async |rank, gpu| {
        let (id, root) = ringlab_comm::polled::unique_id(&rank.platform).unwrap();
        let part = async |own: usize| {
            let bare = Bare::new(Member::init(&rank.platform, &id, own, 2, AbortFlag::new()).await.unwrap());
            let at = gpu.allocate(0, 4, Kind::Device).unwrap();
            gpu.poke(at, &[own as u8 + 1; 4]);
            bare.launch(&[sum(at.as_ptr(), at.as_ptr(), 4)], 0).await.unwrap();
            assert_eq!(gpu.peek(at, 4), [3; 4]);
            bare.member.into_inner().destroy().await.unwrap();
            at
        };
        let both =
            futures_lite::future::zip(futures_lite::future::zip(part(0), part(1)), root.unwrap().serve()).await.0;
        gpu.free(both.0, &[Kind::Device]).and(gpu.free(both.1, &[Kind::Device])).unwrap();
        rank.init().await.unwrap().destroy().await.unwrap();
    });
}

/// Each call is a communicator, with the buffers that it reads and writes.
#[rstest]
#[case::on_one_communicator(&[(0, 0, 1), (0, 1, 2)], [&[2][..], &[]], [1, 0, 0, 0])]
#[case::on_their_own_buffers(&[(0, 0, 1), (1, 2, 3)], [&[1][..], &[1]], [1, 0, 0, 0])]
#[case::in_a_chain(&[(1, 0, 1), (0, 1, 2), (1, 2, 3)], [&[][..], &[]], [1, 1, 1, 1])]
fn a_group_is_left_to_its_drivers_unless_one_communicator_must_wait_for_another(
    #[case] calls: &[(usize, usize, usize)],
    #[case] submitted: [&[usize]; 2],
    #[case] expected: [u8; 4],
) {
    alone(async |both, _| {
        let (mut group, mut data) = (Group::default(), [1, 0, 0, 0]);
        let start = data.as_mut_ptr();
        for &(key, from, to) in calls {
            group
                .push(key, false, sum(start.wrapping_add(from), start.wrapping_add(to), 1).checked(0, 1).unwrap(), 0)
                .unwrap();
        }
        assert_eq!([0, 1].map(|at| group.writes(&(start.addr() + at..start.addr() + at + 1))), [false, true]);
        assert!(group.as_one_launch().is_none());
        let drivers: Vec<_> = group.keys().map(|key| &both[key] as &dyn Driver).collect();
        let progress = unsafe { group.run(&drivers) }.await.unwrap();
        assert_eq!(both.each_ref().map(|bare| bare.submitted.take()), submitted);
        assert_eq!((data, progress == Progress::Idle), (expected, submitted[0].is_empty()));

        group.clear();
        group.push(7, true, Operation::barrier(), 5).unwrap();
        assert_eq!(group.as_one_launch().map(|(operations, stream)| (operations.len(), stream)), Some((1, 5)));
        group.push(7, true, Operation::barrier(), 6).unwrap();
        assert_eq!((group.as_one_launch().is_none(), group.keys().collect()), (true, vec![7]));
    });
}

#[test]
fn a_refusal_starts_no_part() {
    alone(async |[own, other], _| {
        let (input, mut output) = ([5], [0]);
        let good = [sum(input.as_ptr(), output.as_mut_ptr(), 1)];
        let bad = [Operation::barrier().checked(1, 2).unwrap()];
        let parts =
            [(own, &good), (other, &bad)].map(|(driver, operations)| Part { driver, operations, streams: &[0] });
        let error = unsafe { launch(&parts) }.await.unwrap_err();
        assert_eq!((error.cause(), output), ("the operation was checked for another rank or communicator", [0]));
        let spec = Spec::new(Collective::AllReduce, 1, DataType::U8);
        let error =
            unsafe { all_reduce_with_bias(own, spec, input.as_ptr(), output.as_mut_ptr(), std::ptr::null(), 0) }.await;
        assert_eq!((error.unwrap_err().cause(), output), ("the bias is a null pointer", [0]));
        assert!(run_together(&[(own, &bad), (other, &good)]).await.is_err() && output == [5]);
    });
}
