//! Holds room for a preemptor while its victims leave. A group has at most one claim, and a line at
//! most one for each pod.

use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::engine::book::Book;
use crate::engine::demand::{Demand, Placement};
use crate::engine::ledger::{ClaimId, Hold, Holder};
use crate::engine::nodes::NodeId;
use crate::engine::trial::Horizon;
use crate::engine::waiting::Work;
use crate::engine::{Decision, Engine, Name};

#[derive(Clone, Default)]
pub struct Claims {
    by_work: FxHashMap<Work, Claimant>,
    works: FxHashMap<ClaimId, Work>,
    /// For those that take back guaranteed room, the queue that is guaranteed it.
    guarantors: FxHashMap<ClaimId, Name>,
    made: u64,
}

#[derive(Clone, Default)]
struct Claimant {
    /// How many holds each claim has.
    claims: BTreeMap<ClaimId, usize>,
    /// The sum of them all.
    book: Book,
}

impl Claims {
    pub fn has_any(&self, work: Work) -> bool {
        self.by_work.contains_key(&work)
    }

    pub fn claimants(&self) -> impl Iterator<Item = Work> {
        self.by_work.keys().copied()
    }

    pub fn count(&self, work: Work) -> usize {
        self.by_work.get(&work).map_or(0, |claimant| claimant.claims.len())
    }

    pub fn book_of(&self, work: Work) -> Option<&Book> {
        self.by_work.get(&work).map(|claimant| &claimant.book)
    }

    pub fn claimant(&self, claim: ClaimId) -> Option<Work> {
        self.works.get(&claim).copied()
    }

    pub fn guarantor(&self, claim: ClaimId) -> Option<Name> {
        self.guarantors.get(&claim).copied()
    }

    fn of(&self, work: Work) -> impl DoubleEndedIterator<Item = ClaimId> {
        self.by_work.get(&work).into_iter().flat_map(|claimant| claimant.claims.keys().copied())
    }

    pub fn holders(&self) -> impl Iterator<Item = Holder> {
        let claims = self.by_work.values().flat_map(|claimant| &claimant.claims);
        claims.flat_map(|(&claim, &holds)| (0..holds).map(move |index| Holder::Claim(claim, index)))
    }
}

impl Engine {
    pub(super) fn claim(
        &mut self,
        work: Work,
        demand: &Demand,
        placement: &Placement,
        guarantor: Option<Name>,
    ) {
        let holds = demand.holds(placement, self.ending_of(work));
        self.claims.made += 1;
        let id = ClaimId(self.claims.made);
        self.claims.works.insert(id, work);
        self.claims.guarantors.extend(guarantor.map(|queue| (id, queue)));
        self.count_on_volumes(id, demand, placement);
        let claimant = self.claims.by_work.entry(work).or_default();
        claimant.claims.insert(id, holds.len());
        for (index, hold) in holds.into_iter().enumerate() {
            self.ledger.post(&hold, &mut claimant.book);
            self.ledger.take(Holder::Claim(id, index), hold);
        }
        if let Work::Group(group) = work {
            self.decisions.push(Decision::GroupChanged(group));
        }
    }

    fn count_on_volumes(&mut self, id: ClaimId, demand: &Demand, placement: &Placement) {
        let mut supplies = Vec::new();
        for spot in placement {
            for member in demand.members_at(spot) {
                let node = &self.ledger.nodes()[spot.node];
                supplies.extend(
                    self.storage.supplies(&member.open_claims, node, &supplies).unwrap_or_default(),
                );
            }
        }
        let volumes = supplies
            .iter()
            .filter_map(|(claim, supply)| Some((supply.volume()?.clone(), (id, claim.clone()))));
        self.storage.counted_on.extend(volumes);
    }

    pub(in crate::engine) fn is_fully_claimed(&self, work: Work) -> bool {
        self.claims.count(work) >= self.starts_wanted(work)
    }

    fn starts_wanted(&self, work: Work) -> usize {
        match work {
            Work::Line(line) => self.lines.get(&line).map_or(0, |line| line.ranks.len()),
            Work::Group(_) => 1,
        }
    }

    /// For work that starts: the claim on its first node, or else its latest. Returns its guarantor.
    pub(in crate::engine) fn use_claim(
        &mut self,
        work: Work,
        placement: &Placement,
    ) -> Option<Name> {
        let node = placement.first().map(|spot| spot.node);
        let is_there = |&claim: &ClaimId| self.holds_of_claim(claim).any(|hold| hold.node == node);
        let claim = self.claims.of(work).find(is_there).or(self.claims.of(work).next_back())?;
        let guarantor = self.claims.guarantor(claim);
        self.release_claim(claim);
        guarantor
    }

    /// Keeps only as many claims as this, the earliest.
    pub(in crate::engine) fn trim_claims(&mut self, work: Work, most: usize) {
        for claim in self.claims.of(work).skip(most).collect_vec() {
            self.release_claim(claim);
        }
    }

    /// Its work looks for room afresh.
    pub(in crate::engine) fn revoke_claim(&mut self, claim: ClaimId) {
        if let Some(work) = self.claims.claimant(claim) {
            self.waiting.wake(work);
        }
        self.release_claim(claim);
    }

    /// For before a node or the queues change, since claims are booked by domain and lineage.
    /// Work that is entitled to the room claims it again at its next turn.
    pub(in crate::engine) fn revoke_claims(&mut self, on: Option<NodeId>) {
        let holders = match on {
            Some(node) => self.ledger.holders_on(node).collect_vec(),
            None => self.claims.holders().sorted().collect_vec(),
        };
        for holder in holders {
            if let Holder::Claim(claim, _) = holder {
                self.revoke_claim(claim);
            }
        }
    }

    /// Those whose room will not come free after all, or no longer suits.
    pub(super) fn drop_spoilt_claims(&mut self, work: Work, demand: &Demand) {
        for claim in self.claims.of(work).rev().collect_vec() {
            let trial = self.trial(Horizon::Soon);
            let is_overbooked = |hold: &Hold| {
                self.ledger.accounts_of(hold).any(|account| {
                    trial
                        .spare(account)
                        .iter()
                        .any(|(name, left)| left < 0 && hold.room.get(name) > 0)
                })
            };
            if self.holds_of_claim(claim).any(is_overbooked) {
                self.revoke_claim(claim);
            }
        }
        let mut trial = self.trial(Horizon::Soon);
        trial.own_claims = self.claims.book_of(work);
        let is_waiting_in_vain = trial.own_claims.is_some()
            && (self.ledger.books().leaving.is_empty()
                || trial.try_placing(demand, &mut 0).is_none());
        if is_waiting_in_vain {
            self.trim_claims(work, 0);
        }
    }

    fn holds_of_claim(&self, claim: ClaimId) -> impl Iterator<Item = &Hold> {
        (0..).map_while(move |index| self.ledger.hold(Holder::Claim(claim, index)))
    }

    fn release_claim(&mut self, claim: ClaimId) {
        let Some(work) = self.claims.works.remove(&claim) else { return };
        self.claims.guarantors.remove(&claim);
        self.ledger.freed.stir.storage |=
            self.storage.counted_on.extract_if(|_, (own, _)| *own == claim).count() > 0;
        let claimant = self.claims.by_work.entry(work).or_default();
        for index in 0..claimant.claims.remove(&claim).unwrap_or(0) {
            if let Some(hold) = self.ledger.release(Holder::Claim(claim, index)) {
                self.ledger.unpost(&hold, &mut claimant.book);
            }
        }
        if claimant.claims.is_empty() {
            self.claims.by_work.remove(&work);
        }
    }
}
