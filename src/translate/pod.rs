//! A pod's facts.

use std::time::Duration;

use super::arrangement::Arrangement;
use super::devices::pod_claims;
use super::limits::{self, MOST_BUNDLES};
use super::objects::{Meta, Pod, PodSpec, parse_time};
use super::scope::ManagedBy;
use super::workers::pod::WorkerPod;
use super::{
    disks, duration, locality, peers, pod_group, pod_size, replica, task, work_settings, workers,
};
use crate::api::NodeAffinity;
use crate::api::names::{annotation, condition, label};
use crate::engine::{
    BindingRecord, FailureHistory, ForeignPod, Lifetime, Membership, Name, NodeRules, PodFacts,
    PodRules, PodWork, Preference, PriorityFacts, Reason, ResolvedSettings, Shapes, Time,
    WorkerFacts,
};

/// None for a pod that takes no capacity and is not for Berth to place now.
pub fn facts(pod: &Pod, managed_by: ManagedBy, shapes: &mut Shapes) -> Option<PodFacts> {
    let Pod { metadata, spec, status } = pod;
    let (node, is_ours) = (node_of(pod), managed_by.has_queue());
    let terminating = metadata.deletion_timestamp.is_some();
    let is_to_place = is_ours && spec.scheduling_gates.is_empty() && !terminating;
    if status.has_ended() || (node.is_none() && !is_to_place) {
        return None;
    }
    let is_within_limits = limits::pod(pod).is_ok();
    let rules = (is_ours && is_within_limits).then(|| node_rules(pod));
    let is_refused = node.is_none() && !is_within_limits;
    let mut peer_rules =
        if is_refused { PodRules::default() } else { peers::rules(pod, rules.as_ref()) };
    peer_rules.claim_templates = pod_claims::templates(pod);
    // kube-scheduler would delete a claim for extended resources that it has not made itself.
    if managed_by == ManagedBy::Berth && is_within_limits {
        peer_rules.extended = pod_claims::extended_total(pod);
    }
    let worker = workers::pod::read(pod);
    let task_limit = worker.as_ref().and_then(|own| own.task_limit);
    Some(PodFacts {
        key: metadata.key(),
        uid: metadata.uid.clone(),
        shape: shapes.get(&pod_size::request(pod), rules.unwrap_or_default(), peer_rules),
        node: node.clone(),
        gone_by: metadata
            .deletion_timestamp
            .as_deref()
            .map(|time| parse_time(time).unwrap_or_default()),
        grace: grace(pod),
        lifetime: task_limit.map_or_else(|| lifetime(spec), Lifetime::AtMost),
        started: node.and_then(|_| started(pod)),
        labels: metadata.labels.clone(),
        claims: disks::claims(pod),
        device_claims: pod_claims::claims(pod),
        work: is_ours.then(|| work(pod, worker)),
    })
}

pub fn foreign_pod(pod: &Pod, shapes: &mut Shapes) -> ForeignPod {
    let shape = shapes.get(&pod_size::request(pod), node_rules(pod), PodRules::default());
    ForeignPod { shape, lifetime: lifetime(&pod.spec) + grace(pod) }
}

pub fn nominated(pod: &Pod) -> Option<Name> {
    Some(&pod.status.nominated_node_name).filter(|name| !name.is_empty()).map(Name::from)
}

fn lifetime(spec: &PodSpec) -> Lifetime {
    let deadline = spec.active_deadline_seconds.and_then(|seconds| seconds.try_into().ok());
    match (deadline, spec.restart_policy.as_deref()) {
        (Some(seconds), _) => Lifetime::AtMost(Duration::from_secs(seconds)),
        (None, None | Some("Always")) => Lifetime::Endless,
        (None, _) => Lifetime::Unknown,
    }
}

pub(super) fn grace(Pod { metadata, spec, .. }: &Pod) -> Duration {
    let seconds = metadata.deletion_grace_period_seconds.or(spec.termination_grace_period_seconds);
    Duration::from_secs(seconds.and_then(|seconds| seconds.try_into().ok()).unwrap_or(0))
}

