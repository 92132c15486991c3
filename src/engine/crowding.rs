//! When much work waits behind fences, more is spared the turn in which it would only find the same.

use itertools::Itertools;

use super::digest::Digest;
use super::news::Serial;
use super::trial::Horizon;
use super::waiting::{Entry, Trait, Work};
use super::{Engine, Name, Venue};

const LEAST_CROWD: usize = 16;

impl Engine {
    pub(super) fn is_crowded_at_fences(&self) -> bool {
        self.waiting.count(Trait::Fenced) >= LEAST_CROWD
    }

    /// A turn is worth having while it might move an earmark out of the way.
    fn might_move(&self, holder: Work) -> bool {
        let earmark = self.earmarks.by_work.get(&holder);
        earmark.is_some_and(|own| self.could_move(own) && own.stuck_at != Some(self.ledger.version))
    }

    /// Keeps the news from a queue that would only find the room fenced off, until a fence moves.
    /// Returns whether it did.
    pub(super) fn withhold(&mut self, queue: Name, digest: &Digest, heard: Serial) -> bool {
        let holder_in = |name| self.earmarks.holder_of(Venue::Partition(name));
        let is_plain = self.is_crowded_at_fences()
            && !digest.may_pass_fences
            && !self.has_election_for(digest, heard)
            && !digest.partitions().filter_map(holder_in).any(|holder| self.might_move(holder));
        let is_withheld = is_plain && {
            let mut trial = self.trial(Horizon::Now);
            trial.fences = self.fences_against(queue, digest);
            !digest.could_use(&self.news.scope_since(heard), &trial)
        };
        self.news.has_withheld |= is_withheld;
        is_withheld
    }

    /// For work that is awake for some room.
    pub(super) fn is_turned_back_by_fences(&self, work: Work, entry: &Entry) -> bool {
        self.is_crowded_at_fences() && {
            let is_firm = |&holder: &Work| !self.may_pass(work, holder) && !self.might_move(holder);
            let firm = self.earmarks_near(work).filter(is_firm).collect_vec();
            !entry.sees_room(&self.trial_of_start(work, &firm))
        }
    }
}
