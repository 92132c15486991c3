//! Works out a pod's state from the facts, in whatever order they came. Nothing here changes anything.

use super::Cluster;
use super::evictions::EvictionState;
use super::group::Group;
use super::pods::Pod;
use crate::engine::model::{
    BundleId, BundleSelector, Ending, Fingerprint, GroupId, GroupRef, Key, Name, PodClassId,
    PodFacts, PodWork, Reason, Removal,
};

#[derive(Clone, Debug, PartialEq)]
pub struct PodState {
    /// The queue that the pod is charged to, or waits in.
    pub queue: Option<Name>,
    /// The group that the pod is in, or waits for.
    pub group: Option<Key>,
    /// The user that the pod is charged to, if it has one.
    pub user: Option<Name>,
    pub phase: PodPhase,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodPhase {
    /// The pod cannot be placed, however much capacity is free.
    Blocked(Box<Reason>),
    Pending(PodClassId),
    /// The pod is bound, or its binding is planned.
    OnNode {
        node: Name,
        is_live: bool,
        /// The bundle that the pod is assigned to, if that bundle lies on this node.
        bundle: Option<(GroupId, BundleId)>,
        ending: Ending,
    },
}

impl PodState {
    /// Stands in until a pod's state has been worked out.
    pub(super) fn unknown() -> Self {
        Self {
            queue: None,
            group: None,
            user: None,
            phase: PodPhase::Blocked(Reason::NamespaceUnseen.into()),
        }
    }

    pub fn node(&self) -> Option<&Name> {
        if let PodPhase::OnNode { node, .. } = &self.phase { Some(node) } else { None }
    }

    pub fn bundle(&self) -> Option<(GroupId, BundleId)> {
        if let PodPhase::OnNode { bundle, .. } = self.phase { bundle } else { None }
    }

    pub fn class(&self) -> Option<PodClassId> {
        if let PodPhase::Pending(class) = self.phase { Some(class) } else { None }
    }
}

impl Cluster {
    pub(super) fn state_of(&self, pod: &Pod) -> PodState {
        match pod.facts().node.as_ref().or(pod.plan().map(|plan| &plan.node)) {
            Some(node) => self.state_on(node, pod),
            None => self.state_while_unbound(pod),
        }
    }

    fn state_on(&self, node: &Name, pod: &Pod) -> PodState {
        let (facts, record) = (pod.facts(), pod.record());
        let namespace = &facts.key.namespace;
        // A pod without a record was bound past Berth, so nobody has checked that it may use its queue.
        let unrecorded = || {
            let named = facts.work.as_ref()?.queue.as_ref();
            self.queues
                .resolve(named.filter(|queue| self.queues.serves(queue, namespace)), namespace)
        };
        let bundle = self.recorded_bundle(pod).filter(|&(group, bundle)| {
            self[group]
                .bundles()
                .get(&bundle)
                .is_some_and(|own| self.nodes()[own.node()].name() == node)
        });
        let owner = self.recorded_group(pod).map(|group| &self[group]).zip(record);
        let is_live = self.is_live(node);
        let ending = match bundle {
            // A member's capacity goes back to its bundle, and so comes free only with the group.
            Some((group, _)) => self[group].ending(),
            None => self.ending_outside_bundles(pod, is_live),
        };
        // The repair of the pod's bundle needs its quota, and will have the pod deleted.
        let is_being_replaced = !is_live
            && owner.is_some_and(|(group, own)| group.is_under_repair() && own.bundle.is_some());
        let queue = record.map(|record| record.queue.clone()).or_else(unrecorded);
        let group = record.and_then(|record| record.group.as_ref());
        PodState {
            queue: queue.filter(|_| !is_being_replaced),
            user: user_of(pod, owner.map(|(group, _)| group)),
            group: group
                .map(|group| Key { namespace: namespace.clone(), name: group.name.clone() }),
            phase: PodPhase::OnNode { node: node.clone(), is_live, bundle, ending },
        }
    }

    fn ending_outside_bundles(&self, pod: &Pod, is_live: bool) -> Ending {
        let (facts, removal) = (pod.facts(), self.cause_to_go(pod));
        let is_preempted = matches!(removal, Some(Removal::Preempted(_)));
        let is_spared = matches!(pod.eviction(), Some(EvictionState::SparedUntil(_)));
        let lifetime = facts.lifetime_with_grace();
        match facts.gone_by {
            Some(_) if is_live && self.is_overdue(facts) => Ending::Never,
            Some(time) if is_live && self.has_long_grace(facts) && !is_preempted => {
                Ending::At(time)
            }
            Some(_) => Ending::Leaving,
            None if is_preempted || (removal.is_some() && !is_spared) => Ending::Leaving,
            // On a lost node no kubelet enforces the pod's deadline.
            None if !is_live => lifetime.ending(self.now).max(Ending::Unknown),
            None if let Some(ending) = facts.worker().and_then(|own| own.ending) => ending,
            None => {
                let own = lifetime.ending(facts.started.unwrap_or(self.now));
                let group = self.recorded_group(pod).and_then(|group| self[group].deadline());
                group.map_or(own, |deadline| own.min(Ending::At(deadline + facts.grace)))
            }
        }
    }

