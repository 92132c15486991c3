//! The devices that bundles hold. A bundle keeps the same ones for as long as it is placed. Its members draw
//! on them, and it holds those that are left idle.

use itertools::Itertools;

use super::Devices;
use crate::engine::cluster::{Account, Cluster, DeviceUse};
use crate::engine::model::{
    AllocatedDevice, BundleId, Decision, DeviceClaimFacts, GroupId, Key, Name, Resources, WHOLE,
    is_extended,
};

#[derive(Clone, Default)]
pub struct BundleDevices {
    all: Vec<AllocatedDevice>,
    idle: Vec<AllocatedDevice>,
    is_short: bool,
}

impl BundleDevices {
    pub fn idle(&self) -> &[AllocatedDevice] {
        &self.idle
    }

    pub fn has_class(&self, class: &Name) -> bool {
        self.all.iter().any(|own| own.class == *class)
    }
}

impl Devices {
    /// None for a bundle that needs no devices, or whose devices are yet to be chosen.
    pub fn of_bundle(&self, group: GroupId, bundle: BundleId) -> Option<&BundleDevices> {
        self.bundles.get(&(group, bundle))
    }
}

impl Cluster {
    /// Keeps a placeholder claim apart, since its bundle holds its devices. Returns any other claim.
    pub(super) fn set_placeholder_claim(
        &mut self,
        key: &Key,
        facts: Option<DeviceClaimFacts>,
    ) -> Option<DeviceClaimFacts> {
        let Devices { placeholders, placeholder_sites, .. } = &mut self.devices;
        if let Some(site) = placeholder_sites.remove(key)
            && placeholders
                .get_mut(&site)
                .is_some_and(|own| own.remove(key).is_some() && own.is_empty())
        {
            placeholders.remove(&site);
        }
        let Some(DeviceClaimFacts { placeholder_for: Some(site), allocation, .. }) = facts else {
            return facts;
        };
        placeholder_sites.insert(key.clone(), site.clone());
        placeholders
            .entry(site)
            .or_default()
            .insert(key.clone(), allocation.unwrap_or_default().devices);
        None
    }

    /// The devices that a bundle has, or that its placeholders and its members show it to have had.
    pub fn former_devices_of(&self, group: GroupId, id: BundleId) -> Vec<AllocatedDevice> {
        let devices = &self.devices;
        let placeholders = devices.placeholders.get(&(self[group].facts().uid.clone(), id));
        let of_members =
            self[group].bundles()[&id].members().iter().flat_map(|&pod| devices.allocated_to(pod));
        let held = devices.of_bundle(group, id).into_iter().map(|own| &own.all);
        let held = held.chain(placeholders.into_iter().flat_map(|own| own.values()));
        held.flatten().chain(of_members).unique_by(|own| &own.id).cloned().collect()
    }

    pub fn set_bundle_devices(&mut self, group: GroupId, id: BundleId, all: Vec<AllocatedDevice>) {
        self.dirty.bundle_devices.remove(&(group, id));
        self.devices.bundles.insert((group, id), BundleDevices { all, ..BundleDevices::default() });
        self.review_bundle_of_claim((group, id));
    }

    /// For a bundle that cannot have all its devices. It chooses again once its members have left.
    pub fn keep_members_devices(&mut self, group: GroupId, id: BundleId) {
        self.set_bundle_devices(group, id, Vec::new());
        self.devices.bundles.entry((group, id)).and_modify(|own| own.is_short = true);
    }

    pub(in crate::engine::cluster) fn forget_bundle_devices(
        &mut self,
        group: GroupId,
        id: BundleId,
    ) {
        let was_due = self.dirty.bundle_devices.remove(&(group, id));
        if self.devices.bundles.remove(&(group, id)).is_some() || was_due {
            self.announce_bundle_devices(group, id);
        }
    }

    /// For when the claim of one of a bundle's members has changed.
    pub(super) fn review_bundle_of_claim(&mut self, (group, id): (GroupId, BundleId)) {
        if self.devices.of_bundle(group, id).is_some() {
            self.change_bundle(group, id, |_| {});
        }
    }

