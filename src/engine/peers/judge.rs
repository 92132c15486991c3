//! Judges nodes for one pod, by the pods that a trial has on them and near them.

use std::iter::once_with;
use std::ops::Add;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::{Badge, Clash, Domain, Guests, Mark, Profile, Reach, Spread};
use crate::engine::nodes::NodeId;
use crate::engine::trial::{Horizon, Trial};

pub struct Judge<'a> {
    trial: &'a Trial<'a>,
    guests: &'a Guests,
    profile: &'a Profile,
    /// False for the first of a set with affinity to itself.
    pub needs_company: bool,
    /// For each spread constraint, the most pods that a domain may have already.
    ceilings: SmallVec<[i32; 2]>,
    /// For each soft one, the fewest that any has.
    soft_floors: SmallVec<[i32; 2]>,
}

/// How far a node goes against soft rules. Lower is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reluctance {
    /// PreferNoSchedule, and not tolerated.
    pub taints: usize,
    /// The weights of preferred affinity, to nodes and to pods.
    pub dislike: i64,
    /// Under ScheduleAnyway.
    pub skew: i64,
}

impl Add for Reluctance {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            taints: self.taints + other.taints,
            dislike: self.dislike + other.dislike,
            skew: self.skew + other.skew,
        }
    }
}

impl<'a> Trial<'a> {
    pub fn judge(&'a self, profile: &'a Profile, guests: &'a Guests) -> Judge<'a> {
        let (ceilings, soft_floors) = Default::default();
        let mut judge =
            Judge { trial: self, guests, profile, needs_company: true, ceilings, soft_floors };
        judge.needs_company = profile.needs.iter().any(|badge| {
            !profile.wears(badge.mark) || judge.company(badge.mark, Domain::Cluster) > 0
        });
        judge.ceilings = profile.spreads.iter().map(|spread| judge.ceiling(spread)).collect();
        judge.soft_floors = profile.soft_spreads.iter().map(|badge| judge.floor(badge)).collect();
        judge
    }
}

impl Judge<'_> {
    /// Leaves out the rules that pods which are yet to be placed could satisfy.
    pub fn expecting(mut self, may_come: impl Fn(Mark) -> bool) -> Self {
        self.needs_company &= !self.profile.needs.iter().any(|badge| may_come(badge.mark));
        for (spread, ceiling) in self.profile.spreads.iter().zip(&mut self.ceilings) {
            if may_come(spread.badge.mark) {
                *ceiling = i32::MAX;
            }
        }
        self
    }

    pub fn clash(&self, node: NodeId) -> Option<Clash> {
        self.clashes(node).next()
    }

    pub fn clashes(&self, node: NodeId) -> impl Iterator<Item = Clash> {
        let (nodes, profile) = (self.trial.nodes(), self.profile);
        let shunned = profile.shuns.iter().filter_map(move |(badge, clash)| {
            (self.rivals(badge.mark, badge.reach.domain(node, nodes)?) > 0).then_some(*clash)
        });
        let in_domain = move |badge: &Badge, passes: &dyn Fn(Domain) -> bool, clash| match (
            badge.reach.domain(node, nodes),
            badge.reach,
        ) {
            (None, Reach::Label(key)) => Some(Clash::Unlabelled(key)),
            (domain, _) => (!domain.is_some_and(passes)).then_some(clash),
        };
        let lonely = profile.needs.iter().filter_map(move |badge| {
            let has_company = |domain| !self.needs_company || self.company(badge.mark, domain) > 0;
            in_domain(badge, &has_company, Clash::Affinity)
        });
        let spreads = profile.spreads.iter().zip(&self.ceilings);
        let skewed = spreads.filter_map(move |(Spread { badge, .. }, &most)| {
            in_domain(badge, &|domain| self.rivals(badge.mark, domain) <= most, Clash::Spread)
        });
        let storage = once_with(move || {
            let (claims, promised) = (&profile.open_claims, &self.guests.supplies);
            let supplies = self.trial.storage.supplies(claims, &nodes[node], promised);
            [
                self.passes_attach_limit(node).then_some(Clash::AttachLimit),
                supplies.is_none().then_some(Clash::NoVolume),
            ]
        });
        shunned.chain(lonely).chain(skewed).chain(storage.flatten().flatten())
    }

    pub fn reluctance(&self, node: NodeId) -> Reluctance {
        let near = |badge: &Badge| {
            let domain = badge.reach.domain(node, self.trial.nodes())?;
            Some(i64::from(self.company(badge.mark, domain)))
        };
        let likes = self.profile.likes.iter();
        let liking: i64 = likes.map(|(b, weight)| near(b).unwrap_or(0) * i64::from(*weight)).sum();
        let skews = (self.profile.soft_spreads.iter().zip(&self.soft_floors))
            .map(|(badge, &floor)| near(badge).unwrap_or(i32::MAX.into()) - i64::from(floor));
        Reluctance { taints: 0, dislike: -liking, skew: skews.map(|skew| skew.max(0)).sum() }
    }

    /// Whether some node may be better than one that goes against nothing.
    pub fn is_attracted(&self) -> bool {
        let mut liked = self.profile.likes.iter().filter(|(_, weight)| *weight > 0);
        liked.any(|(badge, _)| self.company(badge.mark, Domain::Cluster) > 0)
    }

    /// The pods that will be there, and those for which room is claimed.
    pub fn rivals(&self, mark: Mark, domain: Domain) -> i32 {
        self.trial.wearers(mark, domain) + self.guests.count(mark, domain)
    }

    /// Those that can be relied on. It does not count on the going of any, except as a victim.
    fn company(&self, mark: Mark, domain: Domain) -> i32 {
        self.trial.certain_wearers(mark, domain) + self.guests.count(mark, domain)
    }

    fn ceiling(&self, Spread { badge, max_skew, min_domains, selects_itself }: &Spread) -> i32 {
        let has_enough = badge.domains(self.trial.nodes()).len() >= *min_domains;
        let floor = if has_enough { self.floor(badge) } else { 0 };
        floor.saturating_add(*max_skew) - i32::from(*selects_itself)
    }

    fn floor(&self, badge: &Badge) -> i32 {
        let domains = badge.domains(self.trial.nodes());
        let counts = domains
            .iter()
            .map(|&domain| self.company(badge.mark, domain).min(self.rivals(badge.mark, domain)));
        counts.take_while_inclusive(|&count| count > 0).min().unwrap_or(0)
    }

    fn passes_attach_limit(&self, node: NodeId) -> bool {
        let Trial { ledger, storage, .. } = self.trial;
        let (name, here) = (ledger.nodes()[node].name, Domain::Node(node));
        self.profile.attachments.iter().any(|own| {
            let Some(limit) = storage.attach_limit(name, own.driver) else { return false };
            let holds = ledger.holders_on(node).filter_map(|holder| ledger.hold(holder));
            let profiles = holds.flat_map(|hold| hold.profiles.iter()).chain(self.guests.on(node));
            let in_use = profiles.flat_map(|profile| &profile.attachments);
            // A volume stays attached for a while after its last pod has gone.
            let lingering = storage.attached_to(name).filter(|volume| {
                matches!(self.trial.room, Horizon::Now | Horizon::Soon)
                    && ledger.books().all.count(volume.mark, here) == 0
            });
            let attached =
                in_use.filter(|volume| self.rivals(volume.mark, here) > 0).chain(lingering);
            let mut attached: FxHashSet<_> = attached.collect();
            let is_new = !attached.contains(own);
            attached.extend(&self.profile.attachments);
            is_new && attached.iter().filter(|volume| volume.driver == own.driver).count() > limit
        })
    }
}
