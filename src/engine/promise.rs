//! What an earmark comes to: the room that would let its work start soonest, and when that is.

use std::cell::Cell;
use std::cmp::Reverse;
use std::iter::{once, once_with};

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::book::{Account, Book};
use super::demand::{Demand, Lot, Placement};
use super::earmarks::Earmark;
use super::ledger::Holder;
use super::nodes::NodeId;
use super::peers::Guests;
use super::resources::Amount;
use super::trial::{Horizon, Trial};
use super::waiting::Work;
use super::{Ending, Engine, Resources, Time};

const SHORTLIST: usize = 8;
const STEPS_PER_NODE_RATED: u64 = 5;

#[derive(Clone)]
pub struct Promise {
    /// On nodes and of quota.
    pub needs: Book,
    pub outlook: Outlook,
    /// Of the ledger, when the outlook was worked out.
    version: u64,
}

/// When some room will be free. Lower is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Outlook {
    /// It depends on work whose end is not known.
    is_open_ended: bool,
    /// The start or, if it is open-ended, the earliest that it could be. Zero for any moment now.
    pub until: Time,
    /// If it is open-ended, how much is still missing.
    shortfall: Amount,
}

impl Outlook {
    pub fn start(self) -> Option<Time> {
        (!self.is_open_ended && self.until > Time::default()).then_some(self.until)
    }
}

impl Engine {
    /// Works out every promised start, for those who are about to publish them.
    pub fn renew_promises(&mut self) {
        for work in self.earmarks.by_work.keys().copied().collect_vec() {
            self.renew_promise(work);
        }
    }

    /// Keeps the room that the earmark has, unless other room is strictly better: an earmark that
    /// wandered would never see its room come free. Returns false if the work has lost its hope.
    pub(super) fn renew_promise(&mut self, work: Work) -> bool {
        let Some(earmark) = self.earmarks.by_work.get(&work) else { return false };
        if earmark.promise.as_ref().is_some_and(|old| old.version == self.ledger.version) {
            return true;
        }
        let (trial, mut spent) = (self.trial_for(&earmark.demand, Horizon::Now), 0);
        let old = earmark.promise.as_ref().map(|old| &old.needs);
        let old = old.filter(|needs| self.may_use_nodes(&earmark.demand, needs));
        let kept = old.and_then(|needs| self.promise_of(needs.clone(), &trial));
        let is_worth_a_search = kept.is_none() || self.pace.allows(self.now);
        let new = is_worth_a_search.then(|| self.best_promise(earmark, trial, &mut spent));
        self.spend_on_search(spent);
        match kept.into_iter().chain(new.flatten()).min_by_key(|promise| promise.outlook) {
            Some(promise) => self.set_promise(work, promise),
            None => {
                self.give_up_earmark(work);
                self.waiting.remember(work, |memo| memo.is_hopeless = true);
            }
        }
        self.earmarks.by_work.contains_key(&work)
    }

    /// Finds these earmarks other room that is no later, so that work may start where it would.
    /// Returns whether all that needed to could move.
    pub(super) fn move_earmarks(
        &mut self,
        work: Work,
        demand: &Demand,
        placement: &Placement,
        holders: &[Work],
    ) -> bool {
        let (taken, mut spent) = (self.needs_of(demand, placement), 0);
        let is_in_the_way = |holder: &&Work| !self.trial_of_start(work, &[**holder]).covers(&taken);
        let moved = holders.iter().filter(is_in_the_way).map(|&holder| {
            let promise = self.promise_beside(&taken, holder, &mut spent);
            promise.map(|promise| (holder, promise)).ok_or(holder)
        });
        let moved: Result<Vec<_>, Work> = moved.collect();
        self.spend_on_search(spent);
        match moved {
            Ok(moved) => {
                moved.into_iter().for_each(|(holder, promise)| self.set_promise(holder, promise));
                true
            }
            Err(stuck) => {
                let version = Some(self.ledger.version);
                self.earmarks.by_work.entry(stuck).and_modify(|own| own.stuck_at = version);
                false
            }
        }
    }

