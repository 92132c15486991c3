//! One gang: its pods, and what Berth has concluded about them.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use super::pod_groups::PodGroupEntry;
use super::route::Route;
use super::stuck::Start;
use crate::engine::{Key, PodId, Reason, Resources, Text, Time};
use crate::translate::kind::PodGroupKind;
use crate::translate::member::{Member, SizedBy, WaitingPod};

/// An operator that has created no further pod for this long is taken to wait for those that it has.
const TIME_BETWEEN_PODS: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GangId {
    /// The name that the gang's pods give it.
    pub name: Key,
    /// The Job that is the whole gang by itself. Other pods with that name are another gang.
    pub job: Option<Text>,
}

/// Its parts come and go in any order. Pods that have ended stay until they are deleted.
#[derive(Default)]
pub struct Gang {
    pods: BTreeMap<PodId, Rc<Member>>,
    /// The sum of the sizes of the pods that have not ended.
    alive: Resources,
    last_arrival: Time,
    /// The Jobs whose templates name the gang.
    pub(super) jobs: BTreeSet<Text>,
    pub(super) pod_groups: BTreeMap<PodGroupKind, PodGroupEntry>,
    pub(super) route: Route,
    pub(super) start: Start,
    /// The engine's pod for an admitted Job, and the stored text that it was read from.
    pub(super) stand_in: Option<(PodId, Text)>,
    /// Why the gang has no group.
    pub(super) obstacle: Option<Reason>,
}

impl Gang {
    pub fn insert(&mut self, id: PodId, member: Rc<Member>, is_new: bool, now: Time) {
        if !member.has_ended() {
            self.alive += &member.size;
        }
        if is_new {
            self.last_arrival = now;
        }
        self.pods.insert(id, member);
    }

    pub fn remove(&mut self, id: PodId) {
        if let Some(member) = self.pods.remove(&id).filter(|member| !member.has_ended()) {
            self.alive -= &member.size;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.pods.is_empty() && self.jobs.is_empty() && self.pod_groups.is_empty()
    }

    pub fn pod(&self, id: PodId) -> Option<&Member> {
        self.pods.get(&id).map(Rc::as_ref)
    }

    pub fn pod_ids(&self) -> impl Iterator<Item = PodId> {
        self.pods.keys().copied()
    }

    pub fn pods(&self) -> impl Iterator<Item = &Member> + Clone {
        self.pods.values().map(Rc::as_ref)
    }

    pub fn waiting(&self) -> impl Iterator<Item = &WaitingPod> {
        self.pods().filter_map(|pod| pod.waiting.as_ref())
    }

    pub fn alive(&self) -> &Resources {
        &self.alive
    }

    /// The key of the group that the gang's pods join. It need not exist.
    pub fn group(&self) -> Option<&Key> {
        if let Route::Group(key) = &self.route { Some(key) } else { None }
    }

    /// What gives the gang its size. The largest annotation goes first, and any before a PodGroup.
    pub fn sized_by(&self) -> Option<SizedBy> {
        let own = self.pods().filter(|pod| pod.is_ours).filter_map(|pod| {
            let size = if let SizedBy::Annotation(size) = pod.sized_by()? { size } else { 0 };
            Some(((pod.is_active(), size), pod.sized_by()?))
        });
        let of_pods = own.max_by_key(|(order, _)| *order).map(|(_, sized_by)| sized_by);
        of_pods.or_else(|| self.pod_groups.keys().next().copied().map(SizedBy::PodGroup))
    }

    /// Whether the gang's operator seems to have created all the pods that it will for now.
    pub fn are_all_here(&self, now: Time) -> bool {
        self.last_arrival + TIME_BETWEEN_PODS <= now
    }

    pub fn next_change(&self, now: Time) -> Option<Time> {
        let is_short =
            matches!(self.obstacle, None | Some(Reason::TooFewMembers { .. } | Reason::Invalid(_)));
        let settled = (is_short && !self.pod_groups.is_empty())
            .then(|| self.last_arrival + TIME_BETWEEN_PODS);
        let of_claims = self.pod_groups.values().filter_map(PodGroupEntry::claim_lapses_at);
        settled
            .into_iter()
            .chain(of_claims)
            .chain(self.start.changes(now))
            .filter(|&time| time > now)
            .min()
    }
}
