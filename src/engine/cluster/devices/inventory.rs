//! The devices that the slices publish: who reaches them, their accounts, and what each counts for.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::selector::Selectors;
use super::suitable::SuitableCache;
use crate::api::{NodeOperator, NodeRequirement, NodeSelector, NodeSelectorTerm};
use crate::engine::cluster::book::{Account, DeviceUse};
use crate::engine::model::{
    AllocatedDevice, Amount, DeviceClassFacts, DeviceFacts, DeviceId, DeviceReach, Fingerprint,
    Key, NOTHING, Name, NodeFacts, Resources, SliceFacts, Taint, TaintRule, Text, WHOLE,
    class_resource, selects_node,
};

/// In a device's account, how many allocations it takes. No capacity can have this name.
static USES: LazyLock<Name> = LazyLock::new(|| "(uses)".into());
const USES_OF_A_SHARED_DEVICE: Amount = 1 << 30;
/// Shares of counters are summed in millionths.
const FINE: Amount = 1_000_000;

/// The objects that an inventory is made from.
#[derive(Clone, Default)]
pub struct Published {
    pub classes: FxHashMap<Name, DeviceClassFacts>,
    pub slices: FxHashMap<Text, Arc<SliceFacts>>,
    pub taint_rules: FxHashMap<Key, TaintRule>,
}

/// It never changes, so copies of the engine share it.
#[derive(Default)]
pub struct Inventory {
    /// In order of driver, pool and slice.
    devices: Vec<Device>,
    positions: FxHashMap<DeviceId, usize>,
    local: FxHashMap<Name, Vec<usize>>,
    remote: Vec<usize>,
    capacities: FxHashMap<Account, Resources>,
    /// For each counter set, the shared devices that draw on it.
    shared_devices: FxHashMap<Account, Vec<usize>>,
    classes: BTreeMap<Name, Class>,
    /// For each extended resource, the class that serves it.
    serving: FxHashMap<Name, Name>,
    pub(super) selectors: Selectors,
    pub(super) suitable: SuitableCache,
}

pub(super) struct Class {
    pub selectors: Vec<Text>,
    /// The resources that count the class's devices.
    resources: SmallVec<[Name; 2]>,
}

pub struct Device {
    facts: Arc<DeviceFacts>,
    account: Account,
    /// What the device takes of counter sets while it is in use.
    counters: DeviceUse,
    /// Its own taints, and those from rules.
    taints: Vec<Taint>,
    is_in_broken_pool: bool,
    /// What the whole of it counts for, which is less than [`WHOLE`] for a partition of a larger device.
    weight: Amount,
    /// The most that the devices of its first counter set count for together.
    weight_of_set: Amount,
    /// The resources that count it.
    resources: SmallVec<[Name; 2]>,
}

impl Device {
    pub fn facts(&self) -> &DeviceFacts {
        &self.facts
    }

    pub fn account(&self) -> &Account {
        &self.account
    }

    pub fn counters(&self) -> &[(Account, Resources)] {
        &self.counters
    }

    pub(super) fn taints(&self) -> &[Taint] {
        &self.taints
    }

    pub fn is_in_broken_pool(&self) -> bool {
        self.is_in_broken_pool
    }

    /// What a share of the device counts for or, for None, the whole device.
    pub fn weight_of(&self, share: Option<&Resources>) -> Amount {
        let part = share.map_or(FINE, |share| mean_share(share, &self.facts.capacity));
        (self.weight * part / FINE).max(1)
    }

    /// What a share of the device, or the whole of it, takes of its accounts. A shared device takes its
    /// counters once for all its shares, so the allocator counts those.
    pub fn use_of(&self, share: Option<&Resources>) -> DeviceUse {
        let uses =
            if self.facts.is_shared && share.is_none() { USES_OF_A_SHARED_DEVICE } else { 1 };
        let consumed = share.filter(|_| self.facts.is_shared).into_iter().flat_map(Resources::iter);
        let own = (self.account.clone(), consumed.chain([(&*USES, uses)]).collect());
        let counters = self.counters.iter().filter(|_| !self.facts.is_shared).cloned();
        [own].into_iter().chain(counters).collect()
    }

    /// Whether anybody uses the device, given what is left of its account.
    pub fn is_in_use(&self, left: &Resources) -> bool {
        left.get(&USES) < if self.facts.is_shared { USES_OF_A_SHARED_DEVICE } else { 1 }
    }
}

/// The mean of the fractions that `part` has of each amount of `whole`, in millionths. Parts that fit in the
/// whole together never sum to more than one.
fn mean_share(part: &Resources, whole: &Resources) -> Amount {
    let present = whole.iter().filter(|own| own.1 > 0);
    let sum: Amount = present.clone().map(|(name, all)| part.get(name).min(all) * FINE / all).sum();
    sum.checked_div(present.count() as Amount).unwrap_or(0)
}