    fn state_while_unbound(&self, pod: &Pod) -> PodState {
        let (facts, group) = (pod.facts(), self.group_sought(pod.facts()));
        let queue = facts.work.as_ref().and_then(|work| work.queue.as_ref());
        let claim_problem = facts.shape.profile().and_then(|profile| profile.obstacle());
        let phase = match (self.class_of(pod, group.as_ref()), claim_problem) {
            (Err(reason), _) => PodPhase::Blocked(reason),
            (_, Some(reason)) => PodPhase::Blocked(reason.into()),
            _ if facts.is_stand_in() => PodPhase::Blocked(Reason::StandIn.into()),
            (Ok(class), None) => PodPhase::Pending(class),
        };
        let user = user_of(pod, group.as_ref().and_then(|key| self.group(self.group_id(key)?)));
        PodState { queue: self.queues.resolve(queue, &facts.key.namespace), group, user, phase }
    }

    /// The class of an unbound pod, or why it cannot be placed. Its claims are not considered.
    pub(super) fn class_of(
        &self,
        pod: &Pod,
        group: Option<&Key>,
    ) -> Result<PodClassId, Box<Reason>> {
        let (facts, no_work) = (pod.facts(), PodWork::default());
        let (namespace, work) = (&facts.key.namespace, facts.work.as_ref().unwrap_or(&no_work));
        if let Some(reason) =
            work.obstacle.as_deref().or(work.resolved.obstacle.as_deref()).or(pod.refusal())
        {
            return Err(reason.clone().into());
        }
        let is_of_gang_stage = group.is_some_and(|key| {
            self.group_id(key).is_none_or(|id| self[id].facts().stage.is_some())
        });
        self.jobs.obstacle(facts, is_of_gang_stage).map_or(Ok(()), Err)?;
        let queue =
            self.queues.resolve(work.queue.as_ref(), namespace).ok_or(Reason::NamespaceUnseen)?;
        let shape = facts.shape.id();
        let Some(key) = group else {
            let stage = work.stage.as_ref();
            let is_early = self.jobs.is_early(facts);
            // An early task would have to give way itself, and a pod that waits near its inputs will
            // soon have more choice. Neither evicts anybody.
            let is_patient = is_early || facts.shape.will_widen_locality();
            return Ok(PodClassId::Lone {
                shape,
                terms: Fingerprint::of((
                    queue,
                    namespace,
                    &work.resolved.user,
                    work.priority().value,
                    facts.lifetime_with_grace(),
                    stage,
                    facts.history().map(|own| &own.nodes),
                )),
                may_preempt: !work.priority().never_preempts && !is_patient,
                is_early,
            });
        };
        let group = self.group_id(key).ok_or_else(|| Reason::NoSuchGroup(key.name.clone()))?;
        let selector = self[group].selector_for(&facts.shape, work.membership.as_deref())?;
        let selector = BundleSelector { lifetime: facts.lifetime_with_grace(), ..selector };
        Ok(PodClassId::Members { group, shape, selector })
    }

    /// The group that an unbound pod names, or else that of a parent whose group captures children.
    pub(super) fn group_sought(&self, pod: &PodFacts) -> Option<Key> {
        let (namespace, work) = (&pod.key.namespace, pod.work.as_ref()?);
        if let Some(membership) = &work.membership {
            return Some(Key { namespace: namespace.clone(), name: membership.group.clone() });
        }
        let parents = work.parents.iter().filter_map(|uid| self.pod_index.member_with_uid(uid));
        let captures = |id: GroupId| self[id].facts().capture_children;
        parents
            .filter_map(|parent| self.group_of(parent))
            .find(|key| key.namespace == *namespace && self.group_id(key).is_some_and(captures))
            .cloned()
    }

    /// The group that a pod's binding names, if that very group still exists.
    pub fn recorded_group(&self, pod: &Pod) -> Option<GroupId> {
        let GroupRef { name, uid } = pod.record()?.group.as_ref()?;
        let key = Key { namespace: pod.facts().key.namespace.clone(), name: name.clone() };
        self.group_id(&key).filter(|&id| self[id].facts().uid == *uid)
    }

    /// The bundle that a pod's binding names, if its group still exists. It need not be placed.
    pub fn recorded_bundle(&self, pod: &Pod) -> Option<(GroupId, BundleId)> {
        let id = self.recorded_group(pod)?;
        Some((id, self[id].bundle_id(pod.record()?.bundle.as_ref()?)?))
    }
}

/// A member is charged to its group's user, against whose limit the group was admitted.
fn user_of(pod: &Pod, group: Option<&Group>) -> Option<Name> {
    let recorded = pod.record().and_then(|record| record.user.clone());
    match group {
        Some(group) => group.settings().user.clone().or(recorded),
        None => recorded.or_else(|| pod.facts().work.as_ref()?.resolved.user.clone()),
    }
}
