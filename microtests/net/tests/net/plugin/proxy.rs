//! The transport over a plugin that does things which the fake one does not.

use std::sync::Arc;

use ringlab_base::ErrorKind;
use ringlab_fake_base::FakeOs;
use ringlab_fifo::{Protocol, Tag};
use ringlab_net::{Config, Setup, Transport};
use rstest::rstest;

use super::stub::{get, gives, last, load, on, process, put, watch};

/// A transport on a v8 plugin with three devices, whose comms are made at once.
fn transport(os: &FakeOs) -> Transport {
    gives("devices", 0, 3);
    [("listen", 2), ("connect", 2), ("accept", 1)].into_iter().for_each(|(slot, at)| gives(slot, at, 0x11_usize));
    Transport::open(&os.context(), &[Arc::new(load(os, 8, &[]))], Config::default()).unwrap()
}

fn setup(rank: usize) -> Setup {
    Setup::new(rank, 1 - rank, Protocol::Simple, 64)
}

#[rstest]
#[case("0", 2, 2)]
#[case("0", 3, 1)]
#[case("0", 4, 1)]
#[case("2", 2, 1)]
fn without_crossing_a_sender_takes_the_receivers_rail_if_it_has_that(
    #[case] cross_nic: &str,
    #[case] receivers_device: usize,
    #[case] used: u32,
) {
    let (transport, mut setup) = (transport(process().set_variable("NCCL_CROSS_NIC", cross_nic)), setup(0));
    setup.device = 1;
    let connect_info = ("Simple slots of 64 bytes over stub", receivers_device, [[0_u8; 32]; 4]);
    transport.connect(&setup, postcard::to_allocvec(&connect_info).unwrap()).unwrap().poll().unwrap();
    assert_eq!(last("connect"), [used]);
}

/// `reported` is the size that `test` gives, if it gives one.
#[rstest]
#[case(None, true)]
#[case(Some(65), false)]
fn a_message_has_the_size_that_it_states_unless_the_plugin_gives_one(
    #[case] reported: Option<i32>,
    #[case] is_whole: bool,
) {
    let transport = transport(&process());
    let (mut accepting, handle) = transport.listen(&setup(1)).unwrap();
    let (mut producer, mut sending) = transport.connect(&setup(0), handle).unwrap().poll().unwrap().unwrap();
    let (mut consumer, mut receiving) = accepting.poll().unwrap().unwrap();
    let sent = watch("isend", |[_, data, ..]| vec![get::<[u8; 68]>(data)]);
    assert!(producer.send(Protocol::Simple, Tag::default(), b"data"));
    sending.progress().unwrap();
    on("irecv", move |[_, _, data, _, _, _, request, ..]| put(get(data), sent.borrow()[0]) + put(request, 1_usize));
    on("test", move |[_, done, size, ..]| put(done, 1) + reported.map_or(0, |bytes| put(size, bytes)));
    receiving.expect(1);
    assert!(receiving.progress().unwrap());
    assert_eq!(consumer.peek().is_ok_and(|message| message.unwrap().payload == b"data"), is_whole);
}

#[test]
fn a_plugin_that_overwrites_the_senders_doorbell_causes_an_error() {
    const DOORBELL_OFFSET: usize = 128;
    let transport = transport(&process());
    let (_accepting, handle) = transport.listen(&setup(1)).unwrap();
    on("regMr", |[_, fifo, ..]| put(fifo + DOORBELL_OFFSET, 0x1234_5678_9abc_def0_u64));
    let (_producer, mut sending) = transport.connect(&setup(0), handle).unwrap().poll().unwrap().unwrap();
    assert_eq!(sending.progress().unwrap_err().kind(), ErrorKind::Internal);
}

/// A plugin may keep the state of an attempt in the handle, or the handle's address in that state.
#[test]
fn connect_gets_every_byte_of_the_handle_and_the_same_handle_at_each_retry() {
    let transport = transport(&process());
    let written: [u8; 128] = std::array::from_fn(|at| at as u8 + 1);
    on("listen", move |[_, handle, comm, ..]| put(handle, written) + put(comm, 0x11_usize));
    let (_accepting, handle) = transport.listen(&setup(1)).unwrap();
    let seen = watch("connect", |[_, handle, ..]| (handle, get::<[u8; 128]>(handle).to_vec(), put(handle, 0_u8)));
    let mut connecting = transport.connect(&setup(0), handle).unwrap();
    let [first, second] = [(); 2].map(|()| (connecting.poll().unwrap(), seen.take()).1);
    assert_eq!((first.1, second.0, second.1[0]), (written.to_vec(), first.0, 0));
}
