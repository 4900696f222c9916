//! Routes and proxies together, with true data in host buffers.

use ringlab_coll_net::Algorithm::{Chain, Direct};
use ringlab_coll_net::{Layout, Proxy, SLOTS};
use ringlab_schedule::Collective::{self, AllGather, AllReduce, ReduceScatter};

use crate::ranks::{COLLECTIVES, SlotClient, run};
use crate::world::{SLOT_BYTES, SUM, World, cause};

fn start(ranks: &[(Layout, Option<Proxy>)], collective: Collective, count: usize) -> Vec<Proxy> {
    let start = |(layout, proxy): &(Layout, Option<Proxy>)| {
        proxy.as_ref().unwrap().start(&layout.route(collective, count, SUM, |_| true).unwrap(), false);
        proxy.clone().unwrap()
    };
    ranks.iter().map(start).collect()
}

#[test]
fn every_route_is_right_on_every_shape_whatever_the_plugin_does() {
    let shapes: [(&[usize], usize); 6] = [
        (&[0, 1], 8),
        (&[0, 0, 0, 1, 1, 1], 1),
        (&[0, 0, 0, 0, 1, 1, 1, 1], 8),
        (&[5, 2, 5, 2, 9, 9, 5], 8),
        (&[0, 0, 0, 0, 0, 1, 1, 1, 1, 1], 2),
        (&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9], 8),
    ];
    for (seed, (nodes, heads_max)) in shapes.into_iter().enumerate() {
        let world = World::seeded(nodes, seed as u64, |machine| {
            machine.network.coll_net.operation_bytes_max = [1 << 20, 7, 13][seed % 3];
        });
        let mut ranks = world.connect(heads_max).unwrap();
        for way in [(AllReduce, Chain), (AllReduce, Direct), (AllGather, Direct), (ReduceScatter, Direct)] {
            for count in [1, 4, 5, 37].into_iter().chain((way.0 == AllReduce).then_some(301)) {
                assert!(run(&world, &mut ranks, way, count).unwrap(), "{way:?} of {count} on {nodes:?}");
            }
        }
        drop(ranks);
        world.lab.assert_clean();
    }
}

#[test]
fn a_chunk_is_one_call_unless_the_provider_takes_less() {
    for (bytes_max, calls) in [(16, 3), (15, 5), (12, 5), (4, 10)] {
        let world = World::new(&[0, 1], |machine| machine.network.coll_net.operation_bytes_max = bytes_max);
        let mut ranks = world.connect(1).unwrap();
        COLLECTIVES
            .into_iter()
            .for_each(|collective| assert!(run(&world, &mut ranks, (collective, Direct), 10).unwrap()));
        let counts =
            ["iallreduce", "iallgather", "ireducescatter"].map(|call| world.count(1, &format!("coll_net.{call}")));
        assert_eq!(counts, [calls, 2 * calls, 2 * calls], "{bytes_max}");
    }
}

#[test]
fn the_heads_share_an_all_reduce_that_has_a_chunk_for_each_but_the_chain_has_one_head() {
    for (algorithm, count, calls) in
        [(Direct, 4, [1, 0]), (Direct, 5, [1, 1]), (Direct, 12, [2, 1]), (Chain, 12, [3, 0])]
    {
        let world = World::new(&[0, 0, 1, 1], |_| ());
        assert!(run(&world, &mut world.connect(2).unwrap(), (AllReduce, algorithm), count).unwrap());
        assert_eq!([2, 3].map(|rank| world.count(rank, "coll_net.iallreduce")), calls);
    }
}

