//! Runs routes as ranks would, over connections that hold one message, and checks the results against plain arithmetic.

use std::collections::BTreeMap;

use ringlab_base::Result;
use ringlab_coll_net::{Algorithm, Layout, Proxy};
use ringlab_schedule::{Collective, Place, Step};

use crate::world::{SLOT_BYTES, SUM, World};

const CHUNK: usize = SLOT_BYTES / 4;
/// Stand in for a pre-op and a post-op, so that one which is left out or done twice shows.
const FACTOR: i32 = 3;
const BONUS: i32 = 1_000_000;

pub(crate) const COLLECTIVES: [Collective; 3] =
    [Collective::AllReduce, Collective::AllGather, Collective::ReduceScatter];

/// How a head reaches its proxy's slots.
pub(crate) trait SlotClient {
    const IS_ON_DEVICE: bool;
    fn proxy(&self) -> &Proxy;
    fn has_room(&mut self) -> bool;
    fn put(&mut self, data: &[u8]);
    fn has_mail(&mut self) -> bool;
    fn take(&mut self, bytes: usize) -> Vec<u8>;
}

impl SlotClient for Proxy {
    const IS_ON_DEVICE: bool = false;

    fn proxy(&self) -> &Proxy {
        self
    }

    fn has_room(&mut self) -> bool {
        self.free_send_slot().is_some()
    }

    fn put(&mut self, data: &[u8]) {
        let slot = self.free_send_slot().unwrap();
        // SAFETY: the slot is the rank's.
        (unsafe { std::slice::from_raw_parts_mut(slot.pointer(), slot.bytes) })[..data.len()].copy_from_slice(data);
        self.commit();
    }

    fn has_mail(&mut self) -> bool {
        self.arrived().is_some()
    }

    fn take(&mut self, bytes: usize) -> Vec<u8> {
        let slot = self.arrived().unwrap();
        // SAFETY: the slot is the rank's.
        let data = unsafe { std::slice::from_raw_parts(slot.pointer(), slot.bytes) }[..bytes].to_vec();
        self.release();
        data
    }
}

type Mailboxes = BTreeMap<(usize, usize), Vec<i32>>;

struct Rank {
    rank: usize,
    network: usize,
    /// Each step with the elements that earlier rounds have dealt with, last first.
    moves: Vec<(Step, usize)>,
    /// The input, the output and the scratch.
    memory: [Vec<i32>; 3],
}

fn input(rank: usize, index: usize) -> i32 {
    (rank * 1000 + index + 1) as i32
}

impl Rank {
    fn advance<D: SlotClient>(&mut self, client: &mut Option<D>, mailboxes: &mut Mailboxes) -> Option<()> {
        let &(step, done) = self.moves.last()?;
        let count = (step.count - done).min(CHUNK);
        let can_receive = |peer| {
            if peer == self.network {
                client.as_mut().unwrap().has_mail()
            } else {
                mailboxes.contains_key(&(peer, self.rank))
            }
        };
        step.recv.is_none_or(can_receive).then_some(())?;
        let can_send = |peer| {
            if peer == self.network {
                client.as_mut().unwrap().has_room()
            } else {
                !mailboxes.contains_key(&(self.rank, peer))
            }
        };
        step.send.is_none_or(can_send).then_some(())?;

        let mut value = match step.recv {
            Some(peer) if peer == self.network => {
                client.as_mut()?.take(count * 4).as_chunks().0.iter().map(|bytes| i32::from_ne_bytes(*bytes)).collect()
            }
            Some(peer) => mailboxes.remove(&(peer, self.rank))?,
            None => vec![0; count],
        };
        assert_eq!(value.len(), count);
        if let Some(place) = step.local {
            let factor = if step.operand_is_input { FACTOR } else { 1 };
            value.iter_mut().zip(self.at(place, done, count)).for_each(|(sum, own)| *sum += *own * factor);
        }
        value.iter_mut().for_each(|sum| *sum += if step.finishes { BONUS } else { 0 });
        step.store.into_iter().for_each(|place| self.at(place, done, count).copy_from_slice(&value));
        match step.send {
            Some(peer) if peer == self.network => {
                client.as_mut()?.put(&value.iter().flat_map(|number| number.to_ne_bytes()).collect::<Vec<_>>());
            }
            Some(peer) => drop(mailboxes.insert((self.rank, peer), value)),
            None => {}
        }
        self.moves.pop().map(drop)
    }

    fn at(&mut self, place: Place, done: usize, count: usize) -> &mut [i32] {
        let (memory, start) = match place {
            Place::Input(offset) => (0, offset + done),
            Place::Output(offset) => (1, offset + done),
            Place::Scratch => (2, 0),
        };
        &mut self.memory[memory][start..start + count]
    }
}

/// Runs one collective to its end, and says whether every rank has the right result.
pub(crate) fn run<D: SlotClient>(
    world: &World,
    members: &mut [(Layout, Option<D>)],
    (collective, algorithm): (Collective, Algorithm),
    count: usize,
) -> Result<bool> {
    let size = members.len();
    let start = |(rank, (layout, client)): (usize, &(Layout, Option<D>))| {
        let route = layout.route(collective, count, SUM, |allowed| allowed == algorithm).unwrap();
        client.iter().for_each(|client| client.proxy().start(&route, D::IS_ON_DEVICE));
        let steps = route.steps(SLOT_BYTES);
        let round = |done| steps.iter().filter(move |step| done < step.count).map(move |&step| (step, done));
        let mut moves: Vec<_> = (0..count).step_by(CHUNK).flat_map(round).collect();
        moves.reverse();
        let inputs = (0..collective.input_count(count, size, false).unwrap()).map(|index| input(rank, index)).collect();
        let outputs = vec![-1; collective.output_count(count, size, false).unwrap()];
        Rank { rank, network: layout.network(), moves, memory: [inputs, outputs, vec![-1; CHUNK]] }
    };
    let (mut ranks, mut mailboxes) = (members.iter().enumerate().map(start).collect::<Vec<_>>(), Mailboxes::new());
    world.until(|| {
        for (rank, (_, client)) in ranks.iter_mut().zip(&mut *members) {
            while rank.advance(client, &mut mailboxes).is_some() {}
            client.iter().try_for_each(|client| client.proxy().progress().map(drop))?;
        }
        let is_idle = members.iter().flat_map(|(_, client)| client).all(|client| client.proxy().is_idle());
        Ok((is_idle && ranks.iter().all(|rank| rank.moves.is_empty())).then_some(()))
    })?;
    let total = |index| (0..size).map(|rank| input(rank, index) * FACTOR).sum::<i32>() + BONUS;
    let expected = |rank: usize, index: usize| match collective {
        Collective::AllGather => input(index / count, index % count),
        Collective::ReduceScatter => total(rank * count + index),
        _ => total(index),
    };
    let is_right = |it: &Rank| it.memory[1].iter().enumerate().all(|(index, &got)| got == expected(it.rank, index));
    Ok(mailboxes.is_empty() && ranks.iter().all(is_right))
}
