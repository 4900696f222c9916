//! Making a communicator with fewer ranks than another, or more.

use ringlab_base::Result;
use ringlab_control::{AbortFlag, UniqueId};
use ringlab_engine::Member;

use super::Communicator;
use crate::platform::Platform;
use crate::shared::{Shared, spawn, without_panic};
use crate::wait::block_on;

impl Communicator {
    /// Makes a communicator of all ranks but some, which do not call and may be dead. This one may have failed.
    ///
    /// Every rank that stays calls it, with the same list. Work that is under way is waited for, unless `ends_work` is
    /// set: then this communicator fails, as after an abort.
    pub fn shrink(&self, platform: &Platform, excluded: &[usize], ends_work: bool) -> Result<Self> {
        self.start_shrink(platform, excluded, ends_work)?.when_made_by(self)
    }

    /// Starts a shrink in the background. Both communicators are in progress until it has ended.
    pub fn start_shrink(&self, platform: &Platform, excluded: &[usize], ends_work: bool) -> Result<Self> {
        self.shared.check_process()?;
        self.identity().map(|(rank, ranks)| Member::staying(rank, ranks, excluded)).transpose()?;
        if ends_work {
            self.end_work();
        }
        let excluded = excluded.to_vec();
        self.start_child(platform, move |member, platform, abort| block_on(member.shrink(platform, &excluded, abort)))
    }

    /// As [`Self::start_split`], after [`Self::revoke`].
    pub fn start_split_revoked(&self, platform: &Platform, color: Option<u32>, key: i32) -> Result<Option<Self>> {
        let Some(color) = color else {
            let platform = platform.on_current_device();
            self.shared.queue_job(Box::new(move |shared| {
                through_copy(&mut *shared.lock()?, &platform, AbortFlag::new(), |copy| {
                    block_on(copy.split(None, key, AbortFlag::new()))
                })
                .map(drop)
            }));
            return Ok(None);
        };
        let split = move |member: &mut Member, platform: &Platform, abort: AbortFlag| {
            let child =
                through_copy(member, platform, abort.clone(), |copy| block_on(copy.split(Some(color), key, abort)))?;
            Ok(child.expect("a rank with a colour gets a communicator"))
        };
        self.start_child(platform, split).map(Some)
    }

    /// Makes the id with which new ranks join in a grow. This process must live until they all have.
    pub fn grow_id(&self) -> Result<UniqueId> {
        self.shared.wait();
        let (id, root) = self.shared.lock()?.grow_id()?;
        spawn("ringlab-root", || block_on(root.serve())).map(|_| id)
    }

    /// Starts to make a communicator of `ranks` ranks, of which the first are this one's. The others call [`Self::init`].
    ///
    /// Every rank calls it, and at least one has the id from [`Self::grow_id`]. Both communicators are in progress until it
    /// has ended. Say whether this one `is_revoked`.
    pub fn start_grow(
        &self,
        platform: &Platform,
        ranks: usize,
        id: Option<UniqueId>,
        is_revoked: bool,
    ) -> Result<Self> {
        self.identity().map(|(_, own)| Member::check_grow(own, ranks)).transpose()?;
        id.map(|id| id.rendezvous()).transpose()?;
        self.start_child(platform, move |member, platform, abort| {
            let grow = |member: &mut Member| block_on(member.grow(platform, ranks, id, abort.clone()));
            if is_revoked { through_copy(member, platform, abort.clone(), grow) } else { grow(member) }
        })
    }

    /// Waits for a communicator that `parent` is making.
    pub fn when_made_by(self, parent: &Self) -> Result<Self> {
        parent.shared.wait();
        parent.give(self.when_ready())
    }

    /// Has the progress thread make a communicator, once this one's calls have ended. Its failure is the new one's.
    fn start_child(
        &self,
        platform: &Platform,
        make: impl FnOnce(&mut Member, &Platform, AbortFlag) -> Result<Member> + Send + 'static,
    ) -> Result<Self> {
        self.shared.check_process()?;
        let (child, platform) =
            (Self::empty(platform.context(), &platform.communicators)?, platform.on_current_device());
        let pending = child.shared.clone();
        pending.begin_split();
        self.shared.join_launch();
        self.shared.queue_job(Box::new(move |shared: &Shared| {
            shared.finish_calls();
            let made = without_panic(|| make(&mut *shared.lock()?, &platform, pending.abort.clone()));
            pending.end_split(made.map(|member| pending.install(member)));
            Ok(())
        }));
        Ok(child)
    }
}

/// A revoked communicator carries no more data, so a copy of it carries what its ranks have to tell each other.
fn through_copy<T>(
    member: &mut Member,
    platform: &Platform,
    abort: AbortFlag,
    work: impl FnOnce(&mut Member) -> Result<T>,
) -> Result<T> {
    let mut copy = block_on(member.shrink(platform, &[], abort))?;
    let made = work(&mut copy);
    block_on(copy.destroy()).and(made)
}
