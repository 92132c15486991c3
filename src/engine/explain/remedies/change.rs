//! One change that somebody could make, and its effect on an engine.

use std::time::Duration;

use itertools::Itertools;

use crate::api::{Overflow, Strategy};
use crate::engine::model::{
    Amount, Fingerprint, GroupFacts, GroupId, HOSTNAME, Lifetime, Name, PodFacts, PodId,
    QueueFacts, Reservation, Resources, Shape, Shapes, Subject, Text, Topology,
};
use crate::engine::scheduler::Engine;

/// The id of a pod that is submitted anew. It is later than that of any real pod.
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
    /// The request of the pod, or of each bundle of a kind.
    Request {
        kind: Option<Text>,
        resource: Name,
        from: Amount,
        to: Amount,
    },
    Overflow(GroupId),
    MaxRuntime {
        most: Duration,
        /// The subject has no maxRuntime that its author writes, so its pods need a deadline.
        is_on_pods: bool,
        /// It is a maintenance window that the subject must end before, and not an earmark.
        is_for_maintenance: bool,
    },
    Priority(Name),
    /// The subject is submitted to this queue.
    Queue(Name),
    /// The group only prefers the topology level that it requires.
    PreferTopology(GroupId, Name),
    Strategy(GroupId, Strategy),
    /// The cluster gets so many more nodes like this one.
    Nodes {
        like: Name,
        to: Amount,
    },
}

impl Change {
    /// Returns the subject under the id that it has afterwards.
    pub(super) fn apply(
        &self,
        engine: &mut Engine,
        shapes: &mut Shapes,
        subject: Subject,
        is_editable: bool,
    ) -> Subject {
        let mut resize = |shape: &Shape, resource: &Name, to| {
            let mut size: Resources = shape.requested().clone();
            *size.entry(resource) = to;
            shapes.get(&size, shape.rules().clone(), shape.pod_rules().clone())
        };
        match (self, subject) {
            (Self::Limit { queue, partition, resource, to, .. }, _) => {
                edit_queue(engine, queue, |facts| {
                    let quota = facts
                        .quotas
                        .iter_mut()
                        .find(|quota| Some(&quota.partition) == partition.as_ref());
                    *quota.map_or(&mut facts.limit, |quota| &mut quota.limit).entry(resource) = *to;
                })
            }
            (Self::OpenQueue(queue), _) => edit_queue(engine, queue, |facts| facts.stopped = false),
            (Self::Count { group, kind, from, to }, _) => {
                edit_group(engine, *group, is_editable, |facts| {
                    for own in facts.kinds.iter_mut().filter(|own| own.name == *kind) {
                        own.min_count = *to as u32;
                        own.count =
                            if to < from { own.min_count } else { own.count.max(own.min_count) };
                    }
                })
            }
            (&Self::Overflow(group), _) => {
                edit_group(engine, group, true, |facts| facts.overflow = Overflow::Queue)
            }
            (Self::Request { kind, resource, to, .. }, Subject::Group(group)) => {
                // The members would be submitted anew too, and as they are they fit no bundle.
                for member in engine.cluster().members_of(group).collect_vec() {
                    engine.set_pod(member, None);
                }
                edit_group(engine, group, false, |facts| {
                    for own in facts.kinds.iter_mut().filter(|own| Some(&own.name) == kind.as_ref())
                    {
                        (*own.resources.entry(resource), own.shape) =
                            (*to, resize(&own.shape, resource, *to));
                    }
                });
            }
            (&Self::MaxRuntime { most, .. }, Subject::Group(group)) => {
                edit_group(engine, group, is_editable, |facts| facts.max_runtime = Some(most));
            }
            (Self::Priority(class), Subject::Group(group)) => {
                edit_group(engine, group, is_editable, |facts| {
                    facts.priority_class = Some(class.clone())
                });
            }
            (Self::Queue(queue), Subject::Group(group)) => {
                edit_group(engine, group, false, |facts| facts.queue = Some(queue.clone()));
            }
            (Self::Queue(queue), Subject::Pod(pod)) => {
                return resubmit(engine, pod, |facts| {
                    facts.work.iter_mut().for_each(|work| work.queue = Some(queue.clone()))
                });
            }
            (&Self::PreferTopology(group, _), _) => edit_group(engine, group, false, |facts| {
                let Topology { required, preferred, .. } = &mut facts.topology;
                preferred.splice(..0, required.take());
            }),
            (&Self::Strategy(group, strategy), _) => {
                edit_group(engine, group, false, |facts| facts.strategy = strategy)
            }
            (Self::Nodes { like, to }, _) => add_nodes(engine, like, *to),
            (Self::Request { resource, to, .. }, Subject::Pod(pod)) => {
                return resubmit(engine, pod, |facts| {
                    facts.shape = resize(&facts.shape, resource, *to)
                });
            }
            (&Self::MaxRuntime { most, .. }, Subject::Pod(pod)) => {
                return resubmit(engine, pod, |facts| facts.lifetime = Lifetime::AtMost(most));
            }
            (Self::Priority(class), Subject::Pod(pod)) => {
                let class = engine.cluster().priority_classes()[class];
                return resubmit(engine, pod, |facts| {
                    if let Some(work) = &mut facts.work {
                        work.own_priority = class;
                    }
                });
            }
        }
        subject
    }
}

fn edit_queue(engine: &mut Engine, queue: &Name, edit: impl FnOnce(&mut QueueFacts)) {
    let mut facts = engine.cluster().queues().get(queue).clone();
    edit(&mut facts);
    engine.set_queue(queue, Some(facts));
}

fn add_nodes(engine: &mut Engine, like: &Name, count: Amount) {
    let Some(model) = engine.cluster().nodes().facts_of(like).cloned() else { return };
    engine.branch_nodes(Fingerprint::of((like, count)));
    for number in 0..count {
        // No real node has a space in its name.
        let (name, mut facts) = (Name::from(format!("new node {number}")), model.clone());
        let hostnames = facts.labels.iter_mut().filter(|(key, _)| *key == HOSTNAME);
        hostnames.for_each(|(_, value)| *value = name.clone());
        engine.set_node(&name, Some(facts));
    }
}

fn edit_group(
    engine: &mut Engine,
    id: GroupId,
    is_in_place: bool,
    edit: impl FnOnce(&mut GroupFacts),
) {
    let mut facts = engine.cluster()[id].facts().clone();
    edit(&mut facts);
    facts.created = if is_in_place { facts.created } else { engine.cluster().now() };
    engine.set_group(id, facts, Reservation::default());
}

fn resubmit(engine: &mut Engine, id: PodId, edit: impl FnOnce(&mut PodFacts)) -> Subject {
    let mut facts = engine.cluster()[id].facts().clone();
    edit(&mut facts);
    facts.work.iter_mut().for_each(|work| work.created = engine.cluster().now());
    engine.set_pod(id, None);
    engine.set_pod(RESUBMITTED, Some(facts));
    Subject::Pod(RESUBMITTED)
}
