//! What launches and groups need of whoever owns a member.

use std::ops::DerefMut;

use ringlab_base::{Result, task};

use super::Launcher;
use crate::member::Member;
use crate::operation::Operation;

/// A member that nobody else polls while this lives.
pub type MemberGuard<'a> = Box<dyn DerefMut<Target = Member> + 'a>;

/// One communicator, as its driver holds it.
///
/// Whenever no call holds the member, the driver polls [`Member::relay`] if [`Launcher::is_relaying`] says so, and
/// otherwise calls [`Member::service`] as messages arrive.
pub trait Driver {
    /// The communicator's launcher, once init has succeeded.
    fn launcher(&self) -> Option<&Launcher>;

    /// Gives the communicator's error, if the driver knows of one.
    fn check(&self) -> Result<()>;

    /// Whether all work in the background has ended. A driver with threads waits for that.
    fn is_idle(&self) -> bool;

    /// The member, or `None` while someone else holds it. A driver with threads waits for it. The error says why there is
    /// no member any more.
    fn try_lock(&self) -> Result<Option<MemberGuard<'_>>>;

    /// Says that [`Launcher::is_relaying`] has become true.
    fn start_relaying(&self);

    /// Has the driver [`launch`](super::launch) a group in the background, after the work that is there already.
    ///
    /// # Safety
    /// As for `launch`.
    unsafe fn submit(&self, operations: Vec<Operation<'static>>, stream: usize) -> Result<()>;
}

/// Waits for a communicator's member.
pub(super) async fn lock(driver: &dyn Driver) -> Result<MemberGuard<'_>> {
    loop {
        match driver.try_lock()? {
            Some(member) => return Ok(member),
            None => task::pause().await,
        }
    }
}
