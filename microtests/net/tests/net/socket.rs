//! The socket provider, over fake sockets.

use std::io::{ErrorKind as Io, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::time::Duration;

use ringlab_base::os::{Address, Interface, Stream};
use ringlab_base::{ErrorKind, Result};
use ringlab_contracts::net::{Pair, pattern};
use ringlab_net::seam::{
    Attributes, Buffer, Completion, DmaBuf, HANDLE_BYTES, InitConfig, ListenComm, ListenHandle, MemoryKind,
    MemorySupport, Mr, Net, Offload, Part, RecvComm, Request,
};
use rstest::rstest;

use crate::support::{RECEIVER, SENDER, Via, World, failure};

fn init(world: &World, rank: usize) -> Box<dyn Net> {
    let (provider, context) = world.provider(rank, Via::Socket);
    provider.init(&context, &InitConfig::default()).unwrap()
}

fn interface(name: &str, index: u32, address: &str) -> Interface {
    Interface { name: name.into(), index, address: address.parse().unwrap(), prefix_bits: 8 }
}

/// A listener, and what its handle says.
struct TestListener<'a> {
    world: &'a World,
    listener: Box<dyn ListenComm>,
    handle: ListenHandle,
    cookie: [u8; 16],
    address: SocketAddr,
}

impl<'a> TestListener<'a> {
    fn new(world: &'a World) -> Self {
        let mut handle = [0xff; HANDLE_BYTES];
        let listener = init(world, RECEIVER).listen(0, &mut handle).unwrap();
        let (_magic, cookie, address): ([u8; 8], _, _) = postcard::from_bytes(&handle).unwrap();
        Self { world, listener, handle, cookie, address }
    }

    /// Accepts a provider's connection, which does not stand before that.
    fn accept_from(&mut self, net: &dyn Net) -> Result<Box<dyn RecvComm>> {
        self.world.until(|| {
            assert!(net.connect(0, &mut self.handle, None)?.is_none());
            self.accept()
        })
    }

    /// Connects without the provider, and sends some bytes.
    fn knock(&self, bytes: &[u8]) -> Box<dyn Stream> {
        let mut stream = self.world.os[SENDER].os().sockets.connect(&Address::Tcp(self.address)).unwrap();
        self.say(&mut *stream, bytes);
        stream
    }

    /// Sends bytes, and lets them arrive.
    fn say(&self, stream: &mut dyn Stream, mut bytes: &[u8]) {
        self.settle();
        while !bytes.is_empty() {
            bytes = &bytes[stream.send(&[IoSlice::new(bytes)]).unwrap()..];
        }
        self.settle();
    }

    fn settle(&self) {
        self.world.lab.advance(Duration::from_secs(1));
    }

    fn accept(&mut self) -> Result<Option<Box<dyn RecvComm>>> {
        self.listener.accept(None)
    }

    fn is_closed(&self, stream: &mut dyn Stream) -> bool {
        self.settle();
        stream.recv(&mut [0]).map_or_else(|error| error.kind() != Io::WouldBlock, |bytes| bytes == 0)
    }
}

fn post(comm: &mut dyn RecvComm, room: &mut [u8]) -> Request {
    let part = Part { buffer: Buffer::of_mut(room), ..Part::default() };
    // SAFETY: each test keeps its buffer for as long as it tests the request.
    unsafe { comm.irecv(&[part], Completion::Required) }.unwrap().unwrap()
}

fn test(comm: &mut dyn RecvComm, request: Request) -> Result<Option<usize>> {
    let mut sizes = [usize::MAX];
    // SAFETY: the socket provider checks its requests.
    Ok(unsafe { comm.test(request, Some(&mut sizes)) }?.then_some(sizes[0]))
}

fn frame(payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_le_bytes(), payload].concat()
}