    pub(in crate::engine::cluster) fn review_idle_devices(&mut self, group: GroupId, id: BundleId) {
        let Some(held) = self.devices.of_bundle(group, id) else { return };
        let (mut idle, bundle) = (held.all.clone(), &self.groups[&group].bundles()[&id]);
        if held.is_short && bundle.members().is_empty() {
            self.dirty.bundle_devices.insert((group, id));
        }
        let used = bundle.members().iter().flat_map(|&pod| self.devices.claims_of(pod)).unique();
        for used in
            used.flat_map(|&claim| self.devices.allocated_in(claim)).filter(|own| !own.is_admin)
        {
            take_out(&mut idle, used);
        }
        // kube-scheduler chooses the devices for the extended resources of the extender's pods.
        let mut left = self[group].kind(id).shape.size().left_after(bundle.used());
        idle.retain(|own| !own.is_admin);
        idle.retain(|own| {
            let Some(amount) = left.named(&own.request).filter(|_| is_extended(&own.request))
            else {
                return true;
            };
            *left.entry(&own.request) -= WHOLE;
            amount > 0
        });
        self.devices.bundles.entry((group, id)).and_modify(|own| own.idle = idle);
        self.announce_bundle_devices(group, id);
    }

    fn announce_bundle_devices(&mut self, group: GroupId, id: BundleId) {
        let facts = self[group].facts();
        self.decide(Decision::HoldDevices(facts.key.clone(), facts.uid.clone(), id));
    }

    /// What a placed bundle holds besides its members: of its node, and of devices.
    pub(in crate::engine::cluster) fn idle_in(
        &self,
        group: GroupId,
        id: BundleId,
    ) -> (Resources, DeviceUse) {
        let mut idle = self[group].kind(id).shape.size().beyond(self[group].bundles()[&id].used());
        let Some(devices) = self.devices.of_bundle(group, id) else {
            return (idle, DeviceUse::new());
        };
        let (inventory, members) = (self.inventory(), self[group].bundles()[&id].members());
        // A member's claim may be charged for devices that the member's size does not show.
        let shown = inventory.charge_for(&devices.all);
        if members.iter().any(|&pod| self.devices.allocated_to(pod).next().is_some()) {
            idle = idle.filter(|name, _| shown.named(name).is_none());
        }
        idle.raise_to(&inventory.charge_for(&devices.idle));
        (idle, inventory.use_of(&devices.idle))
    }

    /// Has the bundles choose again whose idle devices a claim has taken.
    pub(super) fn recheck_bundles_holding(&mut self, accounts: &[Account]) {
        let (books, inventory) = (self.ledger.books(), self.inventory());
        let is_overdrawn = |account: &&Account| {
            let passing = [&books.nominated, &books.leaving]
                .into_iter()
                .flat_map(|own| own.get(account).iter());
            !books.all.get(account).beyond(&passing.collect()).within(inventory.capacity(account))
        };
        let overdrawn = accounts.iter().filter(is_overdrawn).collect_vec();
        let bundles = self.devices.bundles.iter().take_while(|_| !overdrawn.is_empty());
        let affected = bundles.filter(|(_, own)| {
            inventory.use_of(&own.idle).iter().any(|part| overdrawn.contains(&&part.0))
        });
        let affected = affected.map(|(&id, _)| id).collect_vec();
        self.dirty.bundle_devices.extend(affected);
    }

    /// Whether a bundle's placeholders must stay as they are for now: until its devices have been chosen, and
    /// until the claims of its new members hold theirs.
    pub fn keeps_placeholders(&self, group: GroupId, id: BundleId) -> bool {
        let members = self[group].bundles().get(&id).into_iter().flat_map(|own| own.members());
        self.dirty.bundle_devices.contains(&(group, id))
            || members.into_iter().any(|&pod| self.devices.has_unstored_claim(pod))
    }
}

/// Takes a member's device, or its share of one, out of what a bundle has.
fn take_out(idle: &mut Vec<AllocatedDevice>, used: &AllocatedDevice) {
    let mut owed = used.share.clone();
    idle.retain_mut(|own| match (own.id == used.id, own.share.as_mut().zip(owed.as_mut())) {
        (false, _) => true,
        (true, None) => false,
        (true, Some((share, owed))) => {
            (*share, *owed) = (share.beyond(owed), owed.beyond(share));
            !share.is_empty()
        }
    });
}
