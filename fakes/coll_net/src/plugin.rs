//! The plugin, its context, and the set-up of a group.

use std::sync::Arc;

use parking_lot::Mutex;
use ringlab_base::{Context, Error, ErrorKind, Result};
use ringlab_coll_net::seam::{CollComm, CollNet, Connect, ListenComm, ListenHandle, Properties, Provider, Reduction};
use ringlab_fake_machine::description::network::CollNetTraits;
use ringlab_fake_machine::description::{Nic, NicKind};
use ringlab_fake_machine::{Call, Process, Status};
use ringlab_fake_net::parts::{PluginEnv, PluginObject, VirtualDevices};
use ringlab_reduce::{DataType, ReduceOp};

use crate::calls::{
    CLOSE_LISTEN, CONNECT, DEVICES, FINALIZE, GET_PROPERTIES, INIT, LISTEN, MAKE_V_DEVICE, REDUCE_SUPPORT,
};
use crate::comm::Comm;
use crate::switch::{FormingGroups, ListenerId, MemberState, Switch};

/// The first word of a listen handle. The next two are the listener's number and the rank of its process.
const HANDLE_MAGIC: [u8; 8] = *b"fake-col";

const CONTEXT: &str = "CollNet context";

/// When `connect` gives a member its comm.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Joining {
    OnceFormed,
    AtOnce,
}

/// The fake plugin of one process. Its name is `Fake`.
pub struct FakeCollNet {
    env: PluginEnv,
    virtual_devices: VirtualDevices,
}

impl FakeCollNet {
    /// The plugin as this process sees it.
    pub fn new(process: &Process) -> Self {
        Self { env: PluginEnv::new(process), virtual_devices: VirtualDevices::default() }
    }

    /// `init`, for a C caller. Before v11 there is no `finalize`, so the context is then no leak.
    ///
    /// A C caller cannot poll `connect`, so this context gives each member its comm at once. The first collective waits
    /// for the other members instead.
    pub fn init_from_c(&self, has_finalize: bool) -> Result<Box<dyn CollNet>> {
        self.env.enter(&INIT)?;
        let object = PluginObject::context(self.env.clone(), CONTEXT);
        if !has_finalize {
            object.keep_open();
        }
        Ok(self.context(object, Joining::AtOnce))
    }

    /// `makeVDevice`, with at least one member. Gives the number of the new device.
    pub fn make_virtual_device(&self, members: &[usize]) -> Result<usize> {
        self.virtual_devices.make(&self.env, &MAKE_V_DEVICE, &nics(&self.env).map(Some).collect::<Vec<_>>(), members)
    }

    fn context(&self, object: PluginObject, joining: Joining) -> Box<dyn CollNet> {
        Box::new(CollNetContext { object, joining, virtual_devices: self.virtual_devices.clone() })
    }
}

impl Provider for FakeCollNet {
    fn name(&self) -> &str {
        "Fake"
    }

    fn init(&self, context: &Context, _comm_id: u64) -> Result<Box<dyn CollNet>> {
        Ok(self.context(PluginObject::context(self.env.init(context, &INIT)?, CONTEXT), Joining::OnceFormed))
    }
}

pub(crate) fn traits(env: &PluginEnv) -> &CollNetTraits {
    &env.process.machine().network.coll_net
}

pub(crate) fn reduces(env: &PluginEnv, Reduction { datatype, op }: Reduction) -> bool {
    let is_known = matches!(op, ReduceOp::Prod | ReduceOp::Max | ReduceOp::Min) && !traits(env).sum_only;
    (op == ReduceOp::Sum || is_known) && datatype.size_bytes() >= traits(env).element_bytes_min.into()
}

fn nics(env: &PluginEnv) -> impl Iterator<Item = &Nic> {
    env.process.machine().nics.iter().filter(|nic| traits(env).present && nic.up && nic.kind != NicKind::Ethernet)
}

fn describe(env: &PluginEnv, device: usize) -> Properties {
    let (nic, mut properties) = (nics(env).nth(device).expect("the device was checked"), Properties::default());
    (properties.name, properties.pci_path) = (nic.name.clone(), Some(nic.pci_path().into()));
    (properties.memory, properties.force_flush) = (env.memory(), env.traits().force_flush);
    properties.speed_mbps = nic.speed_mbps.try_into().unwrap_or(i32::MAX);
    (properties.guid, properties.port, properties.max_comms) = (device as u64, 1, 65_536);
    properties.members = vec![device as i32];
    properties.max_coll_bytes = traits(env).operation_bytes_max;
    properties
}

struct CollNetContext {
    object: PluginObject,
    joining: Joining,
    virtual_devices: VirtualDevices,
}

impl CollNetContext {
    fn device_count(&self) -> usize {
        nics(&self.object.env).count() + self.virtual_devices.count()
    }

    fn enter_on(&self, call: &Call, device: usize) -> Result<()> {
        self.object.env.enter(call)?;
        self.object.env.require(call, device < self.device_count(), format_args!("there is no device {device}"))
    }
}

impl CollNet for CollNetContext {
    fn devices(&self) -> Result<usize> {
        self.object.env.enter(&DEVICES).map(|()| self.device_count())
    }

