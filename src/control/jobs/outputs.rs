//! The nodes of a job's node-local outputs: which are lost, and which must be kept.

use std::collections::BTreeSet;
use std::time::Duration;

use super::run::Run;
use crate::engine::{Engine, Name, Time};
use crate::translate::records::Records;

/// The pause between two checks of which nodes are needed, since a check's cost grows with the job.
const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_secs(1);

impl Run {
    pub fn review_outputs(&mut self, records: &mut Records, engine: &Engine) {
        for &position in &self.plan.graph.with_local_output {
            let tasks = self.progress.stages()[position].tasks();
            let places = records.of(&self.plan.graph.stages[position].name).nodes();
            for (index, place) in places.filter(|&(index, _)| index < tasks) {
                let is_lost = self.is_lost(place, engine);
                if self.progress.stages()[position].lost[index] != is_lost {
                    self.progress.edit(position).lost.set(index, is_lost);
                }
            }
        }
    }

    /// The nodes with outputs that are still needed, or None until the next look is due.
    pub fn nodes_to_keep(&mut self, records: &Records, now: Time) -> Option<BTreeSet<Name>> {
        let graph = &self.plan.graph;
        if graph.with_local_output.is_empty() {
            return Some(BTreeSet::new());
        }
        if now < self.next_look_at_outputs {
            return None;
        }
        self.next_look_at_outputs = now + PAUSE_BETWEEN_LOOKS;
        let nodes = graph.with_local_output.iter().flat_map(|&position| {
            let records = records.get(&graph.stages[position].name);
            self.progress
                .needed_outputs(position)
                .into_ones()
                .filter_map(move |index| records?.node_of(index))
        });
        Some(nodes.filter(|node| !self.lost_nodes.contains(node)).cloned().collect())
    }
}
