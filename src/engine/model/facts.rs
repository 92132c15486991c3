//! What the engine is told about nodes, queues and pods: small records, free of Kubernetes' wire formats.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use kube::core::Selector;
use serde::{Deserialize, Serialize};

use super::ids::{JobId, Key, StageId};
use super::job_facts::{Locality, WorkerFacts};
use super::name::{Name, Text};
use super::reason::Reason;
use super::resources::{NOTHING, Resources};
use super::shape::Shape;
use super::storage_facts::ClaimRef;
use super::time::{Lifetime, Time};
use super::{DeviceClaimRef, FailureHistory, MaintenanceWindow, WorkSettings};
use crate::api::{QueueOrder, Toleration, TolerationOperator};

pub type Labels = BTreeMap<String, String>;

/// What a workload takes in each partition.
pub type Charges = BTreeMap<Name, Resources>;

/// A node that is neither deleted nor lost.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeFacts {
    pub partition: Name,
    pub labels: Vec<(Name, Name)>,
    /// The taints that keep pods off. A cordon counts as one.
    pub taints: Vec<Taint>,
    /// The taints with the effect PreferNoSchedule.
    pub soft_taints: Vec<Taint>,
    pub allocatable: Resources,
    pub maintenance: Option<MaintenanceWindow>,
}

