//! A pod's profile: its own rules, other pods' rules about it, its volumes and its inputs, all resolved.

use std::hash::{Hash, Hasher};
use std::mem::take;
use std::ops::Deref;
use std::rc::Rc;

use itertools::Itertools;

use super::{Badge, Clash, Mark, PeerRules, Reach, Role, Terms};
use crate::engine::ledger::Stir;
use crate::engine::locality::Vicinity;
use crate::engine::resources::Amount;
use crate::engine::storage::Hitch;
use crate::engine::{Attachment, Engine, HOSTNAME, Key, Labels, Name, PodFacts, PodId, Site, Text};

/// Equal for pods that are alike to other pods and to storage.
#[derive(Clone, Debug)]
pub struct Profile(Rc<(Mark, Traits)>);

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Traits {
    pub wears: Vec<Badge>,
    pub shuns: Vec<(Badge, Clash)>,
    pub needs: Vec<Badge>,
    pub spreads: Vec<Spread>,
    pub soft_spreads: Vec<Badge>,
    /// Each with a weight for every pod that wears it, negative for a dislike.
    pub likes: Vec<(Badge, i32)>,
    /// Where its bound volumes can be reached.
    pub sites: Vec<Site>,
    pub attachments: Vec<Attachment>,
    /// Those that get a volume once it has a node, the smallest first.
    pub open_claims: Vec<Key>,
    /// A claim with which it cannot be placed, the gravest case.
    pub hitch: Option<(Hitch, Text)>,
    /// The bytes that it would read from each node.
    pub inputs: Vec<(Name, Amount)>,
    pub vicinity: Option<Vicinity>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Spread {
    pub badge: Badge,
    pub max_skew: i32,
    pub min_domains: usize,
    pub selects_itself: bool,
}

impl Profile {
    pub fn fingerprint(&self) -> Mark {
        self.0.0
    }
}

impl Deref for Profile {
    type Target = Traits;

    fn deref(&self) -> &Traits {
        &self.0.1
    }
}

impl PartialEq for Profile {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint() == other.fingerprint()
    }
}

impl Eq for Profile {}

impl Hash for Profile {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint().hash(state);
    }
}

impl Traits {
    /// Whether a node that has room may yet not do, because of what else is there.
    pub fn is_constrained(&self) -> bool {
        self.depends_on_order() || !self.shuns.is_empty() || self.depends_on_storage()
    }

    /// Whether another pod's coming can help it.
    pub fn depends_on_order(&self) -> bool {
        !(self.needs.is_empty() && self.spreads.is_empty())
    }

    fn depends_on_storage(&self) -> bool {
        !(self.open_claims.is_empty() && self.attachments.is_empty())
    }

    pub fn wears(&self, mark: Mark) -> bool {
        self.wears.iter().any(|badge| badge.mark == mark)
    }

    pub fn shuns(&self, other: &Self) -> bool {
        self.shuns.iter().any(|(badge, _)| other.wears(badge.mark))
    }

    pub fn needs(&self, other: &Self) -> bool {
        self.needs.iter().any(|badge| other.wears(badge.mark))
    }

    /// Whether the going of the other can help it.
    pub fn minds(&self, other: &Self) -> bool {
        self.shuns(other) || self.spreads.iter().any(|spread| other.wears(spread.badge.mark))
    }

    /// The marks that its soft rules are about.
    pub fn tastes(&self) -> impl Iterator<Item = Mark> {
        let liked = self.likes.iter().map(|(badge, _)| badge);
        liked.chain(&self.soft_spreads).map(|badge| badge.mark)
    }

    /// What keeps two such pods apart.
    pub fn self_exclusions(&self) -> impl Iterator<Item = &Badge> {
        self.shuns.iter().map(|(badge, _)| badge).filter(|badge| self.wears(badge.mark))
    }

    pub fn is_one_to_a_node(&self) -> bool {
        let hostname = Reach::Label(HOSTNAME.into());
        self.self_exclusions().any(|badge| [Reach::Node, hostname].contains(&badge.reach))
    }