#[test]
fn each_chosen_interface_is_a_device_for_host_memory() {
    let world = World::new(0);
    world.os[0].set_interfaces([interface("en0", 2, "10.1.0.1"), interface("en1", 3, "11.1.0.1")]);
    world.os[0].add_directory("/sys/devices/pci/card").set_link("/sys/class/net/en1/device", "/sys/devices/pci/card");
    let net = init(&world, 0);
    assert_eq!(net.devices().unwrap(), 2);
    assert_eq!(net.properties(0).unwrap().pci_path, None);
    let second = net.properties(1).unwrap();
    assert_eq!((&*second.name, second.guid, second.pci_path), ("en1", 1, Some("/sys/devices/pci/card".into())));
    assert_eq!(second.memory, MemorySupport { host: true, device: false, dma_buf: false });
    assert_eq!((second.max_recvs, second.max_comms, second.offload), (1, 65_536, Offload::HOST));
    assert_eq!((second.max_p2p_bytes, second.max_coll_bytes), (1 << 30, 512 << 20));
    assert_eq!((second.max_multi_request_size, second.rail_id, second.plane_id), (1, -1, -1));
    assert_eq!(net.properties(2).unwrap_err().cause(), "Socket has no device 2");
    assert!(world.logged(0, "NET/Socket: device 1 is en1 (11.1.0.1)"));
}

#[rstest]
#[case(Some("25000\n"), 25_000)]
#[case(Some("1"), 1)]
#[case(Some("0\n"), 10_000)]
#[case(Some("-1\n"), 10_000)]
#[case(Some("fast"), 10_000)]
#[case(None, 10_000)]
fn the_speed_comes_from_sysfs_if_it_says_one(#[case] file: Option<&str>, #[case] speed_mbps: i32) {
    let world = World::new(0);
    world.os[0].set_interfaces([interface("en0", 2, "10.1.0.1")]);
    file.map(|text| world.os[0].set_file("/sys/class/net/en0/speed", text));
    assert_eq!(init(&world, 0).properties(0).unwrap().speed_mbps, speed_mbps);
}

#[rstest]
#[case(None, "eth0")]
#[case(Some("127.0.0.1"), "lo")]
fn a_job_rooted_on_loopback_stays_there(#[case] towards: Option<&str>, #[case] name: &str) {
    let (provider, context) = World::new(0).provider(0, Via::Socket);
    let mut config = InitConfig::default();
    config.towards = towards.map(|address| address.parse::<IpAddr>().unwrap());
    assert_eq!(provider.init(&context, &config).unwrap().properties(0).unwrap().name, name);
}

#[test]
fn a_link_local_address_is_dialled_on_the_senders_interface() {
    let world = World::new(0);
    world.os[SENDER].set_interfaces([interface("ib0", 4, "fe80::1")]);
    world.os[RECEIVER].set_interfaces([interface("ib0", 9, "fe80::2")]);
    world.with_subject(Via::Socket, |subject| {
        assert_eq!(Pair::connect(subject).exchange(subject, &[vec![1]], 1).unwrap(), [[1]]);
    });
}

#[test]
fn every_listener_has_its_own_cookie_and_writes_the_whole_handle() {
    let world = World::new(0);
    let (first, second) = (TestListener::new(&world), TestListener::new(&world));
    assert_ne!(first.cookie, second.cookie);
    assert_eq!(first.handle[64..], [0; 64]);
}

#[rstest]
#[case("getrandom=error", "drawing a cookie: ")]
#[case("bind=error", "listening on eth0: ")]
fn listen_says_what_failed(#[case] fault: &str, #[case] start: &str) {
    let error = failure(init(World::new(0).fault(fault), 0).listen(0, &mut [0; HANDLE_BYTES]));
    assert!(error.kind() == ErrorKind::System && error.cause().starts_with(start), "{error}");
}

#[test]
fn a_handle_of_another_provider_is_refused() {
    let world = World::new(0);
    let mut handle = TestListener::new(&world).handle;
    handle[7] ^= 1;
    let error = failure(init(&world, SENDER).connect(0, &mut handle, None));
    assert_eq!(error.cause(), "the handle was not made by the Socket provider");
    assert_eq!((error.kind(), world.count(SENDER, "connect")), (ErrorKind::InvalidUsage, 0));
}

#[rstest]
#[case("ECONNREFUSED", ErrorKind::Remote)]
#[case("ECONNRESET", ErrorKind::Remote)]
#[case("ECONNABORTED", ErrorKind::Remote)]
#[case("EPIPE", ErrorKind::Remote)]
#[case("ENETUNREACH", ErrorKind::System)]
fn a_failure_is_remote_only_if_the_peer_caused_it(#[case] errno: &str, #[case] kind: ErrorKind) {
    let world = World::new(0);
    let mut listening = TestListener::new(world.fault(&format!("connect=error:{errno}")));
    let error = failure(init(&world, SENDER).connect(0, &mut listening.handle, None));
    assert_eq!(error.kind(), kind);
    assert!(error.cause().starts_with(&format!("connecting to {}: ", listening.address)), "{error}");
}