impl NodeFacts {
    pub fn label(&self, key: &Name) -> Option<&Name> {
        self.labels.iter().find(|label| label.0 == *key).map(|label| &label.1)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: Name,
    /// An empty bundle moves off a node with a lasting taint, and waits out any other taint.
    pub lasting: bool,
}

impl Taint {
    pub fn is_tolerated_by(&self, tolerations: &[Toleration]) -> bool {
        tolerations.iter().any(|toleration| {
            let numbers = || self.value.parse::<i64>().ok().zip(toleration.value.parse().ok());
            let value_matches = match toleration.operator {
                None | Some(TolerationOperator::Equal) => self.value == toleration.value,
                Some(TolerationOperator::Exists) => true,
                Some(TolerationOperator::Gt) => numbers().is_some_and(|(own, bound)| own > bound),
                Some(TolerationOperator::Lt) => numbers().is_some_and(|(own, bound)| own < bound),
                Some(TolerationOperator::Unknown) => false,
            };
            value_matches
                && (toleration.key.is_empty() || self.key == toleration.key)
                && (toleration.effect.is_empty() || self.effect == toleration.effect)
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueFacts {
    pub parent: Option<Name>,
    pub priority: i32,
    pub weight: u32,
    pub namespaces: Selector,
    /// The limit over all partitions. It includes `maxGroups`, as the resource `groups`.
    pub limit: Resources,
    pub min_runtime: Duration,
    pub default_runtime: Option<Duration>,
    pub max_runtime: Option<Duration>,
    pub rebalance_after: Option<Duration>,
    /// The limit of each user, which may be empty. None if users do not take turns.
    pub per_user: Option<Resources>,
    pub order: Option<QueueOrder>,
    pub patience: Option<Duration>,
    /// The partitions that the queue may use, the preferred one first. Empty allows every partition.
    pub quotas: Vec<Quota>,
    pub stopped: bool,
    /// What is wrong with the queue's spec.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Quota {
    pub partition: Name,
    pub guaranteed: Resources,
    pub limit: Resources,
}

impl QueueFacts {
    pub fn quota(&self, partition: &Name) -> Option<&Quota> {
        self.quotas.iter().find(|quota| quota.partition == *partition)
    }

    /// The limit in one partition, or for None the limit over all of them.
    pub fn limit_in(&self, partition: Option<&Name>) -> &Resources {
        let Some(partition) = partition else { return &self.limit };
        self.quota(partition).map_or(&NOTHING, |quota| &quota.limit)
    }

    pub fn guaranteed_in(&self, partition: &Name) -> &Resources {
        self.quota(partition).map_or(&NOTHING, |quota| &quota.guaranteed)
    }

    pub fn is_limited(&self) -> bool {
        !self.limit.is_empty() || self.quotas.iter().any(|quota| !quota.limit.is_empty())
    }
}

/// A PriorityClass.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PriorityFacts {
    pub value: i32,
    pub is_default: bool,
    pub never_preempts: bool,
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq)]
pub struct BudgetFacts {
    pub pods: Selector,
    /// How many of the selected pods may be evicted now.
    pub allowed: u32,
}

/// A pod that has not ended, and is on a node or is Berth's to place.
#[derive(Clone, Debug, PartialEq)]
pub struct PodFacts {
    pub key: Key,
    pub uid: Text,
    pub shape: Shape,
    pub node: Option<Name>,
    /// For a terminating pod, when its grace period ends.
    pub gone_by: Option<Time>,
    /// How long the pod may take to stop: as its spec says or, once it is terminating, as its deletion does.
    pub grace: Duration,
    /// How long the pod runs until it is told to stop, as its spec says.
    pub lifetime: Lifetime,
    pub started: Option<Time>,
    pub labels: Labels,
    pub claims: Vec<ClaimRef>,
    pub device_claims: Box<[DeviceClaimRef]>,
    /// None for another scheduler's pod, which takes capacity and is charged to no queue.
    pub work: Option<PodWork>,
}

impl PodFacts {
    pub fn is_terminating(&self) -> bool {
        self.gone_by.is_some()
    }

    pub fn is_stand_in(&self) -> bool {
        self.work.as_ref().is_some_and(|work| work.is_stand_in)
    }

    /// How long the pod holds its capacity.
    pub fn lifetime_with_grace(&self) -> Lifetime {
        self.deadline_from_queue().map_or(self.lifetime, Lifetime::AtMost) + self.grace
    }

    /// The deadline that the pod must be given before it is bound.
    pub fn deadline_from_queue(&self) -> Option<Duration> {
        self.work.as_ref()?.resolved.deadline
    }

    pub fn stage(&self) -> Option<&StageId> {
        self.work.as_ref()?.stage.as_ref()
    }

    /// For a task's own pod, its stage and its index there.
    pub fn task(&self) -> Option<(&StageId, usize)> {
        self.stage().zip(self.work.as_ref()?.task_index)
    }

    pub fn worker(&self) -> Option<&WorkerFacts> {
        self.work.as_ref()?.worker.as_deref()
    }

    pub fn history(&self) -> Option<&Rc<FailureHistory>> {
        self.work.as_ref()?.history.as_ref()
    }

    /// Where the pod's inputs are. None once the pod is bound.
    pub fn locality(&self) -> Option<&Locality> {
        self.work.as_ref().filter(|_| self.node.is_none())?.locality.as_deref()
    }
}

/// What the engine knows only of the pods that Berth places.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodWork {
    pub queue: Option<Name>,
    /// As the pod's spec says. [`Self::priority`] allows for a bump.
    pub own_priority: PriorityFacts,
    pub settings: WorkSettings,
    /// The Job or DagJob that owns the pod, and whose settings fill in the pod's.
    pub job: Option<JobId>,
    /// For an early task, its stage's maxRuntime, which begins only once its inputs are complete.
    pub later_deadline: Option<Duration>,
    /// The cluster works this out, whatever it is given.
    pub resolved: ResolvedSettings,
    pub created: Time,
    pub preference: Preference,
    pub locality: Option<Box<Locality>>,
    pub checkpoint_interval: Option<Duration>,
    /// None once the pod is bound, and if none of the pods before it has failed.
    pub history: Option<Rc<FailureHistory>>,
    /// When the pod was last warned that it may be preempted in spite of its disruption budget.
    pub warned_at: Option<Time>,
    /// For a DagJob's pod. A worker has the stage that it was made for.
    pub stage: Option<StageId>,
    pub task_index: Option<usize>,
    pub worker: Option<Box<WorkerFacts>>,
    pub membership: Option<Box<Membership>>,
    /// The UIDs of the pods that own this pod.
    pub parents: Vec<Text>,
    /// Why the pod cannot be placed, however much capacity is free.
    pub obstacle: Option<Box<Reason>>,
    pub record: Option<Box<BindingRecord>>,
    /// The pod's group gives up spare bundles for it, so it is first in line for their capacity.
    pub is_expected: bool,
    /// The pod does not exist. It only shows the rules of its group's members to come, and is never bound.
    pub is_stand_in: bool,
}

impl PodWork {
    pub fn priority(&self) -> PriorityFacts {
        self.resolved.priority.unwrap_or(self.own_priority)
    }
}

/// What a pod's settings come to, with those of its job and its queue.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResolvedSettings {
    pub user: Option<Name>,
    /// Set if the pod has been bumped.
    pub priority: Option<PriorityFacts>,
    /// Set while the pod is unbound and lacks the deadline that its queue requires.
    pub deadline: Option<Duration>,
    /// Set if the settings keep an unbound pod from starting.
    pub obstacle: Option<Box<Reason>>,
}

/// How a lone pod chooses among the nodes that it fits.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Preference {
    /// The fullest node.
    #[default]
    Pack,
    /// A node without other pods of this owner, and of those the fullest. A pod with accelerators keeps
    /// apart only until its owner has pods on two nodes, so that other nodes stay whole.
    PackApart(Text),
    /// A node without other pods of this owner, and of those the emptiest.
    Spread(Text),
}

