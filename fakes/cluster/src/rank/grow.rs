//! Runs a grow on one rank.

use std::rc::Rc;

use ringlab_base::Result;
use ringlab_comm::{AbortFlag, Buffers, Collective, DataType, Operation, Spec, UniqueId};
use ringlab_engine::Member;

use super::comm::Comm;
use super::{GaveUp, Rank};
use crate::Grow;
use crate::check::{Call, CommModel};

impl<'a> Rank<'a> {
    /// The ranks that stay shrink the communicator. Rank 0 then invites the others back, through the old communicator.
    pub(super) async fn grow(&self, comm: &Comm, grow: &'a Grow) -> Result<(), GaveUp> {
        let (checker, call) = (&self.world.checker, Call::named("grow"));
        let match_id = checker.enter(&mut comm.model.borrow_mut(), call);
        let (rank, members) = (comm.model.borrow().rank, comm.model.borrow().members.clone());
        let (staying, mut small) = (members.len() - grow.joiners, None);
        if rank < staying {
            let (excluded, abort): (Vec<_>, _) = ((staying..members.len()).collect(), self.new_flag());
            let shrink = async { comm.lock().await?.shrink(comm.launcher.seams(), &excluded, abort.clone()).await };
            let member = self.call_core("shrink", shrink).await?;
            small = Some(self.start_comm(member, CommModel::new(match_id, members[..staying].into(), rank), abort));
        }
        let abort = self.new_flag();
        let grown = self.call_core("grow", self.meet(comm, small.as_ref(), abort.clone())).await;
        if let Some(small) = small {
            // Its ranks have all left it by the time that any has the new communicator.
            self.track_activity("abort", async { small.take().await.abort().await }).await;
        }
        let grown = grown?;
        checker.leave(self.process.rank(), match_id, call);
        let model = CommModel::new(match_id.with(0), members, rank);
        self.check_and_run_child("grow", Some(grown), Some(model), abort, &grow.steps, None).await
    }

    async fn meet(&self, comm: &Comm, small: Option<&Rc<Comm>>, abort: AbortFlag) -> Result<Member> {
        let (rank, ranks, mut id) = (comm.model.borrow().rank, comm.model.borrow().size(), [0; UniqueId::BYTES]);
        if let Some(small) = small.filter(|_| rank == 0) {
            let made = small.lock().await?.grow_id();
            let (made, root) = made.inspect_err(|error| comm.fail(error))?;
            self.background.borrow_mut().push(root.serve());
            id = made.to_bytes();
        }
        let broadcast = Spec::new(Collective::Broadcast, id.len(), DataType::U8);
        comm.lock().await?.run(&[Operation::collective(broadcast, Buffers::in_place(&mut id))]).await?;
        let (id, seams) = (UniqueId::from_bytes(id), comm.launcher.seams());
        match small {
            Some(small) => small.lock().await?.grow(seams, ranks, (rank == 0).then_some(id), abort).await,
            None => Member::init(seams, &id, rank, ranks, abort).await,
        }
    }
}
