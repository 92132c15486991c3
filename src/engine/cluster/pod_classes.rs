//! Pod classes: pending pods that fit in the same places, and so are tried as one workload.

use smallvec::{SmallVec, smallvec};

use super::Cluster;
use super::events::ClusterEvent;
use super::group::Group;
use super::pods::Pod;
use super::ranks::Ranks;
use crate::engine::model::{
    Age, Fingerprint, Key, Lifetime, Name, Need, PodClassId, PodId, QueuedInfo, Rank, Shape,
    StageId, Subject, Tenant, Workload,
};

#[derive(Clone)]
pub struct PodClass {
    shape: Shape,
    stage: Option<StageId>,
    /// Never empty: a class ends with its last pod.
    ranks: Ranks<Rank>,
}

impl PodClass {
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn stage(&self) -> Option<&StageId> {
        self.stage.as_ref()
    }

    pub fn size(&self) -> usize {
        self.ranks.len()
    }

    /// The pods' ranks, in order.
    pub fn ranks(&self) -> impl Iterator<Item = Rank> + Clone {
        self.ranks.iter().copied()
    }

    pub fn first(&self) -> Option<Rank> {
        self.ranks.first().copied()
    }

    /// The rank at this position, from 0.
    pub fn nth(&self, position: usize) -> Option<Rank> {
        self.ranks.nth(position).copied()
    }

    pub fn pods(&self) -> impl Iterator<Item = PodId> {
        self.ranks().map(|rank| PodId(rank.id))
    }

    /// How the class waits in a queue if its pods preempt nobody and their end is not known.
    pub fn queued_info(&self, queue: &Name, tenant: &Tenant) -> Option<QueuedInfo> {
        Some(QueuedInfo {
            queue: queue.clone(),
            namespace: tenant.namespace.clone(),
            user: tenant.user(),
            rank: self.first()?,
            needs: smallvec![Need { shape: self.shape.clone(), count: 1 }],
            size: self.shape.most_charged(),
            lifetime: Lifetime::Unknown,
            may_preempt: false,
            stage: None,
            is_early: false,
        })
    }
}

impl Cluster {
    pub fn class(&self, id: PodClassId) -> Option<&PodClass> {
        self.classes.get(&id)
    }

    pub fn first_pod_of(&self, class: PodClassId) -> Option<PodId> {
        self.class(class)?.pods().next()
    }

    /// The workload that a pod or a group waits as.
    pub fn workload_of(&self, subject: Subject) -> Option<Workload> {
        match subject {
            Subject::Group(id) => Some(Workload::Group(id)),
            Subject::Pod(id) => self.pod(id)?.state().class().map(Workload::Pods),
        }
    }

    /// Stands for the nodes that a workload could use. See [`Shape::node_set`].
    pub fn node_set_of(&self, workload: Workload, info: &QueuedInfo) -> Fingerprint {
        const MOST_MEMBER_CLASSES: usize = 8;
        let group = if let Workload::Group(id) = workload { self.group(id) } else { None };
        let members = group.into_iter().flat_map(|group| self.member_classes(group));
        let shapes =
            info.shapes().chain(members.take(MOST_MEMBER_CLASSES).map(|(.., class)| class.shape()));
        let mut sets: SmallVec<[_; 4]> = shapes.map(|shape| shape.node_set(self.nodes())).collect();
        sets.sort_unstable();
        sets.dedup();
        if let [only] = sets[..] { only } else { Fingerprint::of(sets) }
    }

    pub fn tenant_of(&self, workload: Workload) -> Option<Tenant> {
        match workload {
            Workload::Pods(class) => self.pod(self.first_pod_of(class)?).map(Pod::tenant),
            Workload::Group(group) => self.group(group).map(Group::tenant),
        }
    }

    /// The name of a group, or of the pod at this position in a class.
    pub fn key_of(&self, workload: Workload, position: usize) -> Option<&Key> {
        Some(match workload {
            Workload::Pods(class) => {
                &self.pod(PodId(self.class(class)?.nth(position)?.id))?.facts().key
            }
            Workload::Group(group) => &self.group(group)?.facts().key,
        })
    }

