//! What has happened to work, as its events and its pods tell.

use std::time::Duration;

use itertools::Itertools;
use k8s_openapi::api::core::v1::Event;

use super::answer::{Target, TargetKind};
use super::published::Published;
use crate::api::names::condition::PREEMPTION_WARNING;
use crate::api::names::label;
use crate::engine::Time;
use crate::translate::objects::{Pod, parse_time};
use crate::translate::pod::{node_of, record};

const NOTABLE: [&str; 12] = [
    "BeyondRepair",
    "PodStuck",
    "PodRefused",
    "InvalidSpec",
    "Preempted",
    "Displaced",
    "BundleLost",
    "GaveWay",
    "MaxRuntimeReached",
    "VolumesOverdue",
    "DevicesLost",
    "WriteRefused",
];
const MOST_HAPPENINGS: usize = 3;
/// A pod keeps its condition after the warning has lapsed.
const WARNING_SHOWN_FOR: Duration = Duration::from_secs(24 * 3600);

/// The latest preemptions, losses and refused writes of the target or, for a job, of its pods.
pub fn happenings(target: &Target, events: &[Event]) -> Vec<String> {
    let notable = events
        .iter()
        .filter(|event| NOTABLE.contains(&event.reason.as_deref().unwrap_or_default()));
    let own = notable.filter_map(|event| {
        let about = &event.involved_object;
        let (name, message) = (about.name.as_deref()?, event.message.as_deref()?);
        let is_itself = *name == *target.key.name && about.kind == Some(target.kind.to_string());
        let time = event.metadata.creation_timestamp.as_ref()?.0;
        match &target.kind {
            TargetKind::DagJob | TargetKind::Job if target.may_have_made(name) => {
                Some((time, format!("{time}: {name}: {message}"), message))
            }
            TargetKind::DagJob => None,
            _ => is_itself.then(|| (time, format!("{time}: {message}"), message)),
        }
    });
    // One preemption of a gang gives each of its pods the same event.
    let latest = own.sorted().rev().unique_by(|&(.., message)| message).take(MOST_HAPPENINGS);
    latest.sorted().map(|(_, text, _)| text).collect()
}

/// The latest message with which one of Kubernetes' controllers failed to create a pod for the target.
pub fn failure_to_create<'a>(target: &Target, events: &'a [Event]) -> Option<&'a str> {
    let failures = events.iter().filter(|event| {
        event.reason.as_deref() == Some("FailedCreate")
            && event.involved_object.uid.as_deref().is_some_and(|uid| target.is_or_owns(uid))
    });
    let latest =
        failures.max_by_key(|event| (&event.last_timestamp, &event.metadata.creation_timestamp));
    latest?.message.as_deref()
}

/// What a user would not expect of the target's pods that have a node.
pub fn notes_on_pods(target: &Target, published: &Published, now: Time) -> Vec<String> {
    let is_own = |pod: &&Pod| pod.metadata.uid == target.uid || target.owns(&pod.metadata);
    let placed = published.pods().filter(is_own);
    let placed = placed.filter(|pod| node_of(pod).is_some() && !pod.status.has_ended());
    let who = |pod: &Pod| match target.kind {
        TargetKind::Pod => "It".into(),
        _ => format!("Its pod {}", pod.metadata.name),
    };
    let warned = placed.clone().find_map(|pod| {
        let warning = pod.status.condition(PREEMPTION_WARNING)?;
        let time = parse_time(warning.last_transition_time.as_deref()?)?;
        (now < time + WARNING_SHOWN_FOR)
            .then(|| format!("{} has been warned. {}", who(pod), warning.message))
    });
    let stray = placed.clone().find(|pod| {
        [label::GROUP, label::QUEUE].iter().any(|key| pod.metadata.label(key).is_some())
            && matches!(record(pod), Ok(None))
    });
    let stray = stray.map(|pod| {
        format!(
            "{} has Berth's labels, but Berth did not place it: its schedulerName is {}.",
            who(pod),
            pod.spec.scheduler_name
        )
    });
    warned.into_iter().chain(stray).collect()
}
