//! Among a job's waiting tasks, the longest remaining path goes first. They trade their ages to that
//! end, so the job as a whole keeps its places among other work.

use std::cmp::Reverse;
use std::mem::take;

use itertools::Itertools;

use super::JobId;
use crate::engine::lines::LineId;
use crate::engine::waiting::{Age, Rank, Work};
use crate::engine::{Engine, PodId};

impl Engine {
    pub(in crate::engine) fn order_tasks(&mut self) {
        for job in take(&mut self.jobs.unordered) {
            self.order_tasks_of(job);
        }
    }

    /// It is enough to order the first pods of its lines, each time that one of them changes.
    fn order_tasks_of(&mut self, job: JobId) {
        let heads = self.jobs.lines.get(&job).into_iter().flatten().filter_map(|&line| {
            let entry =
                self.waiting.get(Work::Line(line)).filter(|entry| !entry.memo.is_hopeless)?;
            Some((
                Reverse(self.jobs.stage(entry.ticket.stage?)?.path),
                *self.lines.get(&line)?.ranks.first()?,
                line,
            ))
        });
        let heads = heads.sorted_unstable_by_key(|&(path, rank, _)| (path, rank.age)).collect_vec();
        self.spent += heads.len() as u64;
        let ages = heads.iter().map(|(_, rank, _)| rank.age).sorted_unstable();
        for ((_, rank, line), age) in
            heads.iter().zip(ages).filter(|(head, age)| head.1.age != *age)
        {
            self.set_age(*line, *rank, age);
        }
    }

    fn set_age(&mut self, id: LineId, rank: Rank, age: Age) {
        let Some(line) = self.lines.get_mut(&id) else { return };
        line.ranks.remove(&rank);
        line.ranks.insert(Rank { age, ..rank });
        let first = *line.ranks.first().unwrap_or(&rank);
        self.pods.entry(PodId(rank.id)).and_modify(|pod| pod.traded_age = Some(age));
        if first.age > rank.age {
            self.give_up_earmark(Work::Line(id));
        }
        self.waiting.rerank(Work::Line(id), |rank| *rank = Rank { turn: rank.turn, ..first });
    }
}
