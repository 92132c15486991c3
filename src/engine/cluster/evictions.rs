//! Which running pods must go, why, and how long they may take.

use std::mem::take;
use std::ops::Range;
use std::time::Duration;

use super::Cluster;
use super::book::Account;
use super::ledger::{Accounts, Holder};
use super::pod_state::PodPhase;
use super::pods::Pod;
use crate::engine::model::{Decision, GroupId, PodFacts, PodId, Removal, Text, Time};
use crate::engine::timers::{Timer, Timers};

/// How long a pod is left alone after the API server would not evict it.
const SPARED_FOR: Duration = Duration::from_secs(30);
/// How long after its grace period a terminating pod is still expected to go.
const OVERDUE_AFTER: Duration = Duration::from_secs(30);
/// For how long a warning that has run its time lets Berth delete the pod.
const WARNING_VALID_FOR: Duration = Duration::from_secs(600);
const LATE_MESSAGE: &str =
    "Evicted: a former leader of Berth bound it to room that had been given away.";

#[derive(Clone, Debug, PartialEq)]
pub enum EvictionState {
    /// The pod is a preemptor's victim, and gets this message.
    Preempted {
        message: Text,
        /// The pod borrows what the preemptor is guaranteed.
        is_reclaimed: bool,
    },
    /// A former leader bound the pod to capacity that had been given away.
    BoundLate,
    /// The API server would not evict the pod, so it is no victim again before this time.
    SparedUntil(Time),
}

/// What has kept the API server from evicting a pod.
#[derive(Clone, Copy, PartialEq)]
pub enum Refusal {
    DisruptionBudget,
    /// A webhook or a policy, whose objections cannot be foreseen.
    Other,
}

impl EvictionState {
    /// What the pod is told, if it is to be evicted.
    pub fn message(&self) -> Option<Text> {
        match self {
            Self::Preempted { message, .. } => Some(message.clone()),
            Self::BoundLate => Some(LATE_MESSAGE.into()),
            Self::SparedUntil(_) => None,
        }
    }
}

impl Cluster {
    /// Why a pod must go, and the group whose stored status must say so first. A terminating pod needs
    /// nothing more, unless it is a victim whose grace period must be cut.
    pub fn removal(&self, id: PodId) -> Option<(Removal, Option<GroupId>)> {
        let pod = self.pod(id)?;
        let PodPhase::OnNode { is_live: true, bundle, .. } = pod.state().phase else { return None };
        let evicted = || pod.eviction()?.message().map(Removal::Preempted);
        let removal = if bundle.is_some() { evicted() } else { self.cause_to_go(pod) }?;
        let is_due = !pod.facts().is_terminating()
            || (matches!(removal, Removal::Preempted(_)) && self.has_long_grace(pod.facts()));
        is_due.then(|| (removal, self.recorded_group(pod)))
    }

    /// Why a pod that is in no bundle must go.
    pub(super) fn cause_to_go(&self, pod: &Pod) -> Option<Removal> {
        let evicted = pod.eviction().and_then(EvictionState::message).map(Removal::Preempted);
        evicted.or_else(|| self[self.recorded_group(pod)?].displacement(pod.record()?))
    }

    /// Makes a pod a victim. One whose binding has not been sent just becomes pending again.
    pub fn preempt_pod(&mut self, id: PodId, message: Text, is_reclaimed: bool) {
        if !self.withdraw_if_unsent(id) {
            self.set_eviction(id, EvictionState::Preempted { message, is_reclaimed });
            self.decide(Decision::Remove(id));
        }
    }

    /// Spares a pod that the API server would not evict. Returns whether it now stays, so that its
    /// preemptor looks for other victims. A member of a gang that has lost its reservation does not stay.
    pub fn spare(&mut self, id: PodId, refusal: Refusal) -> bool {
        let is_reclaimed = matches!(
            self.pod(id).and_then(Pod::eviction),
            Some(EvictionState::Preempted { is_reclaimed: true, .. })
        );
        let must_go = self.removal(id).is_some()
            || self.pod(id).and_then(|pod| pod.eviction()?.message()).is_some();
        if !must_go {
            return false;
        }
        self.set_eviction(id, EvictionState::SparedUntil(self.now + SPARED_FOR));
        let removal = self.removal(id).map(|(removal, _)| removal);
        if removal.is_none() {
            self.borrowings.note_spared(id);
        }
        // Every other plan may be refused in the same way, so the time of the warning begins at once.
        let may_find_no_other = is_reclaimed && refusal == Refusal::Other;
        if may_find_no_other
            || matches!(removal, Some(Removal::Preempted(_) | Removal::GaveWay | Removal::Stuck(_)))
        {
            self.warn(id, self.now);
        }
        removal.is_none()
    }

    /// Lets a victim stay if no nomination counts on its node or its quota any more. Returns whether it stays.
    pub fn spare_if_unneeded(&mut self, id: PodId) -> bool {
        let is_victim =
            matches!(self.pod(id).and_then(Pod::eviction), Some(EvictionState::Preempted { .. }));
        let Some(hold) = self.ledger.hold(Holder::Pod(id)).filter(|_| is_victim) else {
            return false;
        };
        let is_needed = self.ledger.accounts_of(hold).iter().any(|account| {
            let is_bounded = match account {
                Account::Queue(queue, _) => self.queues.get(queue).is_limited(),
                Account::Node(_) | Account::Device { .. } => true,
            };
            is_bounded && !self.ledger.books().nominated.get(account).is_empty()
        });
        if !is_needed {
            self.set_eviction(id, EvictionState::SparedUntil(self.now));
            self.borrowings.note_spared(id);
        }
        !is_needed
    }

