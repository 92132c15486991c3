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
        for (position, node) in
            self.plan.graph.stages.iter().enumerate().filter(|(_, node)| node.has_local_output)
        {
            for (index, place) in
                records.of(&node.name).nodes().filter(|&(index, _)| index < node.tasks)
            {
                let is_lost = self.is_lost(place, engine);
                self.progress.stages[position].lost.set(index, is_lost);
            }
        }
    }

    /// The nodes with outputs that are still needed, or None until the next look is due.
    pub fn nodes_to_keep(&mut self, records: &Records, now: Time) -> Option<BTreeSet<Name>> {
        let stages = &self.plan.graph.stages;
        if !stages.iter().any(|stage| stage.has_local_output) {
            return Some(BTreeSet::new());
        }
        if now < self.next_look_at_outputs {
            return None;
        }
        self.next_look_at_outputs = now + PAUSE_BETWEEN_LOOKS;
        let needed = self.progress.needed_outputs();
        let nodes = stages.iter().zip(&needed).flat_map(|(stage, tasks)| {
            let records = records.get(&stage.name);
            tasks.ones().filter_map(move |index| records?.node_of(index))
        });
        Some(nodes.filter(|node| !self.lost_nodes.contains(node)).cloned().collect())
    }
}
