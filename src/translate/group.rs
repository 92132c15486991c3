//! A PlacementGroup's facts and its status.

use std::time::Duration;

use itertools::Itertools;
use serde_json::json;

use super::conditions::{Conditions, count, promised, timestamp};
use super::limits::{self, MOST_BUNDLES};
use super::objects::{Meta, Parsed, PlacementGroup};
use super::quantity::checked;
use super::spare::SPARE;
use super::{duration, pod_group, positive, ranges, work_settings};
use crate::api::names::{condition, label};
use crate::api::{
    self, Bundle, BundlePlacement, GroupPhase, NodeAffinity, PlacementGroupSpec,
    PlacementGroupStatus,
};
use crate::engine::{
    BundleKind, BundleRef, CrashLoop, FailedStart, GroupFacts, HOSTNAME, Name, NodeRules, PODS,
    Place, PodRules, Reservation, Segment, Shapes, Text, Time, Topology, is_extended,
};
use crate::text::counted;

pub fn facts(metadata: &Meta, spec: Parsed<PlacementGroupSpec>, shapes: &mut Shapes) -> GroupFacts {
    let spec = spec.at("spec");
    let kinds = spec.as_ref().map_err(Clone::clone).and_then(|spec| {
        spec.bundles
            .iter()
            .enumerate()
            .map(|(index, bundle)| kind(index, bundle, metadata, shapes))
            .try_collect()
    });
    let spec = spec.unwrap_or_default();
    let max_runtime = positive(spec.max_runtime.as_deref(), "spec.maxRuntime");
    let idle_timeout = duration(spec.idle_timeout.as_deref(), "spec.idleTimeout");
    let is_implicit = metadata.is_made_from_pods();
    let segments = if is_implicit { Ok(()) } else { check_segments(&spec) };
    let problem = kinds
        .as_ref()
        .err()
        .or(max_runtime.as_ref().err())
        .or(idle_timeout.as_ref().err())
        .or(segments.as_ref().err());
    GroupFacts {
        key: metadata.key(),
        uid: metadata.uid.clone(),
        room_for_placements: limits::room_for_placements(metadata, &spec),
        created: metadata.created(),
        queue: spec.queue.as_deref().map(Name::from),
        priority_class: spec.priority_class_name.as_deref().map(Name::from),
        settings: work_settings::read(metadata),
        job: work_settings::job_of(metadata),
        strategy: spec.strategy,
        topology: topology(spec.topology.unwrap_or_default()),
        stage: metadata.stage_id(),
        first_task: metadata.first_task(),
        overflow: spec.overflow,
        capture_children: spec.capture_children,
        is_implicit,
        problem: problem.cloned(),
        max_runtime: max_runtime.unwrap_or_default(),
        idle_timeout: idle_timeout.unwrap_or_default(),
        kinds: kinds.unwrap_or_default(),
    }
}

/// The facts that a group would have once it is created.
pub fn facts_of_proposal(group: &api::PlacementGroup, shapes: &mut Shapes) -> Option<GroupFacts> {
    let PlacementGroup { metadata, spec, .. } =
        serde_json::from_str(&json!(group).to_string()).ok()?;
    Some(facts(&metadata, spec, shapes))
}

/// A group holds its minimum in whole segments.
fn check_segments(spec: &PlacementGroupSpec) -> Result<(), String> {
    let Some(segment) = spec.topology.as_ref().and_then(|own| own.segment.as_ref()) else {
        return Ok(());
    };
    let size = segment.size.max(1);
    let odd = spec
        .bundles
        .iter()
        .position(|own| own.min_count.is_some_and(|least| least < own.count && least % size != 0));
    odd.map_or(Ok(()), |index| {
        Err(format!("spec.bundles[{index}].minCount: it must be count, or a multiple of the segment size {size}"))
    })
}

