//! One instruction of a schedule.

use std::fmt;

/// Where a step's range starts in a rank's own memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// At this element of the caller's input.
    Input(usize),
    /// At this element of the caller's output.
    Output(usize),
    /// The rank's one chunk-sized buffer, for one lane. It holds the current chunk until that lane's round ends.
    Scratch,
}

/// One instruction: it computes a value, and then stores or sends it.
///
/// The value is the received data, or the local operand, or their reduction if the step has both. It is then stored,
/// sent, or both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Step {
    /// The elements in the step's range, over all rounds.
    pub count: usize,
    /// The rank to receive from.
    pub recv: Option<usize>,
    /// The local operand.
    pub local: Option<Place>,
    /// Where to store the value.
    pub store: Option<Place>,
    /// The rank to send the value to.
    pub send: Option<usize>,
    /// The local operand is this rank's raw contribution to a reduction, and gets the pre-op.
    pub operand_is_input: bool,
    /// The value is the complete reduction, and gets the post-op before it is stored or sent.
    pub finishes: bool,
}

impl Step {
    pub(crate) fn read(count: usize, place: Place) -> Self {
        Self { count, local: Some(place), ..Self::default() }
    }

    pub(crate) fn receive(count: usize, peer: usize) -> Self {
        Self { count, recv: Some(peer), ..Self::default() }
    }

    /// Reads the input at `offset` as a contribution to a reduction.
    pub(crate) fn contribute(count: usize, offset: usize) -> Self {
        Self { operand_is_input: true, ..Self::read(count, Place::Input(offset)) }
    }

    pub(crate) fn reduced_with(self, peer: usize) -> Self {
        Self { recv: Some(peer), ..self }
    }

    pub(crate) fn finished(self) -> Self {
        Self { finishes: true, ..self }
    }

    pub(crate) fn stored(self, place: Place) -> Self {
        Self { store: Some(place), ..self }
    }

    pub(crate) fn sent(self, peer: usize) -> Self {
        Self { send: Some(peer), ..self }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(offset) => write!(f, "in[{offset}]"),
            Self::Output(offset) => write!(f, "out[{offset}]"),
            Self::Scratch => f.write_str("scratch"),
        }
    }
}

/// Reads as `4 x post(rank 1 + pre(in[8])) -> out[8], rank 2`.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rank = |peer: Option<usize>| peer.map(|peer| format!("rank {peer}"));
        let call = |applies: bool, name: &str, text: String| if applies { format!("{name}({text})") } else { text };
        let join = |parts: [Option<String>; 2], by: &str| parts.into_iter().flatten().collect::<Vec<_>>().join(by);

        let operand = self.local.map(|place| call(self.operand_is_input, "pre", place.to_string()));
        let value = call(self.finishes, "post", join([rank(self.recv), operand], " + "));
        let targets = join([self.store.map(|place| place.to_string()), rank(self.send)], ", ");
        write!(f, "{} x {value} -> {targets}", self.count)
    }
}