    /// One that is no later than the present one.
    fn promise_beside(&self, taken: &Book, holder: Work, spent: &mut u64) -> Option<Promise> {
        let earmark = self.earmarks.by_work.get(&holder).filter(|own| self.could_move(own))?;
        let mut trial = self.trial_for(&earmark.demand, Horizon::Now);
        trial.taken = taken.clone();
        let promise = self.best_promise(earmark, trial, spent)?;
        (promise.outlook <= earmark.promise.as_ref()?.outlook).then_some(promise)
    }

    pub(super) fn could_move(&self, earmark: &Earmark) -> bool {
        earmark.has_nodes() && self.ledger.nodes().count() > 1 && self.pace.allows(self.now)
    }

    /// Whether all the room that its earmark keeps is free.
    pub(super) fn is_promise_due(&self, work: Work) -> bool {
        let earmark = self.earmarks.by_work.get(&work).filter(|earmark| earmark.has_nodes());
        let promise = earmark.and_then(|earmark| earmark.promise.as_ref());
        promise.is_some_and(|promise| self.trial(Horizon::Now).covers(&promise.needs))
    }

    pub(super) fn fits_eventually(&mut self, demand: &Demand) -> bool {
        let mut spent = 0;
        let placement = self.trial_for(demand, Horizon::Eventually).try_placing(demand, &mut spent);
        self.spent += spent;
        placement.is_some()
    }

    fn set_promise(&mut self, work: Work, new: Promise) {
        let Some(earmark) = self.earmarks.by_work.get_mut(&work) else { return };
        let old = earmark.promise.as_ref();
        if old.is_some_and(|old| old.outlook.until < new.outlook.until || old.needs != new.needs) {
            self.chores.old_fences.extend(earmark.fenced_accounts());
        }
        if old.map(|old| old.outlook.start()) != Some(new.outlook.start()) {
            self.tallies.changed.insert(earmark.demand.queue);
        }
        earmark.promise = Some(new);
    }

