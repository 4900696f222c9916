//! The transport's parameters.

use ringlab_base::params::Param;

/// The parameters that the transport reads.
pub const PARAMETERS: &[Param] = &[NET];

pub(crate) const NET: Param = Param::text("NCCL_NET", "The name of the only net provider to try, such as Socket");
