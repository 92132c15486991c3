//! Lines: waiting pods that fit in the same places, and so are tried as one.

use std::collections::BTreeSet;

use smallvec::smallvec;

use super::matching::Wish;
use super::waiting::{Rank, Ticket, Work};
use super::{Engine, GroupId, Name, PodId, Shape};

/// What the pods of a line have in common. Shapes are named by their serials.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LineId {
    Lone { shape: u64, queue: Name, namespace: Name },
    Members { group: GroupId, shape: u64, wish: Wish },
}

pub struct Line {
    pub shape: Shape,
    pub ranks: BTreeSet<Rank>,
}

impl Line {
    pub fn pods(&self) -> impl Iterator<Item = PodId> + '_ {
        self.ranks.iter().map(|rank| PodId(rank.id))
    }
}

impl Engine {
    pub(super) fn join_line(&mut self, id: LineId, rank: Rank, shape: &Shape) {
        let new = || Line { shape: shape.clone(), ranks: BTreeSet::new() };
        let line = self.lines.entry(id).or_insert_with(new);
        line.ranks.insert(rank);
        match id {
            _ if line.ranks.len() > 1 => {
                self.waiting.rerank(Work::Line(id), *line.ranks.first().unwrap_or(&rank));
            }
            LineId::Lone { queue, namespace, .. } => {
                let ticket = Ticket { queue, namespace, rank, shapes: smallvec![shape.clone()] };
                self.waiting.enter(Work::Line(id), ticket);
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
        line.ranks.remove(&rank);
        if let Some(&first) = line.ranks.first() {
            return self.waiting.rerank(Work::Line(id), first);
        }
        self.lines.remove(&id);
        self.waiting.leave(Work::Line(id));
        if let LineId::Members { group, .. } = id
            && let Some(group) = self.groups.get_mut(&group)
        {
            group.lines.remove(&id);
        }
    }
}