#[rstest]
fn a_full_backlog_or_a_signal_means_try_again(#[values("EAGAIN", "EINTR")] errno: &str) {
    let world = World::new(0);
    let mut listening = TestListener::new(world.fault(&format!("connect#1=error:{errno}")));
    let net = init(&world, SENDER);
    assert!(net.connect(0, &mut listening.handle, None).unwrap().is_none());
    let _accepted = listening.accept_from(&*net).unwrap();
    world.until(|| net.connect(0, &mut listening.handle, None)).unwrap();
    assert_eq!(world.count(SENDER, "connect"), 2);
}

#[rstest]
fn a_sender_is_connected_only_once_its_cookie_is_answered(#[values("EAGAIN", "EINTR")] errno: &str) {
    let world = World::new(0);
    let (mut listening, net) = (TestListener::new(&world), init(&world, SENDER));
    for _ in 0..20 {
        assert!(net.connect(0, &mut listening.handle, None).unwrap().is_none());
        listening.settle();
    }
    world.fault(&format!("sendmsg@{RECEIVER}#1=error:{errno}")).fault(&format!("send@{RECEIVER}#1=error:{errno}"));
    let _accepted = world.until(|| listening.accept()).unwrap();
    world.until(|| net.connect(0, &mut listening.handle, None)).unwrap();
}

#[test]
fn a_sender_looks_for_no_answer_before_its_cookie_is_out() {
    let world = World::new(0);
    let (mut listening, net) = (TestListener::new(&world), init(&world, SENDER));
    world.fault(&format!("sendmsg@{SENDER}=error:EAGAIN")).fault(&format!("send@{SENDER}=error:EAGAIN"));
    assert!(net.connect(0, &mut listening.handle, None).unwrap().is_none());
    assert_eq!(world.count(SENDER, "recv"), 0);
}

#[test]
fn a_sender_that_cannot_read_the_answer_says_so() {
    let world = World::new(0);
    let (mut listening, net) = (TestListener::new(&world), init(&world, SENDER));
    world.fault(&format!("recv@{SENDER}=error:ECONNRESET"));
    let failure = (0..40).find_map(|_| {
        listening.settle();
        net.connect(0, &mut listening.handle, None).err()
    });
    assert_eq!(failure.map(|error| error.kind()), Some(ErrorKind::Remote));
}

#[rstest]
fn an_answer_that_cannot_be_sent_is_tried_again_at_once_or_fails(#[values("EAGAIN", "EPIPE")] errno: &str) {
    let world = World::new(0);
    let mut listening = TestListener::new(&world);
    let _stream = listening.knock(&listening.cookie);
    world.fault(&format!("sendmsg@{RECEIVER}=error:{errno}")).fault(&format!("send@{RECEIVER}=error:{errno}"));
    let outcome = listening.accept().map(|comm| comm.is_some()).map_err(|error| error.kind());
    assert_eq!(outcome, if errno == "EAGAIN" { Ok(false) } else { Err(ErrorKind::Remote) });
    // Reading the cookie has woken the ranks, and nothing is left to do so in the second try.
    while world.lab.next_to_run().is_some() {}
    let now = world.lab.now();
    assert!(listening.accept().unwrap().is_none());
    assert_eq!((world.lab.next_to_run(), world.lab.now()), ((errno == "EAGAIN").then_some(RECEIVER), now));
    assert!(!world.logged(RECEIVER, "dropped a caller"));
}

#[test]
fn a_sender_hears_that_the_listener_took_it_for_a_stranger() {
    let world = World::new(0);
    let (mut listening, net) = (TestListener::new(&world), init(&world, SENDER));
    let mut wrong = listening.handle;
    wrong[8] ^= 1;
    let connected = world.until(|| {
        assert!(listening.accept()?.is_none());
        net.connect(0, &mut wrong, None)
    });
    let error = connected.err().unwrap();
    assert!(error.kind() == ErrorKind::Remote && error.cause().ends_with("the listener hung up"), "{error}");
}

