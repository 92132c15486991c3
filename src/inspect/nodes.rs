//! The nodes, with their use, their maintenance and the evidence against them.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

use super::Replica;
use crate::control::Suspicion;
use crate::engine::{CORDON, Name, NodeFacts, as_number, report, sentence};
use crate::translate::maintenance;
use crate::translate::node::{self, Readiness};
use crate::translate::objects::{Node, Object};
use crate::translate::suspicion::Evidence;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeView {
    pub name: Name,
    pub partition: Name,
    pub rack: Option<Name>,
    /// Why the node takes no new pods.
    pub problem: Option<String>,
    /// The other taints, which keep off only the pods that do not tolerate them.
    pub taints: Vec<Name>,
    pub resources: BTreeMap<Name, Use>,
    pub is_suspect: bool,
    /// When the evidence against the node will have faded.
    pub suspect_until: Option<String>,
    pub evidence: Vec<Evidence>,
    /// A window that is not over.
    pub maintenance: Option<Window>,
    /// The suspicion and the maintenance, in sentences.
    pub notes: Vec<String>,
}

/// In cores, bytes or pieces.
#[derive(Default, Serialize)]
pub struct Use {
    pub allocatable: f64,
    pub used: f64,
    /// Held for pods that have not come.
    pub reserved: f64,
    /// Free, and kept for a pending workload.
    pub earmarked: f64,
}

#[derive(Serialize)]
pub struct Window {
    pub start: String,
    pub end: Option<String>,
}

impl Replica {
    /// They come from the objects, since the engine forgets a node that is lost.
    pub fn nodes(&self) -> Vec<NodeView> {
        let nodes = self.objects.iter().filter_map(|own| {
            if let Object::Node(node) = own { Some(self.view(node)) } else { None }
        });
        // So that n2 comes before n10.
        let mut views: BTreeMap<_, _> =
            nodes.map(|view| ((view.name.len(), view.name.clone()), view)).collect();
        for usage in report::node_usage(self.control.engine()) {
            let view = views.get_mut(&(usage.name.len(), usage.name.clone()));
            for (name, own) in view.into_iter().flat_map(|view| &mut view.resources) {
                [own.used, own.reserved, own.earmarked] =
                    [&usage.used, &usage.reserved, &usage.earmarked]
                        .map(|part| as_number(name, part.get(name)));
            }
        }
        views.into_values().collect()
    }

    fn view(&self, object: &Node) -> NodeView {
        let (name, facts) =
            (Name::from(&object.metadata.name), node::facts(object, &self.partition_label));
        let (problem, taints) = problem(&facts, node::readiness(object));
        let devices = self.control.engine().cluster().devices().served_on(&name);
        let resources = facts.allocatable.iter().chain(devices.iter()).map(|(name, all)| {
            (name.clone(), Use { allocatable: as_number(name, all), ..Use::default() })
        });
        let (suspicion, window) = (
            self.control.suspicion_of(&name),
            facts.maintenance.filter(|own| !own.is_over_at(self.now)),
        );

        let mut notes = suspicion.iter().flat_map(in_sentences).collect_vec();
        notes.extend(window.map(|own| {
            let takes = if self.now < own.start {
                "only work that ends before that"
            } else {
                "no new work"
            };
            format!("It has {own}, and takes {takes}.")
        }));
        notes.extend(
            maintenance::window(&object.metadata)
                .err()
                .map(|problem| format!("Invalid {problem}.")),
        );
        NodeView {
            rack: facts.label(self.control.engine().cluster().rack_label()).cloned(),
            partition: facts.partition.clone(),
            resources: resources.collect(),
            is_suspect: suspicion.as_ref().is_some_and(|own| own.is_suspect),
            suspect_until: suspicion.as_ref().map(|own| own.fades_at.to_string()),
            evidence: suspicion.map(|own| own.evidence).unwrap_or_default(),
            maintenance: window.map(|own| Window {
                start: own.start.to_string(),
                end: own.end.map(|end| end.to_string()),
            }),
            name,
            problem,
            taints,
            notes,
        }
    }
}

fn in_sentences(
    Suspicion { is_suspect, fades_at, evidence }: &Suspicion,
) -> impl Iterator<Item = String> {
    let lead = match is_suspect {
        true => format!("It is suspect, and is used last until {fades_at}."),
        false => {
            "It is not suspect only because a tenth of the nodes are already, which is the limit."
                .into()
        }
    };
    [lead]
        .into_iter()
        .chain(evidence.iter().map(|own| format!("{}: {}", own.time(), sentence(own))))
}

/// The taints that Kubernetes itself sets are problems. The others are returned beside.
fn problem(facts: &NodeFacts, readiness: Readiness) -> (Option<String>, Vec<Name>) {
    const BY_KUBERNETES: &str = "node.kubernetes.io/";
    let keys = facts.taints.iter().map(|taint| taint.key.clone()).unique();
    let (own, others): (Vec<_>, Vec<_>) = keys.partition(|key| key.starts_with(BY_KUBERNETES));
    let problem = match (readiness, own.first()) {
        (Readiness::NotReady(_), _) => Some("NotReady".into()),
        _ if own.iter().any(|key| *key == CORDON) => Some("Cordoned".into()),
        (_, first) => first.map(|key| key.trim_start_matches(BY_KUBERNETES).into()),
    };
    (problem, others)
}
