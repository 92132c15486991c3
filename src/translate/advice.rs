//! The engine's remedies, in words and as edits, and their place on a pod.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::{Value, json};

use super::objects::Pod;
use crate::api::names::condition::ADVICE;
use crate::api::{Advice, Edit, Suggestion};
use crate::engine::report::Occupant;
use crate::engine::{
    Change, GROUPS, Measure, Name, Remedy, Resources, Subject, Text, quantity_text, sentence,
};
use crate::text::counted;

/// Of a queue's victims, and of queues.
const MOST_NAMED: usize = 3;

/// The work that remedies are for, and who reads them.
pub struct Audience {
    pub subject: Subject,
    /// The subject is, or is a member of, a group that its user wrote.
    pub is_editable: bool,
    pub queue: Option<Name>,
    /// The size of each kind of bundle, if the subject is a group.
    pub sizes: BTreeMap<Text, Resources>,
    /// The one namespace whose work may be named. None allows all.
    pub only_namespace: Option<Name>,
}

impl Audience {
    /// For a gang of unlike pods, whose user has never seen the names that Berth gave to their kinds.
    fn telling_size(&self, kind: &str) -> Option<&Resources> {
        self.sizes.get(kind).filter(|_| self.sizes.len() > 1)
    }
}

pub fn published_on(pod: &Pod) -> Option<Advice> {
    serde_json::from_str(&pod.status.condition(ADVICE)?.message).ok()
}

/// A strategic merge patch of a pod's condition, which removes it if there is no advice.
pub fn pod_condition(advice: Option<&Advice>) -> Value {
    match advice {
        Some(advice) => {
            json!({"type": ADVICE, "status": "True", "message": json!(advice).to_string()})
        }
        None => json!({"type": ADVICE, "$patch": "delete"}),
    }
}

pub fn suggestion(
    Remedy { changes, victims, starts_others }: &Remedy,
    audience: &Audience,
) -> Suggestion {
    let (clauses, edits): (Vec<_>, Vec<_>) =
        changes.iter().map(|change| describe(change, audience)).unzip();
    let mut text = sentence(clauses.iter().join(", and "));
    if !victims.is_empty() {
        text += &format!(" That would evict {}.", describe_victims(victims, audience));
    }
    // This explains why it takes more nodes than the work itself needs.
    if *starts_others {
        text += " That would start other waiting work too.";
    }
    Suggestion { text, preempts: !victims.is_empty(), edits }
}

/// The victims must be in order of queue.
fn describe_victims(victims: &[(Name, Occupant)], audience: &Audience) -> String {
    let by_queue = victims.chunk_by(|a, b| a.0 == b.0).collect_vec();
    let clauses = by_queue.iter().take(MOST_NAMED).map(|victims| {
        let (queue, occupants) = (&victims[0].0, victims.iter().map(|(_, occupant)| occupant));
        let may_be_named = |occupant: &Occupant| {
            audience.only_namespace.as_ref().is_none_or(|own| *own == occupant.key().namespace)
        };
        let who = match victims.len() <= MOST_NAMED && occupants.clone().all(may_be_named) {
            true => occupants
                .map(|own| format!("{} {}/{}", own.noun(), own.key().namespace, own.key().name))
                .join(" and "),
            false => (occupants.map(Occupant::noun).dedup_with_count())
                .map(|(count, noun)| counted(count, noun))
                .join(" and "),
        };
        let whose = if Some(queue) == audience.queue.as_ref() { "your own queue" } else { "queue" };
        format!("{who} of {whose} {queue}")
    });
    let others = by_queue.len().saturating_sub(MOST_NAMED);
    clauses
        .chain((others > 0).then(|| format!("work of {}", counted(others, "other queue"))))
        .join(", and ")
}

