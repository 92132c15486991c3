//! Which running pods must go, and why.

use std::time::Duration;

use super::Cluster;
use super::book::Account;
use super::ledger::{Accounts, Holder};
use super::pod_state::PodPhase;
use super::pods::Pod;
use crate::engine::model::{Decision, GroupId, PodId, Removal, Text, Time};

/// How long a pod is left alone after the API server would not evict it.
const SPARED_FOR: Duration = Duration::from_secs(30);
const LATE_MESSAGE: &str =
    "Evicted: a former leader of Berth bound it to room that had been given away.";

#[derive(Clone, Debug, PartialEq)]
pub enum EvictionState {
    /// The pod is a preemptor's victim, and gets this message.
    Preempted(Text),
    /// A former leader bound the pod to capacity that had been given away.
    BoundLate,
    /// The API server would not evict the pod, so it is no victim again before this time.
    SparedUntil(Time),
}

impl EvictionState {
    /// What the pod is told, if it is to be evicted.
    pub fn message(&self) -> Option<Text> {
        match self {
            Self::Preempted(message) => Some(message.clone()),
            Self::BoundLate => Some(LATE_MESSAGE.into()),
            Self::SparedUntil(_) => None,
        }
    }
}

impl Cluster {
    /// Why a pod must go, and the group whose stored status must say so first.
    pub fn removal(&self, id: PodId) -> Option<(Removal, Option<GroupId>)> {
        let pod = self.pod(id).filter(|pod| !pod.facts().terminating)?;
        let PodPhase::OnNode { is_live: true, bundle, .. } = pod.state().phase else { return None };
        let group = self.recorded_group(pod);
        let evicted = pod.eviction().and_then(EvictionState::message).map(Removal::Preempted);
        let displaced = || self[group.filter(|_| bundle.is_none())?].displacement(pod.record()?);
        Some((evicted.or_else(displaced)?, group))
    }

    /// Makes a pod a victim. One whose binding has not been sent just becomes pending again.
    pub fn preempt_pod(&mut self, id: PodId, message: Text) {
        if !self.withdraw_if_unsent(id) {
            self.set_eviction(id, EvictionState::Preempted(message));
            self.decide(Decision::Remove(id));
        }
    }

    /// Spares a pod that the API server would not evict. Returns whether it now stays, so that its
    /// preemptor looks for other victims. A member of a gang that has begun to go does not stay.
    pub fn spare(&mut self, id: PodId) -> bool {
        let is_victim = self.pod(id).and_then(|pod| pod.eviction()?.message()).is_some();
        if is_victim {
            self.set_eviction(id, EvictionState::SparedUntil(self.now + SPARED_FOR));
        }
        is_victim && self.removal(id).is_none()
    }

    /// For a pod that turns out to be bound where this engine did not plan it. A Lease does not fence a
    /// deposed leader, so one of its bindings can land after the next leader has given the capacity
    /// away. The late pod stays only if it fits.
    pub fn review_late_binding(&mut self, id: PodId) {
        for account in self.overdrawn_by(id) {
            let rivals = match account {
                Account::Queue(queue, _) => self.unsent_pods_under(&[queue].into_iter().collect()),
                Account::Node(node) => self.ledger.pods_on(node).collect(),
            };
            rivals.into_iter().for_each(|pod| _ = self.withdraw_if_unsent(pod));
        }
        if !self.overdrawn_by(id).is_empty() {
            self.set_eviction(id, EvictionState::BoundLate);
            self.decide(Decision::Remove(id));
        }
    }

    pub fn must_go_as_late(&self, id: PodId) -> bool {
        self.pod(id).and_then(Pod::eviction) == Some(&EvictionState::BoundLate)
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
            }
        };
        self.ledger.accounts_of(hold).into_iter().filter(is_overdrawn).collect()
    }
}
