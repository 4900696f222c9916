//! Which calls a stream runs and which the host does, and what each way takes.

#![allow(clippy::undocumented_unsafe_blocks, reason = "buffers outlive their streams' work, and the fake checks that")]

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use ringlab_comm::polled::Member;
use ringlab_comm::{AbortFlag, Block, Buffers, Collective, DataType, Operation, Platform, Result, Spec};
use ringlab_fake_gpu::{FakeGpu, Kind};
use ringlab_fake_net::FakeNet;
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_test_ranks::cluster::{Cluster, Rank, beside};
use rstest::rstest;

use super::polled::{COUNT, Group, HALF, all_reduce, cluster, compare, round_the_ring, work};
use crate::pace::measure;

/// Runs a group on two buffers of so many bytes, on the stream alone.
async fn on_stream(rank: &Rank, member: &mut Member, bytes: usize, group: Group<'_>) -> Result<()> {
    let gpu = FakeGpu::new(&rank.process);
    let start = gpu.allocate(0, 2 * bytes, Kind::Device).unwrap();
    unsafe { member.enqueue(&group(start.as_ptr(), (start + bytes).as_ptr()), 0).await }?;
    member.relay().await?;
    gpu.free(start, &[Kind::Device]).unwrap();
    Ok(())
}

fn succeed<T>(cluster: &Cluster, story: impl AsyncFn(&Rank, &mut Member) -> Result<T>) -> Vec<T> {
    work(cluster, story).into_iter().map(Result::unwrap).collect()
}

/// How often rank 0 makes a call for a group.
fn uses(cluster: &Cluster, call: &str, group: Group<'_>) -> u64 {
    succeed(cluster, async |rank, member| {
        let before = rank.uses(call);
        on_stream(rank, member, HALF, group).await.map(|()| rank.uses(call) - before)
    })[0]
}

#[rstest]
#[case("", "calls run as stream programs")]
#[case("RINGLAB_GPU_MODE=staged", "calls run staged through the host")]
fn the_log_names_the_mode(#[case] settings: &str, #[case] words: &str) {
    let cluster = cluster(&[0], settings).set("NCCL_DEBUG", "INFO");
    succeed(&cluster, async |rank, member| compare(rank, member, &all_reduce(1)).await);
    assert!(cluster.log(0).contains(words));
}

#[rstest]
#[case(Collective::AllReduce, 1)]
#[case(Collective::Reduce, 1)]
#[case(Collective::Broadcast, 1)]
#[case(Collective::AllToAll, 2)]
fn the_host_works_in_place_where_it_can(#[case] collective: Collective, #[case] allocations: u64) {
    // The first pinned memory for copies has this size, so a call that needs twice as much makes another allocation.
    const BYTES: usize = 1 << 20;
    let made = succeed(&cluster(&[0], "RINGLAB_GPU_MODE=staged"), async |rank, member| {
        on_stream(rank, member, 4, &all_reduce(1)).await?;
        let (before, spec) = (rank.uses("hipHostMalloc"), Spec::new(collective, BYTES, DataType::U8));
        let group = |input, output| vec![Operation::collective(spec, unsafe { Buffers::raw(input, output) })];
        on_stream(rank, member, BYTES, &group).await.map(|()| 1 + rank.uses("hipHostMalloc") - before)
    });
    assert_eq!(made, [allocations]);
}

#[test]
fn buffers_and_blocks_of_no_elements_may_point_anywhere() {
    succeed(&cluster(&[0], "RINGLAB_GPU_MODE=staged"), async |rank, member| {
        compare(rank, member, &|input, output| all_reduce(0)(input.wrapping_add(1), output.wrapping_add(1))).await?;
        let nothing = || vec![Block { offset: usize::MAX, count: 0 }];
        let group = |input, output| {
            vec![Operation::all_to_all_v(DataType::I32, nothing(), nothing(), unsafe { Buffers::raw(input, output) })]
        };
        compare(rank, member, &group).await
    });
}

#[rstest]
#[case::staged("RINGLAB_GPU_MODE=staged", 1)]
#[case::on_the_stream("RINGLAB_GPU_SLOT_BYTES=0", 0)]
fn only_a_call_that_the_host_runs_needs_pinned_memory_of_its_size(#[case] settings: &str, #[case] more: u64) {
    let grown = succeed(&cluster(&[0], settings), async |rank, member| {
        on_stream(rank, member, 4, &all_reduce(1)).await?;
        let before = rank.uses("hipHostMalloc");
        on_stream(rank, member, 4 << 20, &all_reduce(1 << 20)).await.map(|()| rank.uses("hipHostMalloc") - before)
    });
    assert_eq!(grown, [more]);
}

#[test]
fn a_rank_that_is_alone_copies_once_and_needs_no_port_to_itself() {
    assert_eq!(uses(&cluster(&[0], "RINGLAB_GPU_HOST_BYTES=4096"), "hipMemcpyAsync", &all_reduce(4)), 1);
    let to_itself = |input, output| unsafe {
        vec![Operation::send_raw(0, DataType::U8, input, 9), Operation::recv_raw(0, DataType::U8, output, 9)]
    };
    assert_eq!(uses(&cluster(&[0], ""), "hipMemcpyAsync", &to_itself), 1);
}

