//! What has come free, for sleeping work to hear of. Queues hear of it one at a time, in their
//! order, so most of them never need to: by then it has been taken.

use std::collections::BTreeSet;
use std::mem::take;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::book::Account;
use super::digest::Digest;
use super::ledger::Freed;
use super::nodes::NodeId;
use super::trial::{Horizon, Trial};
use super::waiting::{MOST_NODES_IN_SCOPE, Scope};
use super::{Engine, Name, Venue};

/// Rises with each item of news.
pub type Serial = u64;

#[derive(Clone, Default)]
pub struct News {
    pub latest: Serial,
    /// The nodes where room has come free, the latest last.
    rooms: Vec<(Serial, NodeId)>,
    /// When an earmark last came free.
    election: Serial,
    /// Some work may not have been told of room, because that lies behind a fence.
    pub has_withheld: bool,
}

impl News {
    pub fn is_empty(&self) -> bool {
        self.rooms.is_empty() && self.election == 0
    }

    /// For when every queue has heard it all.
    pub fn clear(&mut self) {
        (self.rooms, self.election) = Default::default();
    }

    fn announce_rooms(&mut self, nodes: impl IntoIterator<Item = NodeId>) {
        for node in nodes {
            self.latest += 1;
            self.rooms.push((self.latest, node));
        }
    }

    /// None if they are too many to look at one by one.
    fn rooms_since(&self, heard: Serial) -> Option<impl Iterator<Item = NodeId>> {
        let rooms = &self.rooms[self.rooms.partition_point(|room| room.0 <= heard)..];
        (rooms.len() <= MOST_NODES_IN_SCOPE).then(|| rooms.iter().map(|room| room.1))
    }

    pub fn scope_since(&self, heard: Serial) -> Scope {
        let Some(rooms) = self.rooms_since(heard) else { return Scope::ManyNodes };
        let mut nodes = SmallVec::new();
        for node in rooms {
            if !nodes.contains(&node) {
                nodes.push(node);
            }
        }
        Scope::Nodes(nodes)
    }
}

impl Engine {
    /// Wakes the work that a change is known to concern, and makes news of the rest.
    pub(super) fn wake_sleepers(&mut self) {
        self.open_old_fences();
        let freed = take(&mut self.ledger.freed);
        if !freed.is_empty() {
            self.settle_strays_for(&freed);
            self.waiting.wake_stirred(&freed.stir);
            self.wake_for_quota(&freed);
            self.news.announce_rooms(freed.nodes.iter().copied());
            self.reseat_for(&freed);
        }
        if !(freed.nodes.is_empty() && freed.queues.is_empty()) {
            let with_rights = self.queues_with_rights();
            self.call_preemptors_in(&with_rights);
            self.wake_the_risen_in(&with_rights);
        }
        let vacant = take(&mut self.chores.vacant_venues);
        if (freed.lasting && self.waiting.renew_hope()) || !vacant.is_empty() {
            self.call_election(&vacant);
        }
    }

    /// What a fence kept back counts as freed when it moves. While little is fenced, all of that also
    /// looks everywhere, and so learns whether it still is.
    fn open_old_fences(&mut self) {
        let old_fences = take(&mut self.chores.old_fences);
        if !old_fences.is_empty() && !self.is_crowded_at_fences() {
            self.waiting.wake_fenced();
        }
        for account in old_fences {
            match account {
                Account::Node(node) => self.ledger.freed.nodes.insert(node),
                Account::Queue(queue, _) => self.ledger.freed.queues.insert(queue),
            };
        }
        self.news.has_withheld &= !self.earmarks.by_work.is_empty();
    }

    fn wake_for_quota(&mut self, freed: &Freed) {
        for queue in self.queues_limited_by(freed.queues.iter().copied()) {
            self.waiting.wake_in(queue, |own| own.memo.wants_quota.then_some(Scope::Everywhere));
        }
    }

    /// Gives all that may hope for an earmark a turn, in order of age.
    fn call_election(&mut self, vacant: &BTreeSet<Venue>) {
        self.waiting.end_deferrals();
        for queue in self.queues_limited_by(vacant.iter().filter_map(|venue| venue.queue())) {
            self.waiting.call_candidates(queue);
        }
        self.news.latest += 1;
        self.news.election = self.news.latest;
    }

    /// Those with waiting work that is subject to a limit of one of these.
    fn queues_limited_by(&self, queues: impl Iterator<Item = Name>) -> Vec<Name> {
        let limited: FxHashSet<_> = queues.filter(|&q| self.queues.get(q).is_limited()).collect();
        if limited.is_empty() {
            return Vec::new();
        }
        let is_under =
            |queue: &Name| self.queues.lineage(*queue).iter().any(|q| limited.contains(q));
        self.waiting.queues().filter(is_under).collect()
    }

    pub(super) fn has_too_much_news(&self) -> bool {
        self.news.rooms_since(0).is_none()
    }

    /// Forgets room that none of this work fits, until little is left or much is found to matter.
    pub(super) fn drop_old_news(&mut self, all: &Digest) {
        let (nodes, mut open) = (self.ledger.nodes(), SmallVec::<[_; 64]>::new());
        while open.len() <= MOST_NODES_IN_SCOPE
            && let Some(room) = self.news.rooms.pop()
        {
            if nodes.get(room.1).is_some_and(|node| all.may_fit(node)) {
                open.push(room);
            }
        }
        self.news.rooms.extend(open.into_iter().rev());
    }

    /// Whether this work may have a use for anything that it has not heard of.
    pub(super) fn has_news_for(&self, digest: &Digest, heard: Serial) -> bool {
        let may_fit = |id| self.ledger.nodes().get(id).is_some_and(|node| digest.may_fit(node));
        self.news.rooms_since(heard).is_none_or(|mut rooms| rooms.any(may_fit))
            || self.has_election_for(digest, heard)
    }

    /// The same, by a closer look.
    pub(super) fn is_worth_telling(&self, digest: &Digest, heard: Serial) -> bool {
        digest.could_use(&self.news.scope_since(heard), &self.trial(Horizon::Now))
            || self.has_election_for(digest, heard)
    }

    pub(super) fn has_election_for(&self, digest: &Digest, heard: Serial) -> bool {
        heard < self.news.election
            && digest.partitions().any(|name| self.earmarks.is_open(Venue::Partition(name)))
    }

    /// Where the room is that has come free since then. None for anywhere.
    pub(super) fn partitions_in_news(&self, heard: Serial) -> Option<impl Iterator<Item = Name>> {
        let rooms = self.news.rooms_since(heard)?;
        Some(rooms.filter_map(|node| self.ledger.nodes().get(node)?.partition()))
    }

    /// Wakes those of a queue's own work that have a use for the news.
    pub(super) fn tell(&mut self, queue: Name, heard: Serial) {
        let scope = self.news.scope_since(heard);
        if !scope.is_empty() {
            let trial = Trial::new(&self.ledger, &self.queues, &self.storage, Horizon::Now);
            self.waiting.wake_in(queue, |own| own.usable(&scope, &trial));
        }
        if heard < self.news.election {
            self.waiting.call_candidates(queue);
        }
    }
}
