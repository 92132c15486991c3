//! Lines: waiting pods that fit in the same places, and so are tried as one.

use smallvec::smallvec;

use super::matching::Wish;
use super::ranks::Ranks;
use super::shape::ShapeId;
use super::waiting::{Rank, Ticket, Work};
use super::want::Want;
use super::{Engine, GroupId, Key, Lifetime, Name, PodId, Shape, StageId, remove_from};

/// What the pods of a line have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LineId {
    Lone {
        shape: ShapeId,
        queue: Name,
        namespace: Name,
        priority: i32,
        may_preempt: bool,
        lifetime: Lifetime,
        stage: Option<StageId>,
        is_early: bool,
    },
    Members {
        group: GroupId,
        shape: ShapeId,
        wish: Wish,
    },
}

impl LineId {
    /// Without what may change while a pod's plan stays good.
    pub fn in_essence(mut self) -> Self {
        let (Self::Lone { shape, .. } | Self::Members { shape, .. }) = &mut self;
        *shape = shape.without_profile();
        if let Self::Lone { may_preempt, is_early, .. } = &mut self {
            (*may_preempt, *is_early) = (false, false);
        }
        self
    }

    fn stage(self) -> Option<StageId> {
        if let Self::Lone { stage, .. } = self { stage } else { None }
    }
}

#[derive(Clone)]
pub struct Line {
    pub shape: Shape,
    pub ranks: Ranks<Rank>,
}

impl Line {
    pub fn pods(&self) -> impl Iterator<Item = PodId> + '_ {
        self.ranks.iter().map(|rank| PodId(rank.id))
    }

    /// For pods that preempt nobody, and whose end is not known.
    pub fn ticket(&self, queue: Name, namespace: Name) -> Option<Ticket> {
        Some(Ticket {
            queue,
            namespace,
            rank: *self.ranks.first()?,
            wants: smallvec![Want { shape: self.shape.clone(), count: 1 }],
            size: self.shape.size().clone(),
            lifetime: Lifetime::Unknown,
            may_preempt: false,
            stage: None,
            is_early: false,
        })
    }
}

impl Engine {
    /// A group, or the pod at this position in a line.
    pub(super) fn key_of(&self, work: Work, position: usize) -> Option<&Key> {
        Some(match work {
            Work::Line(line) => {
                &self.pods.get(&self.lines.get(&line)?.pods().nth(position)?)?.facts.key
            }
            Work::Group(group) => &self.groups.get(&group)?.facts.key,
        })
    }

    pub(super) fn join_line(&mut self, id: LineId, rank: Rank, shape: &Shape) {
        if let Some(StageId { job, .. }) = id.stage() {
            self.jobs.lines.entry(job).or_default().insert(id);
            self.jobs.unordered.insert(job);
        }
        let new = || Line { shape: shape.clone(), ranks: Ranks::default() };
        let line = self.lines.entry(id).or_insert_with(new);
        line.ranks.insert(rank);
        let work = Work::Line(id);
        match id {
            _ if line.ranks.len() > 1 => {
                if line.ranks.first() == Some(&rank) {
                    self.waiting.rerank(work, |old| *old = Rank { turn: old.turn, ..rank });
                }
                if self.claims.has_any(work) {
                    self.waiting.call(work);
                }
            }
            LineId::Lone { queue, namespace, may_preempt, lifetime, stage, is_early, .. } => {
                if let Some(ticket) = line.ticket(queue, namespace) {
                    self.enlist(work, Ticket { may_preempt, lifetime, stage, is_early, ..ticket });
                }
            }
            LineId::Members { group, .. } => {
                if let Some(group) = self.groups.get_mut(&group) {
                    group.lines.insert(id);
                }
            }
        }
    }

    pub(super) fn leave_line(&mut self, id: LineId, rank: Rank) {
        let Some(line) = self.lines.get_mut(&id) else { return };
        let (work, was_first) = (Work::Line(id), line.ranks.first() == Some(&rank));
        line.ranks.remove(&rank);
        self.jobs.unordered.extend(id.stage().map(|stage| stage.job));
        if let Some(&first) = line.ranks.first() {
            let length = line.ranks.len();
            if was_first {
                // The earmark was that pod's, and the next may not be the first in the partition.
                self.give_up_earmark(work);
                self.waiting.rerank(work, |rank| *rank = first);
            }
            return self.trim_claims(work, length);
        }
        self.lines.remove(&id);
        if let Some(stage) = id.stage() {
            remove_from(&mut self.jobs.lines, &stage.job, &id);
        }
        self.dismiss(work);
        if let LineId::Members { group, .. } = id
            && let Some(group) = self.groups.get_mut(&group)
        {
            group.lines.remove(&id);
        }
    }
}
