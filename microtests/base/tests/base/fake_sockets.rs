//! What the fake sockets have beyond the contract: nodes, frozen peers, faults, and waking whoever waits.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, IoSlice};
use std::time::Duration;

use ringlab_base::os::{Address, Listener, Os, Stream, Watch};
use ringlab_base::task::pause;
use ringlab_fake_base::{Executor, FakeOs, Stop, block_on, sleep};
use ringlab_fake_machine::{Lab, Status};
use rstest::rstest;

fn tcp(address: &str) -> Address {
    Address::Tcp(address.parse().unwrap())
}

/// Ranks 0 and 1, on these nodes.
fn two(lab: &Lab, nodes: [usize; 2]) -> [Os; 2] {
    nodes.map(|node| FakeOs::new(&lab.spawn(node)).os())
}

/// Waits without waking its waker, so only the fake can make it run again.
async fn quietly<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => pause().await,
            result => return result,
        }
    }
}

/// Rank 1 sends rank 0 a message. This gives what arrived, and the sizes of the pieces.
fn transfer(lab: &Lab, message: &[u8]) -> (Vec<u8>, BTreeSet<usize>) {
    let [server, client] = two(lab, [0, 1]);
    let mut listener = server.sockets.listen(&tcp("10.0.0.1:0")).unwrap();
    let (address, mut executor) = (listener.address(), Executor::new(lab));
    executor.spawn(&lab.process(1), async move {
        let (mut stream, mut rest) = (client.sockets.connect(&address).unwrap(), message);
        while !rest.is_empty() {
            rest = &rest[quietly(|| stream.send(&[IoSlice::new(rest)])).await.unwrap()..];
        }
    });
    let received = executor.spawn(&lab.process(0), async move {
        let mut stream = quietly(|| listener.accept()).await.unwrap();
        let (mut bytes, mut sizes, mut buffer) = (Vec::new(), BTreeSet::new(), [0; 1024]);
        while let count @ 1.. = quietly(|| stream.recv(&mut buffer)).await.unwrap() {
            bytes.extend(&buffer[..count]);
            sizes.insert(count);
        }
        (bytes, sizes)
    });
    assert_eq!(executor.run(), Stop::Finished);
    lab.assert_clean();
    received.take().unwrap()
}

#[rstest]
#[case(&[])]
#[case(&["send#2=error:EAGAIN", "recv#3=error:EINTR", "accept#1=error:EAGAIN"])]
#[case(&["send#2=delay:3s", "recv#9=delay:5s"])]
fn whoever_waits_is_woken(#[case] faults: &[&str]) {
    let message: Vec<u8> = (0..600_000).map(|index| (index % 251) as u8).collect();
    for seed in 0..10 {
        let (bytes, sizes) = transfer(&crate::lab(seed, faults), &message);
        assert!(bytes == message && sizes.len() > 10, "seed {seed}");
    }
}

#[test]
fn the_seed_decides_the_run() {
    let hashes = [1, 1, 2].map(|seed| {
        let lab = crate::lab(seed, &[]);
        transfer(&lab, &[0; 9000]);
        lab.trace_hash()
    });
    assert!(hashes[0] == hashes[1] && hashes[1] != hashes[2]);
}

#[rstest]
fn corruption_flips_one_bit(#[values("send#1=corrupt", "recv#1=corrupt")] fault: &str) {
    let (bytes, _) = transfer(&crate::lab(0, &[fault]), &[0; 100]);
    assert_eq!(bytes.into_iter().filter(|&byte| byte != 0).collect::<Vec<_>>(), [0x80]);
}

#[rstest]
#[case::loopback_here("127.0.0.1:9", "127.0.0.1:9", 0, None)]
#[case::loopback_elsewhere("127.0.0.1:9", "127.0.0.1:9", 1, Some(ErrorKind::ConnectionRefused))]
#[case::another_address_of_the_node("127.0.0.1:9", "10.0.0.1:9", 1, Some(ErrorKind::ConnectionRefused))]
#[case::every_address("0.0.0.0:9", "10.0.0.1:9", 1, None)]
#[case::no_such_node("0.0.0.0:9", "10.0.0.9:9", 1, Some(ErrorKind::HostUnreachable))]
#[case::no_scope("0.0.0.0:9", "[fe80::1]:9", 1, Some(ErrorKind::InvalidInput))]
#[case::local_here("name", "name", 0, None)]
#[case::local_elsewhere("name", "name", 1, Some(ErrorKind::ConnectionRefused))]
fn who_reaches_whom(#[case] at: &str, #[case] to: &str, #[case] node: usize, #[case] refusal: Option<ErrorKind>) {
    let address = |text: &str| text.parse().map_or_else(|_| Address::Local(text.into()), Address::Tcp);
    for lab in (0..8).map(|seed| crate::lab(seed, &[])) {
        let [server, client] = two(&lab, [0, node]);
        let _listener = server.sockets.listen(&address(at)).unwrap();
        let result = client
            .sockets
            .connect(&address(to))
            .and_then(|mut stream| block_on(&lab.process(1), quietly(|| stream.send(&[IoSlice::new(b"x")]))));
        assert_eq!(result.err().map(|error| error.kind()), refusal);
    }
}

