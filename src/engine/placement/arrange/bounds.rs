//! Counting arguments that show when the remainder of a stepwise placement cannot fit. Without them, a gang
//! that is one node short would be tried in every order.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::stepwise::StepwiseSearch;
use crate::api::Strategy;
use crate::engine::model::{NodeId, Profile, Resources, SpreadConstraint, TermId, TopologyTerm};
use crate::engine::placement::constraints::PodFilter;

/// The bundles of one pod set that are still to place.
struct Remainder<'a> {
    members: &'a [Profile],
    size: &'a Resources,
    wanted: u32,
    /// The bins that may yet take some of the bundles, each with the most that it takes.
    openings: Vec<(usize, u32)>,
}

impl Remainder<'_> {
    fn matches(&self, id: TermId) -> bool {
        self.members.iter().any(|member| member.matches(id))
    }
}

impl StepwiseSearch<'_> {
    pub fn could_finish(&self) -> bool {
        let pod_sets = self.left.iter().positions(|&left| left > 0).collect_vec();
        let members_of = |pod_set: &usize| &self.arranger.request.pod_sets[*pod_set].members;
        let members = || pod_sets.iter().flat_map(members_of);
        // A member that requires a term which it also matches opens no new domain, unless it is the first.
        let on_offer = members().flat_map(|member| {
            let follows =
                PodFilter::new(self.arranger.snapshot, member, &self.assumed).enforces_affinity();
            member.matches.iter().filter(move |term| !(follows && member.requires.contains(term)))
        });
        let on_offer = on_offer.map(|term| term.id).collect();
        let remainders =
            pod_sets.iter().map(|&pod_set| self.remainder_of(pod_set, &on_offer)).collect_vec();

        remainders.iter().all(|remainder| {
            remainder.openings.iter().map(|o| o.1).sum::<u32>() >= remainder.wanted
        }) && self.has_capacity_for_all(&remainders)
            && self.has_domains_for_strategy(&remainders)
            && members()
                .flat_map(|m| m.self_exclusions())
                .unique()
                .all(|b| self.keeps_apart(b, &remainders))
            && members()
                .flat_map(|m| &m.spreads)
                .unique_by(|s| s.term.id)
                .all(|s| self.spreads(s, &remainders))
            && self.has_volumes(&remainders)
    }

    fn remainder_of(&self, pod_set: usize, on_offer: &FxHashSet<TermId>) -> Remainder<'_> {
        let (arranger, wanted) = (self.arranger, self.left[pod_set]);
        let (item, members) =
            (&arranger.problem.items[pod_set], &arranger.request.pod_sets[pod_set].members);
        let filters = members.iter().map(|member| {
            PodFilter::new(arranger.snapshot, member, &self.assumed)
                .expecting(|id| on_offer.contains(&id))
        });
        let filters = filters.collect_vec();
        let most = if members.iter().any(|member| member.is_one_to_a_node()) { 1 } else { wanted };
        let open = item.allowed.ones().filter(|&bin| {
            self.has_capacity(pod_set, bin)
                && filters.iter().all(|filter| filter.passes(arranger.nodes[bin]))
        });
        let openings = open.map(|bin| {
            // A rule by host name does not bind a node that lacks that label.
            let is_bound = members.iter().flat_map(|m| m.self_exclusions()).all(|term| {
                term.scope.domain(arranger.nodes[bin], arranger.snapshot.nodes()).is_some()
            });
            let copies =
                item.size.copies_in(&self.bins[bin].free).min(if is_bound { most } else { wanted });
            (
                bin,
                self.assumed.copies_with_devices(
                    arranger.snapshot,
                    members,
                    arranger.nodes[bin],
                    copies,
                ),
            )
        });
        Remainder { members, size: &item.size, wanted, openings: openings.collect() }
    }

    /// Whether the bins hold the total, and enough bundles if each were as small as the smallest.
    fn has_capacity_for_all(&self, remainders: &[Remainder]) -> bool {
        let bins: FxHashSet<usize> = remainders
            .iter()
            .flat_map(|remainder| &remainder.openings)
            .map(|opening| opening.0)
            .collect();
        let capacities = bins.iter().map(|&bin| &self.bins[bin].free);
        let total: Resources = remainders
            .iter()
            .flat_map(|remainder| remainder.size.times(remainder.wanted))
            .collect();
        let least =
            |name| remainders.iter().map(|remainder| remainder.size.get(name)).min().unwrap_or(0);
        let smallest: Resources = total.iter().map(|(name, _)| (name, least(name))).collect();
        total.fits_in(
            &capacities.clone().flat_map(Resources::iter).filter(|entry| entry.1 > 0).collect(),
        ) && capacities.map(|free| smallest.copies_in(free)).fold(0, u32::saturating_add)
            >= remainders.iter().map(|remainder| remainder.wanted).sum()
    }

    fn has_domains_for_strategy(&self, remainders: &[Remainder]) -> bool {
        let domains = remainders
            .iter()
            .flat_map(|remainder| &remainder.openings)
            .map(|&(bin, _)| self.domains[bin]);
        self.arranger.request.strategy != Strategy::StrictSpread
            || domains.collect::<FxHashSet<_>>().len() as u32
                >= remainders.iter().map(|remainder| remainder.wanted).sum()
    }

    /// Whether there is a domain for each of the bundles that this term keeps apart.
    fn keeps_apart(&self, term: &TopologyTerm, remainders: &[Remainder]) -> bool {
        let excludes = |remainder: &&Remainder| {
            remainder.members.iter().any(|m| m.self_exclusions().contains(term))
        };
        let remainders = remainders.iter().filter(excludes);
        let domains = self
            .nodes_of(remainders.clone())
            .map(|(node, _)| term.scope.domain(node, self.arranger.snapshot.nodes()));
        let domains: Option<FxHashSet<_>> = domains.collect();
        domains.is_none_or(|domains| {
            domains.len() as u32 >= remainders.map(|remainder| remainder.wanted).sum()
        })
    }

    /// Whether a spread can be met: no domain may exceed the emptiest one by more than the skew.
    fn spreads(
        &self,
        SpreadConstraint { term, max_skew, min_domains, .. }: &SpreadConstraint,
        remainders: &[Remainder],
    ) -> bool {
        let (snapshot, matching) = (
            self.arranger.snapshot,
            remainders.iter().filter(|remainder| remainder.matches(term.id)),
        );
        let is_bound = |remainder: &Remainder| matches!(remainder.members, [one] if one.spreads.iter().any(|s| s.term == *term));
        let Some(first) = matching.clone().next().filter(|_| matching.clone().all(is_bound)) else {
            return true;
        };
        let mut free: FxHashMap<_, i64> = FxHashMap::default();
        for (node, copies) in self.nodes_of(matching.clone()) {
            *free.entry(term.scope.domain(node, snapshot.nodes())).or_default() +=
                i64::from(copies);
        }
        let (filter, domains) = (
            PodFilter::new(snapshot, &first.members[0], &self.assumed),
            term.domains(snapshot.nodes()),
        );
        let levels = domains.iter().map(|&domain| {
            (
                i64::from(filter.possible_matches(term.id, domain)),
                free.get(&Some(domain)).copied().unwrap_or(0),
            )
        });
        let floor = levels
            .clone()
            .map(|(now, free)| now + free)
            .min()
            .filter(|_| domains.len() >= *min_domains);
        let top = floor.unwrap_or(0) + i64::from(*max_skew);
        levels.map(|(now, free)| free.min(top - now).max(0)).sum::<i64>()
            >= matching.map(|remainder| i64::from(remainder.wanted)).sum()
    }

    /// Whether there are as many static volumes as claims that can have no other.
    fn has_volumes(&self, remainders: &[Remainder]) -> bool {
        let (storage, chosen) = (self.arranger.snapshot.storage(), self.assumed.volumes());
        let (mut claims, mut volumes) = (FxHashSet::default(), FxHashSet::default());
        for remainder in remainders {
            let nodes = self
                .nodes_of([remainder].into_iter())
                .map(|(node, _)| &self.arranger.snapshot.nodes()[node]);
            let open = remainder.members.iter().flat_map(|member| &member.open_claims);
            for claim in open.filter(|&claim| chosen.iter().all(|(other, _)| other != claim)) {
                if !nodes.clone().any(|node| storage.can_provision(claim, node)) {
                    claims.insert(claim);
                    volumes
                        .extend(nodes.clone().flat_map(|node| storage.static_volumes(claim, node)));
                }
            }
        }
        let is_free = |name| chosen.iter().all(|(_, choice)| choice.volume() != Some(name));
        volumes.into_iter().filter(|&name| is_free(name)).count() >= claims.len()
    }

    fn nodes_of<'r>(
        &'r self,
        remainders: impl Iterator<Item = &'r Remainder<'r>> + Clone,
    ) -> impl Iterator<Item = (NodeId, u32)> + Clone {
        remainders
            .flat_map(|remainder| &remainder.openings)
            .map(|&(bin, copies)| (self.arranger.nodes[bin], copies))
    }
}
