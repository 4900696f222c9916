//! The allocator of the symmetric heap. Ranks that make the same calls get the same offsets.

use std::collections::{BTreeMap, VecDeque};

use crate::Label;

/// The alignment of every block, as in rocSHMEM.
const ALIGNMENT: usize = 128;
/// The last blocks to be freed are not given out again, so that their use is noticed.
const FREED_MAX: usize = 64;
const FREED_BYTES_MAX: usize = 67_108_864;

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) bytes: usize,
    pub(super) allocated: Label,
    pub(super) freed: Option<Label>,
}

pub(super) struct Heap {
    pub(super) bytes: usize,
    blocks: BTreeMap<usize, Block>,
    /// The offsets of the blocks that have been freed and are still listed, oldest first.
    freed: VecDeque<usize>,
}

impl Heap {
    pub(super) fn new(bytes: usize) -> Self {
        Self { bytes, blocks: BTreeMap::new(), freed: VecDeque::new() }
    }

    pub(super) fn allocate(&mut self, bytes: usize, alignment: usize, allocated: Label) -> Option<usize> {
        loop {
            if let Some(offset) = self.find(bytes, alignment.max(ALIGNMENT)) {
                self.blocks.insert(offset, Block { bytes, allocated, freed: None });
                return Some(offset);
            }
            self.blocks.remove(&self.freed.pop_front()?);
        }
    }

    /// Frees a live block.
    pub(super) fn free(&mut self, offset: usize, label: Label) {
        self.blocks.entry(offset).and_modify(|block| block.freed = Some(label));
        let freed_bytes = |heap: &Self| heap.freed.iter().map(|offset| heap.blocks[offset].bytes).sum::<usize>();
        while self.freed.len() == FREED_MAX || freed_bytes(self) > FREED_BYTES_MAX {
            self.freed.pop_front().into_iter().for_each(|oldest| _ = self.blocks.remove(&oldest));
        }
        self.freed.push_back(offset);
    }

    /// The last block that starts at or before an offset, with its own offset.
    pub(super) fn block_before(&self, offset: usize) -> Option<(usize, Block)> {
        self.blocks.range(..=offset).next_back().map(|(&start, &block)| (start, block))
    }

    /// The first gap that is large enough. A block never starts right where another ends, so that a call which is one
    /// block too far does not land in the next.
    fn find(&self, bytes: usize, alignment: usize) -> Option<usize> {
        let mut start = 0_usize;
        for (&offset, block) in &self.blocks {
            if start.checked_add(bytes)? < offset {
                break;
            }
            start = (offset + block.bytes + 1).next_multiple_of(alignment);
        }
        (start.checked_add(bytes)? <= self.bytes).then_some(start)
    }
}
