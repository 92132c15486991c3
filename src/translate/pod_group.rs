//! The PodGroups of scheduler-plugins, Volcano and Kubernetes itself: what one asks for, and which pods
//! make its gang.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use itertools::Itertools;
use rustc_hash::FxBuildHasher;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::arrangement::Arrangement;
use super::gang;
use super::kind::PodGroupKind;
use super::member::WaitingPod;
use super::objects::{Meta, Parsed, Parts, Pod};
use super::pod_group_status::Status;
use super::quantity::checked;
pub use super::spare::Guess;
use super::spare::{PodsToCome, SPARE};
use super::volcano_topology::{NetworkTopology, SubGroupPolicy, SubGroups, least_members};
use crate::api::names::{DEFAULT_QUEUE, label};
use crate::api::{Overflow, PlacementGroup, ResourceList};
use crate::engine::thousandths;
use crate::engine::{Amount, Key, MEMORY, Reason, Resources, Text};

/// The value of `berth.dev/made-from-pods` on the group that Berth makes for one.
pub const ORIGIN: &str = "PodGroup";
const TASK: &str = "volcano.sh/task-spec";
const NETWORK_TOPOLOGY_MODE: &str = "volcano.sh/network-topology-mode";
const MOST_NAME_BYTES: usize = 63;
const MEBIBYTE: Amount = 1 << 20;

pub type PodGroup = Parts<Parsed<Spec>, Parsed<Status>>;