impl Preference {
    pub fn owner(&self) -> Option<&Text> {
        match self {
            Self::Pack => None,
            Self::PackApart(owner) | Self::Spread(owner) => Some(owner),
        }
    }
}

/// The group that a pod's labels name. `bundle` and `index` narrow it to some of that group's bundles.
#[derive(Clone, Debug, PartialEq)]
pub struct Membership {
    pub group: Text,
    pub bundle: Option<Text>,
    pub index: Option<u32>,
    /// The pod's place among its peers, as its controller has labelled it.
    pub replica: Replica,
}

/// Such as worker 3 of a PyTorchJob, or index 3 of a Job.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Replica {
    pub role: Option<Text>,
    pub index: Option<u32>,
    /// The index counts over all the gang's pods, so they are of one kind whatever bundles they name.
    pub is_rank: bool,
}

impl Membership {
    pub fn in_any_bundle_of(group: Text) -> Self {
        Self { group, bundle: None, index: None, replica: Replica::default() }
    }

    /// In a gang with segments, a pod's role and index select its bundle unless its labels do.
    pub fn by_replica(&self) -> Self {
        let named = self.bundle.clone().filter(|_| self.index.is_some() || !self.replica.is_rank);
        let bundle = named.or(self.replica.role.clone());
        Self { bundle, index: self.index.or(self.replica.index), ..self.clone() }
    }
}

/// What a binding writes on its pod, so that a restart charges it as before. A stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BindingRecord {
    pub queue: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<GroupRef>,
    /// None for a member that overflowed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<BundleRef>,
    /// For a pod outside any bundle, the queue for whose guarantee its capacity was reclaimed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reclaimed_for: Option<Name>,
    /// The pod stays charged to this user, even if it loses the job or the group that named them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupRef {
    pub name: Text,
    pub uid: Text,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BundleRef {
    pub name: Text,
    pub index: u32,
}

/// An unbound pod that another scheduler places, and that is in no queue.
#[derive(Clone, Debug, PartialEq)]
pub struct ForeignPod {
    pub shape: Shape,
    /// It includes the pod's grace period.
    pub lifetime: Lifetime,
}

/// Why capacity on a node is held for a foreign pod that is not there yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrival {
    /// The pod's binding is on its way.
    Binding,
    /// The pod's scheduler is evicting pods there for it.
    Nominated { priority: i32 },
}
