//! `makeVDevice`: devices that are several of the plugin's own, fused. They follow those in the plugin's numbering.

use std::sync::Arc;

use parking_lot::Mutex;
use ringlab_base::{Error, ErrorKind, Result};
use ringlab_fake_machine::Call;
use ringlab_fake_machine::description::Nic;
use ringlab_net::seam::Properties;

use crate::env::PluginEnv;

/// The members of each virtual device of a plugin. All its contexts share them, since `makeVDevice` takes no context.
#[derive(Clone, Default)]
pub struct VirtualDevices(Arc<Mutex<Vec<Vec<usize>>>>);

impl VirtualDevices {
    /// How many have been made.
    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    /// Counts `call`, and fuses some of `nics`, which are the physical devices. Gives the number of the new device.
    pub fn make(&self, env: &PluginEnv, call: &Call, nics: &[Option<&Nic>], members: &[usize]) -> Result<usize> {
        env.enter(call)?;
        for (position, member) in members.iter().enumerate() {
            env.require(call, *member < nics.len(), format_args!("{member} is no physical device"))?;
            env.require(call, !members[..position].contains(member), format_args!("device {member} is named twice"))?;
        }
        let link_layer = |member: &usize| nics[*member].map(|nic| nic.kind);
        if members.iter().any(|member| link_layer(member) != link_layer(&members[0])) {
            return Err(Error::new(ErrorKind::InvalidUsage, "devices with different link layers cannot be fused"));
        }
        let mut made = self.0.lock();
        made.push(members.to_vec());
        Ok(nics.len() + made.len() - 1)
    }

    /// The properties of a device that exists. A virtual one is its first member, with all their names and speeds.
    pub fn describe(&self, device: usize, physical_count: usize, physical: impl Fn(usize) -> Properties) -> Properties {
        let Some(index) = device.checked_sub(physical_count) else { return physical(device) };
        let fused = self.0.lock()[index].iter().map(|&member| physical(member)).reduce(|mut all, next| {
            all.name = format!("{}+{}", all.name, next.name);
            all.speed_mbps = all.speed_mbps.saturating_add(next.speed_mbps);
            all.members.extend(next.members);
            all
        });
        fused.expect("a virtual device has a member")
    }
}