#[test]
fn a_listener_that_stays_busy_is_left_alone_for_longer_and_longer() {
    let world = World::new(0);
    let (mut listening, net) = (TestListener::new(&world), init(&world, SENDER));
    world.fault("connect=error:EAGAIN");
    while world.lab.now() < std::time::Duration::from_secs(60) {
        assert!(net.connect(0, &mut listening.handle, None).unwrap().is_none());
        world.wait();
    }
    assert!((240..400).contains(&world.count(SENDER, "connect")), "{}", world.count(SENDER, "connect"));
}

#[test]
fn finalize_ends_a_connection_that_was_given_up() {
    let world = World::new(0);
    let (mut listening, net) = (TestListener::new(&world), init(&world, SENDER));
    assert!(net.connect(0, &mut listening.handle, None).unwrap().is_none());
    drop(listening);
    assert_eq!(world.leaks(), ["socket"]);
    net.finalize().unwrap();
    world.lab.assert_clean();
}

#[test]
fn strangers_are_dropped_and_the_peer_gets_through() {
    let world = World::new(0);
    let mut listening = TestListener::new(&world);
    let mut almost = listening.cookie;
    almost[15] ^= 1;
    let mut wrong = [listening.knock(b"GET / HTTP/1.1\r\n\r\n"), listening.knock(&almost)];
    let mut slow = [listening.knock(b""), listening.knock(&listening.cookie[..15])];
    drop(listening.knock(b"bye"));
    listening.settle();
    assert!(listening.accept().unwrap().is_none());
    assert!(wrong.iter_mut().all(|stream| listening.is_closed(&mut **stream)));
    assert!(!slow.iter_mut().any(|stream| listening.is_closed(&mut **stream)));
    let dropped = ["showed the wrong cookie", "showed the wrong cookie", "hung up"];
    assert_eq!(world.log(RECEIVER)[1..], dropped.map(|why| format!("INFO NET/Socket: dropped a caller that {why}")));

    let _peer = listening.knock(&[&listening.cookie[..], &frame(b"hello")].concat());
    let (mut comm, mut room) = (listening.accept().unwrap().unwrap(), [0; 5]);
    let request = post(&mut *comm, &mut room);
    assert_eq!((test(&mut *comm, request).unwrap(), &room), (Some(5), b"hello"));
    listening.listener.close().unwrap();
    assert_eq!(world.lab.leaks().iter().filter(|leak| leak.rank == RECEIVER).count(), 1);
}

#[test]
fn a_cookie_may_come_in_pieces() {
    let world = World::new(0);
    let mut listening = TestListener::new(&world);
    let mut peer = listening.knock(&listening.cookie[..3]);
    assert!(listening.accept().unwrap().is_none());
    listening.say(&mut *peer, &listening.cookie[3..]);
    assert!(listening.accept().unwrap().is_some());
}

#[test]
fn a_crowd_of_silent_strangers_is_bounded_in_descriptors_and_in_work_per_call() {
    let world = World::new(0);
    let mut listening = TestListener::new(&world);
    let mut crowd: Vec<_> = (0..65).map(|_| listening.knock(b"")).collect();
    let _peer = listening.knock(&listening.cookie);
    while world.lab.next_to_run().is_some() {}
    let now = world.lab.now();
    assert!(listening.accept().unwrap().is_none());
    // The call that stopped early asks to be made again at once.
    assert_eq!((world.count(RECEIVER, "accept"), world.lab.next_to_run(), world.lab.now()), (64, Some(RECEIVER), now));
    assert!(!listening.is_closed(&mut *crowd[0]));
    assert!(listening.accept().unwrap().is_some());
    assert!(listening.is_closed(&mut *crowd[0]) && !listening.is_closed(&mut *crowd[1]));
    assert!(world.logged(RECEIVER, "dropped a caller that stayed silent"));
}

#[rstest]
#[case("accept#1=error:ECONNABORTED", None)]
#[case("accept#1=error:EMFILE", Some("accepting a connection: "))]
#[case("recv#1=error:ENOMEM", Some("reading a cookie: "))]
fn accept_fails_only_for_trouble_on_its_own_host(#[case] fault: &str, #[case] start: Option<&str>) {
    let world = World::new(0);
    let mut listening = TestListener::new(world.fault(fault));
    let _peer = listening.knock(&listening.cookie);
    match start {
        Some(start) => assert!(failure(listening.accept()).cause().starts_with(start)),
        None => assert!(listening.accept().unwrap().is_some()),
    }
}

