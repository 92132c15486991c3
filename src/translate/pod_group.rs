//! The PodGroups of scheduler-plugins and Volcano: which pods make the gang, and the status that
//! their operators read.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use itertools::Itertools;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use super::gang::{self, WaitingPod};
use super::kind::PodGroupKind;
use super::objects::{Meta, Parsed, Parts};
use super::quantity::{checked, resource_list};
use crate::api::names::{DEFAULT_QUEUE, label};
use crate::api::{Bundle, PlacementGroup, ResourceList, Toleration, TolerationOperator};
use crate::engine::{Amount, Key, Resources, Text};

/// The value of `berth.dev/made-from-pods` on the group that Berth makes for one.
pub const ORIGIN: &str = "PodGroup";
/// The kind of bundle that holds capacity for pods that are yet to be created.
pub const SPARE: &str = "spare";
const TASK: &str = "volcano.sh/task-spec";
const MOST_SPARE_BUNDLES: Amount = 1000;
const MOST_NAME_BYTES: usize = 63;

pub type PodGroup = Parts<Parsed<Spec>, Parsed<Status>>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    min_member: i64,
    min_task_member: BTreeMap<String, i64>,
    min_resources: ResourceList,
    queue: String,
    priority_class_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Status {
    pub phase: String,
    pub running: usize,
    pub succeeded: usize,
    pub failed: usize,
}

/// What a PodGroup asks for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GangRequest {
    pub members: usize,
    members_by_task: BTreeMap<String, usize>,
    pub resources: Resources,
    queue: Option<String>,
    priority_class: Option<String>,
}

