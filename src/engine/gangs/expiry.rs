//! When a group ends: by its maxRuntime, by its idleTimeout, or with its members.

use std::mem::discriminant;

use super::lifecycle::end_reservation;
use crate::api::GroupPhase;
use crate::engine::cluster::{Cluster, Group, Pod};
use crate::engine::model::{Decision, Ending, GroupId, Lifetime};
use crate::engine::timers::{Timer, Timers};

/// Applies a group's maxRuntime and idleTimeout, and sets when its capacity is expected to come free.
pub fn review_expiry(cluster: &mut Cluster, timers: &mut Timers, id: GroupId) {
    exempt_if_for_services(cluster, id);
    let (now, has_members) = (cluster.now(), cluster.members_of(id).next().is_some());
    let Some(group) = cluster.group_mut(id) else { return };
    let is_unused = group.admission().is_some() && !has_members;
    group.set_idle_since(is_unused.then(|| group.idle_since().unwrap_or(now)));
    let idle_at =
        group.idle_since().zip(group.facts().idle_timeout).map(|(since, wait)| since + wait);
    let deadline = group.deadline();
    let expiry = deadline.into_iter().chain(idle_at).min();
    timers.set(Timer::GroupExpiry(id), expiry);

    if expiry.is_some_and(|time| time <= now) {
        end_reservation(
            cluster,
            id,
            if expiry == deadline { GroupPhase::Finished } else { GroupPhase::Idle },
        );
    } else if group.phase() == GroupPhase::Idle && has_members {
        group.end_idleness();
        cluster.review_group(id);
    } else {
        review_ending(cluster, id, has_members, idle_at.is_some());
    }
}

/// A queue's run times are for finite work. A group that is reserved before its members come turns out only
/// then to be for services.
fn exempt_if_for_services(cluster: &mut Cluster, id: GroupId) {
    let is_bounded_by_queue =
        |group: &Group| group.facts().max_runtime.is_none() && group.deadline().is_some();
    let shortest = || cluster.members_of(id).map(|pod| cluster[pod].facts().lifetime).min();
    if cluster.group(id).is_some_and(is_bounded_by_queue) && shortest() == Some(Lifetime::Endless) {
        cluster.group_mut(id).into_iter().for_each(Group::lift_allowed_time);
        cluster.refresh_members(id);
        cluster.decide(Decision::GroupChanged(id));
    }
}

fn review_ending(cluster: &mut Cluster, id: GroupId, has_members: bool, is_timing_out: bool) {
    let time_limit = by_max_runtime(cluster, id).min(by_owner(cluster, id));
    let lifetime = time_limit.min(by_members(cluster, id));
    let is_new = cluster[id].lifetime() != lifetime;
    cluster.group_mut(id).into_iter().for_each(|group| group.set_lifetime(lifetime, time_limit));
    if is_new && !cluster[id].is_whole() {
        cluster.review_group(id);
    }
    let ending = match lifetime.ending(cluster.now()) {
        ending if is_timing_out => ending,
        // A group that lacks bundles may need them in order to finish. To wait for it, or for its
        // maxRuntime, would be a deadlock.
        _ if cluster[id].is_short() => Ending::Never,
        Ending::Unknown if !has_members => Ending::Never,
        ending => ending,
    };
    cluster.set_group_ending(id, ending);
}

/// The members are evicted when the time is up, and then have their grace periods.
fn by_max_runtime(cluster: &Cluster, id: GroupId) -> Lifetime {
    let group = &cluster[id];
    let lifetime = match group.admission() {
        Some(_) => group.deadline().map(Lifetime::Until),
        None => (group.facts().max_runtime)
            .or_else(|| cluster.runtime_allowed_for(id).unwrap_or_default())
            .map(Lifetime::AtMost),
    };
    lifetime.map_or(Lifetime::Endless, |own| own + cluster.longest_grace_in(id))
}

/// A Job's own deadline counts from when it is resumed, and then its pods have their grace periods.
fn by_owner(cluster: &Cluster, id: GroupId) -> Lifetime {
    let lifetime = match (cluster[id].owner().map(|owner| owner.lifetime), cluster[id].admission())
    {
        (Some(Lifetime::AtMost(most)), Some(admission)) => Lifetime::Until(admission.since + most),
        (Some(known @ (Lifetime::AtMost(_) | Lifetime::Until(_))), _) => known,
        _ => return Lifetime::Endless,
    };
    lifetime + cluster.longest_grace_in(id)
}

/// The longest lifetime among the members, if the group ends with them and all are of one sort.
fn by_members(cluster: &Cluster, id: GroupId) -> Lifetime {
    let group = &cluster[id];
    let (mut longest, mut members) = (None, 0);
    for own in cluster.members_of(id).map(|pod| lifetime_of_member(group, &cluster[pod])) {
        if own == Lifetime::Unknown
            || longest.is_some_and(|other| discriminant(&other) != discriminant(&own))
        {
            return Lifetime::Unknown;
        }
        (longest, members) = (longest.max(Some(own)), members + 1);
    }
    let facts = group.facts();
    // Members that run one after another, or that are only announced, end later than those here say.
    let are_all_here = (group.admission().is_some() || members <= group.size())
        && !facts.kinds.iter().any(|kind| kind.is_spare && kind.min_count > 0)
        && group.owner().is_none_or(|owner| !owner.has_later_rounds);
    match (longest, facts.idle_timeout) {
        (Some(Lifetime::Endless), _) => Lifetime::Endless,
        (Some(longest), _) if are_all_here && facts.ends_with_members() => longest,
        (Some(longest), Some(idle_timeout)) if are_all_here => longest + idle_timeout,
        _ => Lifetime::Unknown,
    }
}

fn lifetime_of_member(group: &Group, pod: &Pod) -> Lifetime {
    let facts = pod.facts();
    match (facts.lifetime_with_grace(), group.admission()) {
        (Lifetime::AtMost(_), Some(_)) if pod.state().node().is_none() && !facts.is_stand_in() => {
            Lifetime::Unknown
        }
        (Lifetime::AtMost(most), Some(admission)) => {
            let created = facts.work.as_ref().map(|work| work.created).unwrap_or_default();
            Lifetime::Until(facts.started.unwrap_or(admission.since.max(created)) + most)
        }
        (lifetime, _) => lifetime,
    }
}
