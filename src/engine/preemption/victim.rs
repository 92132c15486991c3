//! A victim: what is preempted as one, why, and at what cost.

use std::cmp::Reverse;
use std::hash::Hash;

use crate::engine::cluster::Holder;
use crate::engine::model::{
    Amount, BundleId, Charges, ClaimId, GroupId, Key, Name, NominationId, PodId, Text, Time,
    Workload,
};

/// What is preempted as one. No hold is in two units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Unit {
    /// Another preemptor's nomination. To take it evicts nobody.
    Nomination(NominationId),
    /// The capacity that another scheduler has nominated a pod for. To take it evicts nobody.
    ForeignNomination(PodId),
    /// A bundle beyond its kind's minCount or, with segments, the segment that starts with it.
    Surplus(GroupId, BundleId),
    /// A lone pod, or a member that overflowed.
    Pod(PodId),
    /// The bundles that a group cannot do without, and the members that run in their stead.
    Gang(GroupId),
    /// A claim that pods of several units use. Its devices come free only if all those units go.
    SharedClaim(ClaimId),
}

/// What entitles a preemptor to a victim's capacity.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// This queue, the preemptor's or an ancestor of it, reclaims what it is guaranteed.
    Guarantee(Name),
    /// This queue, the preemptor's or an ancestor of it, has `rebalanceAfter` and the smaller share.
    Share(Name),
    Priority,
    /// The victim depends on the preemptor's stage.
    Descent,
    /// The victim started early and lacks inputs, and the preemptor is a task that does not.
    Readiness,
}

/// Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    pub grade: Grade,
    /// The victim's share of its partition, times how long it has run since it could last have saved
    /// its progress and how long it may take to stop.
    pub work_lost: Amount,
}

/// What matters more than work lost. False goes before true, and the first field weighs most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grade {
    pub has_started: bool,
    /// The victim is within its queue's guarantee, and goes only as a last resort.
    pub is_covered: bool,
    pub shield: Shield,
    pub is_no_descendant: bool,
    pub has_its_inputs: bool,
    /// The victim is not a surplus bundle.
    pub is_essential: bool,
    pub source: Source,
    /// For a victim of rebalancing, the weighted share of its branch.
    pub share: Reverse<Amount>,
    pub priority: i32,
    pub queue_priority: i32,
}

/// Whether a victim goes only in spite of a disruption budget, or of a refusal to evict it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shield {
    #[default]
    None,
    /// The victim has been warned, and may be deleted now.
    WarningOver,
    Warned,
    Unwarned,
}

/// Whose capacity a victim's is, in the order in which it is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// A borrower's, for a queue that uses less than its guarantee.
    Borrower,
    OwnQueue,
    /// A borrower's, for a guarantee that the queue's lower priorities or its siblings fill meanwhile.
    BorrowerBesideOwn,
    /// That of a workload which borrows only resources that its guarantee does not name.
    ImpliedShare,
    /// A borrower's, for a queue that only has the smaller share.
    LargerShare,
}

impl Cost {
    /// The cost of several victims: the dearest grade, and all the work lost.
    pub fn total(costs: impl Iterator<Item = Self>) -> Option<Self> {
        costs.reduce(|a, b| Self {
            grade: a.grade.max(b.grade),
            work_lost: a.work_lost + b.work_lost,
        })
    }
}

#[derive(Clone)]
pub struct Victim {
    pub unit: Unit,
    pub cause: Cause,
    pub cost: Cost,
    pub queue: Name,
    pub namespace: Name,
    pub holders: Vec<Holder>,
    pub pods: Vec<PodId>,
    pub charges: Charges,
    /// The units that take this one along if they go: its group's gang, and the claims that it shares.
    pub goes_with: Vec<Unit>,
    /// A guarantee covers the higher priority first, and then what has run longer.
    pub seniority: (Reverse<i32>, Time),
    /// The preemptor has a cause against the victim itself, and not only against what it goes with.
    pub is_eligible: bool,
    /// The victim has not run for its queue's minRuntime.
    pub is_young: bool,
    /// The API server has lately refused to evict one of the victim's pods.
    pub is_spared: bool,
    /// The queue for whose guarantee the victim's own capacity was reclaimed.
    pub guarantor: Option<Name>,
}

/// The cheapest first. Of equals, the newest and the highest bundle index go first.
pub fn sort_by_cost(victims: &mut [Victim]) {
    victims.sort_by_cached_key(|victim| (victim.cost, Reverse(victim.unit)));
}

impl Victim {
    /// Whether the victim borrows what the preemptor is guaranteed.
    pub fn is_borrower(&self) -> bool {
        matches!(self.cause, Cause::Guarantee(_)) && !self.cost.grade.is_covered
    }

    /// What the victim is told. It learns the name of a preemptor only in its own namespace.
    pub fn message(&self, preemptor: Workload, key: Option<&Key>, queue: &Name) -> Text {
        let who = match (preemptor, key.filter(|key| key.namespace == self.namespace)) {
            (Workload::Pods(_), Some(key)) => format!("pod {}", key.name),
            (Workload::Group(_), Some(key)) => format!("group {}", key.name),
            (_, None) => "work".into(),
        };
        let why = match &self.cause {
            Cause::Priority => " that has a higher priority".into(),
            Cause::Share(queue) => {
                format!(
                    ", since queue {queue} has the smaller share and has waited for its rebalanceAfter"
                )
            }
            Cause::Descent => ", of a stage that this task depends on".into(),
            Cause::Readiness => ", whose inputs are complete while this task's are not".into(),
            Cause::Guarantee(queue) => {
                format!(", to take back borrowed room that queue {queue} is guaranteed")
            }
        };
        format!("Preempted by {who} in queue {queue}{why}.").into()
    }
}
