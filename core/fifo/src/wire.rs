//! The bytes of a message, which a transport moves unchanged. Numbers are little-endian.
//!
//! Every message starts with a header: a 32-bit payload length, then the tag. Simple pads the header to 64 bytes and
//! follows it with the payload. LL and LL128 cut header and payload into lines, and end each line with a flag.

use std::collections::TryReserveError;
use std::fmt;
use std::sync::atomic::{Ordering, compiler_fence};

use crate::layout::DOORBELL_BYTES;
use crate::{Damage, Layout};

pub(crate) const HEADER_BYTES: usize = 20;
const SIMPLE_HEADER_BYTES: usize = 64;
const LL_DATA_BYTES: usize = 4;
const LL_LINE_BYTES: usize = 8;
const LL_HEADER_LINES: usize = HEADER_BYTES / LL_DATA_BYTES;
const LL128_DATA_BYTES: usize = 120;
const LL128_LINE_BYTES: usize = 128;

/// How a message is laid out. The discriminants are NCCL's protocol numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Protocol {
    /// A flag with every 4 bytes. Up to 8 payload bytes travel in a single cache line, doorbell included.
    Ll = 0,
    /// A flag with every 120 bytes.
    Ll128 = 1,
    /// Plain bytes, which both ends use in place.
    Simple = 2,
}

impl Protocol {
    /// Every protocol, from least latency to most bandwidth.
    pub const ALL: [Self; 3] = [Self::Ll, Self::Ll128, Self::Simple];

