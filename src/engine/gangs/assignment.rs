//! Assigns the pending members of an open group to its bundles. For members that find it full, the group
//! grows or they overflow.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use itertools::Itertools;

use super::deadlocks::clear_bundle_for_ready_task;
use super::devices::plan_pod;
use super::give_back::give_back_bundles;
use super::lifecycle::shed_bundles;
use super::moves::{Move, move_off_risky_nodes};
use super::repair::drop_bundles_for_maintenance;
use crate::engine::cluster::{Book, Cluster, Freed, Holder};
use crate::engine::model::{
    Decision, GroupId, Name, PodClassId, PodId, Risk, Shape, Time, Workload,
};
use crate::engine::placement::{Assignment, BundleSet, Matching, Unassigned};
use crate::engine::timers::Timers;

/// Remembers the groups whose members are kept out of free bundles by something outside the group.
#[derive(Clone, Default)]
pub struct MemberAssigner {
    /// These are assigned again when their queue uses less.
    short_of_quota: BTreeSet<GroupId>,
    /// These are assigned again when other pods or volumes change.
    with_conflicts: BTreeSet<GroupId>,
    /// In these, a DagJob's task is among the members that wait.
    with_waiting_tasks: BTreeSet<GroupId>,
    /// For each gang, the newest member for which it has looked for safer nodes. Each member gets one look.
    last_looked_for: BTreeMap<GroupId, PodId>,
}

/// What becomes of the members that get no bundle.
#[derive(Default)]
struct UnassignedClasses {
    overflowing: BTreeSet<PodClassId>,
    /// When the oldest member that waits for the group to grow was created.
    awaits_growth_since: Option<Time>,
}

impl MemberAssigner {
    pub fn forget(&mut self, id: GroupId) {
        self.unlist(id);
        self.last_looked_for.remove(&id);
    }

    fn unlist(&mut self, id: GroupId) {
        self.short_of_quota.remove(&id);
        self.with_conflicts.remove(&id);
        self.with_waiting_tasks.remove(&id);
    }

    /// For when members have had their chance to overflow. Returns whether any task is preempted.
    pub fn make_way_for_ready_tasks(&self, cluster: &mut Cluster, timers: &mut Timers) -> bool {
        cluster.jobs().has_early_tasks()
            && self
                .with_waiting_tasks
                .iter()
                .any(|&id| clear_bundle_for_ready_task(cluster, timers, id))
    }

    /// Returns the steps that it took.
    pub fn assign(&mut self, cluster: &mut Cluster, id: GroupId) -> u64 {
        self.unlist(id);
        let Some(group) = cluster.group(id) else { return 0 };
        let Some(queue) = group.admitted_queue().filter(|_| group.is_open()).cloned() else {
            for class in group.classes().clone() {
                cluster.dequeue(Workload::Pods(class));
            }
            give_back_bundles(cluster, id, &BTreeSet::new());
            return 0;
        };
        let (mut steps, mut unassigned) = (0, UnassignedClasses::default());
        if !group.classes().is_empty() {
            steps = (group.size() + group.classes().len()) as u64;
            let assignments =
                Matching::of_members(cluster, group, &queue, BundleSet::Placed).into_assignments();
            if drop_bundles_for_maintenance(cluster, id, &assignments) {
                return steps;
            }
            if let Some(found) = self.find_safer_nodes(cluster, id, &assignments, &mut steps) {
                found.carry_out(cluster, id);
                return steps;
            }
            if plan_members(cluster, id, &queue, assignments, None) {
                // Planning has marked the group dirty again, so the members that are left come next.
                cluster.decide(Decision::GroupChanged(id));
                return steps;
            }
            unassigned = self.direct_unassigned(cluster, id, &queue);
        }
        give_back_bundles(cluster, id, &unassigned.overflowing);
        let (is_whole, workload) = (cluster[id].is_whole(), Workload::Group(id));
        let unused = cluster[id].surplus_among(|bundle| bundle.members().is_empty());
        shed_bundles(cluster, id, &unused);
        // Members that waited for one of those bundles may now have the group grow.
        cluster.dirty().groups.extend((!unused.is_empty()).then_some(id));
        match unassigned.awaits_growth_since.and_then(|since| cluster.queued_info_of(id, since)) {
            _ if !is_whole => {}
            Some(info) => cluster.keep_queued(workload, info),
            None => cluster.dequeue(workload),
        }
        steps
    }