impl Inventory {
    /// What selectors gave in the `earlier` inventory is not worked out again.
    pub(super) fn new(published: &Published, earlier: &Self) -> Self {
        let mut own = Self::default();
        let slices =
            published.slices.iter().sorted_by_key(|(name, own)| (&own.driver, &own.pool, *name));
        for (_, pool) in &slices.chunk_by(|(_, own)| (&own.driver, &own.pool)) {
            own.add_pool(&pool.max_set_by_key(|(_, slice)| slice.generation));
        }
        own.weigh_partitions();
        own.selectors =
            earlier.selectors.for_devices(own.devices.iter().map(|device| device.facts.clone()));
        let newest_first =
            published.classes.iter().sorted_by_key(|(name, own)| (Reverse(own.created), *name));
        newest_first.for_each(|(name, class)| own.add_class(name, class));
        published
            .taint_rules
            .iter()
            .sorted_by_key(|rule| rule.0)
            .for_each(|rule| own.apply(rule.1));
        own
    }

    /// Takes the slices of one pool's latest generation.
    fn add_pool(&mut self, slices: &[(&Text, &Arc<SliceFacts>)]) {
        let set_account = |name: &Text, slice: &SliceFacts, set: &Name| Account::Device {
            id: Fingerprint::of((name, set)),
            is_local: slice.node.is_some(),
        };
        let mut sets: FxHashMap<&Name, Vec<Account>> = FxHashMap::default();
        for &(name, slice) in slices {
            for (set, counters) in &slice.counter_sets {
                sets.entry(set).or_default().push(set_account(name, slice, set));
                self.capacities.insert(set_account(name, slice, set), counters.clone());
            }
        }
        let (first, mut is_broken) =
            (self.devices.len(), slices.len() != slices[0].1.slices_in_pool);
        for &(name, slice) in slices {
            for facts in &slice.devices {
                // A set is in the device's own slice in Kubernetes 1.34, and in another of its pool later.
                let counters = facts.counters.iter().map(|(set, amounts)| {
                    let (all, own) = (sets.get(set)?, set_account(name, slice, set));
                    let account =
                        all.iter().find(|it| **it == own).or(all.iter().exactly_one().ok())?;
                    Some((account.clone(), amounts.clone()))
                });
                let counters: Option<DeviceUse> = counters.collect();
                is_broken |= counters.is_none() || self.positions.contains_key(&facts.id);
                self.add_device(facts, counters.unwrap_or_default());
            }
        }
        self.devices[first..].iter_mut().for_each(|device| device.is_in_broken_pool = is_broken);
    }

    fn add_device(&mut self, facts: &Arc<DeviceFacts>, counters: DeviceUse) {
        let position = self.devices.len();
        match &facts.reach {
            DeviceReach::Node(node) => self.local.entry(node.clone()).or_default().push(position),
            DeviceReach::Selected(_) | DeviceReach::Everywhere => self.remote.push(position),
        }
        let is_local = matches!(facts.reach, DeviceReach::Node(_));
        let account = Account::Device { id: Fingerprint::of(&facts.id), is_local };
        let mut capacity = Resources::from_iter([(&*USES, 1)]);
        if facts.is_shared {
            capacity = facts.capacity.iter().chain([(&*USES, USES_OF_A_SHARED_DEVICE)]).collect();
            for (set, _) in &counters {
                self.shared_devices.entry(set.clone()).or_default().push(position);
            }
        }
        self.capacities.insert(account.clone(), capacity);
        self.positions.insert(facts.id.clone(), position);
        self.devices.push(Device {
            facts: facts.clone(),
            account,
            counters,
            taints: facts.taints.clone(),
            is_in_broken_pool: false,
            weight: WHOLE,
            weight_of_set: WHOLE,
            resources: SmallVec::new(),
        });
    }

    /// The largest device of a counter set counts as one, and the others in proportion to their counters.
    fn weigh_partitions(&mut self) {
        let shares = self.devices.iter().enumerate().filter_map(|(position, device)| {
            let (set, amounts) = device.counters.first()?;
            Some((set.clone(), (position, mean_share(amounts, &self.capacities[set]))))
        });
        for of_set in shares.into_group_map().into_values() {
            let largest = of_set.iter().map(|own| own.1).max().unwrap_or(0).max(1);
            for (position, share) in of_set {
                let device = &mut self.devices[position];
                (device.weight, device.weight_of_set) =
                    (WHOLE * share / largest, WHOLE * FINE / largest);
            }
        }
    }

    fn add_class(&mut self, name: &Name, facts: &DeviceClassFacts) {
        let resources: SmallVec<[Name; 2]> =
            [class_resource(name)].into_iter().chain(facts.extended_resource.clone()).collect();
        for resource in &resources {
            self.serving.entry(resource.clone()).or_insert_with(|| name.clone());
        }
        for position in self.selected_by(&facts.selectors).ones() {
            let counted = &mut self.devices[position].resources;
            *counted = counted.iter().chain(&resources).unique().cloned().collect();
        }
        self.classes.insert(name.clone(), Class { selectors: facts.selectors.clone(), resources });
    }

