//! Places a demand in a trial. From the outside in: topology chooses the domains, soft rules choose
//! the nodes, and the strategy arranges the bundles on them.

mod bounds;
mod stepwise;
mod topology;

use std::cmp::Reverse;

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use super::allowance::Allowance;
use super::demand::{Demand, Lot, Placement, Spot};
use super::nodes::NodeId;
use super::peers::{Guests, Judge, Reluctance};
use super::search::{Bin, Failure, Item, POLISH_STEPS, Problem, Steps};
use super::trial::Trial;
use super::{Name, Resources};
use crate::api::Strategy;

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// The best placement.
    Best,
    /// Any that breaks no hard rule.
    Any,
}

/// The nodes that a demand may use, as the bins of a problem whose items are its lots.
struct Survey<'a> {
    trial: &'a Trial<'a>,
    demand: &'a Demand,
    goal: Goal,
    nodes: Vec<NodeId>,
    problem: Problem,
}

impl<'a> Trial<'a> {
    pub fn allowance_for(&self, demand: &Demand) -> Allowance {
        let mut allowance = self.allowance(demand.queue);
        // A kind is mended where it lies, even if the queue no longer lists that partition.
        for partition in demand.lots.iter().filter_map(|lot| lot.partition) {
            if allowance.left_in(partition).is_none() {
                allowance
                    .partitions
                    .push((partition, self.quota_left(demand.queue, Some(partition))));
            }
        }
        allowance
    }

    pub fn place(
        &self,
        demand: &Demand,
        goal: Goal,
        steps: &mut Steps,
    ) -> Result<Placement, Failure> {
        steps.spent += 10;
        let allowance = self.allowance_for(demand);
        if !demand.charge().within(&allowance.overall) {
            return Err(Failure::Impossible);
        }
        Survey::take(self, demand, goal, allowance, steps).within_topology(steps)
    }

    /// For each lot, the judges of its members. They leave out what the members could do for each
    /// other.
    pub fn judges_of(&'a self, demand: &'a Demand, nobody: &'a Guests) -> Vec<Vec<Judge<'a>>> {
        let worn = demand.marks_worn_by_fellows();
        let judge = |member| self.judge(member, nobody).expecting(|mark| worn.contains(&mark));
        demand.lots.iter().map(|lot| lot.members.iter().map(judge).collect()).collect()
    }

    /// Those that no hard rule keeps off a node, by these judges.
    pub fn lots_for<'d>(
        &self,
        node: NodeId,
        demand: &'d Demand,
        judges: &[Vec<Judge>],
    ) -> impl Iterator<Item = &'d Lot> {
        let lots = demand.lots.iter().zip(judges).filter(move |(lot, judges)| {
            lot.allows(node, self.nodes()) && judges.iter().all(|judge| judge.clash(node).is_none())
        });
        lots.map(|(lot, _)| lot)
    }

    /// Whether the members' rules about other pods hold, were they placed like this.
    pub fn upholds(&self, demand: &Demand, placement: &[Spot]) -> bool {
        let pods = placement
            .iter()
            .flat_map(|spot| demand.members_at(spot).map(|profile| (profile, spot.node)));
        !demand.is_constrained() || Guests::default().admit_all(self, pods.collect())
    }
}

