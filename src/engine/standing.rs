//! Where a pod stands. That follows from the facts, in whatever order they came.

use super::lines::LineId;
use super::pods::Plan;
use super::queues::Tally;
use super::{
    BindingRecord, BundleId, Engine, GroupId, Key, Name, PodFacts, PodWork, Reason, UnjudgedRule,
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
    },
}

impl Standing {
    pub fn tally(&self) -> Option<(Name, Tally)> {
        let tally = match self.at {
            At::Node { is_live: true, seat: None, .. } => Tally::Running,
            At::Aside(_) | At::Line(_) if self.group.is_none() => Tally::Waiting,
            _ => return None,
        };
        Some((self.queue?, tally))
    }
}

impl Engine {
    pub(super) fn standing_of(
        &self,
        facts: &PodFacts,
        plan: Option<&Plan>,
        setback: Option<&Reason>,
    ) -> Standing {
        let no_work = PodWork::default();
        let work = facts.work.as_ref().unwrap_or(&no_work);
        match (facts.node, plan) {
            (Some(node), _) => self.standing_on(node, facts, work.record.as_ref()),
            (None, Some(plan)) => self.standing_on(plan.node, facts, Some(&plan.record)),
            (None, None) => self.standing_in_wait(facts, work, setback),
        }
    }

    fn standing_on(
        &self,
        node: Name,
        facts: &PodFacts,
        record: Option<&BindingRecord>,
    ) -> Standing {
        let namespace = facts.key.namespace;
        let unrecorded = || self.queues.resolve(facts.work.as_ref()?.queue, namespace);
        let group = record.and_then(|record| record.group.as_ref());
        let seat = record.and_then(|record| self.recorded_bundle(namespace, record));
        let seat = seat.filter(|(group, bundle)| {
            let bundle = self.groups[group].bundles.get(bundle);
            bundle.is_some_and(|bundle| self.ledger.nodes()[bundle.node].name == node)
        });
        Standing {
            queue: record.map(|record| record.queue).or_else(unrecorded),
            group: group.map(|group| Key { namespace, name: group.name.clone() }),
            at: At::Node { node, is_live: self.is_live(node), seat },
        }
    }

    fn standing_in_wait(
        &self,
        facts: &PodFacts,
        work: &PodWork,
        setback: Option<&Reason>,
    ) -> Standing {
        let namespace = facts.key.namespace;
        let named = work.membership.as_ref().map(|m| Key { namespace, name: m.group.clone() });
        let group = named.or_else(|| self.capturing_group(namespace, work));
        let queue = self.queues.resolve(work.queue, namespace);
        let line = || {
            if let Some(reason) = work.obstacle.as_deref().or(setback) {
                return Err(Box::new(reason.clone()));
            }
            let (labels, queue) = self
                .queues
                .namespace_labels(namespace)
                .zip(queue)
                .ok_or(Reason::NamespaceUnseen)?;
            if self.repulsions.select(&work.labels, namespace, labels) {
                return Err(Reason::Unjudged(UnjudgedRule::OthersAntiAffinity).into());
            }
            let shape = facts.shape.serial();
            let Some(key) = &group else { return Ok(LineId::Lone { shape, queue, namespace }) };
            let group =
                *self.group_ids.get(key).ok_or_else(|| Reason::NoSuchGroup(key.name.clone()))?;
            let wish = self.groups[&group].wish_of(&facts.shape, work.membership.as_ref())?;
            Ok(LineId::Members { group, shape, wish })
        };
        let at = line().map_or_else(At::Aside, At::Line);
        Standing { queue, group, at }
    }

    fn capturing_group(&self, namespace: Name, work: &PodWork) -> Option<Key> {
        let parents =
            work.parents.iter().filter_map(|uid| self.pods.get(self.roster.by_uid.get(uid)?));
        let mut keys = parents.filter_map(|parent| parent.standing.group.as_ref());
        let captures = |id: &GroupId| self.groups[id].facts.capture_children;
        keys.find(|key| key.namespace == namespace && self.group_ids.get(key).is_some_and(captures))
            .cloned()
    }
}