#[test]
fn an_all_to_all_v_is_never_taken_for_small() {
    let blocks = || vec![Block { offset: 0, count: 1 }, Block { offset: 1, count: 1 }];
    let uneven = |input, output| {
        vec![Operation::all_to_all_v(DataType::U8, blocks(), blocks(), unsafe { Buffers::raw(input, output) })]
    };
    let ports = |group| uses(&cluster(&[0, 0], "RINGLAB_GPU_HOST_BYTES=4096"), "memfd_create", group);
    assert_eq!([ports(&uneven), ports(&all_reduce(1))], [1, 0]);
}

#[test]
fn one_buffer_serves_as_input_and_output_on_a_stream_too() {
    let spec = Spec::new(Collective::AllGather, COUNT, DataType::I32);
    let in_place = |_, output| {
        vec![Operation::collective(spec, Buffers::in_place(unsafe { std::slice::from_raw_parts_mut(output, HALF) }))]
    };
    assert_eq!(succeed(&cluster(&[0, 0], ""), async |rank, member| compare(rank, member, &in_place).await).len(), 2);
}

#[test]
fn the_algorithm_follows_from_the_bytes_whatever_the_type() {
    let ports = |datatype: DataType, bytes: usize| {
        let spec = Spec::new(Collective::AllReduce, bytes / datatype.size_bytes(), datatype);
        let group = |input, output| vec![Operation::collective(spec, unsafe { Buffers::raw(input, output) })];
        succeed(&cluster(&[0, 1, 2, 3], "RINGLAB_GPU_SLOT_BYTES=0"), async |rank, member| {
            on_stream(rank, member, bytes, &group).await.map(|()| rank.uses("net.listen"))
        })
    };
    let sizes = [1 << 11, 1 << 14, 1 << 17, 1 << 20];
    let [narrow, wide] = [DataType::U8, DataType::U64].map(|datatype| sizes.map(|bytes| ports(datatype, bytes)));
    assert!(narrow == wide && narrow[0] != narrow[3], "{narrow:?} {wide:?}");
}

/// The operation and the protocol that rank 0's network has last heard of, after a group.
fn hints(nodes: &[usize], group: impl Fn(&Rank, *const u8, *mut u8) -> Vec<Operation<'static>>) -> [u32; 2] {
    let nets = Rc::<RefCell<Vec<Arc<FakeNet>>>>::default();
    let made = nets.clone();
    let cluster = cluster(nodes, "NCCL_SHM_DISABLE=1 RINGLAB_GPU_HOST_BYTES=4").using(move |os| {
        let (rocm, net) = (FakeRocm::new(os.process(), &*os.os().environment), Arc::new(FakeNet::new(os.process())));
        made.borrow_mut().push(net.clone());
        Platform::new(os.context()).with_net(net).with_gpu_runtime(move |context| rocm.start(context))
    });
    succeed(&cluster, async |rank, member| {
        // The host's own connections give hints too as they are made.
        let peer = 1 - rank.rank;
        member.run(&[Operation::send(peer, DataType::U8, &[0]), Operation::recv(peer, DataType::U8, &mut [0])]).await?;
        on_stream(rank, member, HALF, &|input, output| group(rank, input, output)).await?;
        let hints = nets.borrow()[0].hints();
        Ok([hints.op, hints.proto])
    })[0]
}

#[test]
fn the_network_hears_of_a_groups_first_call_on_the_stream_if_it_spans_hosts() {
    let after_a_send_to_itself = |rank: &Rank, input: *const u8, output: *mut u8| unsafe {
        let send = Operation::send_raw(rank.rank, DataType::U8, input, 9);
        let recv = Operation::recv_raw(rank.rank, DataType::U8, output.wrapping_add(4 * COUNT), 9);
        [send, recv].into_iter().chain(all_reduce(COUNT)(input, output)).collect()
    };
    let (all_reduce, send_recv, simple, unknown) = (1 << 4, 1 << 5, 1 << 2, u32::MAX);
    assert_eq!(hints(&[0, 1], after_a_send_to_itself), [all_reduce, simple]);
    assert_eq!(hints(&[0, 1], |rank, input, output| round_the_ring(rank, 64)(input, output)), [send_recv, unknown]);
    assert_eq!(hints(&[0, 0], after_a_send_to_itself), [unknown; 2]);
}

#[test]
fn communicators_of_one_process_load_the_kernels_once() {
    let loads = succeed(&cluster(&[0], ""), async |rank, member| {
        let mut child = member.split(Some(0), 0, AbortFlag::new()).await?.unwrap();
        compare(rank, member, &all_reduce(1)).await?;
        beside(member, compare(rank, &mut child, &all_reduce(1))).await?;
        child.destroy().await.map(|()| rank.uses("hipModuleLoadData"))
    });
    assert_eq!(loads, [1]);
}

#[rstest]
#[case::alone(&[0], 20)]
#[case::one_host(&[0, 0], 15)]
#[case::two_hosts(&[0, 1], 120)]
fn a_staged_call_goes_on_as_soon_as_it_can_and_looks_about_once_a_millisecond(
    #[case] nodes: &[usize],
    #[case] milliseconds_max: u64,
) {
    let cluster = cluster(nodes, "RINGLAB_GPU_MODE=staged NCCL_BUFFSIZE=512");
    for (time, polls) in succeed(&cluster, async |rank, member| {
        on_stream(rank, member, 4, &all_reduce(1)).await?;
        measure(rank, on_stream(rank, member, 64_000, &all_reduce(16_000))).await
    }) {
        let milliseconds = time.as_millis() as u64;
        assert!(
            milliseconds < milliseconds_max && (milliseconds / 2..milliseconds + 5).contains(&polls),
            "{polls} in {time:?}"
        );
    }
}