    /// A move for the empty bundles on risky nodes, if new members are about to start in them.
    fn find_safer_nodes(
        &mut self,
        cluster: &Cluster,
        id: GroupId,
        assignments: &[Assignment],
        spent: &mut u64,
    ) -> Option<Move> {
        let group =
            Some(&cluster[id]).filter(|own| own.facts().ends_with_members() && own.is_whole())?;
        let risky = assignments.iter().filter_map(|own| {
            let (&member, bundle) = (own.newcomers.iter().max()?, &group.bundles()[&own.id]);
            let history = cluster[member].facts().history().map(Rc::as_ref);
            let risk = cluster.risk(cluster.nodes()[bundle.node()].name(), history);
            (risk > Risk::NONE && bundle.members().is_empty()).then_some((own.id, member))
        });
        let (bundles, members): (BTreeSet<_>, Vec<_>) = risky.unzip();
        let newest =
            members.into_iter().max().filter(|own| Some(own) > self.last_looked_for.get(&id))?;
        self.last_looked_for.insert(id, newest);
        move_off_risky_nodes(cluster, id, bundles, spent)
    }

    /// Queues the members that may overflow.
    fn direct_unassigned(
        &mut self,
        cluster: &mut Cluster,
        id: GroupId,
        queue: &Name,
    ) -> UnassignedClasses {
        let group = &cluster[id];
        let matching = Matching::blank(cluster, group, queue, BundleSet::Placed);
        let classes = cluster.member_classes(group).filter_map(|(class_id, selector, class)| {
            let why = matching.why_unassigned(selector, class.shape());
            let info = class.queued_info(queue, &group.tenant())?;
            Some((class_id, why.overflows(group, selector), why, info))
        });
        let mut members = cluster.member_classes(group).flat_map(|(.., class)| class.pods());
        if group.facts().stage.is_none()
            && cluster.jobs().has_any()
            && members.any(|pod| cluster[pod].facts().stage().is_some())
        {
            self.with_waiting_tasks.insert(id);
        }
        drop(members);
        let (mut ages, mut overflowing) = (Vec::new(), BTreeSet::new());
        for (class, overflows, why, info) in classes.collect_vec() {
            let workload = Workload::Pods(class);
            overflowing.extend(overflows.then_some(class));
            if info.shapes().filter_map(Shape::profile).any(|own| own.is_constrained()) {
                self.with_conflicts.insert(id);
            }
            match why {
                Unassigned::ShortOutside(_) => _ = self.short_of_quota.insert(id),
                Unassigned::AwaitsGrowth => ages.push(info.rank.age.0),
                _ => {}
            }
            if overflows { cluster.keep_queued(workload, info) } else { cluster.dequeue(workload) }
        }
        UnassignedClasses { overflowing, awaits_growth_since: ages.into_iter().min() }
    }

    /// Marks the groups dirty whose pending members may get a bundle now that this has come free.
    pub fn note_freed(&self, cluster: &mut Cluster, freed: &Freed) {
        let holders = freed.nodes.iter().flat_map(|&node| cluster.ledger().holders_on(node));
        let on_freed_nodes = holders
            .filter_map(|own| if let Holder::Bundle(group, _) = own { Some(group) } else { None });
        let in_freed_queues = self.short_of_quota.iter().copied().filter(|&id| {
            let mut limiting = cluster[id].admitted_queue().into_iter().flat_map(|own| {
                let per_user = cluster.queues().user_limits(own).map(|(queue, _)| queue);
                cluster.queues().limiting(own).chain(per_user)
            });
            limiting.any(|queue| freed.queues.contains(queue))
        });
        let with_changed_terms = self.with_conflicts.iter().copied().filter(|&id| {
            let mut profiles = cluster
                .member_classes(&cluster[id])
                .filter_map(|(.., class)| class.shape().profile());
            profiles.any(|own| own.may_be_helped_by(&freed.terms))
        });
        let groups = on_freed_nodes.chain(in_freed_queues).chain(with_changed_terms);
        let groups = groups.filter(|&id| !cluster[id].classes().is_empty()).collect_vec();
        cluster.dirty().groups.extend(groups);
    }

    /// A queue's limit may have been raised.
    pub fn note_queues_changed(&mut self, cluster: &mut Cluster) {
        cluster.dirty().groups.append(&mut self.short_of_quota);
    }
}

/// Plans the bindings of the newcomers in these placed bundles. They get their devices among `devices`, if
/// given. Returns whether there were any.
pub fn plan_members(
    cluster: &mut Cluster,
    id: GroupId,
    queue: &Name,
    assignments: Vec<Assignment>,
    devices: Option<&Book>,
) -> bool {
    let mut is_any = false;
    for assignment in assignments.into_iter().sorted_by_key(|own| own.volume_order) {
        for pod in assignment.newcomers {
            let group = &cluster[id];
            debug_assert!(
                group.is_open(),
                "a member of {id:?} is planned while the group is short"
            );
            let (node, record) = (
                group.bundles()[&assignment.id].node(),
                group.record(queue.clone(), Some(assignment.id)),
            );
            is_any |= plan_pod(cluster, pod, node, record, Some((id, assignment.id)), devices);
        }
    }
    is_any
}