/// The PodGroup that a pod names, with the key of Berth's group for it.
pub fn joined_by(pod: &Meta) -> Option<(Key, PodGroupKind)> {
    let annotated = ["scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"];
    let volcano =
        annotated.into_iter().find_map(|key| pod.annotation(key).filter(|name| !name.is_empty()));
    let (name, kind) =
        (pod.label("scheduling.x-k8s.io/pod-group").zip(Some(PodGroupKind::Plugins)))
            .or(volcano.zip(Some(PodGroupKind::Volcano)))
            .filter(|_| pod.label(label::GROUP).is_none())?;
    Some((group_key(&Key { name: name.into(), ..pod.key() }), kind))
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

/// An error names the field.
pub fn request(metadata: &Meta, spec: Parsed<Spec>) -> Result<GangRequest, String> {
    let spec = spec.at("spec")?;
    let whole = |number: i64| usize::try_from(number).unwrap_or(0);
    let members_by_task: BTreeMap<_, _> =
        spec.min_task_member.into_iter().map(|(task, count)| (task, whole(count))).collect();
    // Volcano's users may spell these as a ResourceQuota does.
    let requests = spec.min_resources.into_iter().filter_map(|(name, amount)| {
        let is_other = name == "pods" || name.starts_with("limits.") || name.starts_with("count/");
        (!is_other).then(|| (name.trim_start_matches("requests.").to_owned(), amount))
    });
    // Volcano's CRD fills in `default`, which must not hide the namespace's queue.
    let queue = Some(spec.queue).filter(|name| !name.is_empty() && name != DEFAULT_QUEUE);
    Ok(GangRequest {
        members: whole(spec.min_member)
            .max(members_by_task.values().fold(0, |a, &b| b.saturating_add(a))),
        members_by_task,
        resources: checked(&requests.collect(), "spec.minResources")?.positive(),
        queue: metadata.label(label::QUEUE).map(String::from).or(queue),
        priority_class: Some(spec.priority_class_name).filter(|name| !name.is_empty()),
    })
}

impl GangRequest {
    /// What is left of the request once so many pods, of this total size, have started.
    pub fn without(&self, pods: usize, sizes: &Resources) -> Self {
        let mut left = self.clone();
        (left.members, left.resources) =
            (self.members.saturating_sub(pods), self.resources.beyond(sizes));
        if pods > 0 {
            left.members_by_task.clear();
        }
        left
    }

    /// The pods that must start together, oldest first. None until there are enough.
    fn gang<'a>(
        &self,
        waiting: impl Iterator<Item = &'a WaitingPod>,
    ) -> Option<Vec<&'a WaitingPod>> {
        let mut seen = BTreeMap::new();
        let ranked = waiting.sorted_by_key(|pod| (pod.created, &pod.name)).map(|pod| {
            let earlier = seen.entry(pod.bundle.as_deref()).and_modify(|n| *n += 1).or_insert(0);
            let named = pod.bundle.as_ref().and_then(|task| self.members_by_task.get(&**task));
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

    /// The PlacementGroup for the request. None until there are enough pods.
    pub fn group<'a>(
        &self,
        key: &Key,
        waiting: impl Iterator<Item = &'a WaitingPod>,
    ) -> Option<Result<PlacementGroup, String>> {
        let gang = self.gang(waiting)?;
        Some(gang::group(key, &gang).map(|mut group| {
            group.metadata.labels = Some([(label::MADE_FROM_PODS.into(), ORIGIN.into())].into());
            let spec = &mut group.spec;
            spec.queue = self.queue.clone().or(spec.queue.take());
            spec.priority_class_name =
                self.priority_class.clone().or(spec.priority_class_name.take());
            spec.bundles.extend(spare(&self.resources.beyond(&total_size(&gang)), &gang));
            group
        }))
    }
}

fn total_size(pods: &[&WaitingPod]) -> Resources {
    pods.iter().flat_map(|pod| pod.shape.size().iter()).collect()
}

/// Bundles for what minResources has beyond the pods that exist. The pods to come are unknown, so each
/// has one device, or else is no larger than the largest pod so far.
fn spare(rest: &Resources, gang: &[&WaitingPod]) -> Option<Bundle> {
    let mut largest = Resources::default();
    gang.iter().for_each(|pod| largest.raise_to(pod.shape.size()));
    let rest = Some(rest.positive()).filter(|rest| !rest.is_empty())?;
    let devices = rest.iter().filter(|(name, _)| name.contains('/')).map(|entry| entry.1).min();
    let by_size = rest.iter().filter_map(|(name, amount)| {
        (amount + largest.get(name) - 1).checked_div(largest.get(name))
    });
    let count = devices.or(by_size.max()).unwrap_or(1).clamp(1, MOST_SPARE_BUNDLES);
    let each: Resources = rest.iter().map(|(name, amount)| (name, amount / count)).collect();
    // Nodes with devices are often tainted by the device's name.
    let for_devices =
        each.iter().filter(|(name, _)| name.contains('/')).map(|(name, _)| Toleration {
            key: name.to_string(),
            operator: Some(TolerationOperator::Exists),
            ..Toleration::default()
        });
    let own = gang.iter().flat_map(|pod| &pod.shape.rules().tolerations).cloned();
    Some(Bundle {
        name: SPARE.into(),
        count: count as i32,
        resources: resource_list(&each.positive()),
        tolerations: own.chain(for_devices).unique().collect(),
        ..Bundle::default()
    })
}

impl Status {
    /// Fills in the phase, from the counts and the number of pods that have not ended.
    pub fn with_phase(mut self, kind: PodGroupKind, members: usize, alive: usize) -> Self {
        let (members, has_ended) = (members.max(1), alive == 0);
        let phase = match kind {
            PodGroupKind::Volcano if has_ended && self.succeeded >= members => "Completed",
            PodGroupKind::Plugins if has_ended && self.succeeded >= members => "Finished",
            PodGroupKind::Plugins if has_ended && self.failed > 0 => "Failed",
            _ if self.running + self.succeeded >= members => "Running",
            // Some operators create no pods while it is Pending, and Berth needs the pods.
            PodGroupKind::Volcano => "Inqueue",
            PodGroupKind::Plugins if alive >= members => "Scheduling",
            PodGroupKind::Plugins => "Pending",
        };
        self.phase = phase.into();
        self
    }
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
