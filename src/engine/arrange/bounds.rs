//! Counting arguments that show when the rest of a stepwise placement cannot fit. Without them, a gang
//! that is one node short would be tried in every order.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::stepwise::Walk;
use crate::api::Strategy;
use crate::engine::Resources;
use crate::engine::nodes::NodeId;
use crate::engine::peers::{Badge, Mark, Profile, Spread};

/// What is left of a lot.
struct Rest<'a> {
    members: &'a [Profile],
    size: &'a Resources,
    wanted: u32,
    /// The bins that may yet take some, and at most how many.
    openings: Vec<(usize, u32)>,
}

impl Rest<'_> {
    fn wears(&self, mark: Mark) -> bool {
        self.members.iter().any(|member| member.wears(mark))
    }
}

impl Walk<'_> {
    pub fn could_finish(&self) -> bool {
        let lots = self.left.iter().positions(|&left| left > 0).collect_vec();
        let members_of = |lot: &usize| &self.survey.demand.lots[*lot].members;
        let members = || lots.iter().flat_map(members_of);
        // One that needs the company that it gives opens no new domain to the others, unless it is the first.
        let on_offer = members().flat_map(|member| {
            let follows = self.survey.trial.judge(member, &self.guests).needs_company;
            member.wears.iter().filter(move |badge| !(follows && member.needs.contains(badge)))
        });
        let on_offer = on_offer.map(|badge| badge.mark).collect();
        let rests = lots.iter().map(|&lot| self.rest_of(lot, &on_offer)).collect_vec();

        rests.iter().all(|rest| rest.openings.iter().map(|o| o.1).sum::<u32>() >= rest.wanted)
            && self.has_room_for_all(&rests)
            && self.has_domains_for_strategy(&rests)
            && members()
                .flat_map(|m| m.self_exclusions())
                .unique()
                .all(|b| self.keeps_apart(b, &rests))
            && members()
                .flat_map(|m| &m.spreads)
                .unique_by(|s| s.badge.mark)
                .all(|s| self.spreads(s, &rests))
            && self.has_volumes(&rests)
    }

    fn rest_of(&self, lot: usize, on_offer: &FxHashSet<Mark>) -> Rest<'_> {
        let (survey, wanted) = (self.survey, self.left[lot]);
        let (item, members) = (&survey.problem.items[lot], &survey.demand.lots[lot].members);
        let judges = members.iter().map(|member| {
            survey.trial.judge(member, &self.guests).expecting(|mark| on_offer.contains(&mark))
        });
        let judges = judges.collect_vec();
        let most = if members.iter().any(|member| member.is_one_to_a_node()) { 1 } else { wanted };
        let open = item.allowed.ones().filter(|&bin| {
            self.has_room(lot, bin)
                && judges.iter().all(|judge| judge.clash(survey.nodes[bin]).is_none())
        });
        let openings = open.map(|bin| {
            // A rule by host name does not bind a node that lacks that label.
            let is_bound = members
                .iter()
                .flat_map(|m| m.self_exclusions())
                .all(|badge| badge.reach.domain(survey.nodes[bin], survey.trial.nodes()).is_some());
            (
                bin,
                item.size.copies_in(&self.bins[bin].room).min(if is_bound { most } else { wanted }),
            )
        });
        Rest { members, size: &item.size, wanted, openings: openings.collect() }
    }

    /// Both in amounts, and in number were they all as small as any of them.
    fn has_room_for_all(&self, rests: &[Rest]) -> bool {
        let bins: FxHashSet<usize> =
            rests.iter().flat_map(|rest| &rest.openings).map(|opening| opening.0).collect();
        let rooms = bins.iter().map(|&bin| &self.bins[bin].room);
        let total: Resources = rests
            .iter()
            .flat_map(|rest| rest.size.times(rest.wanted).iter().collect_vec())
            .collect();
        let least = |name| rests.iter().map(|rest| rest.size.get(name)).min().unwrap_or(0);
        let smallest: Resources = total.iter().map(|(name, _)| (name, least(name))).collect();
        total
            .fits_in(&rooms.clone().flat_map(Resources::iter).filter(|entry| entry.1 > 0).collect())
            && rooms.map(|room| smallest.copies_in(room)).fold(0, u32::saturating_add)
                >= rests.iter().map(|rest| rest.wanted).sum()
    }

    fn has_domains_for_strategy(&self, rests: &[Rest]) -> bool {
        let domains =
            rests.iter().flat_map(|rest| &rest.openings).map(|&(bin, _)| self.domains[bin]);
        self.survey.demand.strategy != Strategy::StrictSpread
            || domains.collect::<FxHashSet<_>>().len() as u32
                >= rests.iter().map(|rest| rest.wanted).sum()
    }

    /// Whether there is a domain for each of those that exclude each other by this badge.
    fn keeps_apart(&self, badge: &Badge, rests: &[Rest]) -> bool {
        let excludes =
            |rest: &&Rest| rest.members.iter().any(|m| m.self_exclusions().contains(badge));
        let rests = rests.iter().filter(excludes);
        let domains = self
            .nodes_of(rests.clone())
            .map(|(node, _)| badge.reach.domain(node, self.survey.trial.nodes()));
        let domains: Option<FxHashSet<_>> = domains.collect();
        domains.is_none_or(|domains| domains.len() as u32 >= rests.map(|rest| rest.wanted).sum())
    }

    /// No domain can rise more than the skew above what the poorest can reach.
    fn spreads(
        &self,
        Spread { badge, max_skew, min_domains, .. }: &Spread,
        rests: &[Rest],
    ) -> bool {
        let (trial, wearers) =
            (self.survey.trial, rests.iter().filter(|rest| rest.wears(badge.mark)));
        let is_bound = |rest: &Rest| matches!(rest.members, [one] if one.spreads.iter().any(|s| s.badge == *badge));
        let Some(first) = wearers.clone().next().filter(|_| wearers.clone().all(is_bound)) else {
            return true;
        };
        let mut room: FxHashMap<_, i64> = FxHashMap::default();
        for (node, copies) in self.nodes_of(wearers.clone()) {
            *room.entry(badge.reach.domain(node, trial.nodes())).or_default() += i64::from(copies);
        }
        let (judge, domains) =
            (trial.judge(&first.members[0], &self.guests), badge.domains(trial.nodes()));
        let levels = domains.iter().map(|&domain| {
            (
                i64::from(judge.rivals(badge.mark, domain)),
                room.get(&Some(domain)).copied().unwrap_or(0),
            )
        });
        let floor = levels
            .clone()
            .map(|(now, room)| now + room)
            .min()
            .filter(|_| domains.len() >= *min_domains);
        let top = floor.unwrap_or(0) + i64::from(*max_skew);
        levels.map(|(now, room)| room.min(top - now).max(0)).sum::<i64>()
            >= wearers.map(|rest| i64::from(rest.wanted)).sum()
    }

    /// Whether there are as many static volumes as claims that can have no other.
    fn has_volumes(&self, rests: &[Rest]) -> bool {
        let (storage, supplied) = (self.survey.trial.storage, &self.guests.supplies);
        let (mut claims, mut volumes) = (FxHashSet::default(), FxHashSet::default());
        for rest in rests {
            let nodes =
                self.nodes_of([rest].into_iter()).map(|(node, _)| &self.survey.trial.nodes()[node]);
            let open = rest.members.iter().flat_map(|member| &member.open_claims);
            for claim in open.filter(|&claim| supplied.iter().all(|(other, _)| other != claim)) {
                if !nodes.clone().any(|node| storage.can_provision(claim, node)) {
                    claims.insert(claim);
                    volumes
                        .extend(nodes.clone().flat_map(|node| storage.static_volumes(claim, node)));
                }
            }
        }
        let is_free = |name| supplied.iter().all(|(_, supply)| supply.volume() != Some(name));
        volumes.into_iter().filter(|&name| is_free(name)).count() >= claims.len()
    }

    fn nodes_of<'r>(
        &'r self,
        rests: impl Iterator<Item = &'r Rest<'r>> + Clone,
    ) -> impl Iterator<Item = (NodeId, u32)> + Clone {
        rests.flat_map(|rest| &rest.openings).map(|&(bin, copies)| (self.survey.nodes[bin], copies))
    }
}