/// When the kubelet accepted the pod, from which its deadline counts. Until then, when it was
/// bound.
pub fn started(Pod { status, .. }: &Pod) -> Option<Time> {
    let bound = || status.condition("PodScheduled")?.last_transition_time.as_deref();
    status.start_time.as_deref().or_else(bound).and_then(parse_time)
}

/// Whether the pod was told to stop. A process that then exits with 0 has not finished its work.
pub fn is_disrupted(Pod { metadata, status, .. }: &Pod) -> bool {
    metadata.deletion_timestamp.is_some()
        || status.condition("DisruptionTarget").is_some_and(|c| c.status == "True")
}

pub fn node_of(pod: &Pod) -> Option<Name> {
    pod.spec.node_name.as_deref().filter(|name| !name.is_empty()).map(Name::from)
}

/// What Berth wrote when it bound the pod.
pub fn record(pod: &Pod) -> Result<Option<BindingRecord>, String> {
    let text = pod.metadata.annotation(annotation::BINDING).filter(|_| node_of(pod).is_some());
    let record = text.map(serde_json::from_str).transpose();
    record.map_err(|error| format!("annotation {}: {error}", annotation::BINDING))
}

/// The size of the group that the pod asks Berth to make.
pub fn group_size(metadata: &Meta) -> Result<Option<usize>, String> {
    let Some(text) = metadata.annotation(annotation::GROUP_SIZE) else { return Ok(None) };
    let problem = |cause: String| Err(format!("annotation {}: {cause}", annotation::GROUP_SIZE));
    match text.parse() {
        _ if metadata.label(label::GROUP).is_none() => {
            problem(format!("it needs the label {}", label::GROUP))
        }
        Ok(size @ 1..=MOST_BUNDLES) => Ok(Some(size)),
        _ => problem(format!("{text:?} is not a whole number from 1 to {MOST_BUNDLES}")),
    }
}

/// The label, annotation or field that Berth cannot use, and why.
pub fn problem(pod: &Pod) -> Option<String> {
    (limits::pod(pod).err())
        .or(preference(pod).err())
        .or(membership(pod).err())
        .or(Arrangement::read(&pod.metadata).err())
        .or(group_size(&pod.metadata).err())
        .or(locality::read(&pod.metadata).err())
        .or(checkpoint_interval(&pod.metadata).err())
        .or(pod.spec.affinity.node_affinity.clone().at("spec.affinity.nodeAffinity").err())
}

fn work(pod: &Pod, worker: Option<WorkerPod>) -> PodWork {
    let Pod { metadata, spec, .. } = pod;
    let parents = metadata.owner_references.iter().filter(|owner| owner.kind == "Pod");
    let preference = preference(pod).unwrap_or_default();
    let is_drawn_to_inputs =
        !matches!(preference, Preference::Spread(_)) && metadata.label(label::GROUP).is_none();
    // A pod with a garbled index is still a member, and so holds up its gang.
    let membership = membership(pod).unwrap_or_else(|_| membership_at(pod, None));
    let index = task::numbers(&metadata.name).map(|(index, _)| index);
    let failed_on = worker.as_ref().map(|own| own.failed_on.clone()).unwrap_or_default();
    let has_history = !failed_on.is_empty() && node_of(pod).is_none();
    PodWork {
        queue: metadata.label(label::QUEUE).map(Name::from),
        own_priority: PriorityFacts {
            value: spec.priority,
            is_default: false,
            never_preempts: spec.preemption_policy.is_never(),
        },
        settings: work_settings::read(metadata),
        job: work_settings::job_of(metadata),
        later_deadline: metadata
            .annotation(task::LATER_DEADLINE)
            .and_then(|seconds| seconds.parse().ok())
            .map(Duration::from_secs),
        resolved: ResolvedSettings::default(),
        created: metadata.created(),
        preference,
        locality: locality::read(metadata)
            .unwrap_or_default()
            .filter(|_| is_drawn_to_inputs)
            .map(Box::new),
        checkpoint_interval: checkpoint_interval(metadata).unwrap_or_default(),
        history: has_history.then(|| FailureHistory { nodes: failed_on, crash_loop: None }.into()),
        warned_at: pod
            .status
            .condition(condition::PREEMPTION_WARNING)
            .and_then(|own| parse_time(own.last_transition_time.as_deref()?)),
        stage: metadata.stage_id().filter(|_| index.is_some() || worker.is_some()),
        task_index: index.filter(|_| worker.is_none()),
        worker: worker
            .map(|own| Box::new(WorkerFacts { pool: own.pool, ending: None, task_start: None })),
        membership: membership.map(Box::new),
        parents: parents.map(|owner| owner.uid.clone()).collect(),
        obstacle: problem(pod)
            .map(Reason::Invalid)
            .or_else(|| pod_group::unsupported_rule_on(pod))
            .map(Box::new),
        record: record(pod).unwrap_or_default().map(Box::new),
        is_expected: false,
        is_stand_in: false,
    }
}

