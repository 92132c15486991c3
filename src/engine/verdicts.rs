//! Every hard rule that keeps a pod off each node, with no regard to queues.

use super::census::Objection;
use super::peers::Guests;
use super::standing::At;
use super::trial::Horizon;
use super::{Engine, Name, PodId, Reason};

impl Engine {
    /// For each node, all objections to an unbound pod. An error if it can go nowhere, whatever the
    /// nodes. It decides nothing.
    pub fn objections(&mut self, id: PodId) -> Result<Vec<(Name, Vec<Objection>)>, Box<Reason>> {
        self.reprofile_all();
        self.review_volumes();
        let Some(pod) = self.pods.get(&id) else { return Ok(Vec::new()) };
        if let At::Aside(reason) = &pod.standing.at {
            return Err(reason.clone());
        }
        let (shape, trial, nobody) =
            (&pod.facts.shape, self.trial(Horizon::Now), Guests::default());
        let judge = shape.profile().map(|profile| trial.judge(profile, &nobody));
        let verdicts = trial.nodes().live().map(|(id, node, facts)| {
            let mismatches =
                [shape.rules().mismatch(node.name, facts), shape.data_mismatch(node.name, facts)];
            let objections = (mismatches.into_iter().flatten().map(Objection::KeptOff))
                .chain(shape.size().short_in(&node.free).map(Objection::Busy))
                .chain(judge.iter().flat_map(|judge| judge.clashes(id)).map(Objection::Clash));
            (node.name, objections.collect())
        });
        Ok(verdicts.collect())
    }
}
