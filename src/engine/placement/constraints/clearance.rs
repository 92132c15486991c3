//! What an earmark keeps besides capacity: its pods' ports, distance and volume attachments.

use rustc_hash::FxHashSet;

use crate::engine::cluster::Nodes;
use crate::engine::model::{Attachment, Domain, NodeId, Profile, TermId};

#[derive(Clone, Default, PartialEq)]
pub struct Clearance {
    /// No pod that matches one of these terms may come into its domain.
    terms: FxHashSet<(TermId, Domain)>,
    attachments: Vec<(NodeId, Attachment)>,
}

impl Clearance {
    /// The clearance that these pods need on these nodes.
    pub fn of<'p>(pods: impl Iterator<Item = (&'p Profile, NodeId)>, nodes: &Nodes) -> Self {
        let mut clearance = Self::default();
        for (profile, node) in pods {
            let avoided = profile.avoids.iter().map(|(term, _)| term);
            let terms = avoided.chain(profile.spreads.iter().map(|spread| &spread.term));
            clearance
                .terms
                .extend(terms.filter_map(|term| Some((term.id, term.scope.domain(node, nodes)?))));
            clearance.attachments.extend(profile.attachments.iter().map(|own| (node, own.clone())));
        }
        clearance
    }

    pub fn is_empty(&self) -> bool {
        self.terms.is_empty() && self.attachments.is_empty()
    }

    /// Whether a pod on this node would keep one of the earmark's pods off its own.
    pub fn excludes(&self, profile: &Profile, node: NodeId, nodes: &Nodes) -> bool {
        let mut places = profile.matches.iter().flat_map(|term| term.counts(node, nodes));
        !self.terms.is_empty() && places.any(|place| self.terms.contains(&place))
    }

    pub fn attachments_on(&self, node: NodeId) -> impl Iterator<Item = &Attachment> {
        self.attachments.iter().filter(move |own| own.0 == node).map(|own| &own.1)
    }
}
