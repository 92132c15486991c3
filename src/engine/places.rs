//! Where waiting work stands in its queue's line.

use std::fmt;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::waiting::{Rank, Turn, Work};
use super::{Engine, Name, PodId, Subject, Time};

/// Those further back would be told anew whenever anything starts.
const PLACES_TOLD: usize = 10;

/// By the work, and the id of the pod or group.
pub type Places = FxHashMap<(Work, u64), Place>;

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

/// What a published reason says of a [`Place`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ToldPlace {
    pub number: usize,
    pub has_earmark: bool,
}

impl ToldPlace {
    /// Pods have no other record of it than the sentence.
    pub fn read(sentence: &str) -> Option<Self> {
        let (before, after) = sentence.rsplit_once(" in line in queue ")?;
        let number = match before.rsplit_once(' ')?.1 {
            "first" => 1,
            digits => digits.parse().ok()?,
        };
        let has_earmark = after.contains("is promised a start") || after.contains("has an earmark");
        Some(Self { number, has_earmark })
    }
}

impl Engine {
    /// However far back it is.
    pub fn place_of(&self, subject: Subject) -> Option<Place> {
        let (work, id) = self.work_of(subject)?;
        let queue = self.waiting.ticket(work)?.queue;
        self.places_up_to(usize::MAX, queue).remove(&(work, id))
    }

    pub(super) fn places_told(&self, queue: Name) -> Places {
        self.places_up_to(PLACES_TOLD, queue)
    }

    /// For every subject that has one.
    pub fn all_places(&self) -> FxHashMap<Subject, Place> {
        let places = self.waiting.queues().flat_map(|queue| self.places_up_to(usize::MAX, queue));
        let subject = |work, id| {
            if let Work::Group(group) = work {
                Subject::Group(group)
            } else {
                Subject::Pod(PodId(id))
            }
        };
        places.map(|((work, id), place)| (subject(work, id), place)).collect()
    }

    /// Work that could never start is in nobody's way, and has none.
    fn places_up_to(&self, most: usize, queue: Name) -> Places {
        let hopeful = self.waiting.entries_in(queue).filter(|(_, entry)| !entry.memo.is_hopeless);
        let ranks = hopeful.flat_map(|(work, entry)| {
            let behind = match work {
                Work::Line(line) => self.lines.get(&line).map(|line| line.ranks.iter().skip(1)),
                Work::Group(_) => None,
            };
            let ranks = [&entry.ticket.rank].into_iter().chain(behind.into_iter().flatten());
            ranks.take(most).map(move |&rank| (rank, work))
        });
        let ranks = ranks.collect_vec();
        let count = ranks.len().min(most);
        let first = ranks.into_iter().k_smallest(count).zip(1..);
        let places = first.map(|((Rank { turn, id, .. }, work), number)| {
            let has_earmark = turn == Turn::Earmarked;
            let promised_start = has_earmark.then(|| self.promised_start(work)).flatten();
            ((work, id), Place { queue, number, has_earmark, promised_start })
        });
        places.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn place_is_read_back_from_its_sentence() {
        let cases = [(1, true, Some(Time(5000))), (1, true, None), (7, false, None)];
        for (number, has_earmark, promised_start) in cases {
            let place = Place { queue: "first".into(), number, has_earmark, promised_start };
            let sentence = format!("No node has room, and none will; {place}.");
            assert_eq!(ToldPlace::read(&sentence), Some(ToldPlace { number, has_earmark }));
        }
        assert_eq!(ToldPlace::read("No node has room."), None);
    }
}