    fn properties(&self, device: usize) -> Result<Properties> {
        let env = &self.object.env;
        self.enter_on(&GET_PROPERTIES, device)?;
        Ok(env.claims(device, self.virtual_devices.describe(device, nics(env).count(), |nic| describe(env, nic))))
    }

    fn listen(&self, device: usize, handle: &mut ListenHandle) -> Result<Box<dyn ListenComm>> {
        self.enter_on(&LISTEN, device)?;
        self.object.env.require_no_decoy(&LISTEN, device)?;
        let object = self.object.open("CollNet listen comm");
        let words = [HANDLE_MAGIC, object.number().to_le_bytes(), (object.env.process.rank() as u64).to_le_bytes()];
        handle[..size_of_val(&words)].copy_from_slice(words.as_flattened());
        Ok(Box::new(Listener(object, self.joining)))
    }

    fn supports(&self, datatype: DataType, op: ReduceOp) -> Result<bool> {
        self.object.env.enter(&REDUCE_SUPPORT).map(|()| reduces(&self.object.env, Reduction { datatype, op }))
    }

    fn has_windows(&self) -> bool {
        traits(&self.object.env).windows
    }

    fn finalize(self: Box<Self>) -> Result<()> {
        self.object.finalize(&FINALIZE)
    }
}

struct Listener(PluginObject, Joining);

impl ListenComm for Listener {
    fn connect(self: Box<Self>, handles: &[ListenHandle], rank: usize) -> Box<dyn Connect> {
        let read = |handle: &ListenHandle| match handle.as_chunks().0 {
            [HANDLE_MAGIC, number, process, ..] => {
                Some((u64::from_le_bytes(*number), u64::from_le_bytes(*process) as usize))
            }
            _ => None,
        };
        let listener_ids = handles.iter().map(read).collect::<Option<_>>().unwrap_or_default();
        let Self(listener, joining) = *self;
        Box::new(ConnectJob { listener, joining, listener_ids, member: rank, has_begun: false, membership: None })
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.0.close(&CLOSE_LISTEN)
    }
}

/// A rank's membership of a group. Dropping it tells the other members that the rank is gone, unless its process is
/// frozen.
pub(crate) struct Membership {
    env: PluginEnv,
    pub(crate) switch: Arc<Mutex<Switch>>,
    pub(crate) member: usize,
}

impl Drop for Membership {
    fn drop(&mut self) {
        if self.env.process.status() != Status::Hung {
            let mut switch = self.switch.lock();
            switch.member_states[self.member] = MemberState::Gone;
            switch.wake_all(&self.env);
        }
    }
}

struct ConnectJob {
    listener: PluginObject,
    joining: Joining,
    /// The listener of each member. The list is empty if any handle did not come from `listen`.
    listener_ids: Vec<ListenerId>,
    member: usize,
    has_begun: bool,
    /// The membership, which is held here while `connect` is in progress.
    membership: Option<Membership>,
}

impl ConnectJob {
    fn begin(&self) -> Result<Membership> {
        let (env, member) = (&self.listener.env, self.member);
        env.enter(&CONNECT)?;
        let is_own = self.listener_ids.get(member).is_some_and(|&(number, _)| number == self.listener.number());
        env.require(&CONNECT, is_own, "the handles are not the members' own, in order")?;
        let new = || {
            let reports_loss = env.choose(traits(env).reports_loss);
            Arc::new(Mutex::new(Switch::new(self.listener_ids.iter().map(|&(_, rank)| rank).collect(), reports_loss)))
        };
        let forming = env.process.lab().shared::<FormingGroups>();
        let shared = forming.0.lock().entry(self.listener_ids.clone()).or_insert_with(new).clone();
        let mut switch = shared.lock();
        switch.member_states[member] = MemberState::Joined;
        if switch.member_states.iter().all(|&state| state == MemberState::Joined) {
            switch.formed_at = switch.wake_all(env);
            forming.0.lock().remove(&self.listener_ids);
        }
        Ok(Membership { env: env.clone(), switch: shared.clone(), member })
    }
}

impl Connect for ConnectJob {
    fn blocks(&self) -> bool {
        false
    }

    fn advance(&mut self) -> Result<Option<Box<dyn CollComm>>> {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.membership = Some(self.begin()?);
        }
        let env = &self.listener.env;
        let membership = self.membership.take().ok_or_else(|| env.misuse(&CONNECT, "the call has ended"))?;
        let (formed_at, has_lost) = {
            let switch = membership.switch.lock();
            (
                switch.formed_at.get(self.member).copied(),
                switch.reports_loss && switch.member_states.contains(&MemberState::Gone),
            )
        };
        if formed_at.is_none() && has_lost {
            return Err(gone());
        }
        if self.joining == Joining::AtOnce || formed_at.is_some_and(|time| time <= env.process.now()) {
            return Ok(Some(Box::new(Comm::new(self.listener.open("CollNet comm"), membership))));
        }
        self.membership = Some(membership);
        Ok(None)
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.listener.close(&CLOSE_LISTEN)
    }
}

pub(crate) fn gone() -> Error {
    Error::new(ErrorKind::Remote, "a member of the CollNet group is gone")
}