    /// Has a workload wait in its queue. One that waits there already at this priority keeps its place.
    pub fn keep_queued(&mut self, workload: Workload, info: QueuedInfo) {
        self.events.push(ClusterEvent::StillQueued(workload, Box::new(info)));
    }

    /// Takes a workload out of its queue. It loses its nominations and its earmark.
    pub fn dequeue(&mut self, workload: Workload) {
        self.trim_nominations(workload, 0);
        self.events.push(ClusterEvent::Dequeued(workload));
    }

    /// A workload loses its nominations and its earmark, but stays in its queue.
    pub fn forfeit(&mut self, workload: Workload) {
        self.trim_nominations(workload, 0);
        self.events.push(ClusterEvent::LostPlace(workload));
    }

    /// Gives the first pod of a class another age.
    pub fn set_age_of_first(&mut self, id: PodClassId, age: Age) {
        let Some(class) = self.classes.get_mut(&id) else { return };
        let Some(rank) = class.first() else { return };
        class.ranks.remove(&rank);
        class.ranks.insert(Rank { age, ..rank });
        let first = class.first().unwrap_or(rank);
        self.pods.entry(PodId(rank.id)).and_modify(|pod| pod.set_traded_age(age));
        if first.age > rank.age {
            self.events.push(ClusterEvent::LostPlace(Workload::Pods(id)));
        }
        self.events.push(ClusterEvent::FirstPodChanged(id, first));
    }

    pub(super) fn join_class(&mut self, id: PodClassId, pod_id: PodId, pod: &Pod) {
        let (facts, rank, workload) = (pod.facts(), pod.rank(pod_id), Workload::Pods(id));
        let class = self.classes.entry(id).or_insert_with(|| PodClass {
            shape: facts.shape.clone(),
            stage: facts.stage().filter(|_| id.group().is_none()).cloned(),
            ranks: Ranks::default(),
        });
        class.ranks.insert(rank);
        if let Some(stage) = &class.stage {
            self.jobs.note_pod_joined(stage.job, id);
        }
        match id {
            _ if class.size() > 1 => {
                if class.first() == Some(rank) {
                    self.events.push(ClusterEvent::FirstPodChanged(id, rank));
                }
                if self.nominations.has_any(workload) {
                    self.events.push(ClusterEvent::PreemptorGrew(id));
                }
            }
            PodClassId::Lone { may_preempt, is_early, .. } => {
                let queue = pod.state().queue.as_ref();
                if let Some(plain) = queue.and_then(|own| class.queued_info(own, &pod.tenant())) {
                    let (lifetime, stage) = (facts.lifetime_with_grace(), class.stage.clone());
                    let info = QueuedInfo { may_preempt, lifetime, stage, is_early, ..plain };
                    self.events.push(ClusterEvent::Queued(workload, Box::new(info)));
                }
            }
            PodClassId::Members { group, .. } => {
                self.groups.entry(group).and_modify(|group| group.add_class(id));
            }
        }
    }

    pub(super) fn leave_class(&mut self, id: PodClassId, rank: Rank) {
        let Some(class) = self.classes.get_mut(&id) else { return };
        let (workload, was_first) = (Workload::Pods(id), class.first() == Some(rank));
        class.ranks.remove(&rank);
        let (first, size) = (class.first(), class.size());
        if let Some(stage) = &class.stage {
            self.jobs.note_pod_left(stage.job, id, size == 0);
        }
        if let Some(first) = first {
            self.events.extend(was_first.then_some(ClusterEvent::FirstPodLeft(id, first)));
            return self.trim_nominations(workload, size);
        }
        self.classes.remove(&id);
        self.dequeue(workload);
        if let Some(group) = id.group().and_then(|group| self.groups.get_mut(&group)) {
            group.remove_class(id);
        }
    }
}
