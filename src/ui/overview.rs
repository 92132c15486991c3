//! All that the page shows, except one job's details. `page/types.d.ts` has the same shapes.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::Serialize;
use serde_json::json;

use crate::api::JobPhase;
use crate::api::names::{DEFAULT_QUEUE, label};
use crate::control::Settings;
use crate::engine::report::{self, NodeUsage};
use crate::engine::{Engine, Explainer, Name, Subject, Text, Time, as_number};
use crate::inspect::{ObjectName, Published, QueueView, Replica, State, TargetKind, queue_tree};
use crate::translate::conditions::Conditions;
use crate::translate::objects::{DagJob, Object, Queue};
use crate::translate::queue;

/// Of each queue. Every distinct one takes a look at every node.
const MOST_WAITING_SHOWN: usize = 100;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    only_namespace: Option<String>,
    queues: Vec<QueueView>,
    lines: Vec<Line>,
    nodes: Vec<NodeView>,
    jobs: Vec<JobSummary>,
}

/// The waiting work of one queue.
#[derive(Serialize)]
struct Line {
    queue: Option<String>,
    length: usize,
    first: Vec<Waiter>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Waiter {
    #[serde(flatten)]
    name: ObjectName,
    place: Option<usize>,
    reason: String,
    message: String,
    has_earmark: bool,
    promised_start: Option<String>,
}

#[derive(Serialize)]
struct NodeView {
    name: Name,
    partition: Name,
    rack: Option<Name>,
    /// For each resource: how much it has, and how much of that is used, reserved and earmarked.
    room: BTreeMap<Name, [f64; 4]>,
}

#[derive(Serialize)]
struct JobSummary {
    namespace: String,
    name: Text,
    phase: JobPhase,
    message: String,
    succeeded: i32,
    tasks: i32,
    created: i64,
}

pub fn of_cluster(objects: Vec<Object>, settings: &Settings, now: Time) -> Overview {
    let jobs = jobs(&objects);
    let mut queues = objects
        .iter()
        .filter_map(
            |own| if let Object::Queue(queue) = own { Some((**queue).clone()) } else { None },
        )
        .collect_vec();
    let replica = Replica::new(objects, settings.clone(), now);
    let (engine, rack_label) = (replica.control().engine(), Name::from(&settings.rack_label));
    if queues.iter().all(|queue| *queue.metadata.name != *DEFAULT_QUEUE) {
        queues.extend(implicit_queue(engine, now));
    }
    let nodes = report::node_usage(engine)
        .map(|node| node_view(&node, rack_label.clone()))
        .sorted_by_key(|node| (node.name.len(), node.name.clone()));
    Overview {
        only_namespace: None,
        queues: queue_tree(&queues),
        lines: lines(&replica),
        nodes: nodes.collect(),
        jobs,
    }
}

/// The queue `default`, which takes work although nobody has made it.
fn implicit_queue(engine: &Engine, now: Time) -> Option<Queue> {
    let report = Some(report::queue_report(engine, &DEFAULT_QUEUE.into()))
        .filter(|own| own.running + own.waiting > 0)?;
    let status = queue::status(&report, &Conditions { before: &[], generation: 0, now });
    serde_json::from_str(
        &json!({"metadata": {"name": DEFAULT_QUEUE}, "status": status}).to_string(),
    )
    .ok()
}

fn lines(replica: &Replica) -> Vec<Line> {
    let engine = replica.control().engine();
    let (places, mut explainer) = (report::all_places(engine), Explainer::new(engine));
    let groups = report::waiting_groups(engine)
        .filter(|&group| report::lacks_bundles(engine, group))
        .map(Subject::Group);
    let waiting = report::waiting_pods(engine)
        .into_iter()
        .map(|pod| report::waiter(engine, pod))
        .chain(groups)
        .unique();
    let by_queue = waiting.into_group_map_by(|&subject| report::queue_of_subject(engine, subject));
    let lines = by_queue.into_iter().sorted().map(|(queue, subjects)| {
        let in_order = subjects.iter().k_smallest_by_key(MOST_WAITING_SHOWN, |&own| {
            (places.get(own).map_or(usize::MAX, |place| place.number), own)
        });
        let first = in_order.filter_map(|&subject| {
            let reason = replica.control().reason(subject, &mut explainer)?;
            let place = places.get(&subject).filter(|_| reason.ends_with_its_turn());
            Some(Waiter {
                name: replica.name_of(subject)?,
                place: place.map(|place| place.number),
                reason: reason.code().into(),
                message: reason.without_place().sentence(),
                has_earmark: place.is_some_and(|place| place.has_earmark),
                promised_start: place
                    .and_then(|place| place.promised_start)
                    .map(|time| time.to_string()),
            })
        });
        Line {
            queue: queue.map(|name| name.to_string()),
            length: subjects.len(),
            first: first.collect(),
        }
    });
    lines.collect()
}

fn node_view(node: &NodeUsage, rack_label: Name) -> NodeView {
    let parts = [&node.facts.allocatable, &node.used, &node.reserved, &node.earmarked];
    let room = node
        .facts
        .allocatable
        .iter()
        .map(|(name, _)| (name.clone(), parts.map(|part| as_number(name, part.get(name)))));
    NodeView {
        name: node.name.clone(),
        partition: node.facts.partition.clone(),
        rack: node.facts.label(&rack_label).cloned(),
        room: room.collect(),
    }
}

/// Only what Berth has published there.
pub fn of_namespace(objects: &[Object], namespace: &str) -> Overview {
    let groups = objects.iter().filter_map(Published::of).filter(|(target, answer)| {
        target.kind == TargetKind::PlacementGroup && answer.state == State::Waiting
    });
    let groups: BTreeSet<_> = groups.map(|(target, _)| target.key.name).collect();
    let waits_with_its_group = |own: &Object| {
        own.identity().1.label(label::GROUP).is_some_and(|name| groups.contains(name))
    };
    let answers = objects
        .iter()
        .filter(|own| !waits_with_its_group(own))
        .filter_map(Published::of)
        .map(|(_, answer)| answer);
    let waiting =
        answers.filter(|own| own.state == State::Waiting && own.about.kind != TargetKind::DagJob);
    let waiting = waiting.map(|answer| Waiter {
        name: answer.about,
        place: answer.place_in_line,
        reason: answer.reason.unwrap_or_default(),
        message: answer.message,
        has_earmark: answer.has_earmark,
        promised_start: answer.promised_start,
    });
    let mut first = waiting.sorted_by_key(|own| own.place.unwrap_or(usize::MAX)).collect_vec();
    let length = first.len();
    first.truncate(MOST_WAITING_SHOWN);
    let lines = (length > 0).then_some(Line { queue: None, length, first }).into_iter().collect();
    Overview {
        only_namespace: Some(namespace.into()),
        lines,
        jobs: jobs(objects),
        ..Overview::default()
    }
}

/// The newest first.
fn jobs(objects: &[Object]) -> Vec<JobSummary> {
    let jobs = objects
        .iter()
        .filter_map(|own| if let Object::DagJob(job) = own { Some(summary(job)) } else { None });
    jobs.sorted_by_key(|job| -job.created).collect()
}

fn summary(DagJob { metadata, spec, status }: &DagJob) -> JobSummary {
    let status = status.clone().ok().unwrap_or_default();
    JobSummary {
        namespace: metadata.namespace.clone(),
        name: metadata.name.clone(),
        phase: status.phase,
        message: status.conditions.first().map(|first| first.message.clone()).unwrap_or_default(),
        succeeded: status.stages.iter().map(|stage| stage.succeeded).sum(),
        tasks: spec.clone().ok().unwrap_or_default().stages.iter().map(|stage| stage.tasks).sum(),
        created: metadata.created().0,
    }
}
