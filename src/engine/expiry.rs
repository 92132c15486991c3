//! A group's maxRuntime and idleTimeout, and what they say about when its room comes free.

use itertools::Itertools;

use super::ledger::{Hold, Holder};
use super::{Ending, Engine, GroupId, Resources};
use crate::api::GroupPhase;

impl Engine {
    pub(super) fn keep_time(&mut self, id: GroupId) {
        let Some(group) = self.groups.get_mut(&id) else { return };
        let has_members = self.roster.by_group.contains_key(&group.facts.key);
        let is_unused = group.tenure.is_some() && !has_members;
        group.idle_since = is_unused.then(|| group.idle_since.unwrap_or(self.now));
        let idle_at =
            group.idle_since.zip(group.facts.idle_timeout).map(|(since, wait)| since + wait);
        let (deadline, expiry) =
            (group.deadline(), group.deadline().into_iter().chain(idle_at).min());
        if let Some(before) = std::mem::replace(&mut group.expiry, expiry) {
            self.expiries.remove(&(before, id));
        }
        self.expiries.extend(expiry.map(|time| (time, id)));

        if expiry.is_some_and(|time| time <= self.now) {
            let is_finished = expiry == deadline;
            self.give_up(id, if is_finished { GroupPhase::Finished } else { GroupPhase::Idle });
        } else if group.phase() == GroupPhase::Idle && has_members {
            group.without_tenure = GroupPhase::Pending;
            self.review_group(id);
        } else {
            let may_end = has_members || idle_at.is_some();
            let otherwise = if may_end { Ending::Unknown } else { Ending::Never };
            self.set_ending(id, deadline.map_or(otherwise, Ending::At));
        }
    }

    pub(super) fn set_ending(&mut self, id: GroupId, ending: Ending) {
        let Some(group) = self.groups.get_mut(&id) else { return };
        let Some(tenure) = group.tenure else { return };
        let hold = Hold {
            node: None,
            room: Resources::one_group().into(),
            queue: Some(tenure.queue),
            ending,
            profiles: Box::default(),
        };
        if self.ledger.hold(Holder::Tenure(id)) != Some(&hold) {
            self.ledger.take(Holder::Tenure(id), hold);
        }
        if std::mem::replace(&mut group.ending, ending) != ending {
            for bundle in group.bundles.keys().copied().collect_vec() {
                self.change_bundle(id, bundle, |_| {});
            }
        }
    }
}