#[test]
fn trouble_on_its_own_host_fails_accept_for_a_caller_that_was_waiting_too() {
    let world = World::new(0);
    let mut listening = TestListener::new(&world);
    let _peer = listening.knock(b"");
    assert!(listening.accept().unwrap().is_none());
    world.fault("recv=error:ENOMEM");
    assert!(failure(listening.accept()).cause().starts_with("reading a cookie: "));
}

#[test]
fn a_caller_that_resets_its_connection_is_dropped_like_any_stranger() {
    let world = World::new(0);
    let mut listening = TestListener::new(world.fault("recv#1=error:ECONNRESET"));
    let _callers = [listening.knock(b"bye"), listening.knock(&listening.cookie)];
    assert!(listening.accept().unwrap().is_some());
    assert!(world.logged(RECEIVER, "dropped a caller that hung up"));
}

#[test]
fn a_stream_may_be_cut_at_any_byte() {
    let messages = [pattern(1, 5), Vec::new(), pattern(2, 3)];
    let bytes: Vec<u8> = messages.iter().flat_map(|message| frame(message)).collect();
    for cut in 0..bytes.len() {
        let world = World::new(cut as u64);
        let mut listening = TestListener::new(&world);
        let mut peer = listening.knock(&[&listening.cookie, &bytes[..cut]].concat());
        let (mut comm, mut rooms) = (listening.accept().unwrap().unwrap(), [[0; 8]; 3]);
        let requests = rooms.each_mut().map(|room| post(&mut *comm, room));
        assert_eq!(test(&mut *comm, requests[2]).unwrap(), None);
        listening.say(&mut *peer, &bytes[cut..]);
        for (index, message) in messages.iter().enumerate() {
            let size = test(&mut *comm, requests[index]).unwrap().unwrap();
            assert_eq!(&rooms[index][..size], message, "cut at {cut}");
        }
    }
}

#[test]
fn a_stream_that_is_out_of_step_fails_for_good() {
    let world = World::new(0);
    let mut listening = TestListener::new(&world);
    let _peer = listening.knock(&[&listening.cookie[..], &frame(b"ok"), &frame(b"never read")].concat());
    let (mut comm, mut rooms) = (listening.accept().unwrap().unwrap(), [[0; 16]; 2]);
    let requests = rooms.each_mut().map(|room| post(&mut *comm, room));
    world.fault(&format!("recv#{}=error:EIO", world.count(RECEIVER, "recv") + 1));
    for request in requests {
        assert_eq!(test(&mut *comm, request).unwrap_err().kind(), ErrorKind::System);
    }
}

#[test]
fn a_small_message_takes_one_send_and_one_recv() {
    // The fake kernel cuts some calls short, so the count is the least over some seeds.
    let calls = |seed| {
        let world = World::new(seed);
        let mut pair = world.with_subject(Via::Socket, Pair::connect);
        let before = (world.count(SENDER, "send"), world.count(RECEIVER, "recv"));
        let send = pair.sender.send(0, 2000, 0).unwrap().unwrap();
        let receive = pair.receiver.receive(&[(0, 4096, 0)]).unwrap().unwrap();
        // SAFETY: both requests are pending.
        unsafe {
            assert!(pair.sender.test(send, 1).unwrap().is_some());
            world.lab.advance(Duration::from_secs(1));
            assert!(pair.receiver.test(receive, 1).unwrap().is_some());
        }
        (world.count(SENDER, "send") - before.0, world.count(RECEIVER, "recv") - before.1)
    };
    assert_eq!((0..10).map(calls).min(), Some((1, 1)));
}

#[test]
fn a_comm_carries_32_requests_and_then_says_try_again() {
    let mut pair = World::new(0).with_subject(Via::Socket, Pair::connect);
    for index in 0..33 {
        assert_eq!(pair.sender.send(0, 1, 0).unwrap().is_some(), index < 32);
        assert_eq!(pair.receiver.receive(&[(0, 1, 0)]).unwrap().is_some(), index < 32);
    }
}

