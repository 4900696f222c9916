//! A collective as steps for the ranks, and as calls for a head's proxy.
//!
//! The data is cut into blocks. One head of each host carries each block *up* to the network and *down* from it. A
//! *wave* has at most one block for each head. All ranks go through the waves in the same order. In each half of a
//! wave, a connection carries at most one message, which is sent before anything that waits for it. So one lane cannot
//! deadlock, whatever the depth of the connections. Up to [`SLOTS`] waves go up before the first comes down, which
//! keeps the network busy.

use std::ops::Range;

use ringlab_schedule::{Collective, Place, Step};

use crate::seam::Reduction;
use crate::{Layout, SLOTS};

/// The collective whose input is a single block, and the collective whose output is a single block.
const ONE_SIDED: [Collective; 2] = [Collective::AllGather, Collective::ReduceScatter];

/// How data gets between a host's ranks and its heads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// Data passes from rank to rank, to the first head and back. The chain serves only all-reduce.
    Chain,
    /// Data passes directly between each rank and each head.
    Direct,
}

impl Algorithm {
    /// The spelling in `NCCL_ALGO` and in logs.
    pub fn name(self) -> &'static str {
        ["CollNetChain", "CollNetDirect"][self as usize]
    }
}

/// One collective's route through the network.
#[derive(Clone, Copy, Debug)]
pub struct Route<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) collective: Collective,
    pub(crate) count: usize,
    pub(crate) reduction: Reduction,
    /// Whether the network's reduction is the whole operation, with no scaling before or after it.
    pub(crate) is_plain: bool,
    pub(crate) algorithm: Algorithm,
}

#[derive(Clone, Copy)]
struct Block {
    group: usize,
    /// The block's offset in a buffer that holds all blocks.
    offset: usize,
    count: usize,
    /// The host and the rank whose share the block is. In an all-reduce a block has no single owner.
    owner: Option<(usize, usize)>,
}