impl<'a> Survey<'a> {
    fn take(
        trial: &'a Trial<'a>,
        demand: &'a Demand,
        goal: Goal,
        Allowance { partitions, is_ranked, .. }: Allowance,
        steps: &mut Steps,
    ) -> Self {
        let nobody = Guests::default();
        let judges = trial.judges_of(demand, &nobody);
        let allows = |lot: usize, node| {
            demand.lots[lot].allows(node, trial.nodes())
                && judges[lot].iter().all(|judge| judge.clash(node).is_none())
        };
        let (mut nodes, mut bins) = (Vec::new(), Vec::new());
        for (pool, (partition, left)) in partitions.iter().enumerate() {
            for (node, room) in bins_in(trial, (*partition, left), demand, goal, allows, steps) {
                nodes.push(node);
                bins.push(Bin { room, pool, held: demand.held.get(&node).copied().unwrap_or(0) });
            }
        }
        steps.spent += (nodes.len() * demand.lots.len()) as u64 + u64::from(demand.count());
        let items = demand.lots.iter().enumerate().map(|(index, lot)| {
            let allowed = nodes.iter().positions(|&node| allows(index, node)).collect();
            Item { size: lot.size.clone(), count: lot.count(), family: lot.kind, allowed }
        });
        // The search spreads over nodes. For wider domains it only shows that there is room.
        let strategy =
            if demand.spread_key().is_some() { Strategy::Spread } else { demand.strategy };
        let problem = Problem {
            items: items.collect(),
            bins,
            pools: partitions.into_iter().map(|(_, left)| left).collect(),
            pools_are_ranked: is_ranked,
            strategy,
        };
        Self { trial, demand, goal, nodes, problem }
    }

    /// With only these bins, and those that the group has bundles in.
    fn narrowed(&self, bins: impl IntoIterator<Item = usize>) -> Self {
        let Problem { items, pools, pools_are_ranked, strategy, .. } = &self.problem;
        let held = self.problem.bins.iter().positions(|bin| bin.held > 0);
        let held = held.take(self.demand.held.len());
        let kept = bins.into_iter().chain(held).sorted_unstable().dedup().collect_vec();
        let items = items.iter().map(|item| Item {
            size: item.size.clone(),
            allowed: kept.iter().positions(|&bin| item.allowed.contains(bin)).collect(),
            ..*item
        });
        let problem = Problem {
            items: items.collect(),
            bins: kept.iter().map(|&bin| self.problem.bins[bin].clone()).collect(),
            pools: pools.clone(),
            pools_are_ranked: *pools_are_ranked,
            strategy: *strategy,
        };
        Self { nodes: kept.iter().map(|&bin| self.nodes[bin]).collect(), problem, ..*self }
    }

    /// Heeds everything but topology.
    fn arrange(&self, steps: &mut Steps) -> Result<Placement, Failure> {
        steps.spent += (self.nodes.len() * self.demand.lots.len()) as u64;
        let plain = self.solve(&self.problem, steps)?;
        let is_best = self.goal == Goal::Best;
        let is_sound = |placement: &Placement| self.trial.upholds(self.demand, placement);
        let spreads_widely = self.demand.spread_key().is_some();
        if spreads_widely && (is_best || self.demand.strategy == Strategy::StrictSpread) {
            return self.place_stepwise(steps);
        }
        if is_best && self.demand.has_taste_for_fellows() {
            return self
                .place_stepwise(steps)
                .or_else(|failure| Some(plain).filter(is_sound).ok_or(failure));
        }
        let favoured = is_best.then(|| self.on_favoured_nodes(steps)).flatten();
        Some(favoured.unwrap_or(plain))
            .filter(is_sound)
            .map_or_else(|| self.place_stepwise(steps), Ok)
    }

    fn solve(&self, problem: &Problem, steps: &mut Steps) -> Result<Placement, Failure> {
        let picks = problem.solve(steps)?.into_iter().sorted_by_key(|pick| pick.bin);
        Ok(picks
            .map(|pick| Spot { lot: pick.item, node: self.nodes[pick.bin], count: pick.count })
            .collect())
    }