fn checkpoint_interval(metadata: &Meta) -> Result<Option<Duration>, String> {
    let key = annotation::CHECKPOINT_INTERVAL;
    duration(metadata.annotation(key), &format!("annotation {key}"))
}

fn node_rules(Pod { metadata, spec, .. }: &Pod) -> NodeRules {
    let NodeAffinity { required, preferred } =
        spec.affinity.node_affinity.clone().ok().unwrap_or_default();
    NodeRules {
        selector: spec.node_selector.clone(),
        affinity: required,
        preferred,
        tolerations: spec.tolerations.clone(),
        lost: metadata.lost_nodes(),
    }
}

fn preference(pod: &Pod) -> Result<Preference, String> {
    let Pod { metadata, spec, .. } = pod;
    let of_pool = workers::pod::read(pod).map(|own| u64::from(own.pool).to_string().into());
    let of_stage =
        of_pool.or_else(|| metadata.stage().map(|(job, stage)| format!("{job}/{stage}").into()));
    let owner = of_stage.or_else(|| metadata.controller().map(|owner| owner.uid.clone()));
    let never_ends = lifetime(spec) == Lifetime::Endless;
    match metadata.annotation(annotation::PLACEMENT) {
        None => Ok(owner.filter(|_| never_ends).map_or(Preference::Pack, Preference::PackApart)),
        Some("Pack") => Ok(Preference::Pack),
        Some("Spread") => {
            Ok(Preference::Spread(owner.unwrap_or_else(|| metadata.namespace.as_str().into())))
        }
        Some(other) => Err(format!(
            "annotation {}: {other:?} is neither Pack nor Spread",
            annotation::PLACEMENT
        )),
    }
}

fn membership(pod: &Pod) -> Result<Option<Membership>, String> {
    let index = pod.metadata.label(label::BUNDLE_INDEX).map(|text| {
        let index = text.parse().ok().filter(|&index: &u32| (index as usize) < MOST_BUNDLES);
        let key = label::BUNDLE_INDEX;
        index.ok_or_else(|| format!("label {key}: {text:?} is not an index below {MOST_BUNDLES}"))
    });
    Ok(membership_at(pod, index.transpose()?))
}

fn membership_at(pod: &Pod, index: Option<u32>) -> Option<Membership> {
    let metadata = &pod.metadata;
    if let Some((key, _)) = pod_group::joined_by(pod) {
        return Some(Membership {
            group: key.name,
            bundle: pod_group::task_of(metadata),
            index: None,
            replica: replica::read(pod),
        });
    }
    let bundle = metadata.label(label::BUNDLE).map(Into::into);
    Some(Membership {
        group: metadata.label(label::GROUP)?.into(),
        bundle,
        index,
        replica: replica::read(pod),
    })
}
