//! Grants and ends earmarks, and keeps their promises up to date. It reads the cluster and never changes it.

use itertools::Itertools;

use super::earmarks::{Earmark, EarmarkGrant, Earmarks};
use super::promise::{Promise, Wanted, snapshot_for_promise};
use super::rules::Backfill;
use crate::engine::budget::SearchBudget;
use crate::engine::cluster::{Account, Book, Cluster};
use crate::engine::model::{EarmarkScope, Ending, Fingerprint, Tier, Workload};
use crate::engine::pending::{PendingQueue, Wake, is_crowded_behind_earmarks};
use crate::engine::placement::{Horizon, PlacementRequest, Snapshot, StartOptions};

pub struct Earmarking<'a> {
    cluster: &'a Cluster,
    pending: &'a mut PendingQueue,
    earmarks: &'a mut Earmarks,
    budget: &'a mut SearchBudget,
}

impl<'a> Earmarking<'a> {
    pub fn new(
        cluster: &'a Cluster,
        pending: &'a mut PendingQueue,
        earmarks: &'a mut Earmarks,
        budget: &'a mut SearchBudget,
    ) -> Self {
        Self { cluster, pending, earmarks, budget }
    }

    fn rules(&self) -> Backfill<'_> {
        Backfill::new(self.cluster, self.pending.workloads(), self.earmarks, self.budget)
    }

    /// The earmark that a workload which could not start may have, unless it has one on nodes already.
    pub fn seek(&mut self, workload: Workload, asked: &PlacementRequest) -> Option<EarmarkGrant> {
        match self.earmarks.get(workload) {
            Some(earmark) if !earmark.asked().needs_the_same_as(asked) => self.give_up(workload),
            Some(earmark) if earmark.has_nodes() => return None,
            _ => {}
        }
        if self.pending.workloads().get(workload)?.last_attempt().is_hopeless
            || self.cluster.is_fully_nominated(workload)
        {
            return None;
        }
        let (mut is_hopeless, mut is_hopeless_somewhere) = (true, false);
        for is_split in [false, true] {
            let ways = self
                .ways(asked, is_split)
                .into_iter()
                .map(|way| (self.scopes_for(workload, &way), way));
            let ways =
                ways.sorted_by_key(|(scopes, _)| matches!(scopes[..], [EarmarkScope::Quota(_)]));
            for (scopes, request) in ways.collect_vec() {
                if !scopes.iter().all(|scope| self.rules().may_take(workload, scope)) {
                    is_hopeless = false;
                } else if self.fits_eventually(&request)
                    && !(is_on_nodes(&scopes) && self.is_shut_out(&request))
                {
                    return Some(EarmarkGrant { asked: asked.clone(), request, scopes });
                } else {
                    is_hopeless_somewhere = true;
                }
            }
        }
        self.pending.record(workload, |last| last.is_hopeless_somewhere |= is_hopeless_somewhere);
        self.record_hope(workload, asked, is_hopeless);
        None
    }

    /// Checks whether a workload that has been woken with new hope has any. Only then may it go first among its
    /// user's work, which would lose its earmarks to it.
    pub fn confirm_hope(&mut self, workload: Workload) {
        let Some(entry) = self.pending.workloads().get(workload) else { return };
        let (info, last) = (entry.info(), entry.last_attempt());
        let has_user_limits = || self.cluster.queues().user_limits(&info.queue).next().is_some();
        let is_unconfirmed = last.was_hopeless && !last.is_hopeless && has_user_limits();
        let options =
            is_unconfirmed.then(|| StartOptions::whatever_the_user(self.cluster, workload, info));
        let Some(options) = options.flatten() else { return };
        let has_hope = [false, true].into_iter().any(|is_split| {
            let ways = self.ways(options.least(), is_split);
            ways.iter().any(|way| self.fits_eventually(way) && !self.is_shut_out(way))
        });
        self.pending.record(workload, |last| last.was_hopeless = false);
        self.record_hope(workload, options.least(), !has_hope);
    }

    fn record_hope(&mut self, workload: Workload, asked: &PlacementRequest, is_hopeless: bool) {
        let never_fits = is_hopeless && !self.fits_if_empty(asked);
        self.pending.record(workload, |last| {
            (last.is_hopeless, last.never_fits) = (is_hopeless, never_fits)
        });
    }

    /// A request confined to partitions: with its kinds together where they can be, or else split.
    fn ways(&mut self, asked: &PlacementRequest, is_split: bool) -> Vec<PlacementRequest> {
        let mut spent = 0;
        let ways = if is_split {
            asked.across_partitions(self.cluster, &mut spent)
        } else {
            asked.per_partition(self.cluster)
        };
        self.budget.spend(spent);
        ways
    }

    /// The nearest limit that blocks a request, or else its partitions.
    fn scopes_for(&mut self, workload: Workload, request: &PlacementRequest) -> Vec<EarmarkScope> {
        let limiting = self.cluster.queues().limiting(&request.queue).collect_vec();
        let mut holders =
            if limiting.is_empty() { Vec::new() } else { self.renewed_holders_near(workload) };
        holders.retain(|&holder| !self.rules().may_pass(workload, holder));
        let snapshot = Snapshot::now(self.cluster).with_limits(self.rules().limits(
            workload,
            &holders,
            Ending::Never,
        ));
        match limiting.into_iter().find(|queue| !snapshot.covers(&request.quota_in(queue))) {
            Some(queue) => vec![EarmarkScope::Quota(queue.clone())],
            None => request.charges().into_keys().map(EarmarkScope::Partition).collect(),
        }
    }

    fn fits_eventually(&mut self, request: &PlacementRequest) -> bool {
        let mut spent = 0;
        let placement = snapshot_for_promise(self.cluster, request, Horizon::Eventually)
            .try_placing(request, &mut spent);
        self.budget.spend(spent);
        placement.is_some()
    }

    /// Whether maintenance windows will have closed the nodes by the time that they are free. Such an earmark
    /// would end at once, but first displace another.
    fn is_shut_out(&mut self, request: &PlacementRequest) -> bool {
        let (cluster, mut spent) = (self.cluster, 0);
        let wanted = Wanted { request, has_nodes: true, queues: &[] };
        let is_shut_out = cluster.nodes().windows_after(cluster.now()).next().is_some()
            && Promise::best(
                wanted,
                snapshot_for_promise(cluster, request, Horizon::Now),
                &mut spent,
            )
            .is_none();
        self.budget.spend(spent);
        is_shut_out
    }

    /// For a request that does not fit eventually. Only what never ends, or a window, can make a difference.
    fn fits_if_empty(&mut self, request: &PlacementRequest) -> bool {
        let (cluster, mut spent) = (self.cluster, 0);
        let may_differ = !cluster.ledger().books().lasting.is_empty()
            || cluster.nodes().windows_after(cluster.now()).next().is_some();
        let fits = may_differ
            && Snapshot::new(cluster, Horizon::Empty).try_placing(request, &mut spent).is_some();
        self.budget.spend(spent);
        fits
    }

    /// Gives a workload an earmark. The holders that it displaces lose all of theirs, and others that it
    /// outranks come after it.
    pub fn grant(&mut self, workload: Workload, grant: EarmarkGrant) {
        let Some(node_set) = self.rules().node_set_of(workload) else { return };
        let (mut is_by_age, mut is_takeover) = (false, false);
        for scope in &grant.scopes {
            // It ended during this workload's attempt, so no other has had the chance to seek it.
            is_takeover |= self.earmarks.has_just_opened(scope);
            if let Some(displaced) = self.earmarks.holder_of(scope, node_set) {
                is_takeover = true;
                is_by_age |= self.earmarks.yields_to_older(displaced);
                let keeps_nothing_else = self
                    .earmarks
                    .get(displaced)
                    .is_some_and(|own| own.scopes().iter().eq(&grant.scopes));
                self.displace(displaced, !keeps_nothing_else);
            }
        }
        if is_on_nodes(&grant.scopes)
            && !self.rules().has_earmarks_left(workload)
            && let Some(lowest) = self.rules().outranked_in_own_queue(workload)
        {
            self.displace(lowest, true);
        }
        let outranked = self.rules().outranked_by(workload);
        self.earmarks.insert(workload, grant, node_set, self.cluster);
        self.earmarks.send_to_back(&outranked);
        self.pending.rerank(workload, |rank| rank.tier = Tier::Earmarked);
        if is_takeover {
            // These may not have outranked the last holder, as this workload has by its guarantee.
            for senior in self.rules().challengers_beside(workload) {
                self.challenge_once(senior);
            }
        }
        if is_by_age {
            self.earmarks.set_yielding(workload);
        } else {
            self.offer_to_oldest(workload, node_set);
        }
    }

    /// Ends an earmark for another workload's sake. Its holder may outrank one in another partition.
    fn displace(&mut self, holder: Workload, reopens: bool) {
        self.end(holder, reopens);
        self.earmarks.note_loss(holder);
        self.challenge_once(holder);
    }

    fn challenge_once(&mut self, workload: Workload) {
        if self.earmarks.note_challenger(workload) {
            self.pending.wake(self.cluster, Wake::Challenger(workload));
        }
    }

    /// At the end of a round, lets the workloads that have waited through it take a new earmark.
    fn offer_to_oldest(&mut self, holder: Workload, node_set: Fingerprint) {
        let partition = self.earmarks.get(holder).and_then(|own| own.partitions().next().cloned());
        let Some(nodes) = partition.map(|partition| (partition, node_set)) else { return };
        // Finding the oldest takes a look at every workload, so a round is skipped while the budget is spent.
        const STEPS_PER_WORKLOAD: u64 = 10;
        let now = self.cluster.now();
        if self.earmarks.aging().count(&nodes) && self.budget.allows_background_search(now) {
            let created = self
                .pending
                .workloads()
                .info(holder)
                .map(|info| info.rank.age.0)
                .unwrap_or_default();
            let oldest = self.rules().oldest_rivals_of(holder);
            for rival in self.earmarks.aging().begin_round(&nodes, &oldest, created, now) {
                self.earmarks.set_yielding(holder);
                for other in self.rules().holders_in_the_way_of_split(rival) {
                    self.earmarks.set_yielding(other);
                }
                self.pending.wake(self.cluster, Wake::Preemptor(rival));
            }
            let steps = STEPS_PER_WORKLOAD * self.pending.workloads().count() as u64;
            self.budget.spend_in_background(steps, now);
        }
    }

    /// Follows up on changes to the nodes.
    pub fn follow_nodes(&mut self) {
        let (cluster, workloads) = (self.cluster, self.pending.workloads());
        self.earmarks.follow_nodes(cluster.nodes().version().changes, |holder| {
            Some(cluster.node_set_of(holder, workloads.info(holder)?))
        });
    }

    pub fn give_up(&mut self, workload: Workload) {
        self.end(workload, true);
    }

    fn end(&mut self, workload: Workload, reopens: bool) {
        if self.earmarks.remove(workload, reopens) {
            self.pending.rerank(workload, |rank| rank.tier = Tier::ByAge);
        }
    }

    /// After a change to the queues, an earmark stays with its workload unless that may no longer use it.
    pub fn review_after_queues_changed(&mut self) {
        for workload in self.holders() {
            let is_valid = self.earmarks.get(workload).is_some_and(|earmark| {
                let limiting =
                    self.cluster.queues().limiting(&earmark.request().queue).collect_vec();
                earmark.asked().may_be_confined_as(earmark.request(), self.cluster)
                    && earmark
                        .scopes()
                        .iter()
                        .filter_map(EarmarkScope::queue)
                        .all(|own| limiting.contains(&own))
            });
            if is_valid {
                self.earmarks.reset_promise(workload, self.cluster.queues());
            } else {
                self.give_up(workload);
            }
        }
    }

    /// Grants again the earmarks that the last leader published, the oldest workload first.
    pub fn resume(&mut self) {
        let reminders =
            self.earmarks.take_reminders().into_iter().filter_map(|(subject, scopes)| {
                let workload = self.cluster.workload_of(subject)?;
                Some((self.pending.workloads().info(workload)?.rank.age, workload, scopes))
            });
        for (_, workload, scopes) in reminders.sorted() {
            if let Some(grant) = self.grant_as_before(workload, scopes) {
                self.grant(workload, grant);
            }
        }
    }

    fn grant_as_before(
        &mut self,
        workload: Workload,
        mut scopes: Vec<EarmarkScope>,
    ) -> Option<EarmarkGrant> {
        let options =
            StartOptions::of(self.cluster, workload, self.pending.workloads().info(workload)?)?;
        let asked = options.least();
        let limiting = self.cluster.queues().limiting(&asked.queue).collect_vec();
        scopes.retain(|scope| {
            scope.queue().is_none_or(|queue| limiting.contains(&queue))
                && self.rules().may_take(workload, scope)
        });
        let on_nodes =
            scopes.iter().filter(|scope| scope.queue().is_none()).cloned().sorted().collect_vec();
        let way = [false, true].into_iter().find_map(|is_split| {
            self.ways(asked, is_split).into_iter().find(|way| {
                let partitions =
                    way.charges().into_keys().map(EarmarkScope::Partition).collect_vec();
                (on_nodes.is_empty() || partitions == on_nodes) && self.fits_eventually(way)
            })
        });
        match way.filter(|_| !scopes.is_empty()) {
            Some(request) => Some(EarmarkGrant { asked: asked.clone(), request, scopes }),
            None => self.seek(workload, asked),
        }
    }

    /// Brings every promise up to date.
    pub fn renew_promises(&mut self) {
        for workload in self.holders() {
            self.renew_promise(workload);
        }
    }

    /// The holders of the earmarks near a workload, with their promises brought up to date.
    pub fn renewed_holders_near(&mut self, workload: Workload) -> Vec<Workload> {
        let mut holders = self.rules().holders_near(workload).collect_vec();
        holders.sort_by_key(|&holder| self.earmarks.get(holder).map(Earmark::turn));
        holders.retain(|&holder| self.renew_promise(holder));
        holders
    }

    /// Keeps the capacity that the earmark has, unless other capacity is strictly better: an earmark that
    /// wandered would never see its nodes come free. Returns false if the earmark has ended.
    fn renew_promise(&mut self, workload: Workload) -> bool {
        let Some(earmark) = self.earmarks.get(workload) else { return false };
        if earmark.promise().is_some_and(|old| old.is_current(self.cluster)) {
            return true;
        }
        let (now, mut spent) = (self.cluster.now(), 0);
        let alone = snapshot_for_promise(self.cluster, earmark.request(), Horizon::Now);
        let kept_in = |snapshot: &Snapshot| earmark.promise()?.renewed(earmark.request(), snapshot);
        let kept_alone = kept_in(&alone);
        let is_worth_a_search = kept_alone.is_none() || self.budget.allows_background_search(now);
        let mut best_in = |snapshot, kept: Option<Promise>| {
            let new =
                is_worth_a_search.then(|| Promise::best(earmark.wanted(), snapshot, &mut spent));
            kept.into_iter().chain(new.flatten()).min_by_key(Promise::forecast)
        };
        // Only where it cannot fit beside the earlier earmarks does it wait behind them.
        let beside_earlier = Some(self.promised_earlier(earmark))
            .filter(|taken| !taken.is_empty())
            .and_then(|taken| {
                let snapshot = alone.clone().taking(taken);
                best_in(snapshot.clone(), kept_in(&snapshot))
            });
        let promise = beside_earlier.or_else(|| best_in(alone, kept_alone));
        self.budget.spend_in_background(spent, now);
        let Some(promise) = promise else {
            let request = earmark.request().clone();
            self.give_up(workload);
            if self.fits_eventually(&request) {
                // The workload would be granted the same earmark, and again get no promise.
                self.pending.record(workload, |last| last.is_hopeless = true);
            } else {
                // Only these partitions are out of the question.
                self.pending.wake(self.cluster, Wake::Preemptor(workload));
            }
            return false;
        };
        self.earmarks.set_promise(workload, promise);
        true
    }

    /// What the earmarks before this one are promised on nodes and of devices.
    fn promised_earlier(&self, earmark: &Earmark) -> Book {
        let needs = self
            .earmarks
            .earlier_than(earmark)
            .filter_map(Earmark::promise)
            .flat_map(|own| own.needs().iter());
        let on_nodes = needs.filter(|(account, _)| !matches!(account, Account::Queue(..)));
        on_nodes.map(|(account, amounts)| (account.clone(), amounts.clone())).collect()
    }

    /// Finds these holders other capacity that comes free no later, so that a workload may take `taken`.
    /// Returns whether all of them could move. If one cannot, none does.
    pub fn move_aside(&mut self, taken: &Book, holders: &[Workload]) -> bool {
        if !holders.iter().all(|&holder| self.rules().might_move(holder)) {
            return false;
        }
        let (now, mut spent) = (self.cluster.now(), 0);
        let mut other_promise = |holder| {
            let earmark = self.earmarks.get(holder)?;
            let snapshot = snapshot_for_promise(self.cluster, earmark.request(), Horizon::Now);
            let mut taken = taken.clone();
            for (account, amounts) in self.promised_earlier(earmark).iter() {
                taken.add(std::slice::from_ref(account), amounts);
            }
            let promise = Promise::best(earmark.wanted(), snapshot.taking(taken), &mut spent)?;
            (promise.forecast() <= earmark.promise()?.forecast()).then_some((holder, promise))
        };
        let moved: Result<Vec<_>, Workload> =
            holders.iter().map(|&holder| other_promise(holder).ok_or(holder)).collect();
        self.budget.spend_in_background(spent, now);
        match moved {
            Ok(moved) => {
                moved
                    .into_iter()
                    .for_each(|(holder, promise)| self.earmarks.set_promise(holder, promise));
                true
            }
            Err(stuck) => {
                // A search for another workload might succeed, but one for each would cost too much.
                if is_crowded_behind_earmarks(self.pending.workloads())
                    || !self.budget.allows_background_search(now)
                {
                    self.earmarks.set_stuck(stuck, self.cluster.ledger().version());
                }
                false
            }
        }
    }

    fn holders(&self) -> Vec<Workload> {
        self.earmarks
            .iter()
            .sorted_by_key(|(_, own)| own.turn())
            .map(|(holder, _)| holder)
            .collect()
    }
}

fn is_on_nodes(scopes: &[EarmarkScope]) -> bool {
    scopes.iter().any(|scope| scope.queue().is_none())
}
