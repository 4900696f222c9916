//! A pool that packs many words into each block of pinned memory. Pinning takes about a millisecond, and a communicator
//! needs dozens.

use ringlab_gpu::DeviceAddress;

/// Each word has a cache line, as the host polls some while it writes others.
const WORD_STRIDE: usize = 64;
pub(crate) const BLOCK_BYTES: usize = 65_536;
const WORDS_IN_BLOCK: usize = BLOCK_BYTES / WORD_STRIDE;

#[derive(Default)]
pub(crate) struct WordPool {
    blocks: Vec<Block>,
}

struct Block {
    start: DeviceAddress,
    free: Vec<DeviceAddress>,
}

impl WordPool {
    pub(crate) fn take(&mut self) -> Option<DeviceAddress> {
        self.blocks.iter_mut().find_map(|block| block.free.pop())
    }

    /// Adds a block of [`BLOCK_BYTES`], and takes its first word.
    pub(crate) fn add(&mut self, start: DeviceAddress) -> DeviceAddress {
        self.blocks.push(Block { start, free: (1..WORDS_IN_BLOCK).map(|index| start + index * WORD_STRIDE).collect() });
        start
    }

    /// Takes a word back. If no other word of its block is in use, removes the block and returns its address.
    pub(crate) fn give_back(&mut self, word: DeviceAddress) -> Option<DeviceAddress> {
        let index = self.blocks.iter().position(|block| (block.start..block.start + BLOCK_BYTES).contains(&word))?;
        self.blocks[index].free.push(word);
        (self.blocks[index].free.len() == WORDS_IN_BLOCK).then(|| self.blocks.swap_remove(index).start)
    }
}
