//! Who has the earmarks. Each partition has one, for the first waiting work that could ever fit it,
//! and so has each queue's limit.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::replace;

use itertools::Itertools;

use super::book::Account;
use super::demand::Demand;
use super::digest::Digest;
use super::lines::LineId;
use super::promise::Promise;
use super::trial::{Fence, Horizon};
use super::waiting::{Entry, Turn, Urgency, Work};
use super::{Ending, Engine, Name, Text, Time};

/// What can be earmarked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Venue {
    Partition(Name),
    /// The limits of this queue.
    Quota(Name),
}

#[derive(Clone)]
pub struct Earmark {
    /// As the work made it.
    asked: Demand,
    /// Confined to partitions.
    pub demand: Demand,
    venues: BTreeSet<Venue>,
    /// The queues whose quota it needs kept.
    pub queues: Vec<Name>,
    serial: u64,
    /// Worked out when it is first needed.
    pub promise: Option<Promise>,
    /// The ledger's version when it last could not move out of other work's way.
    pub stuck_at: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Earmarks {
    pub by_work: BTreeMap<Work, Earmark>,
    holders: BTreeMap<Venue, Work>,
    granted: u64,
    /// The ledger's version when sleepers were last compared with the holders.
    challenged_at: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EarmarkReport {
    pub venue: Venue,
    pub uid: Text,
    pub is_group: bool,
    pub start: Option<Time>,
}

impl Venue {
    pub(super) fn queue(self) -> Option<Name> {
        if let Self::Quota(queue) = self { Some(queue) } else { None }
    }
}

impl Earmarks {
    pub fn holder_of(&self, venue: Venue) -> Option<Work> {
        self.holders.get(&venue).copied()
    }

    pub fn is_open(&self, venue: Venue) -> bool {
        self.holder_of(venue).is_none()
    }
}

impl Earmark {
    pub fn has_nodes(&self) -> bool {
        matches!(self.venues.first(), Some(Venue::Partition(_)))
    }

    pub fn fenced_accounts(&self) -> impl Iterator<Item = Account> {
        self.promise.iter().flat_map(|promise| promise.needs.iter()).map(|(account, _)| account)
    }

    fn fence(&self, ending: Ending, binds_quota: bool) -> Option<Fence<'_>> {
        let Promise { needs, outlook, .. } = self.promise.as_ref()?;
        (ending > Ending::At(outlook.until)).then_some(Fence {
            needs,
            until: outlook.until,
            binds_quota,
        })
    }

    /// Where two need the same quota, the lower has it first, so they never wait for each other.
    fn seniority(&self) -> (bool, u64) {
        (!self.has_nodes(), self.serial)
    }
}

impl Engine {
    /// A quick test of whether [`Self::seek_earmark`] could get it one that nobody has.
    pub(super) fn sees_open_earmark(&self, Entry { ticket, memo, .. }: &Entry) -> bool {
        let is_open = |venue| self.earmarks.is_open(venue);
        let mut partitions = self.ledger.nodes().partitions().keys();
        !memo.is_hopeless
            && ((partitions.any(|&name| is_open(Venue::Partition(name)))
                && self.partitions_for(ticket).map(Venue::Partition).any(is_open))
                || self.queues.limiting(ticket.queue).map(Venue::Quota).any(is_open))
    }

    /// Work may come within its guarantee while it sleeps. It looks once for each state of the
    /// ledger, since in a tree of queues outranking can go round in a circle.
    pub(super) fn wake_the_risen_in(&mut self, queues: &[Name]) {
        if replace(&mut self.earmarks.challenged_at, self.ledger.version) == self.ledger.version {
            return;
        }
        let entries = queues.iter().flat_map(|&queue| self.waiting.entries_in(queue));
        let risen = entries.filter(|(_, entry)| self.has_risen_above_an_earmark(entry));
        for work in risen.map(|(work, _)| work).collect_vec() {
            self.waiting.wake(work);
        }
    }

    /// What may preempt, or wants quota, gets a turn anyway.
    fn has_risen_above_an_earmark(&self, Entry { ticket, memo, .. }: &Entry) -> bool {
        let is_outranked = |venue| {
            let holder = self.earmarks.holder_of(venue).and_then(|own| self.waiting.ticket(own));
            holder.is_some_and(|holder| self.outranks(ticket, holder))
        };
        !(ticket.may_preempt || memo.wants_quota || memo.is_hopeless)
            && ticket.rank.turn != Turn::Earmarked
            && self.partitions_for(ticket).map(Venue::Partition).any(is_outranked)
    }