/// The fields of all three formats.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    min_member: i64,
    min_task_member: BTreeMap<String, i64>,
    min_resources: ResourceList,
    queue: String,
    priority_class_name: String,
    network_topology: Option<NetworkTopology>,
    sub_group_policy: Vec<SubGroupPolicy>,

    scheduling_policy: SchedulingPolicy,
    scheduling_constraints: SchedulingConstraints,
    disruption_mode: DisruptionMode,
    resource_claims: Vec<IgnoredAny>,
    parent_composite_pod_group_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct SchedulingPolicy {
    basic: Option<IgnoredAny>,
    gang: Option<GangPolicy>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GangPolicy {
    min_count: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct SchedulingConstraints {
    topology: Vec<TopologyConstraint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct TopologyConstraint {
    key: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct DisruptionMode {
    all: Option<IgnoredAny>,
}

/// What a PodGroup asks for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GangRequest {
    pub members: usize,
    members_by_task: BTreeMap<String, usize>,
    pub resources: Resources,
    /// The sum of the pods' JVM heaps, where minResources has that in place of their memory.
    heaps: Amount,
    queue: Option<String>,
    priority_class: Option<String>,
    arrangement: Arrangement,
    sub_groups: Option<SubGroups>,
    /// No pod may be preempted without all the others, so none runs outside the gang's bundles.
    is_one_victim: bool,
    /// The PodGroup asks for no gang, and has no rule for its pods.
    pub has_lone_pods: bool,
}

/// The PodGroup that a pod names, with the key of Berth's group for it.
pub fn joined_by(Pod { metadata, spec, .. }: &Pod) -> Option<(Key, PodGroupKind)> {
    let annotated = |key| metadata.annotation(key);
    let names = [
        (metadata.label("scheduling.x-k8s.io/pod-group"), PodGroupKind::Plugins),
        (annotated("scheduling.k8s.io/group-name"), PodGroupKind::Volcano),
        (annotated("scheduling.volcano.sh/group-name"), PodGroupKind::Volcano),
        (spec.scheduling_group.as_ref().map(|own| &*own.pod_group_name), PodGroupKind::Native),
    ];
    let mut named = names.into_iter().filter_map(|(name, kind)| Some((name?, kind)));
    let (name, kind) = named
        .find(|(name, _)| !name.is_empty())
        .filter(|_| metadata.label(label::GROUP).is_none())?;
    Some((group_key(&Key { name: name.into(), ..metadata.key() }), kind))
}

/// A hard rule for a pod's gang that is written on the pod, and that Berth cannot honour.
pub fn unsupported_rule_on(Pod { metadata, spec, .. }: &Pod) -> Option<Reason> {
    let rules = [
        (spec.workload_ref.is_some(), "it has spec.workloadRef".into()),
        (
            metadata.annotation(NETWORK_TOPOLOGY_MODE) == Some("hard"),
            format!("it has the annotation {NETWORK_TOPOLOGY_MODE}: hard"),
        ),
    ];
    rules.into_iter().find_map(|(is_given, rule)| is_given.then_some(Reason::Unsupported(rule)))
}

/// Each task has a kind of bundle to itself, if its name can be a bundle's.
pub fn task_of(pod: &Meta) -> Option<Text> {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let name =
        pod.annotation(TASK).filter(|&name| name != SPARE && name.len() <= MOST_NAME_BYTES)?;
    let is_valid = name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name.chars().all(|c| is_plain(c) || "-_.".contains(c));
    is_valid.then(|| name.into())
}

/// A PodGroup's name may be longer than a PlacementGroup's.
pub fn group_key(Key { namespace, name }: &Key) -> Key {
    let shortened = (name.len() > MOST_NAME_BYTES).then(|| {
        let start = name[..name.floor_char_boundary(46)].trim_end_matches(['.', '-']);
        format!("{start}-{:016x}", FxBuildHasher.hash_one(name)).into()
    });
    Key { namespace: namespace.clone(), name: shortened.unwrap_or(name.clone()) }
}

/// An error is why the PodGroup's pods wait.
pub fn request(metadata: &Meta, spec: Parsed<Spec>) -> Result<GangRequest, Box<Reason>> {
    let invalid = |problem| Reason::Invalid(format!("PodGroup {}: {problem}", metadata.name));
    let spec = spec.at("spec").map_err(invalid)?;
    let unsupported = |rule| Reason::Unsupported(format!("PodGroup {} has {rule}", metadata.name));
    if let Some(rule) = spec.unsupported_rule() {
        return Err(unsupported(rule).into());
    }
    let of_network = spec
        .network_topology
        .as_ref()
        .map(NetworkTopology::arrangement)
        .transpose()
        .map_err(unsupported)?;
    let sub_groups = SubGroups::of(&spec.sub_group_policy).map_err(unsupported)?;

    let mut arrangement = Arrangement::read(metadata).map_err(invalid)?;
    let of_constraints = spec
        .scheduling_constraints
        .topology
        .into_iter()
        .map(|own| Arrangement::in_one_domain(own.key));
    for own in
        of_constraints.chain(of_network).chain(sub_groups.as_ref().map(SubGroups::arrangement))
    {
        let disagreement = |annotation| {
            invalid(format!("its topology is not that of its annotation {annotation}"))
        };
        arrangement.merge(&own).map_err(disagreement)?;
    }

    let whole = |number: i64| usize::try_from(number).unwrap_or(0);
    let members_by_task: BTreeMap<_, _> =
        spec.min_task_member.into_iter().map(|(task, count)| (task, whole(count))).collect();
    let members = spec
        .scheduling_policy
        .gang
        .map_or(spec.min_member, |gang| gang.min_count)
        .max(least_members(&spec.sub_group_policy));
    let (resources, heaps) = min_resources(spec.min_resources).map_err(invalid)?;
    // Volcano's CRD fills in `default`, which must not hide the namespace's queue.
    let queue = Some(spec.queue).filter(|name| !name.is_empty() && name != DEFAULT_QUEUE);
    let queue = metadata.label(label::QUEUE).map(String::from).or(queue);
    let is_one_victim = spec.disruption_mode.all.is_some();
    Ok(GangRequest {
        members: whole(members).max(members_by_task.values().fold(0, |a, &b| b.saturating_add(a))),
        members_by_task,
        resources,
        heaps,
        has_lone_pods: spec.scheduling_policy.basic.is_some()
            && arrangement == Arrangement::default()
            && queue.is_none()
            && !is_one_victim,
        queue,
        priority_class: Some(spec.priority_class_name).filter(|name| !name.is_empty()),
        arrangement,
        sub_groups,
        is_one_victim,
    })
}

impl Spec {
    fn unsupported_rule(&self) -> Option<&'static str> {
        let rules = [
            (
                self.scheduling_constraints.topology.len() > 1,
                "several keys in spec.schedulingConstraints.topology",
            ),
            (!self.resource_claims.is_empty(), "spec.resourceClaims"),
            (!self.parent_composite_pod_group_name.is_empty(), "spec.parentCompositePodGroupName"),
        ];
        rules.into_iter().find_map(|(is_given, rule)| is_given.then_some(rule))
    }
}

/// Returns the resources, and the sum of JVM heaps if the list has that for its memory.
fn min_resources(list: ResourceList) -> Result<(Resources, Amount), String> {
    // Volcano's users may spell these as a ResourceQuota does.
    let requests = list.into_iter().filter_map(|(name, amount)| {
        let is_other = name == "pods" || name.starts_with("limits.") || name.starts_with("count/");
        (!is_other).then(|| (name.trim_start_matches("requests.").to_owned(), amount))
    });
    let requests: ResourceList = requests.collect();
    let mut resources = checked(&requests, "spec.minResources")?;
    let mut heaps = 0;
    // The Spark operator sends a JVM's `512m` as a quantity, where it means thousandths of a byte.
    if let Some(memory) =
        requests.get(MEMORY.as_str()).filter(|_| resources.get(&MEMORY) < MEBIBYTE)
    {
        heaps = thousandths(&memory.0).unwrap_or(0) * MEBIBYTE;
        *resources.entry(&MEMORY) = 0;
    }
    Ok((resources.positive(), heaps))
}

impl GangRequest {
    /// What is left of the request if so many members are still needed, and pods of this total size
    /// have started.
    pub fn reduced_to(&self, members: usize, started: &Resources) -> Self {
        let mut left = Self { members, resources: self.resources.beyond(started), ..self.clone() };
        if members < self.members {
            left.members_by_task.clear();
        }
        left
    }

    /// The group of such a gang has bundles for all its pods, and not only for the first `minMember`.
    pub fn has_sub_groups(&self) -> bool {
        self.sub_groups.is_some()
    }

    /// The pods that must start together, oldest first. None until there are enough.
    fn gang<'a>(&self, waiting: &[&'a WaitingPod]) -> Option<Vec<&'a WaitingPod>> {
        let mut seen = BTreeMap::new();
        let ranked = waiting.iter().sorted_by_key(|pod| (pod.created, &pod.name)).map(|&pod| {
            let earlier = seen.entry(pod.bundle()).and_modify(|n| *n += 1).or_insert(0);
            let named = pod.bundle().and_then(|task| self.members_by_task.get(task));
            // Without numbers, one pod of each task comes first: a head before its tenth worker.
            let is_needed =
                *earlier < named.copied().unwrap_or(self.members_by_task.is_empty().into());
            (!is_needed, pod)
        });
        let ranked =
            ranked.sorted_by_key(|(is_optional, _)| *is_optional).map(|(_, pod)| pod).collect_vec();
        let has_each_task = (self.members_by_task.iter())
            .all(|(task, &count)| seen.get(&Some(&**task)).map_or(0, |last| last + 1) >= count);
        let (gang, others) =
            ranked.split_at_checked(self.members.max(1)).filter(|_| has_each_task)?;
        let (mut gang, mut total) = (gang.to_vec(), total_size(gang));
        for pod in others.iter().filter(|_| !self.resources.is_empty()) {
            total += pod.shape.size();
            if !total.within(&self.resources) {
                break;
            }
            gang.push(pod);
        }
        Some(gang)
    }

    /// Whether these pods are too few, but minResources says what the missing members need. Some
    /// operators create those only once the first run. One launcher may need nothing.
    pub fn covers_missing_members(&self, waiting: &[&WaitingPod]) -> bool {
        let (total, missing) = (total_size(waiting), self.members.saturating_sub(waiting.len()));
        let has_rest = !self.resources.beyond(&total).is_empty();
        missing > 0
            && total.asks_for_any_of(&self.resources)
            && total.within(&self.resources)
            && (has_rest || missing == 1)
    }

    /// The PlacementGroup for the request. None until there are enough pods. If `are_all_here` for now,
    /// spare bundles may stand in for the missing members.
    pub fn group(
        &self,
        key: &Key,
        waiting: &[&WaitingPod],
        are_all_here: bool,
        guess: Guess,
    ) -> Option<Result<PlacementGroup, String>> {
        let starts_short = are_all_here && self.covers_missing_members(waiting);
        let least = if starts_short { waiting.to_vec() } else { self.gang(waiting)? };
        let gang = if self.has_sub_groups() { waiting.to_vec() } else { least.clone() };
        let to_come = PodsToCome {
            resources: self.resources.beyond(&total_size(&gang)),
            missing: self.members.saturating_sub(gang.len()),
            heaps: self.resources.named(&MEMORY).is_none().then_some(self.heaps),
        };
        let checked = self.sub_groups.as_ref().map_or(Ok(()), |own| own.check(&gang));
        let mut group = match checked
            .and_then(|()| gang::group_arranged(key, &gang, self.arrangement.clone()))
        {
            Ok(group) => group,
            Err(problem) => return Some(Err(problem)),
        };
        group.metadata.labels = Some([(label::MADE_FROM_PODS.into(), ORIGIN.into())].into());
        let spec = &mut group.spec;
        spec.queue = self.queue.clone().or(spec.queue.take());
        spec.priority_class_name = self.priority_class.clone().or(spec.priority_class_name.take());
        self.sub_groups.iter().for_each(|own| own.make_elastic(spec, &least));
        // A pod outside the bundles would be in no segment.
        if self.is_one_victim || self.has_sub_groups() {
            spec.overflow = Overflow::Wait;
        }
        // The pods to come reach the capacity of spare bundles only by overflowing.
        match (spec.overflow, starts_short) {
            (Overflow::Wait, true) => return None,
            (Overflow::Wait, false) => {}
            (Overflow::Queue, _) => spec.bundles.extend(to_come.spare_bundles(&gang, guess)),
        }
        Some(Ok(group))
    }
}

fn total_size(pods: &[&WaitingPod]) -> Resources {
    pods.iter().flat_map(|pod| pod.shape.size().iter()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored groups and labels have it, so a new release of the hasher must not change it.
    #[test]
    fn long_name_is_always_shortened_alike() {
        let key = Key { namespace: "default".into(), name: "x".repeat(64).into() };
        assert_eq!(*group_key(&key).name, format!("{}-90e0e0f33f80120e", "x".repeat(46)));
    }
}
