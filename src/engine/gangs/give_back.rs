//! An implicit group gives back the bundles that no member will use. It does so by lowering `minCount`
//! until its reservation ends, so that it is whole without them.
//!
//! That includes spare bundles, which hold capacity for pods that a PodGroup has announced. No member is
//! assigned to one: the group gives them up as the pods come, and the pods overflow into that capacity.

use std::collections::BTreeSet;
use std::iter::repeat_n;

use itertools::Itertools;

use super::lifecycle::shed_bundles;
use crate::api::GroupPhase;
use crate::engine::cluster::{Cluster, Group, PodPhase};
use crate::engine::model::{
    BundleId, GroupFacts, GroupId, Key, OwnerFacts, PodClassId, Reservation, Resources, Workload,
};

pub fn holds_spare_bundles(cluster: &Cluster, key: &Key) -> bool {
    let group = cluster.group_id(key).map(|id| &cluster[id]);
    group.is_some_and(|group| group.bundles().keys().any(|&id| group.kind(id).is_spare))
}

/// The bundles that a reservation has given back are not asked for again, whatever the spec says.
pub fn keep_lowered_counts(facts: &mut GroupFacts, before: Option<&Group>, recorded: &Reservation) {
    for (position, kind) in facts.kinds.iter_mut().enumerate().filter(|_| facts.is_implicit) {
        let most = match before {
            Some(group) if group.admission().is_some() => {
                group.facts().kinds.get(position).map(|kind| kind.min_count)
            }
            None if recorded.phase == GroupPhase::Reserved => {
                Some(recorded.bundles.iter().filter(|(own, _)| own.name == kind.name).count() as u32)
            }
            _ => None,
        };
        kind.min_count = kind.min_count.min(most.unwrap_or(u32::MAX));
    }
}

/// `overflowing` are the classes of pending members that may run outside the bundles.
pub fn give_back_bundles(cluster: &mut Cluster, id: GroupId, overflowing: &BTreeSet<PodClassId>) {
    let group = &cluster[id];
    let Some(owner) = group.owner().filter(|_| group.admission().is_some()) else { return };
    let mut unwanted = unwanted_vacancies(cluster, id, owner, overflowing);
    unwanted.extend(unwanted_spare_bundles(cluster, group, &owner.unclaimed));
    if unwanted.is_empty() {
        return;
    }
    let mut left = group.lacking().collect_vec();
    group.bundles().keys().for_each(|bundle| left[bundle.kind] += 1);
    unwanted.iter().for_each(|vacancy| left[vacancy.kind] -= 1);
    let (was_short, placed) =
        (group.is_short(), unwanted.iter().filter_map(Vacancy::id).collect_vec());
    if let Some(group) = cluster.group_mut(id) {
        left.into_iter().enumerate().for_each(|(kind, most)| group.lower_min_count(kind, most));
    }
    shed_bundles(cluster, id, &placed);
    if was_short && cluster[id].is_whole() {
        cluster.dequeue(Workload::Group(id));
    }
    cluster.review_group(id);
}

/// A bundle without members, or one that the group has lost and would place again.
#[derive(Clone, Copy)]
struct Vacancy {
    kind: usize,
    /// None for a lost bundle.
    index: Option<u32>,
}

impl Vacancy {
    fn id(&self) -> Option<BundleId> {
        self.index.map(|index| BundleId { kind: self.kind, index })
    }
}

/// The empty bundles in order, and then the lost ones.
fn vacancies(group: &Group) -> impl Iterator<Item = Vacancy> {
    let empty = group.bundles().iter().filter(|(_, bundle)| bundle.members().is_empty());
    let lost = group
        .lacking()
        .enumerate()
        .flat_map(|(kind, count)| repeat_n(Vacancy { kind, index: None }, count as usize));
    empty.map(|(id, _)| Vacancy { kind: id.kind, index: Some(id.index) }).chain(lost)
}

