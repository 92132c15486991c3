//! What a pod or a bundle needs in devices, once its claims and their classes have been looked up.

use std::sync::Arc;

use super::device_facts::{ClaimSpec, DeviceConstraint};
use super::ids::Key;
use super::name::{Name, Text};
use super::resources::Resources;

/// A claim that is to be allocated.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct DeviceNeed {
    pub spec: Arc<ClaimSpec>,
    pub source: NeedSource,
    /// The most that the claim could be charged beyond what the size of its pod or bundle includes.
    pub surcharge: Resources,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum NeedSource {
    /// The entry at this position among a pod's claims, or a bundle's templates. Each pod gets its own claim.
    Template(usize),
    /// A claim that is allocated once, for all the pods that name it.
    Shared(Key),
    /// Each request is named after an extended resource, and counts only on the nodes where a class serves
    /// that. Once the pod's status lists the claim, only such nodes will do.
    Extended { is_listed: bool },
}

impl DeviceNeed {
    pub fn classes(&self) -> impl Iterator<Item = &Name> {
        self.spec.requests.iter().flatten().map(|request| request.filter.class())
    }
}

/// Why a claim gets no devices, however many are free.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum DeviceProblem {
    Missing,
    TemplateMissing,
    /// Kubernetes has yet to make the pod's claim from this template.
    NotMadeYet,
    Deleted,
    OwnedByAnother,
    /// It is allocated for a binding that will not be made, or for pods that are leaving.
    BeingReleased,
    ClassMissing(Name),
    UnsupportedField(Text),
    TooManyDevices,
    /// More pods of one group name it than it can be reserved for.
    TooManyPods,
    SelectorFails {
        expression: Text,
        cause: Text,
    },
    /// Its allocation has yet to be stored, and checked against those of other schedulers.
    BeingAllocated,
    /// The driver has yet to report this binding condition.
    AwaitsCondition(Text),
}

/// Why a device of the right class is of no use to a request.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceExclusion {
    Selector(Text),
    /// It cannot give the capacity that is asked for.
    Capacity,
    Taint(Name),
    /// Its pool lacks a slice, or contradicts itself.
    BrokenPool,
    UnsupportedField(Name),
    /// No node that the pod may use reaches it.
    OutOfReach,
    InUse,
}

/// The devices of a request's class, counted by what rules them out.
#[derive(Clone, Debug, PartialEq)]
pub struct DeviceDiagnosis {
    pub request: Name,
    pub class: Name,
    pub excluded: Vec<(DeviceExclusion, usize)>,
    pub free: usize,
    /// Set if the free devices would do but for this constraint.
    pub constraint: Option<DeviceConstraint>,
}