    pub fn may_share_a_node_with(&self, other: &Self) -> bool {
        !(self.shuns(other) || other.shuns(self))
    }

    /// Beyond the nodes on which room came free.
    pub fn may_be_helped_by(&self, stir: &Stir) -> bool {
        let has_changed = |mark| stir.gone.contains(&mark) || stir.come.contains(&mark);
        self.shuns.iter().any(|(badge, _)| stir.gone.contains(&badge.mark))
            || self.needs.iter().any(|badge| has_changed(badge.mark))
            || self.spreads.iter().any(|spread| stir.nodes || has_changed(spread.badge.mark))
            || (stir.storage && self.depends_on_storage())
    }
}

impl Engine {
    /// Gives a pod's shape the profile that it has now.
    pub(in crate::engine) fn profiled(&mut self, id: PodId, mut pod: PodFacts) -> PodFacts {
        self.chores.reprofile |= self.terms.add(&pod.shape.peer_rules().terms);
        pod.shape = pod.shape.with(self.profile_for(id, &pod));
        pod
    }

    /// After a new term, or a change to the namespaces that terms select. Terms that no pod has any
    /// longer are dropped.
    pub(in crate::engine) fn reprofile_all(&mut self) {
        if !take(&mut self.chores.reprofile) {
            return;
        }
        self.terms = Terms::default();
        for pod in self.pods.values() {
            self.terms.add(&pod.facts.shape.peer_rules().terms);
        }
        for id in self.pods.keys().copied().sorted_unstable() {
            self.reprofile(id);
        }
    }

    pub(in crate::engine) fn reprofile(&mut self, id: PodId) {
        let facts = self.pods.get(&id).map(|pod| &pod.facts);
        if let Some(facts) =
            facts.filter(|pod| self.profile_for(id, pod).as_ref() != pod.shape.profile())
        {
            self.set_pod(id, Some(facts.clone()));
        }
    }

    fn profile_for(&self, id: PodId, pod: &PodFacts) -> Option<Profile> {
        let no_labels = Labels::new();
        let namespace = self.queues.namespace_labels(pod.key.namespace).unwrap_or(&no_labels);
        let PeerRules { terms, wears, shuns, attachments } = pod.shape.peer_rules();
        let (wears, shuns, attachments) = (wears.clone(), shuns.clone(), attachments.clone());
        let mut traits = Traits { wears, shuns, attachments, ..Traits::default() };
        for term in terms {
            let badge = term.selected.clone();
            match term.role {
                Role::Affinity => traits.needs.push(badge),
                Role::AntiAffinity => {
                    traits.shuns.push((badge, Clash::AntiAffinity));
                    traits.wears.push(term.owner());
                }
                Role::Preferred(weight) => {
                    traits.likes.push((badge, weight));
                    traits.wears.push(term.owner());
                }
                Role::Spread { max_skew, min_domains } => {
                    let selects_itself = term.selects(pod, namespace);
                    traits.spreads.push(Spread { badge, max_skew, min_domains, selects_itself });
                }
                Role::SoftSpread => traits.soft_spreads.push(badge),
            }
        }
        for term in self.terms.counting(pod, namespace) {
            traits.wears.push(term.selected.clone());
            match term.role {
                Role::AntiAffinity => traits.shuns.push((term.owner(), Clash::OthersAntiAffinity)),
                Role::Preferred(weight) => traits.likes.push((term.owner(), weight)),
                _ => {}
            }
        }
        self.storage.describe_claims(pod, &mut traits);
        traits.inputs = pod.locality().map(|locality| locality.inputs.clone()).unwrap_or_default();
        traits.vicinity = self.vicinity_of(id, pod);
        traits.wears.extend(traits.attachments.iter().map(Attachment::badge));
        (traits != Traits::default()).then(|| Profile(Rc::new((Mark::of(&traits), traits))))
    }
}
