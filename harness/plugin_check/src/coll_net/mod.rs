//! The rules for an `ncclCollNet` table.

mod collectives;
mod group;

use ringlab_coll_net::plugin::raw::COLL_NET;
use ringlab_net::plugin::abi::Slot;

use crate::probe::Probe;
use crate::rule::{Rule, Step, demand};

#[rustfmt::skip]
pub(crate) const RULES: &[Rule] = &[
    Rule::new(("C1", "coll-required-slots"), required_slots, &["loads"],
        "Unless init fails or there is no device, only regMrDmaBuf, iallgather, ireducescatter and makeVDevice may be null."),
    Rule::new(("C6", "coll-properties"), properties, &["coll-required-slots"],
        "The properties are sane, and maxCollBytes lies between 1 byte and 1 TiB."),
    Rule::new(("C2", "coll-listen"), listen, &["coll-properties"],
        "listen gives a comm that is not null, and a handle that fits in 128 bytes."),
    Rule::new(("C5", "coll-reduce-support"), reduce_support, &["coll-required-slots"],
        "reduceSupport answers 1 or 0 for all 12 types, under sum, prod, max and min."),
    Rule::new(("C3", "coll-connect"), connect, &["coll-listen", "coll-reduce-support"],
        "connect is called once, so it waits for late members and then gives a comm, or fails."),
    Rule::new(("C7", "coll-all-reduce"), collectives::all_reduce, &["coll-connect"],
        "iallreduce counts elements, and gives every member the right result for each pair that it supports."),
    Rule::new(("C7", "coll-all-gather"), collectives::all_gather, &["coll-connect"],
        "iallgather gives every member a window, in bytes, of all shares in rank order."),
    Rule::new(("C7", "coll-reduce-scatter"), collectives::reduce_scatter, &["coll-all-reduce"],
        "ireducescatter reduces a window, in bytes, and gives each member the piece of its share that lies in it."),
    Rule::new(("C10", "coll-outside-window"), collectives::outside_window, &["coll-all-gather", "coll-reduce-scatter"],
        "A member whose share lies outside the window still makes the call, and its own pointer is not used."),
    Rule::new(("C9", "coll-in-flight"), collectives::in_flight, &["coll-all-reduce"],
        "Eight collectives may be under way. They match in the order of starting, and a null request means try again."),
    Rule::new(("C11", "coll-null-size"), collectives::null_size, &["coll-all-reduce"],
        "The size argument of test may be null for the request of a flush."),
    Rule::new(("C4", "coll-listener-closes"), listener_closes, &["coll-all-reduce"],
        "The listener is closed after connect, and the comm outlives it."),
    Rule::new(("C12", "coll-teardown"), teardown, &["coll-listener-closes"],
        "deregMr, closeColl and finalize succeed, in that order."),
];

fn required_slots(probe: &Probe) -> Step {
    group::init(probe)?;
    probe.demand_slots(&COLL_NET, &[Slot::RegMrDmaBuf, Slot::Iallgather, Slot::Ireducescatter, Slot::MakeVDevice])?;
    match probe.demand_dma_buf_slot() {
        Err(crate::rule::Stop::Skip(_)) => Ok(()),
        outcome => outcome,
    }
}

fn properties(probe: &Probe) -> Step {
    group::init(probe)?;
    (0..probe.devices()?).try_for_each(|device| probe.describe(device).map(drop))?;
    match probe.table.version() {
        9.. => probe.demand_size_limit("maxCollBytes", |properties| properties.max_coll_bytes),
        _ => Ok(()),
    }
}

fn listen(probe: &Probe) -> Step {
    probe.listen(group::init(probe)?, 0)?.1.demand_fits(Slot::Listen)
}

fn reduce_support(probe: &Probe) -> Step {
    group::init(probe)?;
    for (pair, answer) in group::answers(probe)? {
        demand!(answer != group::UNANSWERED, "there was no answer for {} {}", pair.datatype, pair.op);
        demand!(matches!(answer, 0 | 1), "the answer for {} {} was {answer}", pair.datatype, pair.op);
    }
    Ok(())
}

fn connect(probe: &'static Probe) -> Step {
    group::run(probe, |_| Ok(()))
}

fn listener_closes(probe: &'static Probe) -> Step {
    group::run(probe, |member| {
        member.probe.close(Slot::CloseListen, member.listener)?;
        member.barrier();
        collectives::all_reduce_once(member, None, 16)
    })
}

fn teardown(probe: &'static Probe) -> Step {
    group::run(probe, |member| {
        let probe = member.probe;
        probe.close(Slot::CloseListen, member.listener)?;
        collectives::all_reduce_once(member, None, 16)?;
        member.barrier();
        probe.deregister(member.comm, member.mr()?)?;
        probe.close(Slot::CloseColl, member.comm)?;
        // The core never lets two calls of finalize overlap.
        (0..group::RANKS).try_for_each(|turn| {
            member.barrier();
            if turn == member.rank { probe.finalize(member.context) } else { Ok(()) }
        })
    })
}