fn topology(api::Topology { required, preferred, spread_by, segment }: api::Topology) -> Topology {
    let levels = preferred.iter().filter(|&key| Some(key) != required.as_ref());
    Topology {
        preferred: levels.unique().map(Name::from).collect(),
        required: required.as_deref().map(Name::from),
        spread_by: spread_by.as_deref().filter(|&key| key != HOSTNAME).map(Name::from),
        segment: segment.map(|own| Segment {
            size: own.size.clamp(1, MOST_BUNDLES as i32).unsigned_abs(),
            key: own.required.into(),
        }),
    }
}

fn kind(
    index: usize,
    bundle: &Bundle,
    metadata: &Meta,
    shapes: &mut Shapes,
) -> Result<BundleKind, String> {
    let path = format!("spec.bundles[{index}]");
    let resources = checked(&bundle.resources, &format!("{path}.resources"))?;
    if resources.named(&PODS).is_some() {
        return Err(format!(
            "{path}.resources.pods: a bundle holds one pod slot, and takes no number for it"
        ));
    }
    let affinity = bundle.node_affinity.clone().unwrap_or_default();
    limits::node_rules(&bundle.node_selector, &affinity, &bundle.tolerations)
        .map_err(|problem| format!("{path}: {problem}"))?;
    let NodeAffinity { required, preferred } = affinity;
    let rules = NodeRules {
        selector: bundle.node_selector.clone(),
        affinity: required,
        preferred,
        tolerations: bundle.tolerations.clone(),
        lost: metadata.lost_nodes(),
    };
    let pod_rules = PodRules {
        claim_templates: bundle
            .resource_claims
            .iter()
            .map(|own| Name::from(&own.resource_claim_template_name))
            .collect(),
        extended: resources.filter(|name, amount| is_extended(name) && amount > 0),
        ..PodRules::default()
    };
    let count = u32::try_from(bundle.count).ok().filter(|&count| count as usize <= MOST_BUNDLES);
    let count =
        count.ok_or_else(|| format!("{path}.count: it must be from 1 to {MOST_BUNDLES}"))?;
    let min_count = bundle.min_count.map_or(Some(count), |least| least.try_into().ok());
    let min_count = min_count.filter(|&least| (1..=count).contains(&least));
    Ok(BundleKind {
        name: bundle.name.as_str().into(),
        count,
        min_count: min_count
            .ok_or_else(|| format!("{path}.minCount: it must be from 1 to count"))?,
        shape: shapes.get(&resources, rules, pod_rules),
        resources,
        is_spare: is_for_pod_group(metadata) && bundle.name == SPARE,
    })
}

fn is_for_pod_group(metadata: &Meta) -> bool {
    metadata.label(label::MADE_FROM_PODS) == Some(pod_group::ORIGIN)
}

/// The reservation that a status records. It includes bundles past a count that has been lowered
/// since.
pub fn reservation(status: &PlacementGroupStatus, facts: &GroupFacts) -> Reservation {
    let bundles = status.placements.iter().flat_map(|placement| {
        let kinds = facts.kinds.iter().filter(|kind| *kind.name == placement.bundle);
        let node = Name::from(&placement.node);
        kinds.flat_map(move |kind| {
            let indexes = ranges::parse(&placement.indexes, MOST_BUNDLES);
            let node = node.clone();
            indexes.map(move |index| {
                (BundleRef { name: kind.name.clone(), index: index as u32 }, node.clone())
            })
        })
    });
    Reservation {
        phase: status.phase,
        queue: status.queue.as_deref().map(Name::from),
        since: status.reserved_at.as_ref().map(|time| Time::from(time.0)),
        allowed: status.allowed_seconds.map(|own| Duration::from_secs(own.unsigned_abs())),
        bundles: bundles.take(MOST_BUNDLES).collect(),
        is_growing: status.growing,
        preemption: status.preemption.as_deref().map(Text::from),
        guarantor: status.reclaimed_for.as_deref().map(Name::from),
        failed_starts: status.failed_starts.and_then(|count| count.try_into().ok()).unwrap_or(0),
        stuck: (status.stuck.as_deref().zip(status.retry_at.as_ref()))
            .map(|(cause, time)| FailedStart { cause: cause.into(), retry_at: time.0.into() }),
        crash_loop: status.crashes.zip(status.last_crash.as_ref()).map(|(crashes, time)| {
            CrashLoop { crashes: crashes.unsigned_abs(), last_crash: time.0.into() }
        }),
    }
}