#[test]
fn a_port_on_every_address_clashes_with_one_on_a_single_address() {
    let [os, _] = two(&crate::lab(0, &[]), [0, 1]);
    let _held = ["10.0.0.1:1", "127.0.0.1:1", "0.0.0.0:2"].map(|address| os.sockets.listen(&tcp(address)).unwrap());
    let refusals =
        ["0.0.0.0:1", "10.0.0.1:2", "10.0.0.2:3"].map(|at| os.sockets.listen(&tcp(at)).err().unwrap().kind());
    assert_eq!(refusals, [ErrorKind::AddrInUse, ErrorKind::AddrInUse, ErrorKind::AddrNotAvailable]);
}

#[test]
fn nodes_are_known_by_name() {
    let [os, _] = two(&crate::lab(0, &[]), [0, 1]);
    assert_eq!(os.sockets.resolve("Node1").unwrap()[0].to_string(), "10.0.0.2");
    assert!(os.sockets.resolve("node2").is_err());
}

type End = Box<dyn Stream>;

fn connected(lab: &Lab) -> (Box<dyn Listener>, End, End, Os) {
    let [server, client] = two(lab, [0, 1]);
    let mut listener = server.sockets.listen(&tcp("10.0.0.1:9")).unwrap();
    let near = client.sockets.connect(&listener.address()).unwrap();
    let far = block_on(&lab.process(0), quietly(|| listener.accept())).unwrap();
    (listener, far, near, client)
}

#[rstest]
#[case(Status::Hung, Err(ErrorKind::WouldBlock), Ok(1))]
#[case(Status::Crashed, Ok(0), Err(ErrorKind::ConnectionRefused))]
fn a_frozen_process_keeps_its_sockets_and_a_dead_one_loses_them(
    #[case] status: Status,
    #[case] old_connection: Result<usize, ErrorKind>,
    #[case] new_connection: Result<usize, ErrorKind>,
) {
    let lab = crate::lab(0, &[]);
    let (listener, far, mut near, client) = connected(&lab);
    lab.process(0).stop(status);
    drop((listener, far));
    let second = client.sockets.connect(&tcp("10.0.0.1:9"));
    lab.advance(Duration::from_secs(1));
    assert_eq!(near.recv(&mut [0]).map_err(|error| error.kind()), old_connection);
    assert_eq!(second.and_then(|mut stream| stream.send(&[IoSlice::new(b"x")])).map_err(|e| e.kind()), new_connection);
}

#[test]
fn a_full_backlog_turns_callers_away_until_one_is_accepted() {
    let lab = crate::lab(0, &[]);
    let [server, client] = two(&lab, [0, 0]);
    let mut listener = server.sockets.listen(&Address::Local("name".into())).unwrap();
    let (address, process, mut executor) = (listener.address(), lab.process(0), Executor::new(&lab));
    let waiting: Vec<_> = std::iter::from_fn(|| client.sockets.connect(&address).ok()).collect();
    assert_eq!(waiting.len(), 128);
    let connected_at = executor.spawn(&lab.process(1), async {
        quietly(|| client.sockets.connect(&address)).await.map(|_| lab.now().as_secs()).unwrap()
    });
    executor.spawn(&process, async {
        sleep(&process, Duration::from_secs(5)).await;
        listener.accept().unwrap()
    });
    assert_eq!((executor.run(), connected_at.take()), (Stop::Finished, Some(5)));
}

#[test]
fn a_connection_beyond_a_full_tcp_backlog_comes_a_second_later() {
    let lab = crate::lab(0, &[]);
    let [server, client] = two(&lab, [0, 1]);
    let mut listener = server.sockets.listen(&tcp("10.0.0.1:7")).unwrap();
    let _streams: Vec<_> = (0..4097).map(|_| client.sockets.connect(&listener.address()).unwrap()).collect();
    let seconds = block_on(&lab.process(0), async {
        let mut seconds = Vec::new();
        while seconds.len() < 4097 {
            quietly(|| listener.accept()).await.unwrap();
            seconds.push(lab.now().as_secs());
        }
        seconds
    });
    assert_eq!(seconds[4095..], [0, 1]);
}

#[test]
fn a_stale_descriptor_and_an_empty_buffer_are_misuses() {
    let lab = crate::lab(0, &[]);
    let (listener, _far, mut near, client) = connected(&lab);
    assert!(near.recv(&mut []).is_err());
    let mut watches = [listener.descriptor(), near.descriptor()].map(|descriptor| Watch::new(descriptor, false));
    drop(near);
    client.sockets.poll(&mut watches, None).unwrap();
    insta::assert_snapshot!(lab.misuses().iter().map(|misuse| format!("{misuse}\n")).collect::<String>(), @r"
    rank 1: received into an empty buffer, which cannot be told from the end of the stream
    rank 1: polled descriptor 3, which it does not have open
    rank 1: polled descriptor 4, which it does not have open
    ");
}
