//! Outputs that lie on a node: which are still needed, and which are made again when it is lost.

use fixedbitset::FixedBitSet;

use super::{Need, Progress, StageProgress};

/// How often one task runs again for a lost output. A node that is lost whenever the task has ended
/// on it must not keep a job going for ever.
const MOST_RERUNS: u32 = 5;

/// The tasks of a parent that these tasks of a consumer read.
fn read_by(readers: &FixedBitSet, need: &Need, parent: &StageProgress) -> FixedBitSet {
    if need.is_one_to_one() && readers.len() == parent.tasks() {
        return readers.clone();
    }
    let mut all = FixedBitSet::with_capacity(parent.succeeded.len());
    all.set_range(.., !readers.is_clear());
    all
}

impl Progress {
    /// The tasks of a stage that have left an output on their node for a task that has yet to end.
    pub fn needed_outputs(&self, position: usize) -> FixedBitSet {
        let (parent, mut needed) = (&self.stages[position], FixedBitSet::new());
        for (consumer, need) in self.consumers_of(position) {
            let mut readers = consumer.ended();
            readers.toggle_range(..);
            // A stage whose size is not known yet may read any of them.
            if consumer.size().is_none() && !consumer.is_over() {
                needed.grow(parent.tasks());
                needed.insert_range(..);
            }
            needed.union_with(&read_by(&readers, need, parent));
        }
        &needed & &(&parent.succeeded | &parent.finishing)
    }

    /// Runs tasks again whose lost output is needed. Such a task then asks for its own lost inputs.
    pub(super) fn remake_lost_outputs(&mut self) {
        for &position in &self.graph.clone().with_local_output {
            let parent = &self.stages[position];
            if parent.lost.is_disjoint(&parent.succeeded) {
                continue;
            }
            let [mut wanted, mut blocking] = [FixedBitSet::new(), FixedBitSet::new()];
            for (consumer, need) in self.consumers_of(position) {
                let readers = consumer.unfinished();
                blocking.union_with(&read_by(
                    &(&readers & &consumer.without_inputs()),
                    need,
                    parent,
                ));
                wanted.union_with(&read_by(&readers, need, parent));
            }
            if self.stages[position].remake(&wanted, &blocking) {
                self.edit(position);
            }
        }
    }

    /// A stage with `finally` runs with whatever is left of the other stages' outputs.
    fn consumers_of(&self, position: usize) -> impl Iterator<Item = (&StageProgress, &Need)> {
        let nodes = &self.graph.stages;
        let children = nodes[position].children.iter().copied();
        let children =
            children.filter(move |&child| nodes[child].is_finally == nodes[position].is_finally);
        children.flat_map(move |child| {
            let needs = nodes[child].needs.iter().filter(move |need| need.parent == position);
            needs.map(move |need| (&self.stages[child], need))
        })
    }
}

impl StageProgress {
    /// The tasks that are not running with all their inputs.
    fn without_inputs(&self) -> FixedBitSet {
        let mut tasks = self.running.clone();
        tasks.toggle_range(..);
        &tasks | &self.early
    }

    /// Has the lost outputs among `wanted` made again. A task that has used up its reruns fails if it
    /// is in `blocking`, which holds the tasks whose output a reader still has to read.
    fn remake(&mut self, wanted: &FixedBitSet, blocking: &FixedBitSet) -> bool {
        let mut tasks = &(&self.lost & &self.succeeded) & wanted;
        let mut blocking = &tasks & blocking;
        let is_spent = |index: &usize| self.reruns.get(index) >= Some(&MOST_RERUNS);
        let mut spent: FixedBitSet = tasks.ones().filter(is_spent).collect();
        [&mut tasks, &mut blocking, &mut spent].into_iter().for_each(|set| self.fill_gangs(set));
        tasks.difference_with(&spent);
        self.remaking.union_with(&tasks);
        for index in spent.intersection(&blocking) {
            let times = MOST_RERUNS + 1;
            self.last_failure =
                format!("task {index} failed: its node-local output was lost {times} times");
            self.failed.insert(index);
            tasks.insert(index);
        }
        self.succeeded.difference_with(&tasks);
        !tasks.is_clear()
    }

    /// Counts a rerun when its first pod is seen. Counting the loss would count it again at a restart.
    pub(super) fn count_rerun(&mut self, index: usize, number: u32) {
        let is_new = self.attempts.get(&index).is_none_or(|last| last.number < number);
        if is_new && self.remaking[index] {
            self.remaking.remove(index);
            *self.reruns.entry(index).or_default() += 1;
        }
    }
}