    /// For work that could not start.
    pub(super) fn seek_earmark(&mut self, work: Work, demand: &Demand) {
        match self.earmarks.by_work.get(&work) {
            Some(earmark) if earmark.asked != *demand => self.give_up_earmark(work),
            Some(earmark) if earmark.has_nodes() => return,
            _ => {}
        }
        let is_hopeless = self.waiting.get(work).is_none_or(|entry| entry.memo.is_hopeless);
        if is_hopeless || self.is_fully_claimed(work) {
            return;
        }
        let ways =
            self.confinements(demand).into_iter().map(|way| (self.venues_for(work, &way), way));
        let ways = ways.sorted_by_key(|(venues, _)| matches!(venues[..], [Venue::Quota(_)]));
        let mut is_hopeless = true;
        for (venues, way) in ways.collect_vec() {
            if !venues.iter().all(|&venue| self.may_take(work, venue)) {
                is_hopeless = false;
            } else if self.fits_eventually(&way) {
                return self.grant(work, demand, way, venues);
            }
        }
        self.waiting.remember(work, |memo| memo.is_hopeless = is_hopeless);
    }

    /// The nearest limit that blocks it, or else its partitions.
    fn venues_for(&mut self, work: Work, demand: &Demand) -> Vec<Venue> {
        let limiting = self.queues.limiting(demand.queue).collect_vec();
        let mut earmarks =
            if limiting.is_empty() { Vec::new() } else { self.earmarks_in_the_way(work) };
        earmarks.retain(|&earmark| !self.may_pass(work, earmark));
        let mut trial = self.trial(Horizon::Now);
        trial.fences = self.fences(work, &earmarks, Ending::Never);
        match limiting.into_iter().find(|&queue| !trial.covers(&demand.quota_in(queue))) {
            Some(queue) => vec![Venue::Quota(queue)],
            None => demand.charges().into_keys().map(Venue::Partition).collect(),
        }
    }

    pub(super) fn may_take(&self, work: Work, venue: Venue) -> bool {
        let Some(holder) = self.earmarks.holder_of(venue) else { return true };
        // Fenced work wakes whenever an earmark changes hands, so it could start a circle.
        let both = self.waiting.get(work).zip(self.waiting.ticket(holder));
        both.is_some_and(|(own, other)| !own.memo.is_fenced && self.outranks(&own.ticket, other))
    }

    pub(super) fn grant(&mut self, work: Work, asked: &Demand, demand: Demand, venues: Vec<Venue>) {
        for venue in &venues {
            if let Some(displaced) = self.earmarks.holder_of(*venue) {
                self.remove_earmark(displaced);
            }
            self.earmarks.holders.insert(*venue, work);
        }
        self.earmarks.granted += 1;
        let (asked, serial, queue) = (asked.clone(), self.earmarks.granted, demand.queue);
        let mut earmark = Earmark {
            asked,
            demand,
            venues: venues.into_iter().collect(),
            queues: Vec::new(),
            serial,
            promise: None,
            stuck_at: None,
        };
        if let Some(earlier) = self.earmarks.by_work.remove(&work) {
            earmark.serial = if earmark.has_nodes() { serial } else { earlier.serial };
            earmark.venues.extend(earlier.venues);
        }
        let is_needed =
            |q: &Name| earmark.has_nodes() || earmark.venues.contains(&Venue::Quota(*q));
        earmark.queues = self.queues.limiting(queue).filter(is_needed).collect();
        self.earmarks.by_work.insert(work, earmark);
        self.waiting.rerank(work, |rank| rank.turn = Turn::Earmarked);
        self.tallies.changed.insert(queue);
    }

    pub(super) fn give_up_earmark(&mut self, work: Work) {
        let venues = self.remove_earmark(work);
        self.chores.vacant_venues.extend(venues);
    }

    /// Returns the venues that it had.
    fn remove_earmark(&mut self, work: Work) -> BTreeSet<Venue> {
        let Some(earmark) = self.earmarks.by_work.remove(&work) else { return BTreeSet::new() };
        self.earmarks.holders.retain(|_, holder| *holder != work);
        self.waiting.rerank(work, |rank| rank.turn = Turn::ByAge);
        self.tallies.changed.insert(earmark.demand.queue);
        self.chores.old_fences.extend(earmark.fenced_accounts());
        earmark.venues
    }

    /// After a change to the queues, an earmark stays with its work unless that may no longer use it.
    pub(super) fn review_earmarks(&mut self) {
        for work in self.earmarks.by_work.keys().copied().collect_vec() {
            let earmark = &self.earmarks.by_work[&work];
            let limiting = self.queues.limiting(earmark.demand.queue).collect_vec();
            let is_valid = self.confinements(&earmark.asked).contains(&earmark.demand)
                && earmark.venues.iter().all(|venue| match venue {
                    Venue::Quota(queue) => limiting.contains(queue),
                    Venue::Partition(_) => true,
                });
            match self.earmarks.by_work.get_mut(&work) {
                Some(earmark) if is_valid && earmark.has_nodes() => {
                    (earmark.queues, earmark.promise) = (limiting, None);
                }
                Some(earmark) if is_valid => earmark.promise = None,
                _ => self.give_up_earmark(work),
            }
        }
    }

