//! The state of the cluster: nodes, queues, pods, groups, storage and devices, and the ledger of who holds what.
//!
//! [`Cluster`] is the only owner of that state. It never calls the layers above it. A change records a
//! [`ClusterEvent`] or an entry in the [`DirtySet`], and the scheduler passes those on.
//!
//! What must hold:
//!
//! - Facts may come in any order. A pod's [`PodState`] is worked out from them, so a restart and a
//!   running process reach the same state.
//! - Free capacity and queues' usage change only through the [`Ledger`], and nothing is counted twice.
//! - Every index equals a recount. `audit.rs` checks that.

mod audit;
mod book;
mod borrowings;
mod bundles;
mod configuration;
mod devices;
mod disruption_budgets;
mod events;
mod evictions;
mod feasible_nodes;
mod foreign_nominations;
mod free_capacity_index;
mod group;
mod groups;
mod guarantees;
mod id_map;
mod jobs;
mod ledger;
mod locality;
mod node_health;
mod nodes;
mod nominations;
mod pod_classes;
mod pod_index;
mod pod_state;
mod pods;
mod priority_totals;
mod profiles;
mod queue_tree;
mod queues;
mod ranks;
mod slots;
mod storage;
mod tenant_totals;
mod term_index;
mod user_limits;
mod volumes;
mod work_settings;
mod workload_counts;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::time::Duration;

pub use book::{Account, Book, DeviceUse};
use borrowings::Borrowings;
use bundles::VacatedBundles;
pub use devices::{BundleDevices, ClaimUpdate, Device, Devices, Inventory};
use disruption_budgets::DisruptionBudgets;
pub use events::ClusterEvent;
use events::DirtySet;
pub use evictions::Refusal;
use foreign_nominations::ForeignNominations;
pub use group::{Bundle, Group};
use guarantees::{ImpliedCuts, Overcommitment};
use id_map::IdMap;
use jobs::Jobs;
pub use ledger::{Freed, Hold, Holder, Ledger};
use locality::LocalityWaits;
pub use nodes::{Node, Nodes, Partition};
use nominations::Nominations;
pub use pod_classes::PodClass;
use pod_index::PodIndex;
pub use pod_state::PodPhase;
pub use pods::Pod;
pub use queues::{AllowedPartitions, Queues};
use rustc_hash::{FxHashMap, FxHashSet};
pub use slots::Slot;
use slots::Slots;
pub use storage::Storage;
pub use tenant_totals::{Usage, UsageKey};
use term_index::TermIndex;
pub use user_limits::UserEarmark;
use user_limits::UserEarmarks;
pub use volumes::VolumeWait;
pub use workload_counts::CountedAs;
use workload_counts::WorkloadCounts;

use crate::engine::model::{
    Decision, Fingerprint, GroupId, JobId, JobSettings, Key, MaxPreemptionGrace, Name, PodClassId,
    PodId, PriorityFacts, Time, UsageHalfLife, User,
};

#[derive(Clone, Default)]
pub struct Cluster {
    /// The time of the last scheduling pass.
    now: Time,
    max_preemption_grace: MaxPreemptionGrace,

    ledger: Ledger,
    queues: Queues,
    implied_cuts: ImpliedCuts,
    overcommitment: Overcommitment,
    borrowings: Borrowings,
    user_earmarks: UserEarmarks,
    counts: WorkloadCounts,
    priority_classes: BTreeMap<Name, PriorityFacts>,
    disruption_budgets: DisruptionBudgets,

    pods: IdMap<PodId, Box<Pod>>,
    pod_index: PodIndex,
    classes: FxHashMap<PodClassId, PodClass>,
    terms: TermIndex,
    locality: LocalityWaits,
    /// The nodes that are used last.
    suspects: FxHashSet<Name>,
    storage: Storage,
    devices: Devices,
    volume_waits: BTreeMap<PodId, VolumeWait>,

    groups: BTreeMap<GroupId, Group>,
    group_ids: FxHashMap<Key, GroupId>,
    vacated: VacatedBundles,
    returning_members: BTreeSet<PodId>,

