//! What a queue's `perUser` leaves to one user.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::Cluster;
use super::tenant_totals::UserTotal;
use crate::engine::model::{
    Measure, Name, QueuedInfo, Reason, Resources, Urgency, User, Workload, set_entry,
};

/// The part of a user's limit that is kept for their first workload, so that their smaller ones cannot starve it.
#[derive(Clone, Debug, PartialEq)]
pub struct UserEarmark {
    pub holder: Workload,
    pub size: Resources,
}

/// By user, and then by the queue that has the limit. `scheduler/turns.rs` chooses the holders.
pub type UserEarmarks = FxHashMap<User, BTreeMap<Name, UserEarmark>>;

impl Cluster {
    /// Whether a workload is a group that has its minimum, and asks for more.
    pub fn is_growth(&self, workload: Workload) -> bool {
        matches!(workload, Workload::Group(id) if self[id].is_whole())
    }

    /// What a user holds in a queue and its descendants.
    pub fn held_by_user(&self, queue: &Name, user: &User) -> Resources {
        self.totals_under(queue, user).flat_map(|total| total.all.iter()).collect()
    }

    /// The part of that which never ends by itself.
    pub fn lasting_of_user(&self, queue: &Name, user: &User) -> Resources {
        self.totals_under(queue, user).flat_map(|total| total.lasting.iter()).collect()
    }

    fn totals_under(&self, queue: &Name, user: &User) -> impl Iterator<Item = &UserTotal> {
        let totals = self.ledger.by_tenant().of_user(user);
        totals
            .filter(move |(own, _)| self.queues.lineage(own).contains(queue))
            .map(|(_, total)| total)
    }

    pub fn user_earmark(&self, queue: &Name, user: &User) -> Option<&UserEarmark> {
        self.user_earmarks.get(user)?.get(queue)
    }

    pub fn has_user_earmark(&self, workload: Workload, user: &User) -> bool {
        self.user_earmarks.get(user).is_some_and(|own| own.values().any(|it| it.holder == workload))
    }

    pub fn users_with_earmarks(&self) -> impl Iterator<Item = &User> {
        self.user_earmarks.keys()
    }

    pub fn set_user_earmarks(&mut self, user: &User, earmarks: BTreeMap<Name, UserEarmark>) {
        if set_entry(
            &mut self.user_earmarks,
            user.clone(),
            Some(earmarks).filter(|own| !own.is_empty()),
        ) {
            // A search for victims may have failed only for the earmark before.
            self.ledger.bump_version();
        }
    }

    /// What the tightest of a user's limits in a queue's lineage leave. With a workload that is `asking`, what
    /// is earmarked for another counts as taken.
    pub fn left_for_user(&self, queue: &Name, user: &User, asking: Option<Workload>) -> Resources {
        let mut left = Resources::default();
        for (queue, limit) in self.queues.user_limits(queue).filter(|(_, limit)| !limit.is_empty())
        {
            let own = limit.left_after(&self.held_by_user(queue, user));
            left.tighten(&own.left_after(&self.kept_from(queue, user, asking)));
        }
        left
    }

    /// What a pending workload may take of its user's limits, beyond its nominations. A repair only brings
    /// back what its user was allowed before.
    pub fn left_for_workload(&self, workload: Workload, info: &QueuedInfo) -> Resources {
        match info.rank.urgency {
            Urgency::Repair => Resources::default(),
            Urgency::New => self.left_for_user(
                &info.queue,
                &info.user,
                self.bound_by_user_earmarks(workload, info),
            ),
        }
    }

    /// None for a workload that running pods need in order to end.
    pub fn bound_by_user_earmarks(
        &self,
        workload: Workload,
        info: &QueuedInfo,
    ) -> Option<Workload> {
        (!workload.is_overflow() && !self.jobs.is_awaited(info)).then_some(workload)
    }

    fn kept_from(&self, queue: &Name, user: &User, asking: Option<Workload>) -> Resources {
        let earmark =
            self.user_earmark(queue, user).filter(|own| asking.is_some_and(|it| it != own.holder));
        earmark.map(|own| own.size.clone()).unwrap_or_default()
    }

    /// The nearest of a user's limits that this much more would exceed.
    pub fn exceeded_user_limit(
        &self,
        queue: &Name,
        user: &User,
        size: &Resources,
        asking: Option<Workload>,
    ) -> Option<Reason> {
        self.queues.user_limits(queue).find_map(|(queue, limit)| {
            let (held, kept) =
                (self.held_by_user(queue, user), self.kept_from(queue, user, asking));
            let left = limit.left_after(&held);
            let (resource, kept) = match size.over(&left) {
                Some(resource) => (resource.clone(), 0),
                None => {
                    size.over(&left.left_after(&kept)).map(|own| (own.clone(), kept.get(own)))?
                }
            };
            Some(Reason::OverUserLimit {
                queue: queue.clone(),
                user: user.clone(),
                used: held.get(&resource),
                kept,
                asked: size.get(&resource),
                limit: Measure(resource.clone(), limit.get(&resource)),
            })
        })
    }
}