#[test]
fn what_sockets_cannot_do_is_an_internal_error() {
    let world = World::new(0);
    let Pair { mut sender, mut receiver } = world.with_subject(Via::Socket, Pair::connect);
    let (part, net) = (sender.part(0, 1, 0), init(&world, 0));
    let sized = |bytes| Part { buffer: Buffer { bytes, ..part.buffer }, ..part };
    // SAFETY: each call fails before it touches memory, and the one send that is taken is never tested.
    let errors = unsafe {
        assert!(sender.comm.isend(sized(1 << 30), Completion::Required).unwrap().is_some());
        assert_eq!(sender.comm.device_mr(Mr::NULL).unwrap(), None);
        [
            failure(sender.comm.isend(sized((1 << 30) + 1), Completion::Required)),
            failure(sender.comm.register(part.buffer, MemoryKind::Device)),
            failure(receiver.comm.register(part.buffer, MemoryKind::Device)),
            failure(sender.comm.register_dma_buf(part.buffer, MemoryKind::Device, DmaBuf { descriptor: 3, offset: 0 })),
            failure(receiver.comm.irecv(&[part, part], Completion::Required)),
            failure(receiver.comm.iflush(&[part])),
            failure(receiver.comm.test(Request(NonZeroUsize::MIN), None)),
            failure(receiver.comm.flag_next_receive(part, 1)),
        ]
    };
    assert!(errors.iter().all(|error| error.kind() == ErrorKind::Internal));
    let expected = [
        "a send of 1073741825 bytes is above the limit of 1073741824",
        "the net provider has no way to GPU memory",
        "the net provider has no way to GPU memory",
        "the net provider has no regMrDmaBuf",
        "Socket receives 1 buffer, not 2",
        "Socket moves only host memory, which needs no flush",
        "the request is not pending",
        "the net provider has no flush flag",
    ];
    assert_eq!(errors.each_ref().map(|error| error.cause()), expected);
    assert!(
        !receiver.comm.writes_flags() && !net.takes_attributes() && net.set_attributes(&Attributes::UNKNOWN).is_ok()
    );
}

#[rstest]
#[case(100, 10, true)]
#[case(110, 0, true)]
#[case(105, 5, true)]
#[case(105, 6, false)]
#[case(99, 1, false)]
#[case(111, 0, false)]
#[case(105, usize::MAX, false)]
fn a_buffer_contains_only_what_lies_wholly_inside(#[case] address: usize, #[case] bytes: usize, #[case] inside: bool) {
    assert_eq!(Buffer { address: 100, bytes: 10 }.contains(Buffer { address, bytes }), inside);
}

#[test]
fn the_buffer_of_a_slice_is_its_range() {
    let bytes = [0; 3];
    assert_eq!(Buffer::of(&bytes), Buffer { address: bytes.as_ptr().addr(), bytes: 3 });
}

#[test]
fn each_end_uses_the_interface_of_its_own_device() {
    let world = World::new(0);
    world.os[SENDER].set_interfaces([interface("ib0", 3, "fe80::3"), interface("ib1", 4, "fe80::1")]);
    world.os[RECEIVER].set_interfaces([interface("ib0", 8, "fe80::4"), interface("ib1", 9, "fe80::2")]);
    let (net, mut handle) = (init(&world, SENDER), [0; HANDLE_BYTES]);
    let _listener = init(&world, RECEIVER).listen(1, &mut handle).unwrap();
    let (_, _, address): ([u8; 8], [u8; 16], SocketAddr) = postcard::from_bytes(&handle).unwrap();
    assert_eq!(address.ip().to_string(), "fe80::2");
    assert_eq!(failure(net.connect(2, &mut handle, None)).cause(), "Socket has no device 2");
}

#[test]
fn connections_that_are_made_side_by_side_each_reach_their_own_listener() {
    let world = World::new(0);
    let (mut listeners, net) = ([(); 2].map(|()| TestListener::new(&world)), init(&world, SENDER));
    listeners.iter_mut().for_each(|it| assert!(net.connect(0, &mut it.handle, None).unwrap().is_none()));
    assert_eq!(world.count(SENDER, "connect"), 2);
    for listening in listeners.iter_mut().rev() {
        let _accepted = listening.accept_from(&*net).unwrap();
        world.until(|| net.connect(0, &mut listening.handle, None)).unwrap();
    }
}
