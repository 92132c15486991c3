//! Where waiting work stands in its queue's line.

use std::fmt;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::waiting::{Rank, Turn, Work};
use super::{Engine, Name, Time};

/// Those further back would be told anew whenever anything starts.
const PLACES_TOLD: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub queue: Name,
    /// From 1.
    pub number: usize,
    pub has_earmark: bool,
    pub promised_start: Option<Time>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.number {
            1 => write!(f, "it is first in line in queue {}", self.queue)?,
            number => write!(f, "it is number {number} in line in queue {}", self.queue)?,
        }
        match self.promised_start {
            Some(time) => write!(f, ", and is promised a start by {time}"),
            None if self.has_earmark => write!(f, ", and has an earmark on what comes free"),
            None => Ok(()),
        }
    }
}

impl Engine {
    /// By the id of the pod or group. Work that could never start is in nobody's way, and has none.
    pub(super) fn places(&self) -> FxHashMap<(Work, u64), Place> {
        let hopeful = self.waiting.entries().filter(|(_, entry)| !entry.memo.is_hopeless);
        let ranks = hopeful.flat_map(|(work, entry)| {
            let behind = match work {
                Work::Line(line) => self.lines.get(&line).map(|line| line.ranks.iter().skip(1)),
                Work::Group(_) => None,
            };
            let ranks = [&entry.ticket.rank].into_iter().chain(behind.into_iter().flatten());
            ranks.take(PLACES_TOLD).map(move |&rank| (entry.ticket.queue, (rank, work)))
        });
        let places = ranks.into_group_map().into_iter().flat_map(|(queue, ranks)| {
            let first = ranks.into_iter().k_smallest(PLACES_TOLD).zip(1..);
            first.map(move |((Rank { turn, id, .. }, work), number)| {
                let has_earmark = turn == Turn::Earmarked;
                let promised_start = self.promised_start(work).filter(|_| has_earmark);
                ((work, id), Place { queue, number, has_earmark, promised_start })
            })
        });
        places.collect()
    }
}