    /// Until when a pod is left alone because the API server would not evict it.
    pub fn spared_until(&self, id: PodId) -> Option<Time> {
        let &EvictionState::SparedUntil(time) = self.pod(id)?.eviction()? else { return None };
        (time > self.now).then_some(time)
    }

    /// The grace period that a pod gets as a victim.
    pub fn grace_as_victim(&self, pod: &PodFacts) -> Duration {
        pod.grace.min(self.max_preemption_grace.0)
    }

    pub(super) fn has_long_grace(&self, pod: &PodFacts) -> bool {
        self.grace_as_victim(pod) < pod.grace
    }

    /// Whether a pod is stuck terminating, so that nobody should count on its capacity.
    pub fn is_overdue(&self, pod: &PodFacts) -> bool {
        pod.gone_by.is_some_and(|time| time + OVERDUE_AFTER <= self.now)
    }

    /// Sets the timers of the pods that have begun to terminate, and follows up on those in `due`.
    pub fn review_terminating_pods(&mut self, due: Vec<PodId>, timers: &mut Timers) {
        for id in take(&mut self.dirty.terminating_pods).into_iter().chain(due) {
            let overdue_at =
                self.pod(id).and_then(|pod| Some(pod.facts().gone_by? + OVERDUE_AFTER));
            timers.set(Timer::Overdue(id), overdue_at.filter(|&time| time > self.now));
            if overdue_at.is_some_and(|time| time <= self.now) {
                self.refresh(id);
            }
        }
    }

    /// Warns the pods of one plan, and returns when all of them may be deleted. A pod that has come since
    /// the others were warned goes with them, or a stream of such pods could put the plan off for ever.
    pub fn warn_together(&mut self, pods: &[PodId]) -> Option<Time> {
        let warned = pods.iter().filter(|&&pod| self.deletion_window(pod).is_some());
        let first_warning = warned.filter_map(|&pod| self[pod].warned_at()).min();
        for &pod in pods {
            let started = self[pod].facts().started.unwrap_or(self.now);
            self.warn(pod, first_warning.filter(|&time| time < started).unwrap_or(self.now));
        }
        let latest = pods.iter().filter_map(|&pod| self[pod].warned_at()).max()?;
        let due = latest + self.max_preemption_grace.0;
        // An early warning must not lapse before the latest has run its time.
        for &pod in pods {
            if self
                .deletion_window(pod)
                .is_none_or(|window| window.end < due + WARNING_VALID_FOR / 2)
            {
                self.set_warned_at(pod, latest);
                self.decide(Decision::Warn(pod));
            }
        }
        Some(due)
    }

    /// Tells a pod, as of this time, that it may be deleted although it cannot be evicted. A warning
    /// that the pod has already stands.
    fn warn(&mut self, id: PodId, as_of: Time) {
        if self.deletion_window(id).is_none() {
            // A pod's condition stores whole seconds.
            self.set_warned_at(id, as_of.rounded_up().into());
            self.decide(Decision::Warn(id));
        }
    }

    /// When a warning lets Berth delete a pod. None if the pod has no warning, or that has lapsed.
    pub fn deletion_window(&self, id: PodId) -> Option<Range<Time>> {
        let warned_at =
            self.pod(id)?.warned_at().filter(|&time| time <= self.now + OVERDUE_AFTER)?;
        let start = warned_at + self.max_preemption_grace.0;
        Some(start..start + WARNING_VALID_FOR).filter(|window| self.now < window.end)
    }

    pub fn is_warning_over(&self, id: PodId) -> bool {
        self.deletion_window(id).is_some_and(|window| window.contains(&self.now))
    }

    /// For a pod that turns out to be bound where this engine did not plan it. A Lease does not fence a
    /// deposed leader, so one of its bindings can land after the next leader has given the capacity
    /// away. The late pod stays only if it fits.
    pub fn review_late_binding(&mut self, id: PodId) {
        for account in self.overdrawn_by(id) {
            let rivals = match account {
                Account::Queue(queue, _) => self.unsent_pods_under(&[queue].into_iter().collect()),
                Account::Node(node) => self.ledger.pods_on(node).collect(),
                Account::Device { .. } => Vec::new(),
            };
            rivals.into_iter().for_each(|pod| _ = self.withdraw_if_unsent(pod));
        }
        if self.is_overdrawn_by(id) {
            self.set_eviction(id, EvictionState::BoundLate);
            self.decide(Decision::Remove(id));
        }
    }

    pub fn must_go_as_late(&self, id: PodId) -> bool {
        self.pod(id).and_then(Pod::eviction) == Some(&EvictionState::BoundLate)
    }

    pub fn is_overdrawn_by(&self, id: PodId) -> bool {
        !self.overdrawn_by(id).is_empty()
    }

    /// The pod's accounts that are over their capacity or limit in a resource that the pod uses.
    fn overdrawn_by(&self, id: PodId) -> Accounts {
        let Some(hold) = self.ledger.hold(Holder::Pod(id)) else { return Accounts::new() };
        if let Some((group, bundle)) = self[id].state().bundle()
            && self[group].bundles()[&bundle].used().fits_in(self[group].kind(bundle).shape.size())
        {
            return Accounts::new();
        }
        let books = self.ledger.books();
        let is_overdrawn = |account: &Account| {
            let used = books.all.get(account).beyond(books.nominated.get(account));
            let used = used.filter(|name, _| hold.resources.get(name) > 0);
            match account {
                Account::Node(node) => {
                    self.nodes()[*node].facts().is_some_and(|node| !used.fits_in(&node.allocatable))
                }
                Account::Queue(queue, partition) => {
                    !used.within(self.queues.get(queue).limit_in(partition.as_ref()))
                }
                Account::Device { .. } => false,
            }
        };
        self.ledger.accounts_of(hold).into_iter().filter(is_overdrawn).collect()
    }
}
