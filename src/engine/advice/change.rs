//! One change that somebody could make, and its effect on an engine.

use std::time::Duration;

use itertools::Itertools;

use super::Subject;
use crate::api::Overflow;
use crate::engine::resources::Amount;
use crate::engine::{
    Engine, GroupFacts, GroupId, Lifetime, Name, PodFacts, PodId, Reservation, Resources, Shape,
    Shapes, Text,
};

/// Later than any real pod.
const RESUBMITTED: PodId = PodId(u64::MAX);

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Limit {
        queue: Name,
        partition: Option<Name>,
        resource: Name,
        from: Amount,
        to: Amount,
    },
    OpenQueue(Name),
    /// How many bundles of a kind the group needs.
    Count {
        group: GroupId,
        kind: Text,
        from: Amount,
        to: Amount,
    },
    /// Of the pod, or of each bundle of a kind.
    Request {
        kind: Option<Text>,
        resource: Name,
        from: Amount,
        to: Amount,
    },
    Overflow(GroupId),
    MaxRuntime(Duration),
    Priority(Name),
}

impl Change {
    /// Returns the subject as it is called afterwards.
    pub(super) fn apply(
        &self,
        engine: &mut Engine,
        shapes: &mut Shapes,
        subject: Subject,
        is_editable: bool,
    ) -> Subject {
        let mut resize = |shape: &Shape, resource: Name, to| {
            let mut size: Resources = shape.size().clone();
            *size.entry(resource) = to;
            shapes.get(&size, shape.rules().clone(), shape.peer_rules().clone())
        };
        match (self, subject) {
            (&Self::Limit { queue, partition, resource, to, .. }, _) => {
                let mut facts = engine.queues.get(queue).clone();
                let quota =
                    facts.quotas.iter_mut().find(|quota| Some(quota.partition) == partition);
                *quota.map_or(&mut facts.limit, |quota| &mut quota.limit).entry(resource) = to;
                engine.set_queue(queue, Some(facts));
            }
            (&Self::OpenQueue(queue), _) => {
                let mut facts = engine.queues.get(queue).clone();
                facts.stopped = false;
                engine.set_queue(queue, Some(facts));
            }
            (Self::Count { group, kind, from, to }, _) => {
                engine.edit_group(*group, is_editable, |facts| {
                    for own in facts.kinds.iter_mut().filter(|own| own.name == *kind) {
                        own.min_count = *to as u32;
                        own.count =
                            if to < from { own.min_count } else { own.count.max(own.min_count) };
                    }
                })
            }
            (&Self::Overflow(group), _) => {
                engine.edit_group(group, true, |facts| facts.overflow = Overflow::Queue)
            }
            (&Self::Request { ref kind, resource, to, .. }, Subject::Group(group)) => {
                // They would be submitted anew too, and as they are they fit no bundle.
                for member in engine.members_of(&engine.groups[&group]).collect_vec() {
                    engine.set_pod(member, None);
                }
                engine.edit_group(group, false, |facts| {
                    for own in facts.kinds.iter_mut().filter(|own| Some(&own.name) == kind.as_ref())
                    {
                        (*own.resources.entry(resource), own.shape) =
                            (to, resize(&own.shape, resource, to));
                    }
                });
            }
            (&Self::MaxRuntime(most), Subject::Group(group)) => {
                engine.edit_group(group, is_editable, |facts| facts.max_runtime = Some(most));
            }
            (&Self::Priority(class), Subject::Group(group)) => {
                engine.edit_group(group, is_editable, |facts| facts.priority_class = Some(class));
            }
            (&Self::Request { resource, to, .. }, Subject::Pod(pod)) => {
                return engine
                    .resubmit(pod, |facts| facts.shape = resize(&facts.shape, resource, to));
            }
            (&Self::MaxRuntime(most), Subject::Pod(pod)) => {
                return engine.resubmit(pod, |facts| facts.lifetime = Lifetime::AtMost(most));
            }
            (Self::Priority(class), Subject::Pod(pod)) => {
                let class = engine.priority_classes[class];
                return engine.resubmit(pod, |facts| {
                    if let Some(work) = &mut facts.work {
                        (work.priority, work.never_preempts) = (class.value, class.never_preempts);
                    }
                });
            }
        }
        subject
    }
}

impl Engine {
    fn edit_group(&mut self, id: GroupId, is_in_place: bool, edit: impl FnOnce(&mut GroupFacts)) {
        let mut facts = self.groups[&id].facts.clone();
        edit(&mut facts);
        facts.created = if is_in_place { facts.created } else { self.now };
        self.set_group(id, facts, Reservation::default());
    }

    fn resubmit(&mut self, id: PodId, edit: impl FnOnce(&mut PodFacts)) -> Subject {
        let mut facts = self.pods[&id].facts.clone();
        edit(&mut facts);
        facts.work.iter_mut().for_each(|work| work.created = self.now);
        self.set_pod(id, None);
        self.set_pod(RESUBMITTED, Some(facts));
        Subject::Pod(RESUBMITTED)
    }
}