#[test]
fn a_rank_gets_eight_slots_and_another_when_the_oldest_is_done() {
    let world = World::pair();
    let ranks = world.connect(1).unwrap();
    let mut proxies = start(&ranks, AllReduce, 100);
    assert!(!proxies[0].progress().unwrap() && !proxies[0].awaits_network() && !proxies[0].is_idle());
    let first = proxies[0].free_send_slot().unwrap();
    for slot in 0..SLOTS {
        assert_eq!(proxies[0].free_send_slot().unwrap().address, first.address + slot * SLOT_BYTES);
        proxies[0].commit();
    }
    assert!(proxies[0].progress().unwrap() && !proxies[0].progress().unwrap() && proxies[0].awaits_network());
    assert_eq!(
        (proxies[0].free_send_slot(), proxies[0].arrived(), world.count(0, "coll_net.iallreduce")),
        (None, None, 8)
    );

    proxies[1].put(&[1; SLOT_BYTES]);
    assert!(proxies[1].progress().unwrap() && proxies[0].progress().unwrap());
    assert_eq!(proxies[0].free_send_slot(), Some(first));
    assert_eq!(proxies[0].arrived().unwrap().address, first.address + SLOTS * SLOT_BYTES);

    // The ninth call needs the receive slot of the first.
    proxies[0].commit();
    assert!(!proxies[0].progress().unwrap());
    assert_eq!(proxies[0].take(SLOT_BYTES), [1; SLOT_BYTES]);
    assert!(proxies[0].progress().unwrap());
    assert_eq!((proxies[0].arrived(), world.count(0, "coll_net.iallreduce")), (None, 9));
    drop((ranks, proxies));
    world.lab.assert_clean();
}

#[test]
fn no_more_than_eight_calls_are_in_flight() {
    let world = World::new(&[0, 1], |machine| machine.network.coll_net.operation_bytes_max = 4);
    let proxies = start(&world.connect(1).unwrap(), AllReduce, 100);
    (0..3).for_each(|_| proxies[0].commit());
    proxies[0].progress().unwrap();
    assert_eq!(world.count(0, "coll_net.iallreduce"), 8);
}

#[test]
fn a_member_whose_share_is_outside_the_window_calls_without_waiting_for_its_rank() {
    let world = World::pair();
    let proxies = start(&world.connect(1).unwrap(), AllGather, 4);
    assert_eq!([0, 1].map(|rank| proxies[rank].progress().unwrap()), [false, true]);
    assert_eq!([0, 1].map(|rank| world.count(rank, "coll_net.iallgather")), [0, 1]);
}

#[test]
fn a_call_that_is_refused_is_made_again_and_counts_as_waiting_for_the_network() {
    let world = World::new(&[0, 1], |machine| {
        (machine.network.net.refusal_odds, machine.network.net.latency_us_max) = (1, 100);
    });
    let proxies = start(&world.connect(1).unwrap(), AllReduce, 1);
    proxies.iter().for_each(Proxy::commit);
    assert!(!proxies[0].progress().unwrap() && proxies[0].awaits_network());
    let finish = |proxy: &Proxy| proxy.progress().unwrap() || !proxy.is_idle();
    world.until(|| Ok((proxies.iter().filter(|proxy| finish(proxy)).count() == 0).then_some(()))).unwrap();
    assert!(world.count(0, "coll_net.iallreduce") > 1 && !proxies[0].awaits_network());
}

#[test]
fn a_failing_call_is_the_proxys_error_and_leaks_nothing() {
    for (call, collective) in
        [("iallreduce", AllReduce), ("iallgather", AllGather), ("ireducescatter", ReduceScatter), ("test", AllReduce)]
    {
        let world = World::pair();
        let mut ranks = world.fault(&format!("coll_net.{call}@1#2=error")).connect(1).unwrap();
        let expected = format!("coll_net.{call} failed with an injected fault");
        assert_eq!(cause(run(&world, &mut ranks, (collective, Direct), 40)), expected);
        drop(ranks);
        world.lab.assert_clean();
    }
}

#[test]
fn a_corrupted_call_gives_wrong_data() {
    for (call, collective) in ["iallreduce", "iallgather", "ireducescatter"].into_iter().zip(COLLECTIVES) {
        let world = World::pair();
        let mut ranks = world.fault(&format!("coll_net.{call}@1#1=corrupt")).connect(1).unwrap();
        assert!(!run(&world, &mut ranks, (collective, Direct), 4).unwrap());
    }
}

#[test]
fn a_proxy_that_was_closed_calls_nothing() {
    let world = World::pair();
    let proxies = start(&world.connect(1).unwrap(), AllReduce, 8);
    proxies.iter().for_each(Proxy::commit);
    proxies[0].progress().unwrap();
    for proxy in proxies {
        proxy.clone().close().unwrap();
        assert_eq!(cause(proxy.progress()), "the CollNet group is closed");
    }
    world.lab.assert_clean();
}