/// Lost bundles are given up first, and then those that lie where a pending member may run.
fn unwanted_spare_bundles(cluster: &Cluster, group: &Group, unclaimed: &Resources) -> Vec<Vacancy> {
    let kinds = &group.facts().kinds;
    let Some(kind) = kinds.iter().find(|kind| kind.is_spare) else { return Vec::new() };
    let suits_a_member = |id: BundleId| {
        cluster.member_classes(group).any(|(_, selector, class)| {
            class.shape().allows(group.bundles()[&id].node(), cluster.nodes())
                && cluster.window_against_member(group, id, selector.lifetime).is_none()
        })
    };
    let spare = vacancies(group).filter(|own| kinds[own.kind].is_spare);
    let in_order = spare.sorted_by_cached_key(|own| own.id().is_none_or(suits_a_member));
    in_order.skip(copies_within(&kind.resources, unclaimed) as usize).collect()
}

/// How many bundles of a size the unclaimed resources pay for. The resources that they do not name are
/// not counted, and a bundle needs at least one that they do.
fn copies_within(size: &Resources, unclaimed: &Resources) -> u32 {
    let counted = size.filter(|name, _| unclaimed.named(name).is_some());
    if counted.is_empty() { 0 } else { counted.copies_in(unclaimed) }
}

/// A vacancy is kept for each member that is yet to come, and then as far as minResources covers it.
fn unwanted_vacancies(
    cluster: &Cluster,
    id: GroupId,
    owner: &OwnerFacts,
    overflowing: &BTreeSet<PodClassId>,
) -> Vec<Vacancy> {
    let (group, kinds) = (&cluster[id], &cluster[id].facts().kinds);
    let mut vacancies = vacancies(group).filter(|own| !kinds[own.kind].is_spare).collect_vec();
    if vacancies.is_empty() {
        return vacancies;
    }
    let mut unclaimed = owner.unclaimed.clone();
    let mut open = vacancies.iter().counts_by(|own| own.kind);
    let mut present = group.bundles().values().filter(|own| !own.members().is_empty()).count();
    for pod in cluster.members_of(id).map(|pod| &cluster[pod]) {
        let size = pod.facts().shape.size();
        let overflows = match pod.state().phase {
            _ if pod.facts().is_terminating() || pod.state().bundle().is_some() => continue,
            PodPhase::OnNode { .. } => pod.record().is_some_and(|record| record.bundle.is_none()),
            PodPhase::Pending(class) => overflowing.contains(&class),
            PodPhase::Blocked(_) => false,
        };
        if !overflows {
            // The member needs a vacancy, although minResources counts it as there.
            unclaimed.top_up(size);
        } else if let Some(kind) =
            kinds.iter().position(|own| !own.is_spare && own.shape.size() == size)
        {
            // A further worker makes up for a worker, and not for the head.
            if let Some(count) = open.get_mut(&kind).filter(|count| **count > 0) {
                (*count, present) = (*count - 1, present + 1);
            }
        } else {
            present += 1;
        }
    }
    let finished: BTreeSet<_> =
        owner.finished.iter().filter_map(|own| group.bundle_id(own)).collect();
    let is_finished = |own: &Vacancy| own.id().is_some_and(|id| finished.contains(&id));
    vacancies.sort_by_key(is_finished);
    let mut to_come = owner.members.saturating_sub(present);
    vacancies.retain(|vacancy| {
        let size = &kinds[vacancy.kind].resources;
        let Some(count) = open.get_mut(&vacancy.kind).filter(|count| **count > 0) else {
            return true;
        };
        let is_wanted = to_come > 0 || copies_within(size, &unclaimed) > 0;
        if is_wanted {
            (*count, to_come, unclaimed) =
                (*count - 1, to_come.saturating_sub(1), unclaimed.left_after(size));
        }
        !is_wanted
    });
    vacancies
}