/// `wait` is the code and the sentence of why the group, or some of its members, wait.
pub fn status(
    held: &Reservation,
    wait: Option<(&str, &str)>,
    place: Option<&Place>,
    last_loss: &str,
    conditions: &Conditions,
) -> PlacementGroupStatus {
    let mut placements = Vec::new();
    for (bundle, of_kind) in &held.bundles.iter().chunk_by(|(bundle, _)| &bundle.name) {
        let by_node = of_kind.map(|(bundle, node)| (node, bundle.index as usize)).into_group_map();
        let in_order = by_node.into_iter().sorted_by_key(|(_, indexes)| indexes.first().copied());
        placements.extend(in_order.map(|(node, indexes)| BundlePlacement {
            bundle: bundle.to_string(),
            node: node.to_string(),
            indexes: ranges::format(indexes),
        }));
    }
    let holding = holding(held);
    let (reason, message) = match (held.phase, wait) {
        (GroupPhase::Reserved, None) => ("Reserved", format!("It holds {holding}.")),
        (GroupPhase::Reserved, Some((code, why))) => (code, format!("Members wait. {why}")),
        (GroupPhase::Repairing, wait) if held.is_growing => {
            let (code, why) = wait.unwrap_or(("Growing", ""));
            (code, format!("It holds {holding}, and waits for more. {why}").trim_end().into())
        }
        (GroupPhase::Idle, _) => (
            "Idle",
            "It had no member for its idleTimeout, and holds nothing until one comes.".into(),
        ),
        (GroupPhase::Finished, _) => ("Finished", "It has reached its maxRuntime.".into()),
        (GroupPhase::Repairing, None) => {
            ("Repairing", format!("It lost bundles, and still holds {holding}."))
        }
        (GroupPhase::Repairing, Some((code, why))) => (code, format!("It lost bundles. {why}")),
        (GroupPhase::Pending, None) => ("Pending", "It holds nothing.".into()),
        (GroupPhase::Pending, Some((code, why))) => (code, why.into()),
    };
    let has_lost = !last_loss.is_empty() && held.since.is_some();
    let message = if has_lost { format!("{message} {last_loss}") } else { message };
    let is_reserved = held.phase == GroupPhase::Reserved;
    PlacementGroupStatus {
        observed_generation: conditions.generation,
        phase: held.phase,
        queue: held.queue.as_ref().map(|queue| queue.to_string()),
        reserved_at: held.since.map(timestamp),
        allowed_seconds: held.allowed.and_then(|own| own.as_secs().try_into().ok()),
        placements,
        growing: held.is_growing,
        preemption: held.preemption.as_deref().map(String::from),
        failed_starts: (held.failed_starts > 0).then(|| count(held.failed_starts as usize)),
        stuck: held.stuck.as_ref().map(|stuck| stuck.cause.to_string()),
        retry_at: held.stuck.as_ref().map(|stuck| promised(stuck.retry_at)),
        crashes: held.crash_loop.map(|own| count(own.crashes as usize)),
        last_crash: held.crash_loop.map(|own| promised(own.last_crash)),
        reclaimed_for: held.guarantor.as_ref().map(|queue| queue.to_string()),
        place_in_line: place.map(|place| count(place.number)),
        has_earmark: place.map(|place| place.has_earmark),
        promised_start: place.and_then(|place| place.promised_start).map(promised),
        advice: None,
        conditions: vec![conditions.make(condition::RESERVED, is_reserved, reason, &message)],
    }
}

/// What a group holds, in words such as `5 bundles on 3 nodes`.
pub fn holding(held: &Reservation) -> String {
    let nodes = held.bundles.iter().map(|(_, node)| node).unique().count();
    format!("{} on {}", counted(held.bundles.len(), "bundle"), counted(nodes, "node"))
}