    jobs: Jobs,
    /// Of every Job and DagJob that exists.
    job_settings: FxHashMap<JobId, JobSettings>,
    slots: Slots,
    nominations: Nominations,
    foreign_nominations: ForeignNominations,

    dirty: DirtySet,
    events: Vec<ClusterEvent>,
    decisions: Vec<Decision>,
}

impl Cluster {
    /// The nodes that share a value of `rack_label` are a rack.
    pub fn new(
        rack_label: Name,
        max_preemption_grace: MaxPreemptionGrace,
        half_life: UsageHalfLife,
    ) -> Self {
        Self {
            max_preemption_grace,
            borrowings: Borrowings::new(half_life),
            locality: LocalityWaits::new(rack_label),
            ..Self::default()
        }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn set_now(&mut self, now: Time) {
        self.now = now;
    }

    /// For a copy whose nodes are about to change. Copies that change differently need different branches.
    pub fn branch_nodes(&mut self, branch: Fingerprint) {
        self.ledger.branch_nodes(branch);
    }

    pub fn max_preemption_grace(&self) -> Duration {
        self.max_preemption_grace.0
    }

    pub fn rack_label(&self) -> &Name {
        self.locality.rack_label()
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn nodes(&self) -> &Nodes {
        self.ledger.nodes()
    }

    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    pub fn borrowings(&self) -> &Borrowings {
        &self.borrowings
    }

    pub fn counts(&self) -> &WorkloadCounts {
        &self.counts
    }

    pub fn priority_classes(&self) -> &BTreeMap<Name, PriorityFacts> {
        &self.priority_classes
    }

    pub fn disruption_budgets(&self) -> &DisruptionBudgets {
        &self.disruption_budgets
    }

    pub fn pod_index(&self) -> &PodIndex {
        &self.pod_index
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    pub fn devices(&self) -> &Devices {
        &self.devices
    }

    pub fn inventory(&self) -> &Inventory {
        self.devices.inventory()
    }

    pub fn jobs(&self) -> &Jobs {
        &self.jobs
    }

    pub fn slots(&self) -> &Slots {
        &self.slots
    }

    pub fn nominations(&self) -> &Nominations {
        &self.nominations
    }

    pub fn foreign_nominations(&self) -> &ForeignNominations {
        &self.foreign_nominations
    }

    pub fn dirty(&mut self) -> &mut DirtySet {
        &mut self.dirty
    }

    /// Whether some change has not been followed up by a scheduling pass.
    pub fn is_dirty(&self) -> bool {
        !(self.dirty.is_empty() && self.ledger.freed().is_empty() && self.events.is_empty())
            || self.locality.has_changed_pods()
            || self.ledger.has_changed_nominated_nodes()
    }

    /// The events since the last call, the earliest first.
    pub fn take_events(&mut self) -> Vec<ClusterEvent> {
        take(&mut self.events)
    }

    /// Where capacity and quota have come free since the last call.
    pub fn take_freed(&mut self) -> Freed {
        self.ledger.take_freed()
    }

    /// A queue whose usage or number of workloads has changed since it was last returned.
    pub fn pop_changed_queue(&mut self) -> Option<Name> {
        self.ledger.pop_charged_queue().or_else(|| self.counts.pop_changed_queue())
    }

    /// The users whose holds have changed since the last call.
    pub fn take_changed_users(&mut self) -> BTreeSet<User> {
        self.ledger.by_tenant_mut().take_changed_users()
    }

    /// The namespaces whose usage in some queue may have changed since the last call.
    pub fn take_changed_usage(&mut self) -> FxHashSet<UsageKey> {
        self.ledger.by_tenant_mut().take_changed_usage()
    }

    /// The nodes whose bundles have changed since the last call.
    pub fn take_nodes_with_changed_bundles(&mut self) -> FxHashSet<Name> {
        self.ledger.take_nodes_with_changed_bundles()
    }

    pub fn decide(&mut self, decision: Decision) {
        self.decisions.push(decision);
    }

    pub fn take_decisions(&mut self) -> Vec<Decision> {
        take(&mut self.decisions)
    }
}