    /// The holders of other earmarks, on room or quota that this work might take.
    pub(super) fn earmarks_near(&self, work: Work) -> impl Iterator<Item = Work> {
        let ticket = self.waiting.ticket(work).filter(|_| !self.earmarks.by_work.is_empty());
        ticket.into_iter().flat_map(move |ticket| {
            let lineage = self.queues.lineage(ticket.queue);
            let partitions = self.partitions_for(ticket).map(Venue::Partition).collect_vec();
            let near = self.earmarks.by_work.iter().filter(move |(holder, earmark)| {
                **holder != work
                    && (partitions.iter().any(|venue| earmark.venues.contains(venue))
                        || earmark.queues.iter().any(|queue| lineage.contains(queue)))
            });
            near.map(|(holder, _)| *holder)
        })
    }

    /// The same, with their promises brought up to date.
    pub(super) fn earmarks_in_the_way(&mut self, work: Work) -> Vec<Work> {
        let mut earmarks = self.earmarks_near(work).collect_vec();
        earmarks.retain(|&holder| self.renew_promise(holder));
        earmarks
    }

    /// An earmark never blocks what running work needs in order to end.
    pub(super) fn may_pass(&self, work: Work, holder: Work) -> bool {
        let both = self.waiting.ticket(work).zip(self.waiting.ticket(holder));
        matches!(work, Work::Line(LineId::Members { .. }))
            || both.is_none_or(|(own, other)| {
                own.rank.urgency == Urgency::Repair
                    || (self.jobs.is_awaited(own) && !self.jobs.is_awaited(other))
                    || self.outranks(own, other)
            })
    }

    /// Those of these earmarks that work with this ending would not be gone in time for.
    pub(super) fn fences(&self, work: Work, holders: &[Work], ending: Ending) -> Vec<Fence<'_>> {
        let own = self.earmarks.by_work.get(&work).map(Earmark::seniority);
        let earmarks = holders.iter().filter_map(|holder| self.earmarks.by_work.get(holder));
        let binds_quota = |earmark: &Earmark| own.is_none_or(|own| earmark.seniority() < own);
        earmarks.filter_map(|earmark| earmark.fence(ending, binds_quota(earmark))).collect()
    }

    /// The fences on nodes that no work of this queue outranks, for work whose end is not known.
    pub(super) fn fences_against(&self, queue: Name, digest: &Digest) -> Vec<Fence<'_>> {
        let on_nodes =
            self.earmarks.holders.iter().take_while(|(venue, _)| venue.queue().is_none());
        let fences = on_nodes.map(|(_, holder)| holder).unique().filter_map(|holder| {
            let (ticket, tree) = (self.waiting.ticket(*holder)?, self.queues.tree());
            let own = self.best_precedence(*tree.branch(queue, ticket.queue).last()?, digest);
            let theirs = self.precedence(*tree.branch(ticket.queue, queue).last()?, ticket);
            self.earmarks.by_work[holder].fence(Ending::Unknown, false).filter(|_| theirs <= own)
        });
        fences.collect()
    }

    /// For a pod that has no place in the order.
    pub(super) fn fences_of_all(&self, ending: Ending) -> Vec<Fence<'_>> {
        self.earmarks.by_work.values().filter_map(|earmark| earmark.fence(ending, false)).collect()
    }

    /// Known only for an earmark on nodes that shares no quota with an earlier one, and whose work
    /// needs nothing but room.
    pub(super) fn promised_start(&self, work: Work) -> Option<Time> {
        let own = self.earmarks.by_work.get(&work).filter(|earmark| earmark.has_nodes())?;
        let is_behind_another = self.earmarks.by_work.values().any(|other| {
            other.seniority() < own.seniority()
                && other.queues.iter().any(|q| own.queues.contains(q))
        });
        own.promise
            .as_ref()?
            .outlook
            .start()
            .filter(|_| !is_behind_another && !own.demand.is_constrained())
    }

    pub(super) fn earmarks_of(&self, queue: Name) -> Vec<EarmarkReport> {
        let reports = self.earmarks.holders.iter().filter_map(|(&venue, &work)| {
            self.waiting.ticket(work).filter(|ticket| ticket.queue == queue)?;
            let (uid, is_group) = match work {
                Work::Line(line) => (self.pods[&self.first_pod_of(line)?].facts.uid.clone(), false),
                Work::Group(group) => (self.groups.get(&group)?.facts.uid.clone(), true),
            };
            Some(EarmarkReport { venue, uid, is_group, start: self.promised_start(work) })
        });
        reports.collect()
    }
}
