//! ringlab's reduction kernel, run on the host from its arguments alone.

use std::sync::atomic::Ordering::Acquire;

use ringlab_gpu::DeviceAddress;
use ringlab_gpu::kernel::{Arguments, RELEASED};
use ringlab_reduce::{DataType, Local, ReduceOp, Reducer, Scalar};

use crate::Kind;
use crate::block::Span;
use crate::state::ProcessState;

/// A launch whose arguments have been checked.
pub(crate) struct Launch {
    received: Option<Span>,
    local: Option<Span>,
    pub(crate) targets: Vec<Span>,
    guard: Option<Span>,
    combine: Reducer,
    pre_op: Option<Reducer>,
    post_op: Option<Reducer>,
}

impl Launch {
    /// Checks a kernel's arguments. The error describes what would make a real kernel fault or compute nonsense.
    pub(crate) fn new(
        state: &ProcessState,
        gpu: usize,
        datatype: DataType,
        arguments: &Arguments,
    ) -> Result<Self, String> {
        let &Arguments { received, local, store, send, count, scalar, op, flags, ranks, guard } = arguments;
        let bytes = (count as usize).saturating_mul(datatype.size_bytes());
        let guard = range(state, gpu, DataType::U64, guard, size_of::<u64>())?;
        let range = |address| range(state, gpu, datatype, address, bytes);
        let (received, local) = (range(received)?, range(local)?);
        let targets: Vec<Span> = [range(store)?, range(send)?].into_iter().flatten().collect();
        if targets.is_empty() || (received.is_none() && local.is_none()) {
            return Err("no source or no destination".into());
        }
        let clashes = |target: &Span, other: &Span| target.overlaps(other) && target.offset != other.offset;
        if targets
            .iter()
            .any(|target| received.iter().chain(&local).chain(&targets).any(|other| clashes(target, other)))
        {
            return Err("ranges that partly overlap".into());
        }
        let op = ReduceOp::from_code(op).filter(|&op| op != ReduceOp::Avg).ok_or_else(|| format!("operator {op}"))?;
        if !(1..=u64::from(u32::MAX)).contains(&ranks) {
            return Err(format!("{ranks} ranks"));
        }
        let reducer = |op| Reducer::new(datatype, op, ranks as usize);
        let factor = ReduceOp::PreMulSum(Scalar::from_bytes(&scalar));
        let pre_op = (flags & Arguments::PRE_OP != 0).then(|| reducer(factor));
        let post_op = (flags & Arguments::POST_OP != 0).then(|| reducer(ReduceOp::Avg));
        Ok(Self { received, local, targets, guard, combine: reducer(op), pre_op, post_op })
    }

    /// Whether the launch's guard word tells the kernel to do nothing.
    pub(crate) fn is_cancelled(&self) -> bool {
        self.guard.as_ref().is_some_and(|guard| guard.word().load(Acquire) >= RELEASED)
    }

    /// The value that goes to every target.
    pub(crate) fn value(&self) -> Vec<u8> {
        let mut value = self.local.as_ref().or(self.received.as_ref()).map(Span::to_vec).unwrap_or_default();
        if self.local.is_some() {
            self.pre_op.inspect(|reducer| reducer.prepare_in_place(&mut value));
            if let Some(received) = &self.received {
                self.combine.combine(&mut value, &received.to_vec(), Local::PartialInPlace);
            }
        }
        self.post_op.inspect(|reducer| reducer.finish(&mut value));
        value
    }
}

fn range(
    state: &ProcessState,
    gpu: usize,
    datatype: DataType,
    address: DeviceAddress,
    bytes: usize,
) -> Result<Option<Span>, String> {
    if address == DeviceAddress::NULL {
        return Ok(None);
    }
    if !address.0.is_multiple_of(datatype.size_bytes() as u64) {
        return Err(format!("{address}, which is not aligned for {datatype}"));
    }
    let foreign = state.view_at(address).map(|view| view.allocation).filter(|found| {
        found.kind.is_on_device()
            && found.gpu != gpu
            && (found.kind == Kind::Imported || !state.peers.contains(&(gpu, found.gpu)))
    });
    match foreign {
        Some(found) => Err(format!("memory of GPU {}, to which GPU {gpu} has no access", found.gpu)),
        None => state.span(address, bytes).map(Some),
    }
}