    /// The name in `NCCL_PROTO`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Ll => "LL",
            Self::Ll128 => "LL128",
            Self::Simple => "Simple",
        }
    }

    /// How many bytes a transport moves for a message with this much payload.
    #[inline]
    pub const fn wire_bytes(self, payload_bytes: usize) -> usize {
        match self {
            Self::Ll => (HEADER_BYTES + payload_bytes).div_ceil(LL_DATA_BYTES) * LL_LINE_BYTES,
            // The doorbell takes the start of the first line, so that later lines are aligned.
            Self::Ll128 => {
                let lines = (DOORBELL_BYTES + HEADER_BYTES + payload_bytes).div_ceil(LL128_DATA_BYTES);
                lines * LL128_LINE_BYTES - DOORBELL_BYTES
            }
            Self::Simple => SIMPLE_HEADER_BYTES + payload_bytes,
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Sixteen bytes that ride with a message. The FIFO gives them no meaning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tag(pub [u64; 2]);

#[inline]
pub(crate) fn write_header(bytes: &mut [u8], payload_bytes: usize, tag: Tag) {
    bytes[..4].copy_from_slice(&(payload_bytes as u32).to_le_bytes());
    bytes[4..12].copy_from_slice(&tag.0[0].to_le_bytes());
    bytes[12..HEADER_BYTES].copy_from_slice(&tag.0[1].to_le_bytes());
}

/// The payload length, from the wire bytes of any protocol.
#[inline]
pub(crate) fn read_length(wire: &[u8]) -> usize {
    u32::from_le_bytes(wire.as_chunks().0[0]) as usize
}

#[inline]
pub(crate) fn read_tag(header: &[u8]) -> Tag {
    let words = header[4..].as_chunks().0;
    Tag([u64::from_le_bytes(words[0]), u64::from_le_bytes(words[1])])
}

/// An end's private copy of one LL or LL128 message without its flags: header, payload, then padding.
///
/// LL is for the smallest messages, so its header goes straight between registers and the wire.
#[derive(Debug)]
pub(crate) struct Staging {
    bytes: Box<[u8]>,
    payload_bytes: usize,
}

impl Staging {
    /// Allocates room for the header, the largest payload and the padding of either protocol.
    pub(crate) fn new(layout: &Layout) -> Result<Self, TryReserveError> {
        let capacity = layout.capacity_bytes(Protocol::Ll).max(layout.capacity_bytes(Protocol::Ll128));
        let (mut bytes, length) = (Vec::new(), Protocol::Ll128.wire_bytes(capacity));
        bytes.try_reserve_exact(length)?;
        bytes.resize(length, 0);
        Ok(Self { bytes: bytes.into(), payload_bytes: 0 })
    }

    #[inline]
    pub(crate) fn start(&mut self, payload_bytes: usize) {
        self.payload_bytes = payload_bytes;
    }

    #[inline]
    pub(crate) fn payload(&self) -> &[u8] {
        &self.bytes[HEADER_BYTES..][..self.payload_bytes]
    }

    #[inline]
    pub(crate) fn payload_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[HEADER_BYTES..][..self.payload_bytes]
    }

    /// Writes the staged message as `wire`. The first line goes last, since the reader is polling it.
    #[inline]
    pub(crate) fn encode_ll(&self, flag: u32, tag: Tag, wire: &mut [u8]) {
        let flag = self.line_flag(flag);
        let (header, lines) = wire.as_chunks_mut::<LL_LINE_BYTES>().0.split_at_mut(LL_HEADER_LINES);
        for (line, data) in lines.iter_mut().zip(self.bytes[HEADER_BYTES..].as_chunks().0) {
            keep_scalar();
            *line = join(u32::from_le_bytes(*data), flag).to_le_bytes();
        }
        let [(first, second), (third, fourth)] = tag.0.map(split);
        for (line, data) in header.iter_mut().zip([self.payload_bytes as u32, first, second, third, fourth]) {
            *line = join(data, flag).to_le_bytes();
        }
    }

    /// As [`Self::encode_ll`].
    #[inline(never)]
    pub(crate) fn encode_ll128(&mut self, flag: u32, tag: Tag, wire: &mut [u8]) {
        write_header(&mut self.bytes, self.payload_bytes, tag);
        let flag = self.line_flag(flag);
        let (first, lines) = wire.as_rchunks_mut::<LL128_LINE_BYTES>();
        let (first_data, data) = self.bytes.split_at(LL128_DATA_BYTES - DOORBELL_BYTES);
        for (line, data) in lines.iter_mut().zip(data.as_chunks::<LL128_DATA_BYTES>().0).rev() {
            write_ll128_line(line, data, flag);
        }
        write_ll128_line(first, first_data, flag);
    }

    /// Stages the message in `wire`, whose size suits the length given to `start`, and checks every flag.
    #[inline]
    pub(crate) fn decode_ll(&mut self, flag: u32, wire: &[u8]) -> Result<Tag, Damage> {
        let (flag, mut intact) = (self.line_flag(flag), true);
        let mut read = |line: &[u8; LL_LINE_BYTES]| {
            let (data, line_flag) = split(u64::from_le_bytes(*line));
            intact &= line_flag == flag;
            data
        };
        let (header, lines) = wire.as_chunks().0.split_at(LL_HEADER_LINES);
        read(&header[0]);
        let tag = Tag([join(read(&header[1]), read(&header[2])), join(read(&header[3]), read(&header[4]))]);
        for (line, data) in lines.iter().zip(self.bytes[HEADER_BYTES..].as_chunks_mut().0) {
            keep_scalar();
            *data = read(line).to_le_bytes();
        }
        if intact { Ok(tag) } else { Err(Damage::Flag) }
    }

    /// As [`Self::decode_ll`].
    #[inline(never)]
    pub(crate) fn decode_ll128(&mut self, flag: u32, wire: &[u8]) -> Result<Tag, Damage> {
        let flag = self.line_flag(flag);
        let (first, lines) = wire.as_rchunks::<LL128_LINE_BYTES>();
        let (first_data, data) = self.bytes.split_at_mut(LL128_DATA_BYTES - DOORBELL_BYTES);
        let mut intact = read_ll128_line(first, first_data, flag);
        for (line, data) in lines.iter().zip(data.as_chunks_mut::<LL128_DATA_BYTES>().0) {
            intact &= read_ll128_line(line, data, flag);
        }
        if intact { Ok(read_tag(&self.bytes)) } else { Err(Damage::Flag) }
    }

    /// The flag of each line. Mixing in the length exposes damage to the length that is too small to change the number
    /// of lines.
    #[inline]
    fn line_flag(&self, flag: u32) -> u32 {
        flag ^ self.payload_bytes as u32
    }
}

/// Emits nothing. It keeps a loop from being vectorised, as setting that up costs more than a small message takes.
#[inline(always)]
fn keep_scalar() {
    compiler_fence(Ordering::SeqCst);
}

#[inline(always)]
fn write_ll128_line(line: &mut [u8], data: &[u8], flag: u32) {
    let (line_data, line_flag) = line.split_at_mut(data.len());
    line_data.copy_from_slice(data);
    line_flag.copy_from_slice(&u64::from(flag).to_le_bytes());
}

#[inline(always)]
fn read_ll128_line(line: &[u8], data: &mut [u8], flag: u32) -> bool {
    let (line_data, line_flag) = line.split_at(data.len());
    data.copy_from_slice(line_data);
    line_flag == u64::from(flag).to_le_bytes()
}

#[inline(always)]
pub(crate) fn join(low: u32, high: u32) -> u64 {
    u64::from(low) + (u64::from(high) << 32)
}

#[inline(always)]
pub(crate) fn split(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}