    /// Work does not wait for its own group to end.
    fn trial_for(&self, demand: &Demand, horizon: Horizon) -> Trial<'_> {
        let own = demand.group.into_iter().flat_map(|group| self.holders_of(group));
        let own = own.filter_map(|holder| self.ledger.hold(holder));
        let mut trial = self.trial(horizon);
        trial.kept = self.ledger.book_of(own.filter(|hold| hold.ending == Ending::Unknown));
        trial
    }

    fn may_use_nodes(&self, demand: &Demand, needs: &Book) -> bool {
        let (trial, nobody) = (self.trial(Horizon::Eventually), Guests::default());
        let judges = trial.judges_of(demand, &nobody);
        needs.nodes().all(|node| trial.lots_for(node, demand, &judges).next().is_some())
    }

    fn best_promise(&self, earmark: &Earmark, trial: Trial, spent: &mut u64) -> Option<Promise> {
        let Earmark { demand, queues, .. } = earmark;
        let mut needs = Book::default();
        if earmark.has_nodes() {
            let timed = self.ledger.timed_holders().map(|holder| vec![holder]);
            let (_, placement) = (trial.clone().clear_for(demand, timed, spent))
                .or_else(|| self.nearest_to_free(demand, trial.clone(), spent))?;
            for spot in placement {
                needs
                    .add([Account::Node(spot.node)], &demand.lots[spot.lot].size.times(spot.count));
            }
        }
        for quota in queues.iter().map(|&queue| demand.quota_in(queue)) {
            quota.iter().for_each(|(account, amounts)| needs.add([account], amounts));
        }
        self.promise_of(needs, &trial)
    }

    /// Where ends are not known, it waits for the nodes that have the least still to come free.
    fn nearest_to_free(
        &self,
        demand: &Demand,
        mut trial: Trial,
        spent: &mut u64,
    ) -> Option<(usize, Placement)> {
        let nodes = self.ledger.nodes();
        let present = trial.clone();
        let distance = |node: NodeId| {
            let (room, capacity) = (present.room_on(node), present.capacity(Account::Node(node)));
            let lots = demand.lots.iter().filter(|lot| lot.allows(node, nodes));
            let lacking =
                lots.map(|lot| lot.size.beyond(&room).dominant_share_of(capacity)).min()?;
            Some((lacking, Reverse(room.bulk()), node))
        };
        let rated = Cell::new(0);
        let in_order = |candidates: Vec<NodeId>| {
            rated.set(rated.get() + candidates.len() as u64);
            candidates.into_iter().filter_map(distance).sorted_unstable().map(|(.., node)| node)
        };
        let all = once_with(|| {
            let partitions =
                demand.charges().into_keys().filter_map(|p| nodes.partitions().get(&p));
            partitions.flat_map(|partition| &partition.nodes).copied().collect()
        });
        let shortlist = demand.lots.iter().flat_map(|lot| self.nearly_free_for(lot)).unique();
        let nearest = once(shortlist.collect()).chain(all).flat_map(in_order).unique();

        let own: FxHashSet<_> =
            demand.group.into_iter().flat_map(|id| self.holders_of(id)).collect();
        let will_end = |holder: &Holder| {
            !own.contains(holder)
                && self.ledger.hold(*holder).is_some_and(|h| h.ending < Ending::Never)
        };
        let drained = nearest.map(|node| self.ledger.holders_on(node).filter(will_end).collect());
        trial.quota = Horizon::Eventually;
        let cleared = trial.clear_for(demand, drained, spent);
        *spent += STEPS_PER_NODE_RATED * rated.get();
        cleared
    }

    /// A few more nodes than the lot needs, of those that lack the least part of an average node.
    /// None in a small partition, where it is as quick to rate them all.
    fn nearly_free_for<'a>(&'a self, lot: &'a Lot) -> impl Iterator<Item = NodeId> {
        let (nodes, wanted) = (self.ledger.nodes(), SHORTLIST + 2 * lot.indexes.len());
        let partition = lot.partition.and_then(|name| Some((name, nodes.partitions().get(&name)?)));
        let large = partition.filter(|(_, own)| own.nodes.len() > 2 * wanted);
        let rings = large.into_iter().cartesian_product([64, 32, 16, 8, 4, 2, 1]);
        let near = rings.flat_map(move |((name, partition), parts)| {
            let parts = parts * partition.nodes.len() as Amount;
            let slack = partition.capacity.iter().map(|(name, all)| (name, all / parts));
            nodes.roomier_than(name, lot.size.beyond(&slack.collect()).bulk()).rev()
        });
        near.filter(move |&node| lot.allows(node, nodes)).unique().take(wanted)
    }

    /// None if that room will never be free.
    fn promise_of(&self, needs: Book, trial: &Trial) -> Option<Promise> {
        let lacking = needs.iter().map(|(account, asked)| (account, trial.lacks(account, asked)));
        let lacking = lacking.filter(|(_, lacking)| !lacking.is_empty()).collect_vec();
        let latest = |time_of: &dyn Fn(Account, &Resources) -> Option<Time>| {
            let mut times = lacking.iter().map(|(account, lacking)| time_of(*account, lacking));
            times.try_fold(Time::default(), |latest, time| Some(latest.max(time?)))
        };
        let known = latest(&|account, lacking| self.time_to_free(account, lacking.clone()));
        let outlook = match known {
            Some(until) => Outlook { is_open_ended: false, until, shortfall: 0 },
            None => {
                let until = latest(&|account, lacking| {
                    let open_ended = self.ledger.books().open_ended(account);
                    self.time_to_free(
                        account,
                        lacking.beyond(&open_ended.beyond(trial.kept.get(account))),
                    )
                })?;
                let shares = lacking
                    .iter()
                    .map(|(a, lacking)| lacking.dominant_share_of(trial.capacity(*a)));
                Outlook { is_open_ended: true, until, shortfall: shares.sum() }
            }
        };
        Some(Promise { needs, outlook, version: self.ledger.version })
    }

    /// When holds whose end is known will have given this much back.
    fn time_to_free(&self, account: Account, mut lacking: Resources) -> Option<Time> {
        let mut holds = self.ledger.ending_in(account, Ending::Unknown);
        let mut time = Time::default();
        while !lacking.is_empty() {
            let hold = holds.next()?;
            lacking = lacking.beyond(&hold.room);
            if let Ending::At(end) = hold.ending {
                time = end;
            }
        }
        Some(time)
    }
}