impl Route<'_> {
    /// The algorithm that was chosen.
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// The rank's one lane, to be run in rounds of `slot_bytes`. No step both receives from the network and sends to
    /// it.
    pub fn steps(&self, slot_bytes: usize) -> Vec<Step> {
        let mut steps = Vec::new();
        for waves in self.waves(slot_bytes).chunks(SLOTS) {
            for wave in waves {
                steps.extend(wave.iter().filter_map(|block| self.up_to_head(block)));
                wave.iter().filter(|block| self.is_head_of(block)).for_each(|block| self.up_to_net(block, &mut steps));
            }
            for wave in waves {
                wave.iter().filter(|block| self.is_head_of(block)).for_each(|block| self.down(block, &mut steps));
                steps.extend(wave.iter().filter_map(|block| self.down_from_head(block)));
            }
        }
        steps
    }

    /// The calls that the rank's proxy makes, in the order of the steps: round by round, and block by block within a
    /// round. All members of a group make the same calls.
    pub(crate) fn calls(&self, slot_bytes: usize) -> ProviderCalls {
        let (collective, reduction, size) = (self.collective, self.reduction, self.reduction.datatype.size_bytes());
        let call_bytes_max = self.layout.common.bytes_max / size * size;
        let blocks: Vec<_> = self.waves(slot_bytes).into_iter().flatten().filter(|it| self.is_head_of(it)).collect();
        let longest = blocks.iter().map(|block| block.count * size).max().unwrap_or_default();
        let round = move |done: usize| blocks.clone().into_iter().map(move |block| (done, block));
        Box::new((0..longest).step_by(slot_bytes).flat_map(round).flat_map(move |(done, block)| {
            let (chunk_bytes, owner) =
                ((block.count * size).saturating_sub(done).min(slot_bytes), block.owner.unzip().0);
            let offsets =
                ONE_SIDED.map(|one_sided| done + if collective == one_sided { 0 } else { block.offset * size });
            let range = move |start: usize| start..chunk_bytes.min(start + call_bytes_max);
            let call =
                move |start| ProviderCall { collective, reduction, owner, offsets, chunk_bytes, range: range(start) };
            (0..chunk_bytes).step_by(call_bytes_max).map(call)
        }))
    }

    /// Whether the rank would only copy between its buffers and the slots.
    pub(crate) fn only_copies(&self) -> bool {
        self.is_plain && self.layout.is_alone()
    }

    fn waves(&self, slot_bytes: usize) -> Vec<Vec<Block>> {
        let groups = if self.algorithm == Algorithm::Chain { 1 } else { self.layout.groups() };
        let (count, hosts) = (self.count, &self.layout.hosts);
        if self.collective == Collective::AllReduce {
            let chunk = slot_bytes / self.reduction.datatype.size_bytes();
            let part = count.div_ceil(groups * SLOTS).next_multiple_of(chunk);
            let block = |(index, offset): (usize, usize)| Block {
                group: index % groups,
                offset,
                count: part.min(count - offset),
                owner: None,
            };
            let blocks: Vec<_> = (0..count).step_by(part).enumerate().map(block).collect();
            return blocks.chunks(groups).map(<[Block]>::to_vec).collect();
        }
        let wave = |host: usize, ranks: &[usize]| {
            let block = |(group, &rank)| Block { group, offset: rank * count, count, owner: Some((host, rank)) };
            ranks.iter().enumerate().map(block).collect()
        };
        let of_host = |host: usize| hosts[host].ranks.chunks(groups).map(move |ranks| wave(host, ranks));
        (0..hosts.len()).flat_map(of_host).collect()
    }

    fn up_to_head(&self, block: &Block) -> Option<Step> {
        let rank = self.layout.rank;
        let step = match self.algorithm {
            Algorithm::Chain => Step { recv: self.below(), send: self.above(), ..self.input(block) },
            Algorithm::Direct => Step { send: Some(self.head_of(block)), ..self.input(block) },
        };
        (!self.is_head_of(block) && self.contributors(block).contains(&rank)).then_some(step)
    }

    fn up_to_net(&self, block: &Block, steps: &mut Vec<Step>) {
        let (contributors, scratch) = (self.contributors(block), Some(Place::Scratch));
        if contributors.is_empty() {
            return;
        }
        let mut step = if contributors.contains(&self.layout.rank) { self.input(block) } else { block.step() };
        for peer in self.peers_among(contributors) {
            if step.recv.is_some() {
                steps.push(Step { store: scratch, ..step });
                step = Step { local: scratch, ..block.step() };
            }
            step.recv = Some(peer);
        }
        steps.push(Step { send: Some(self.layout.network()), ..step });
    }

    fn down(&self, block: &Block, steps: &mut Vec<Step>) {
        let recipients = self.recipients(block);
        if recipients.is_empty() {
            return;
        }
        let store = recipients.contains(&self.layout.rank).then(|| self.output(block));
        let (mut peers, finishes) = (self.peers_among(recipients), self.collective.reduces());
        steps.push(Step { recv: Some(self.layout.network()), store, send: peers.next(), finishes, ..block.step() });
        steps.extend(peers.map(|peer| Step { local: store, send: Some(peer), ..block.step() }));
    }

    fn down_from_head(&self, block: &Block) -> Option<Step> {
        let (recv, send) = match self.algorithm {
            Algorithm::Chain => (self.above(), self.below()),
            Algorithm::Direct => (Some(self.head_of(block)), None),
        };
        let step = Step { recv, store: Some(self.output(block)), send, ..block.step() };
        (!self.is_head_of(block) && self.recipients(block).contains(&self.layout.rank)).then_some(step)
    }

    /// The ranks of this host whose input goes into a block.
    fn contributors(&self, block: &Block) -> Vec<usize> {
        self.locals_of(block.owner.filter(|_| self.collective == Collective::AllGather))
    }

    /// The ranks of this host that receive a block.
    fn recipients(&self, block: &Block) -> Vec<usize> {
        self.locals_of(block.owner.filter(|_| self.collective == Collective::ReduceScatter))
    }

    /// The owner if it is on this host, or all the host's ranks if there is none.
    fn locals_of(&self, owner: Option<(usize, usize)>) -> Vec<usize> {
        self.locals().iter().copied().filter(|&rank| owner.is_none_or(|(_, owner)| rank == owner)).collect()
    }

    /// The ranks among `ranks` with which a head exchanges data directly.
    fn peers_among(&self, ranks: Vec<usize>) -> impl Iterator<Item = usize> {
        let most = if self.algorithm == Algorithm::Chain { 1 } else { usize::MAX };
        ranks.into_iter().filter(|&rank| rank != self.layout.rank).take(most)
    }

    fn input(&self, block: &Block) -> Step {
        let offset = if self.collective == Collective::AllGather { 0 } else { block.offset };
        Step { local: Some(Place::Input(offset)), operand_is_input: self.collective.reduces(), ..block.step() }
    }

    fn output(&self, block: &Block) -> Place {
        Place::Output(if self.collective == Collective::ReduceScatter { 0 } else { block.offset })
    }

    fn locals(&self) -> &[usize] {
        &self.layout.hosts[self.layout.own_host].ranks
    }

    fn head_of(&self, block: &Block) -> usize {
        self.layout.hosts[self.layout.own_host].heads[block.group]
    }

    fn is_head_of(&self, block: &Block) -> bool {
        self.head_of(block) == self.layout.rank
    }

    /// The next rank of the chain towards the head, which is the host's lowest rank.
    fn above(&self) -> Option<usize> {
        self.locals().iter().copied().rfind(|&rank| rank < self.layout.rank)
    }

    fn below(&self) -> Option<usize> {
        self.locals().iter().copied().find(|&rank| rank > self.layout.rank)
    }
}

impl Block {
    fn step(&self) -> Step {
        Step { count: self.count, ..Step::default() }
    }
}

pub(crate) type ProviderCalls = Box<dyn Iterator<Item = ProviderCall> + Send>;

/// One call of the provider: a chunk of a block, or as much of the chunk as the provider takes at once.
#[derive(Clone)]
pub(crate) struct ProviderCall {
    pub(crate) collective: Collective,
    pub(crate) reduction: Reduction,
    /// The member whose share the chunk is.
    pub(crate) owner: Option<usize>,
    /// Where the chunk lies in the rank's input, and in its output.
    pub(crate) offsets: [usize; 2],
    pub(crate) chunk_bytes: usize,
    /// The bytes of the chunk that this call covers.
    pub(crate) range: Range<usize>,
}

impl ProviderCall {
    /// Whether the call uses a member's send slot, and whether it uses the member's receive slot.
    pub(crate) fn uses(&self, member: usize) -> [bool; 2] {
        let is_own = self.owner == Some(member);
        ONE_SIDED.map(|one_sided| is_own || self.collective != one_sided)
    }

    pub(crate) fn ends_chunk(&self) -> bool {
        self.range.end == self.chunk_bytes
    }
}
