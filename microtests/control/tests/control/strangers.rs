//! Whoever connects without the job's secret is dropped, and holds nobody up.

use std::io::{ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::time::Duration;

use futures_lite::future::zip;
use ringlab_base::os::{Address, Stream};
use ringlab_fake_base::sleep;
use ringlab_test_ranks::cluster::{Cluster, Rank, SECOND, sum};
use ringlab_test_ranks::tap::intercepting;
use rstest::rstest;

const ROOT: &str = "127.0.0.1:29500";
const MOMENT: Duration = Duration::from_millis(50);

fn knock(rank: &Rank) -> Box<dyn Stream> {
    rank.platform.context().os().sockets.connect(&Address::Tcp(ROOT.parse::<SocketAddr>().unwrap())).unwrap()
}

async fn say(rank: &Rank, stream: &mut dyn Stream, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        sleep(&rank.process, Duration::from_millis(1)).await;
        match stream.send(&[IoSlice::new(bytes)]) {
            Ok(count) => bytes = &bytes[count..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => return,
        }
    }
}

fn is_open(stream: &mut dyn Stream) -> bool {
    loop {
        match stream.recv(&mut [0; 64]) {
            Ok(0) => return false,
            Ok(_) => {}
            Err(error) => return error.kind() == ErrorKind::WouldBlock,
        }
    }
}

/// Rank 1 plays the stranger while rank 0 waits for it, and then joins. Gives what the stranger saw, and when rank 1
/// was done.
fn visit<T>(stranger: impl AsyncFn(&Rank) -> T) -> (T, Duration) {
    let cluster = Cluster::new(&[0, 0]).set("NCCL_COMM_ID", ROOT).set("RINGLAB_TIMEOUT", "100").using(|os| {
        // A listener that is watched while nothing may be accepted would stay ready, and keep a real thread awake.
        intercepting(os.os(), |watches, _| {
            assert!(watches.len() <= 1 + 256, "rank 0 has a link, and strangers have the rest");
            None
        })
    });
    let mut endings = cluster.timed(async |rank| {
        let mut seen = None;
        if rank.rank == 1 {
            sleep(&rank.process, MOMENT).await;
            seen = Some(stranger(rank).await);
        }
        assert_eq!(rank.work(async |_, member| sum(member, 1, 1).await).await.unwrap(), [2]);
        seen
    });
    let (seen, time) = endings.remove(1).unwrap();
    (seen.unwrap(), time)
}

#[test]
fn a_port_scan_does_no_harm() {
    let ((), time) = visit(async |rank| {
        for length in 0..8 {
            say(rank, knock(rank).as_mut(), &b"ringlab\x03"[..length]).await;
        }
    });
    assert!(time < SECOND);
}

#[rstest]
#[case::http(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec(), false)]
#[case::another_version([&b"ringlab\x01"[..], &[0; 16]].concat(), false)]
#[case::a_wrong_proof([&b"ringlab\x03"[..], &[0; 48]].concat(), false)]
#[case::an_unfinished_proof([&b"ringlab\x03"[..], &[0; 47]].concat(), true)]
fn a_stranger_is_dropped_as_soon_as_it_is_known_for_one(#[case] bytes: Vec<u8>, #[case] stays: bool) {
    let (open, _) = visit(async |rank| {
        let mut stream = knock(rank);
        say(rank, stream.as_mut(), &bytes).await;
        sleep(&rank.process, MOMENT).await;
        is_open(stream.as_mut())
    });
    assert_eq!(open, stays);
}

#[test]
fn the_roots_answer_to_one_greeting_is_never_the_same_twice() {
    let (answers, _) = visit(async |rank| {
        let ask = async || {
            let (mut stream, mut answer, mut length) = (knock(rank), [0; 48], 0);
            say(rank, stream.as_mut(), &[&b"ringlab\x03"[..], &[0; 16]].concat()).await;
            while length < answer.len() {
                sleep(&rank.process, MOMENT).await;
                length += stream.recv(&mut answer[length..]).unwrap();
            }
            answer
        };
        zip(ask(), ask()).await
    });
    assert_ne!(answers.0[..16], answers.1[..16]);
    assert_ne!(answers.0[16..], answers.1[16..]);
}

#[rstest]
#[case::a_few_may_stay(64, 64)]
#[case::a_crowd_is_thinned(300, 64)]
fn silent_strangers_cost_a_bounded_number_of_descriptors(#[case] crowd: usize, #[case] left: usize) {
    let (open, _) = visit(async |rank| {
        let mut streams = Vec::new();
        while streams.len() < crowd {
            sleep(&rank.process, Duration::from_millis(2)).await;
            streams.extend((streams.len()..crowd).take(50).map(|_| knock(rank)));
        }
        let mut count = async |after| {
            sleep(&rank.process, after).await;
            let held = rank.process.lab().leaks().iter().filter(|entry| entry.rank == 0).count();
            (streams.iter_mut().filter_map(|stream| is_open(stream.as_mut()).then_some(())).count(), held)
        };
        [count(4 * SECOND).await, count(8 * SECOND).await]
    });
    assert_eq!([open[0].0, open[1].0], [crowd, left]);
    assert_eq!(open[0].1 - open[1].1, crowd.min(256) - left);
}
