//! The keys of the `ncclParam` calls: every parameter of ringlab's, and those that NCCL registers beside them.

use std::ffi::CString;
use std::sync::LazyLock;

use ringlab_base::log::{self, Level};
use ringlab_base::params::Param;

use crate::PLATFORM;

/// A key's type, as NCCL has it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Type {
    Integer {
        is_signed: bool,
        bytes: usize,
    },
    /// A switch or an enumeration, which only the untyped calls give.
    Other {
        bytes: usize,
    },
    Text,
}

pub(crate) struct Key {
    pub(crate) name: CString,
    pub(crate) kind: Type,
    pub(crate) param: Param,
}

const I32: Type = Type::Integer { is_signed: true, bytes: 4 };
const U8: Type = Type::Integer { is_signed: false, bytes: 1 };
const U32: Type = Type::Integer { is_signed: false, bytes: 4 };
const SWITCH: Type = Type::Other { bytes: 1 };
const NO_EFFECT: &str = "No effect in ringlab";

/// Parameters that NCCL gives a type other than ringlab's own, or that only NCCL has.
const TYPED: [(Param, Type); 15] = [
    (Param::text("NCCL_DEBUG", ""), Type::Other { bytes: 4 }),
    (Param::text("NCCL_DEBUG_SUBSYS", ""), Type::Integer { is_signed: false, bytes: 8 }),
    (Param::text("NCCL_DEBUG_LEVELS", ""), U32),
    (Param::text("NCCL_DEBUG_TIMESTAMP_LEVELS", ""), U32),
    (Param::text("NCCL_WARN_ENABLE_DEBUG_INFO", ""), SWITCH),
    (Param::integer("NCCL_SET_THREAD_NAME", 0, NO_EFFECT), SWITCH),
    (Param::integer("NCCL_IB_ECE_ENABLE", 1, NO_EFFECT), SWITCH),
    (Param::integer("NCCL_IB_TIMEOUT", 20, NO_EFFECT), U8),
    (Param::integer("NCCL_IB_RETRY_CNT", 7, NO_EFFECT), U8),
    (Param::integer("NCCL_IB_QPS_PER_CONNECTION", 1, NO_EFFECT), I32),
    (Param::integer("NCCL_IB_ROCE_VERSION_NUM", 2, NO_EFFECT), I32),
    (Param::integer("NCCL_IB_GID_INDEX", -1, NO_EFFECT), I32),
    (Param::integer("NCCL_IB_SL", -1, NO_EFFECT), I32),
    (Param::integer("NCCL_IB_TC", -1, NO_EFFECT), I32),
    (Param::integer("NCCL_IB_FIFO_TC", -1, NO_EFFECT), I32),
];

pub(crate) static KEYS: LazyLock<Vec<Key>> = LazyLock::new(|| {
    let mut params = ringlab_comm::parameters();
    params.extend(TYPED.iter().map(|(param, _)| *param).filter(|param| param.help() == NO_EFFECT));
    let key = |param: Param| {
        let own = param.default_integer().map_or(Type::Text, |_| Type::Integer { is_signed: true, bytes: 8 });
        let kind = TYPED.iter().find(|(typed, _)| typed.name() == param.name()).map_or(own, |(_, kind)| *kind);
        Key { name: CString::new(param.name()).expect("a name is plain text"), kind, param }
    };
    params.into_iter().filter(|param| !param.is_secret()).map(key).collect()
});

impl Key {
    /// Its value, unless it is text.
    pub(crate) fn number(&self) -> i64 {
        let (context, default) = (PLATFORM.context(), self.param.default_integer().unwrap_or(0));
        let log = || log::Settings::read(context.sources()).0;
        match self.param.name() {
            "NCCL_DEBUG" => log().level.filter(|&level| level != Level::Error).map_or(0, Level::number).into(),
            "NCCL_DEBUG_SUBSYS" => log().subsystems.cast_signed(),
            "NCCL_DEBUG_LEVELS" => without_error(log().more_levels),
            "NCCL_DEBUG_TIMESTAMP_LEVELS" => without_error(log().stamped_levels),
            _ if self.kind == SWITCH => {
                context.sources().find(&self.param).and_then(|it| it.boolean()).map_or(default, i64::from)
            }
            _ => context.integer(&self.param),
        }
    }

    /// Its value as text. That is empty if it is unset and has no default.
    pub(crate) fn text(&self) -> String {
        match self.kind {
            SWITCH => if self.number() == 0 { "FALSE" } else { "TRUE" }.to_owned(),
            _ if self.param.default_integer().is_some() => self.number().to_string(),
            _ => PLATFORM.context().text(&self.param).unwrap_or_default().replace('\0', " "),
        }
    }

    /// Its value as it would lie in memory.
    pub(crate) fn bytes(&self) -> Vec<u8> {
        match self.kind {
            Type::Integer { bytes, .. } | Type::Other { bytes } => self.number().to_le_bytes()[..bytes].to_vec(),
            Type::Text => [self.text().as_bytes(), &[0]].concat(),
        }
    }
}

/// NCCL has no such level.
fn without_error(levels: u32) -> i64 {
    (levels & !(1 << Level::Error.number())).into()
}