fn describe(change: &Change, audience: &Audience) -> (String, Edit) {
    let edit = |field: &str, to: &dyn ToString| Edit {
        field: field.into(),
        to: to.to_string(),
        ..Edit::default()
    };
    let (is_editable, is_pod) = (audience.is_editable, matches!(audience.subject, Subject::Pod(_)));
    let give = if is_editable && !is_pod { "give it" } else { "submit it with" };
    match change {
        Change::Limit { queue, partition, resource, from, to } => {
            let place =
                partition.as_ref().map(|name| format!(" in partition {name}")).unwrap_or_default();
            let limit = if *resource == *GROUPS { "maxGroups" } else { "limit" };
            let text = format!(
                "raise the {limit} of queue {queue}{place} from {} to {}",
                quantity_text(resource, *from),
                Measure(resource.clone(), *to)
            );
            let (queue, partition) =
                (Some(queue.to_string()), partition.as_ref().map(|name| name.to_string()));
            (
                text,
                Edit {
                    queue,
                    partition,
                    resource: Some(resource.to_string()),
                    ..edit("limit", &quantity_text(resource, *to))
                },
            )
        }
        Change::OpenQueue(queue) => (
            format!("set the state of queue {queue} to Open"),
            Edit { queue: Some(queue.to_string()), ..edit("state", &"Open") },
        ),
        Change::Count { kind, from, to, .. } => {
            let text = match is_editable {
                true if to > from => {
                    format!("raise the count of its group's {kind:?} bundles from {from} to {to}")
                }
                true => format!("lower the count of its {kind:?} bundles from {from} to {to}"),
                false => {
                    let pods = counted(*to as usize, "pod");
                    match audience.telling_size(kind) {
                        Some(size) => format!("submit it with {pods} of {size} in place of {from}"),
                        None => format!("submit it as a gang of {pods} in place of {from}"),
                    }
                }
            };
            (text, Edit { bundle: Some(kind.to_string()), ..edit("count", to) })
        }
        Change::Request { kind, resource, from, to } => {
            let each = match kind {
                Some(kind) if is_editable => format!(" for each {kind:?} bundle"),
                Some(kind) if let Some(size) = audience.telling_size(kind) => {
                    format!(" for each of its pods of {size}")
                }
                Some(_) => " for each pod".into(),
                None => String::new(),
            };
            let text = format!(
                "submit it with {} in place of {}{each}",
                Measure(resource.clone(), *to),
                quantity_text(resource, *from)
            );
            let bundle = kind.as_deref().map(String::from);
            (
                text,
                Edit {
                    bundle,
                    resource: Some(resource.to_string()),
                    ..edit("request", &quantity_text(resource, *to))
                },
            )
        }
        Change::Overflow(_) => (
            "set overflow: Queue on its group, so that it may run outside the group's bundles"
                .into(),
            edit("overflow", &"Queue"),
        ),
        Change::MaxRuntime { most, is_on_pods, is_for_maintenance } => {
            let event = if *is_for_maintenance {
                "the maintenance begins"
            } else {
                "the work ahead of it is due"
            };
            let (seconds, minutes) = (most.as_secs(), format!("{}m", most.as_secs() / 60));
            let change = if *is_on_pods {
                format!("{give} activeDeadlineSeconds: {seconds} or less in the pod's spec")
            } else {
                format!("{give} maxRuntime: {minutes} or less")
            };
            (format!("{change}, so that it is gone before {event}"), edit("maxRuntime", &minutes))
        }
        Change::Priority(class) => {
            (format!("{give} priorityClassName: {class}"), edit("priorityClassName", class))
        }
        Change::Queue(queue) => (format!("submit it to queue {queue}"), edit("queue", queue)),
        Change::PreferTopology(_, key) => (
            format!("submit it with the topology {key} as preferred in place of required"),
            edit("topology", &"preferred"),
        ),
        Change::Strategy(_, strategy) => (
            format!("submit it with the strategy {strategy:?} in place of Strict{strategy:?}"),
            edit("strategy", &format!("{strategy:?}")),
        ),
        Change::Nodes { like, to } => (
            format!("add {} like {like} to the cluster", counted(*to as usize, "node")),
            Edit { node: Some(like.to_string()), ..edit("nodes", to) },
        ),
    }
}