    fn apply(&mut self, rule: &TaintRule) {
        let of_class = match rule.class.as_ref().map(|name| self.classes.get(name)) {
            Some(None) => return,
            class => class.flatten().map_or(&[][..], |own| &own.selectors),
        };
        for position in self.selected_by(&[of_class, &rule.selectors].concat()).ones() {
            let device = &mut self.devices[position];
            let DeviceId { driver, pool, name } = &device.facts.id;
            let parts = [(&rule.driver, driver), (&rule.pool, pool), (&rule.device, name)];
            if parts.iter().all(|(wanted, own)| wanted.as_ref().is_none_or(|it| it == *own)) {
                device.taints.push(rule.taint.clone());
            }
        }
    }

    /// The devices for which all of these selectors hold.
    fn selected_by(&self, selectors: &[Text]) -> FixedBitSet {
        let mut selected: FixedBitSet = (0..self.devices.len()).collect();
        selectors.iter().for_each(|own| selected = self.selectors.apply(own, &selected).selected);
        selected
    }

    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    pub fn find(&self, id: &DeviceId) -> Option<&Device> {
        self.positions.get(id).map(|&position| &self.devices[position])
    }

    pub fn capacity(&self, account: &Account) -> &Resources {
        self.capacities.get(account).unwrap_or(&NOTHING)
    }

    pub fn shared_devices_in(&self, set: &Account) -> impl Iterator<Item = &Device> {
        self.shared_devices.get(set).into_iter().flatten().map(|&own| &self.devices[own])
    }

    pub(super) fn class(&self, name: &Name) -> Option<&Class> {
        self.classes.get(name)
    }

    pub fn class_serving(&self, resource: &Name) -> Option<&Name> {
        self.serving.get(resource)
    }

    pub(super) fn has_devices_on(&self, node: &Name) -> bool {
        self.local.contains_key(node)
    }

    pub(super) fn reached_from(&self, name: &Name, node: &NodeFacts) -> Vec<usize> {
        let remote = self.remote.iter().filter(|&&own| match &self.devices[own].facts.reach {
            DeviceReach::Selected(selector) => selects_node(selector, name, node),
            DeviceReach::Node(_) | DeviceReach::Everywhere => true,
        });
        self.local.get(name).into_iter().flatten().merge(remote).copied().collect()
    }

    /// The most that these devices could count for at once, under each resource.
    pub(super) fn count(&self, devices: &[usize]) -> Resources {
        let mut sums: FxHashMap<(&Name, &Account), Amount> = FxHashMap::default();
        for device in devices.iter().map(|&own| &self.devices[own]) {
            let pool = device.counters.first().map_or(&device.account, |(set, _)| set);
            for resource in &device.resources {
                let sum = sums.entry((resource, pool)).or_default();
                *sum = device.weight_of_set.min(*sum + device.weight_of(None));
            }
        }
        sums.into_iter().map(|((resource, _), sum)| (resource, sum)).collect()
    }

    /// The resources of a class, each with this amount.
    pub(super) fn charge_in(&self, class: &Name, amount: Amount) -> Resources {
        let resources = self.class(class).into_iter().flat_map(|own| &own.resources);
        resources.map(|resource| (resource, amount)).collect()
    }

    /// What allocated devices count for. One that is no longer published counts as whole.
    pub fn charge_for(&self, devices: &[AllocatedDevice]) -> Resources {
        let charges = devices.iter().filter(|own| !own.is_admin).flat_map(|own| {
            let weight = self.find(&own.id).map(|device| device.weight_of(own.share.as_ref()));
            self.charge_in(&own.class, weight.unwrap_or(WHOLE))
        });
        charges.collect()
    }

    pub fn use_of<'d>(&self, devices: impl IntoIterator<Item = &'d AllocatedDevice>) -> DeviceUse {
        let used = devices.into_iter().filter(|own| !own.is_admin);
        used.filter_map(|own| Some(self.find(&own.id)?.use_of(own.share.as_ref()))).concat()
    }

    /// Where pods may run that use these devices, which were chosen for this node. None for anywhere.
    pub fn nodes_reaching(&self, devices: &[AllocatedDevice], node: &Name) -> Option<NodeSelector> {
        let mut term = NodeSelectorTerm::default();
        for device in devices.iter().filter_map(|own| self.find(&own.id)).map(Device::facts) {
            match &device.reach {
                DeviceReach::Everywhere if !device.binds_to_node => {}
                // The API server allows a device's selector only one term.
                DeviceReach::Selected(selector) if !device.binds_to_node => {
                    for own in &selector.node_selector_terms {
                        term.match_expressions.extend(own.match_expressions.iter().cloned());
                        term.match_fields.extend(own.match_fields.iter().cloned());
                    }
                }
                _ => {
                    let (key, values) = ("metadata.name".into(), vec![node.to_string()]);
                    let by_name = NodeRequirement { key, operator: NodeOperator::In, values };
                    term = NodeSelectorTerm {
                        match_expressions: Vec::new(),
                        match_fields: vec![by_name],
                    };
                    break;
                }
            }
        }
        for tests in [&mut term.match_expressions, &mut term.match_fields] {
            *tests = tests.drain(..).unique().collect();
        }
        (term != NodeSelectorTerm::default())
            .then(|| NodeSelector { node_selector_terms: vec![term] })
    }
}