    /// Tries each lot's best nodes, and then ever more. None if it takes them all.
    fn on_favoured_nodes(&self, steps: &mut Steps) -> Option<Placement> {
        let (nobody, total) = (Guests::default(), self.demand.total());
        let judges = self.trial.judges_of(self.demand, &nobody);
        let ratings = self.problem.items.iter().enumerate().map(|(lot, item)| {
            let rated =
                item.allowed.ones().map(|bin| (self.rating(lot, bin, &judges[lot], &total), bin));
            rated.collect_vec()
        });
        let ratings = ratings.collect_vec();
        // With ranked partitions, a later one's nodes are all worse than an earlier one's.
        let differ =
            |rated: &Vec<(Rating, usize)>| !rated.iter().map(|(r, _)| (r.1, r.2)).all_equal();
        if !ratings.iter().any(differ) {
            return None;
        }
        let tiers = ratings
            .iter()
            .map(|rated| rated.iter().map(|r| r.0).sorted_unstable().dedup().collect_vec());
        let (tiers, mut problem) = (tiers.collect_vec(), self.problem.clone());
        let widths = std::iter::successors(Some(1), |width| Some(width + 1 + width / 4));
        widths.take_while(|&width| tiers.iter().any(|tiers| width < tiers.len())).find_map(
            |width| {
                for ((item, rated), tiers) in problem.items.iter_mut().zip(&ratings).zip(&tiers) {
                    let is_favoured = |(rating, _): &&(Rating, usize)| {
                        tiers.get(width).is_none_or(|next| rating < next)
                    };
                    item.allowed =
                        rated.iter().filter(is_favoured).map(|r| r.1).collect::<FixedBitSet>();
                }
                let mut own_steps = Steps::new(POLISH_STEPS);
                let placement = self.solve(&problem, &mut own_steps).ok();
                steps.spent += own_steps.spent + self.nodes.len() as u64;
                placement
            },
        )
    }

    fn rating(&self, lot: usize, bin: usize, judges: &[Judge], total: &Resources) -> Rating {
        let (id, nodes) = (self.nodes[bin], self.trial.nodes());
        let by_rules =
            self.demand.lots[lot].shapes.iter().map(|shape| shape.reluctance(&nodes[id]));
        let all = by_rules.chain(judges.iter().map(|judge| judge.reluctance(id)));
        Rating(
            if self.problem.pools_are_ranked { self.problem.bins[bin].pool } else { 0 },
            all.fold(Reluctance::default(), |sum, one| sum + one),
            !self.demand.spreads() && nodes[id].is_wasted_on(total),
        )
    }
}

/// A node's partition, its soft rules, and whether its accelerators would go unused. Lower is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rating(usize, Reluctance, bool);

/// The nodes of a partition that may take a bundle or have one, with their room, the preferred first.
fn bins_in(
    trial: &Trial,
    (partition, quota_left): (Name, &Resources),
    demand: &Demand,
    goal: Goal,
    allows: impl Fn(usize, NodeId) -> bool,
    steps: &mut Steps,
) -> Vec<(NodeId, Resources)> {
    let nodes = trial.nodes();
    let may_go_here =
        |lot: &Lot| lot.partition.is_none_or(|p| p == partition) && lot.size.within(quota_left);
    let lots = demand.lots.iter().enumerate().filter(|(_, lot)| may_go_here(lot)).collect_vec();
    let held = demand.held.keys().copied();
    let held = held.filter(|&n| nodes.get(n).and_then(|n| n.partition()) == Some(partition));
    let mut bins = held.map(|node| (node, trial.room_on(node).into_owned())).collect_vec();
    let sizes = lots.iter().map(|(_, lot)| &lot.size);
    let Some(largest) = sizes.clone().max_by_key(|size| size.bulk()) else { return bins };
    let least = sizes.fold(largest.bulk(), |least, size| least.combine(size.bulk(), u64::min));
    let first_will_do =
        goal == Goal::Any && demand.count() == 1 && !demand.spreads() && !demand.has_fellows();
    for node in trial.candidates(partition, least).filter(|n| !demand.held.contains_key(n)) {
        steps.spent += 1;
        let room = trial.room_on(node);
        if lots.iter().any(|(index, lot)| lot.size.fits_in(&room) && allows(*index, node)) {
            bins.push((node, room.into_owned()));
            if first_will_do {
                break;
            }
        }
    }
    if demand.spreads() {
        bins.sort_by_cached_key(|(node, room)| {
            (nodes[*node].is_wasted_on(largest), Reverse(room.bulk()))
        });
    } else if goal == Goal::Best {
        bins.sort_by_cached_key(|(node, room)| nodes[*node].strands(largest, room));
    }
    bins
}
