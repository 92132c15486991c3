//! What the engine is told about Dynamic Resource Allocation: devices, their classes, and the claims on them.
//!
//! The capacities and counters of a device are in thousandths, whatever their names.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::facts::Taint;
use super::ids::{BundleId, Key};
use super::name::{Fingerprint, Name, Text};
use super::resources::{Amount, Resources};
use super::time::Time;
use crate::api::{NodeSelector, Toleration};

/// The state of one object. None if it is gone.
#[derive(Clone, Debug)]
pub enum DeviceFact {
    Class(Option<DeviceClassFacts>),
    Slice(Option<Arc<SliceFacts>>),
    TaintRule(Option<TaintRule>),
    Template(Option<Arc<ClaimSpec>>),
    Claim(Option<DeviceClaimFacts>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeviceClassFacts {
    pub created: Time,
    pub selectors: Vec<Text>,
    /// The extended resource that the class serves, such as `nvidia.com/gpu`.
    pub extended_resource: Option<Name>,
}

/// A ResourceSlice.
#[derive(Clone, Debug, PartialEq)]
pub struct SliceFacts {
    pub driver: Name,
    pub pool: Name,
    pub generation: i64,
    /// How many slices the pool has in this generation.
    pub slices_in_pool: usize,
    /// Set if all that the slice describes is on one node.
    pub node: Option<Name>,
    pub counter_sets: Vec<(Name, Resources)>,
    pub devices: Vec<Arc<DeviceFacts>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceId {
    pub driver: Name,
    pub pool: Name,
    pub name: Name,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeviceFacts {
    pub id: DeviceId,
    pub reach: DeviceReach,
    /// By their names with a domain.
    pub attributes: BTreeMap<Name, Attribute>,
    /// By their names as they are published.
    pub capacity: Resources,
    pub request_policies: Vec<(Name, RequestPolicy)>,
    /// Several claims may each have a share of the device.
    pub is_shared: bool,
    /// What the device takes of each counter set while it is allocated.
    pub counters: Vec<(Name, Resources)>,
    /// The taints that keep claims off.
    pub taints: Vec<Taint>,
    pub binds_to_node: bool,
    pub binding_conditions: Vec<Text>,
    pub binding_failure_conditions: Vec<Text>,
    /// A field of a later version of Kubernetes, without which the device cannot be allocated rightly.
    pub unsupported_field: Option<Name>,
}

/// The nodes from which a device can be used.
#[derive(Clone, Debug, PartialEq)]
pub enum DeviceReach {
    Node(Name),
    Selected(NodeSelector),
    Everywhere,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Attribute {
    Int(i64),
    Bool(bool),
    Text(Text),
    Version(Text),
}

/// Which amounts of one capacity a share of a device may have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RequestPolicy {
    pub default: Option<Amount>,
    /// In rising order.
    pub valid_values: Vec<Amount>,
    pub min: Option<Amount>,
    pub max: Option<Amount>,
    pub step: Option<Amount>,
}

impl RequestPolicy {
    /// The least valid amount that is at least `asked`.
    fn round_up(&self, asked: Amount) -> Option<Amount> {
        if !self.valid_values.is_empty() {
            return self.valid_values.iter().copied().find(|&valid| valid >= asked);
        }
        let (min, step) = (self.min.unwrap_or(0), self.step.unwrap_or(1).max(1));
        let rounded = min + ((asked - min).max(0) + step - 1) / step * step;
        self.max.is_none_or(|max| rounded <= max).then_some(rounded)
    }
}

impl DeviceFacts {
    /// What a request for these amounts consumes of the device. None if the device cannot give them.
    pub fn consumption(&self, asked: &Resources) -> Option<Resources> {
        if asked.names().any(|name| self.capacity.named(name).is_none()) {
            return None;
        }
        let amounts = self.capacity.iter().map(|(name, whole)| {
            let policy = self.request_policies.iter().find(|own| own.0 == *name).map(|own| &own.1);
            let amount = match (asked.named(name), policy) {
                (Some(amount), Some(policy)) => policy.round_up(amount)?,
                (Some(amount), None) => amount,
                (None, _) => policy.and_then(|own| own.default).unwrap_or(whole),
            };
            (amount <= whole).then_some((name, amount))
        });
        amounts.collect()
    }

    /// A name without a domain belongs to the driver's.
    pub fn attribute(&self, name: &Name) -> Option<&Attribute> {
        let with_domain = || Name::from(format!("{}/{name}", self.id.driver));
        self.attributes.get(name).or_else(|| self.attributes.get(&with_domain()))
    }
}

/// A DeviceTaintRule. It selects the devices that have every part that it gives.
#[derive(Clone, Debug, PartialEq)]
pub struct TaintRule {
    pub driver: Option<Name>,
    pub pool: Option<Name>,
    pub device: Option<Name>,
    pub class: Option<Name>,
    pub selectors: Vec<Text>,
    pub taint: Taint,
}

/// What a claim, or a claim template, asks for.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct ClaimSpec {
    /// For each request, its alternatives, the preferred one first.
    pub requests: Vec<Vec<DeviceRequest>>,
    pub constraints: Vec<DeviceConstraint>,
    /// A field of a later version of Kubernetes, which Berth cannot honour.
    pub unsupported_field: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct DeviceRequest {
    /// For an alternative, `request/alternative`.
    pub name: Name,
    pub filter: DeviceFilter,
    /// None for all the devices of a node that pass the filter.
    pub count: Option<u32>,
    /// The request may take devices that are in use, and leaves them to others too.
    pub is_admin: bool,
}

/// Which devices suit a request.
#[derive(Clone, Debug, PartialEq)]
pub struct DeviceFilter {
    fingerprint: Fingerprint,
    class: Name,
    selectors: Vec<Text>,
    capacity: Resources,
    tolerations: Vec<Toleration>,
}

impl DeviceFilter {
    pub fn new(
        class: Name,
        selectors: Vec<Text>,
        capacity: Resources,
        tolerations: Vec<Toleration>,
    ) -> Self {
        let fingerprint = Fingerprint::of((&class, &selectors, &capacity, &tolerations));
        Self { fingerprint, class, selectors, capacity, tolerations }
    }

    pub fn of_class(class: Name) -> Self {
        Self::new(class, Vec::new(), Resources::default(), Vec::new())
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    pub fn class(&self) -> &Name {
        &self.class
    }

    /// The request's own selectors, which apply after those of the class.
    pub fn selectors(&self) -> &[Text] {
        &self.selectors
    }

    pub fn capacity(&self) -> &Resources {
        &self.capacity
    }

    pub fn tolerations(&self) -> &[Toleration] {
        &self.tolerations
    }
}

impl std::hash::Hash for DeviceFilter {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.fingerprint.hash(state);
    }
}

/// The devices of some of a claim's requests must all have an attribute, with equal or with distinct values.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct DeviceConstraint {
    /// Empty for all requests.
    pub requests: Vec<Name>,
    pub attribute: Name,
    pub is_distinct: bool,
}

impl DeviceConstraint {
    pub fn applies_to(&self, request: &str) -> bool {
        self.requests.is_empty() || self.requests.iter().any(|own| names_request(own, request))
    }
}

/// Whether a name is that of a request, or of the request of which it is an alternative.
pub fn names_request(name: &str, request: &str) -> bool {
    name == request || request.split_once('/').is_some_and(|(parent, _)| parent == name)
}

/// A ResourceClaim.
#[derive(Clone, Debug, PartialEq)]
pub struct DeviceClaimFacts {
    /// The UID of the claim's controller.
    pub owner: Option<Text>,
    pub spec: Arc<ClaimSpec>,
    pub allocation: Option<DeviceAllocation>,
    /// The UIDs of those who may use the claim.
    pub reserved_for: Vec<Text>,
    /// Some of those are not pods.
    pub has_other_users: bool,
    /// The claim has the finalizer with which it is deallocated once nobody uses it.
    pub has_finalizer: bool,
    pub is_deleted: bool,
    pub binding: DeviceBinding,
    /// For a placeholder claim, its group's UID and its bundle.
    pub placeholder_for: Option<(Text, BundleId)>,
}

/// What the drivers say of the binding conditions of a claim's devices.
#[derive(Clone, Debug, PartialEq)]
pub enum DeviceBinding {
    Ready,
    /// This condition is not yet true.
    Awaits(Text),
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceAllocation {
    pub devices: Vec<AllocatedDevice>,
    /// Where the claim's pods may run. None for anywhere.
    pub nodes: Option<NodeSelector>,
}

impl DeviceAllocation {
    pub fn has_devices_of(&self, other: &Self) -> bool {
        let has = |own: &AllocatedDevice| {
            self.devices.iter().any(|it| (&it.id, &it.share) == (&own.id, &own.share))
        };
        self.devices.len() == other.devices.len() && other.devices.iter().all(has)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct AllocatedDevice {
    pub id: DeviceId,
    pub request: Name,
    pub class: Name,
    /// What it consumes of a shared device. None for the whole device.
    pub share: Option<Resources>,
    pub is_admin: bool,
}

/// One of a pod's ResourceClaims.
#[derive(Clone, Debug, PartialEq)]
pub enum DeviceClaimRef {
    /// Other pods may use the claim too.
    Named(Key),
    /// The claim is None until Kubernetes has made it.
    FromTemplate { template: Key, claim: Option<Key> },
    /// The claim that the pod's status lists for its extended resources.
    Extended(Key),
}

/// The API server's limits.
pub const MOST_DEVICES_IN_A_CLAIM: usize = 32;
pub const MOST_PODS_ON_A_CLAIM: usize = 256;
