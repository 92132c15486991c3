//! The engine's remedies, in words and as edits.

use itertools::Itertools;

use super::answer::{Edit, Suggestion};
use crate::engine::{Change, GROUPS, Measure, Remedy, Subject, quantity_text, sentence};

pub fn suggestion(
    Remedy { changes, preempts }: &Remedy,
    subject: Subject,
    is_editable: bool,
) -> Suggestion {
    let (clauses, edits): (Vec<_>, Vec<_>) =
        changes.iter().map(|change| describe(change, subject, is_editable)).unzip();
    let cost = if *preempts { "; other work would be preempted" } else { "" };
    Suggestion {
        text: sentence(format!("{}{cost}", clauses.iter().join(", and "))),
        preempts: *preempts,
        edits,
    }
}

fn describe(change: &Change, subject: Subject, is_editable: bool) -> (String, Edit) {
    let edit = |field, to: &dyn ToString| Edit { field, to: to.to_string(), ..Edit::default() };
    let is_pod = matches!(subject, Subject::Pod(_));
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
                false if ["pod", "task"].contains(&&**kind) => {
                    format!("submit it as a gang of {to} in place of {from}")
                }
                false => format!("submit it with {to} {kind:?} pods in place of {from}"),
            };
            (text, Edit { bundle: Some(kind.to_string()), ..edit("count", to) })
        }
        Change::Request { kind, resource, from, to } => {
            let each = match kind {
                Some(kind) if is_editable => format!(" for each {kind:?} bundle"),
                Some(kind) if !["pod", "task"].contains(&&**kind) => {
                    format!(" for each {kind:?} pod")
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
        Change::MaxRuntime { most, is_on_pods } => {
            let (seconds, minutes) = (most.as_secs(), format!("{}m", most.as_secs() / 60));
            let field = if *is_on_pods {
                format!("activeDeadlineSeconds: {seconds}")
            } else {
                format!("maxRuntime: {minutes}")
            };
            (
                format!(
                    "{give} {field} or less, so that it is gone before the work ahead of it is due"
                ),
                edit("maxRuntime", &minutes),
            )
        }
        Change::Priority(class) => {
            (format!("{give} priorityClassName: {class}"), edit("priorityClassName", class))
        }
    }
}
