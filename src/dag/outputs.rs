//! Outputs that lie on a node: which are still needed, and which are made again when it is lost.

use fixedbitset::FixedBitSet;

use super::{Need, Progress, StageProgress};

/// How often one task runs again for a lost output. A node that is lost whenever the task has ended
/// on it must not keep a job going for ever.
const MOST_RERUNS: u32 = 5;

/// The tasks of a parent that these tasks of a consumer read.
fn read_by(readers: &FixedBitSet, need: Need, parent: &StageProgress) -> FixedBitSet {
    if need == Need::OwnIndex {
        return readers.clone();
    }
    let mut all = FixedBitSet::with_capacity(parent.succeeded.len());
    all.set_range(.., !readers.is_clear());
    all
}

impl Progress {
    /// For each stage, the tasks that have left an output on their node for a task that has yet to end.
    pub fn needed_outputs(&self) -> Vec<FixedBitSet> {
        let mut needed = vec![FixedBitSet::new(); self.stages.len()];
        for (consumer, node) in self.stages.iter().zip(&self.graph.stages) {
            let mut readers = consumer.ended();
            readers.toggle_range(..);
            for &(position, need) in &node.needs {
                if self.graph.stages[position].has_local_output {
                    let parent = &self.stages[position];
                    let made = &parent.succeeded | &parent.finishing;
                    needed[position].union_with(&(&made & &read_by(&readers, need, parent)));
                }
            }
        }
        needed
    }

    /// Runs tasks again whose lost output is needed. It goes from the last stage back, so that such
    /// a task asks for its own lost inputs. Returns whether any task runs again or has failed.
    pub(super) fn remake_lost_outputs(&mut self) -> bool {
        let mut is_any = false;
        for &consumer in self.graph.order.iter().rev() {
            let stage = &self.stages[consumer];
            let readers = stage.unfinished();
            let blocked = &readers & &stage.without_inputs();
            for &(parent, need) in &self.graph.stages[consumer].needs {
                let parent = &mut self.stages[parent];
                if !parent.lost.is_disjoint(&parent.succeeded) {
                    let [wanted, blocking] =
                        [&readers, &blocked].map(|own| read_by(own, need, parent));
                    is_any |= parent.remake(&wanted, &blocking);
                }
            }
        }
        is_any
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
        if self.gang.is_some() {
            for set in
                [&mut tasks, &mut blocking, &mut spent].into_iter().filter(|set| !set.is_clear())
            {
                set.grow(self.succeeded.len());
                set.insert_range(..);
            }
        }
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
