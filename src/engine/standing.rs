//! Where a pod stands. That follows from the facts, in whatever order they came.

use super::lines::LineId;
use super::pods::{Plan, Pod};
use super::tallies::Tally;
use super::{
    BindingRecord, BundleId, Ending, Engine, GroupId, Key, Name, PodFacts, PodWork, Reason,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub queue: Option<Name>,
    pub group: Option<Key>,
    pub at: At,
}

#[derive(Clone, Debug, PartialEq)]
pub enum At {
    /// It cannot be placed, whatever the room.
    Aside(Box<Reason>),
    Line(LineId),
    Node {
        node: Name,
        is_live: bool,
        seat: Option<(GroupId, BundleId)>,
        ending: Ending,
    },
}

impl Standing {
    /// Until it has been worked out.
    pub fn unknown() -> Self {
        Self { queue: None, group: None, at: At::Aside(Reason::NamespaceUnseen.into()) }
    }

    pub fn tally(&self, priority: i32) -> Option<(Name, Tally)> {
        let tally = match self.at {
            At::Node { is_live: true, seat: None, .. } => Tally::Running { priority },
            At::Aside(_) | At::Line(_) if self.group.is_none() => Tally::Waiting,
            _ => return None,
        };
        Some((self.queue?, tally))
    }
}

impl Engine {
    /// With this plan, which need not be the pod's own.
    pub(super) fn standing_of(&self, pod: &Pod, plan: Option<&Plan>) -> Standing {
        let record = pod.facts.work.as_ref().and_then(|work| work.record.as_deref());
        match (pod.facts.node, plan) {
            (Some(node), _) => self.standing_on(node, pod, record),
            (None, Some(plan)) => self.standing_on(plan.node, pod, Some(&plan.record)),
            (None, None) => self.standing_in_wait(pod),
        }
    }

    fn standing_on(&self, node: Name, pod: &Pod, record: Option<&BindingRecord>) -> Standing {
        let facts = &pod.facts;
        let namespace = facts.key.namespace;
        // It was bound past Berth, so nobody has checked that it may use the queue that it names.
        let unrecorded = || {
            let named =
                facts.work.as_ref()?.queue.filter(|&queue| self.queues.serves(queue, namespace));
            self.queues.resolve(named, namespace)
        };
        let group = record.and_then(|record| record.group.as_ref());
        let seat = record.and_then(|record| self.recorded_bundle(namespace, record));
        let seat = seat.filter(|(group, bundle)| {
            let bundle = self.groups[group].bundles.get(bundle);
            bundle.is_some_and(|bundle| self.ledger.nodes()[bundle.node].name == node)
        });
        let owner = record.and_then(|record| {
            Some((&self.groups[&self.recorded_group(namespace, record)?], record))
        });
        let deadline = owner.and_then(|(group, _)| group.deadline()).map(Ending::At);
        let is_displaced =
            owner.is_some_and(|(group, record)| group.displacement(record).is_some());
        let is_live = self.is_live(node);
        let ending = match seat {
            // Its room goes back to its bundle.
            Some(_) => deadline.unwrap_or(Ending::Unknown),
            None if facts.terminating || is_displaced || pod.doom().is_some() => Ending::Leaving,
            // No kubelet keeps its deadline.
            None if !is_live => facts.lifetime.ending(self.now).max(Ending::Unknown),
            None => {
                let own = facts.lifetime.ending(facts.started.unwrap_or(self.now));
                deadline.map_or(own, |deadline| deadline.min(own))
            }
        };
        // The repair of its bundle needs its quota, and will have it deleted.
        let is_being_replaced = !is_live
            && owner.is_some_and(|(group, own)| group.is_under_repair() && own.bundle.is_some());
        let queue = record.map(|record| record.queue).or_else(unrecorded);
        Standing {
            queue: queue.filter(|_| !is_being_replaced),
            group: group.map(|group| Key { namespace, name: group.name.clone() }),
            at: At::Node { node, is_live, seat, ending },
        }
    }

    fn standing_in_wait(&self, pod: &Pod) -> Standing {
        let (facts, group) = (&pod.facts, self.group_sought(&pod.facts));
        let queue = facts.work.as_ref().and_then(|work| work.queue);
        let hitch = facts.shape.profile().and_then(|profile| profile.hitch.clone());
        let at = match (self.line_of(pod, group.as_ref()), hitch) {
            (Err(reason), _) => At::Aside(reason),
            (_, Some((hitch, claim))) => At::Aside(Reason::Claim(claim, hitch).into()),
            (Ok(line), None) => At::Line(line),
        };
        Standing { queue: self.queues.resolve(queue, facts.key.namespace), group, at }
    }

    /// Where an unbound pod waits, if its claims let it.
    pub(super) fn line_of(&self, pod: &Pod, group: Option<&Key>) -> Result<LineId, Box<Reason>> {
        let (facts, no_work) = (&pod.facts, PodWork::default());
        let (namespace, work) = (facts.key.namespace, facts.work.as_ref().unwrap_or(&no_work));
        if let Some(reason) = work.obstacle.as_ref().or(pod.setback.as_ref()) {
            return Err(reason.clone());
        }
        self.jobs.obstacle(facts, group.is_some()).map_or(Ok(()), Err)?;
        let queue = self.queues.resolve(work.queue, namespace).ok_or(Reason::NamespaceUnseen)?;
        let shape = facts.shape.id();
        let Some(key) = group else {
            let is_early = work.task.is_some_and(|task| self.jobs.lacks_inputs(task));
            // A task that would have to give way takes nobody's room, nor does a pod that may soon have more choice.
            let is_patient = is_early || facts.shape.vicinity().is_some_and(|near| near.will_widen);
            return Ok(LineId::Lone {
                shape,
                queue,
                namespace,
                priority: work.priority,
                may_preempt: !work.never_preempts && !is_patient,
                lifetime: facts.lifetime,
                stage: work.task.map(|(stage, _)| stage),
                is_early,
            });
        };
        let group =
            *self.group_ids.get(key).ok_or_else(|| Reason::NoSuchGroup(key.name.clone()))?;
        let wish = self.groups[&group].wish_of(&facts.shape, work.membership.as_deref())?;
        Ok(LineId::Members { group, shape, wish })
    }

    pub(super) fn group_sought(&self, pod: &PodFacts) -> Option<Key> {
        let (namespace, work) = (pod.key.namespace, pod.work.as_ref()?);
        let named = work.membership.as_ref().map(|m| Key { namespace, name: m.group.clone() });
        named.or_else(|| self.capturing_group(namespace, work))
    }

    fn capturing_group(&self, namespace: Name, work: &PodWork) -> Option<Key> {
        let parents = work
            .parents
            .iter()
            .filter_map(|uid| self.pods.get(self.roster.members_by_uid.get(uid)?));
        let mut keys = parents.filter_map(|parent| parent.standing.group.as_ref());
        let captures = |id: &GroupId| self.groups[id].facts.capture_children;
        keys.find(|key| key.namespace == namespace && self.group_ids.get(key).is_some_and(captures))
            .cloned()
    }
}
