//! The best that can be said of the work that waits under a queue, so that it can be passed over
//! without a look at each piece. It errs only in the work's favour.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::lines::LineId;
use super::nodes::Node;
use super::position::{Position, Precedence};
use super::resources::Amount;
use super::trial::Trial;
use super::waiting::{Entry, Scope, Turn, Urgency, Work};
use super::want::Want;
use super::{Engine, Lifetime, Name, Resources};

#[derive(Clone)]
pub struct Digest {
    /// Where the work looks first.
    position: Position,
    /// Of a batch, the best place that one of its queues could have. `position` mixes those of several.
    floor: Option<Position>,
    /// The least that any of it asks of each resource.
    least: Resources,
    /// Where it could run if there were room, each with the queue's share there.
    partitions: SmallVec<[(Name, Amount); 2]>,
    /// The partitions in which it looks first.
    sought: SmallVec<[Option<Name>; 2]>,
    /// Of the work that could run if there were room. None for a parent: its children have them.
    wants: Option<Vec<Want>>,
    /// The highest of work that may preempt.
    priority: Option<i32>,
    /// To room that other work has.
    pub may_have_rights: bool,
    /// By what it is, whatever its queue's rights.
    pub may_pass_fences: bool,
}

impl Digest {
    pub fn may_fit(&self, node: &Node) -> bool {
        self.least.fits_in(&node.free) && self.partitions().any(|p| node.partition() == Some(p))
    }

    pub fn could_use(&self, scope: &Scope, trial: &Trial) -> bool {
        self.wants.as_ref().is_none_or(|wants| scope.helps_any(wants, trial))
    }

    pub fn partitions(&self) -> impl Iterator<Item = Name> {
        self.partitions.iter().map(|partition| partition.0)
    }

    pub fn may_be_guaranteed(&self) -> bool {
        !self.position.precedence.borrows
    }

    /// None of the work stands before this, once it has heard of room in these partitions.
    pub fn best_position(&self, with_room: impl Iterator<Item = Name>) -> Position {
        let share_in = |name| self.partitions.iter().find(|own| own.0 == name).map(|own| own.1);
        let share = with_room.filter_map(share_in).fold(self.position.weighted_share, Amount::min);
        let mixed = Position { weighted_share: share, ..self.position };
        self.floor.map_or(mixed, |floor| floor.max(mixed))
    }

    fn include(&mut self, other: &Self) {
        let (own, theirs) = (&mut self.position, &other.position);
        own.urgency = own.urgency.min(theirs.urgency);
        own.precedence = own.precedence.min(theirs.precedence);
        own.lacks_earmark &= theirs.lacks_earmark;
        own.weighted_share = own.weighted_share.min(theirs.weighted_share);
        own.age = own.age.min(theirs.age);
        self.least.lower_to(&other.least);
        for &(partition, share) in &other.partitions {
            match self.partitions.iter_mut().find(|own| own.0 == partition) {
                Some((_, own)) => *own = share.min(*own),
                None => self.partitions.push((partition, share)),
            }
        }
        for partition in &other.sought {
            if !self.sought.contains(partition) {
                self.sought.push(*partition);
            }
        }
        self.priority = self.priority.max(other.priority);
        self.may_have_rights |= other.may_have_rights;
        self.may_pass_fences |= other.may_pass_fences;
    }
}

impl Engine {
    /// Of a queue's own work and its children's. None if there is no work.
    pub(super) fn digest<'d>(
        &self,
        queue: Option<Name>,
        mut children: impl Iterator<Item = &'d Digest> + Clone,
    ) -> Option<Digest> {
        let batch = children.clone().take_while(|_| queue.is_none());
        let floor = batch.map(|child| child.best_position(child.partitions())).min();
        let mut digest = match (queue.and_then(|queue| self.digest_own(queue)), children.next()) {
            (own, None) => own?,
            (own, Some(first)) => {
                let mut all = Digest { wants: None, ..first.clone() };
                own.iter().for_each(|own| all.include(own));
                children.for_each(|child| all.include(child));
                all
            }
        };
        if let Some(queue) = queue {
            for (partition, share) in &mut digest.partitions {
                *share = self.weighted_share(queue, Some(*partition));
            }
            let shares = digest.sought.iter().map(|&name| self.weighted_share(queue, name));
            digest.position.weighted_share = shares.min().unwrap_or(0);
            digest.position.precedence = self.best_precedence(queue, &digest);
            let outranks_own = |priority| self.tallies.runs_work_below(queue, priority);
            digest.may_have_rights |=
                digest.may_be_guaranteed() || digest.priority.is_some_and(outranks_own);
        }
        Some(Digest { floor, ..digest })
    }

    /// In its own queue or an ancestor.
    pub(super) fn best_precedence(&self, queue: Name, digest: &Digest) -> Precedence {
        let facts = self.queues.get(queue);
        let may_be_guaranteed = facts.quotas.iter().any(|quota| {
            let left = quota.guaranteed.left_after(&self.staying(queue, quota.partition));
            left.iter().any(|(_, amount)| amount > 0) && digest.least.within(&left)
        });
        Precedence { borrows: !may_be_guaranteed, priority: Reverse(facts.priority) }
    }

    fn digest_own(&self, queue: Name) -> Option<Digest> {
        let (allowed, _) = self.queues.partitions(queue, self.ledger.nodes());
        let mut wants = Vec::new();
        let mut digests = self.waiting.entries_in(queue).map(|(work, entry)| {
            if !entry.memo.is_at_limit {
                wants.extend_from_slice(&entry.ticket.wants);
            }
            self.digest_one(work, entry, &allowed)
        });
        let mut digest = digests.next()?;
        digests.for_each(|one| digest.include(&one));
        Some(Digest { wants: Some(wants), ..digest })
    }

    fn digest_one(&self, work: Work, entry: &Entry, allowed: &[Name]) -> Digest {
        let (Entry { ticket, memo, .. }, nodes) = (entry, self.ledger.nodes());
        let usable = allowed.iter().filter(|&&name| ticket.could_run_in(name, nodes));
        let mut partitions: SmallVec<[_; 2]> = usable.map(|&name| (name, 0)).collect();
        let first = partitions.first().map(|partition| partition.0);
        partitions.retain(|_| !memo.is_at_limit);
        let mut least = ticket.size.clone();
        ticket.shapes().for_each(|shape| least.lower_to(shape.size()));
        Digest {
            position: Position {
                urgency: ticket.rank.urgency,
                precedence: Precedence { borrows: true, priority: Reverse(0) },
                lacks_earmark: ticket.rank.turn != Turn::Earmarked,
                weighted_share: 0,
                age: ticket.rank.age,
            },
            floor: None,
            least,
            partitions,
            sought: SmallVec::from_buf([first, entry.partition_offered(nodes).or(first)]),
            wants: None,
            priority: ticket.may_preempt.then_some(ticket.rank.priority.0),
            may_have_rights: ticket.stage.is_some_and(|stage| self.jobs.may_outrank_tasks(stage)),
            may_pass_fences: matches!(work, Work::Line(LineId::Members { .. }))
                || matches!(ticket.lifetime, Lifetime::AtMost(_) | Lifetime::Until(_))
                || ticket.rank.urgency == Urgency::Repair
                || self.jobs.is_awaited(ticket),
        }
    }
}
