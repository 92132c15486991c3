//! Works out why something waits. That costs a look at every node, so it is done only on request.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::census::{Applicant, Census};
use super::demand::Demand;
use super::group::Group;
use super::lines::LineId;
use super::matching::{Seats, Wish};
use super::nodes::{Node, NodeId};
use super::peers::Guests;
use super::places::Places;
use super::reason::{Fullness, WayOut};
use super::resources::Measure;
use super::seating::{Unseated, overflows};
use super::setback::Setback;
use super::standing::At;
use super::trial::Horizon;
use super::waiting::Work;
use super::{Engine, GroupId, Name, NodeFacts, PodId, Reason, Resources, Shape};
use crate::api::Strategy;

const MOST_HOLDERS_NAMED: usize = 3;

/// Explains one state of the engine, each line and group once.
pub struct Explainer<'a> {
    engine: &'a Engine,
    known: FxHashMap<Work, Option<Reason>>,
    places: FxHashMap<Name, Places>,
    cost: usize,
}

impl<'a> Explainer<'a> {
    pub fn new(engine: &'a Engine) -> Self {
        Self { engine, known: FxHashMap::default(), places: FxHashMap::default(), cost: 0 }
    }

    /// Roughly how many nodes it has looked at.
    pub fn cost(&self) -> usize {
        self.cost
    }

    /// None if the pod has room, or is about to get some.
    pub fn pod(&mut self, pod: PodId) -> Option<Reason> {
        match &self.engine.pods.get(&pod)?.standing.at {
            At::Aside(reason) => Some((**reason).clone()),
            At::Line(line @ LineId::Lone { .. }) => {
                let (work, line) = (Work::Line(*line), *line);
                let pods = self.engine.lines.get(&line)?.pods();
                if pods.take(self.engine.claims.count(work)).contains(&pod) {
                    return Some(Reason::Preempting);
                }
                self.line(line).map(|reason| self.with_place(reason, work, pod.0))
            }
            At::Line(line) => self.line(*line),
            At::Node { .. } => self.engine.volume_wait(pod),
        }
    }

    /// Why the group waits or, if it is whole, why its first waiting members do. None if it has yet
    /// to be tried.
    pub fn group(&mut self, id: GroupId) -> Option<Reason> {
        let engine = self.engine;
        let group = engine.groups.get(&id)?;
        if group.is_whole() {
            let first = engine.member_lines(group).min_by_key(|(.., line)| line.ranks.first());
            return first
                .and_then(|first| self.line(first.0))
                .or_else(|| engine.member_awaiting_volumes(&group.facts.key));
        }
        self.missing_bundles(id)
    }

    fn missing_bundles(&mut self, id: GroupId) -> Option<Reason> {
        let (engine, work) = (self.engine, Work::Group(id));
        engine.waiting.get(work).filter(|entry| entry.scope.is_none())?;
        let reason = self.known.entry(work).or_insert_with(|| {
            let group = &engine.groups[&id];
            self.cost += engine.ledger.nodes().count() * group.facts.kinds.len() + group.size();
            engine.why_no_bundles(id)
        });
        let reason = reason.clone()?;
        Some(self.with_place(reason, work, id.0))
    }

    /// For a wait that ends when its turn comes.
    fn with_place(&mut self, reason: Reason, work: Work, id: u64) -> Reason {
        let ticket = self.engine.waiting.ticket(work).filter(|_| reason.ends_with_its_turn());
        let Some(queue) = ticket.map(|ticket| ticket.queue) else { return reason };
        let places = self.places.entry(queue).or_insert_with(|| self.engine.places_told(queue));
        match places.get(&(work, id)) {
            Some(&place) => Reason::InLine(Box::new(reason), place),
            None => reason,
        }
    }

    fn line(&mut self, id: LineId) -> Option<Reason> {
        if let Some(known) = self.known.get(&Work::Line(id)) {
            return known.clone();
        }
        let engine = self.engine;
        let shape = &engine.lines.get(&id)?.shape;
        let reason = match id {
            LineId::Lone { queue, namespace, .. } => engine.why_unplaced(id, queue, namespace),
            LineId::Members { group: group_id, wish, .. } => {
                let group = &engine.groups[&group_id];
                let name = group.facts.key.name.clone();
                if !group.is_open() {
                    return Some(Reason::GroupWaits(name, Box::new(self.group(group_id)?)));
                }
                if group.could_grow_for(shape, wish)
                    && let Some(reason) = self.missing_bundles(group_id)
                {
                    return Some(Reason::GroupGrows(name, Box::new(reason)));
                }
                engine.why_member_waits(group, id, wish, shape)
            }
        };
        self.cost += engine.ledger.nodes().count();
        self.known.insert(Work::Line(id), reason.clone());
        reason
    }
}

impl Engine {
    fn why_unplaced(&self, line: LineId, queue: Name, namespace: Name) -> Option<Reason> {
        let shape = &self.lines.get(&line)?.shape;
        let (size, shapes) = (shape.size(), std::slice::from_ref(shape));
        let (trial, nobody) = (self.trial(Horizon::Now), Guests::default());
        let judge = shape.profile().map(|profile| trial.judge(profile, &nobody));
        let (allowance, judges) = (&trial.allowance(queue), judge.as_slice());
        let applicant = Applicant {
            size,
            shapes,
            allowance,
            charge: size,
            only_in: None,
            domain: None,
            judges,
        };
        (self.queues.refusal(queue, namespace))
            .or_else(|| self.overrun(queue, None, size))
            .or_else(|| shape.vicinity().cloned().map(Reason::Locality))
            .or_else(|| self.why_not_one(queue, &applicant))
            .or_else(|| self.why_fenced(Work::Line(line)))
    }

    fn why_fenced(&self, work: Work) -> Option<Reason> {
        let memo = &self.waiting.get(work)?.memo;
        let holders = self.earmarks_near(work).filter(|&holder| !self.may_pass(work, holder));
        let start = holders.map(|holder| self.promised_start(holder)).min();
        // Work that was never told of room behind a fence has not found out for itself.
        let is_untold = self.news.has_withheld && start.is_some() && !memo.is_hopeless;
        (memo.is_fenced || is_untold).then(|| Reason::Earmarked(start.flatten()))
    }

    /// The nearest limit that this much more would pass, in a partition or overall.
    fn overrun(&self, queue: Name, partition: Option<Name>, size: &Resources) -> Option<Reason> {
        self.queues.limiting(queue).find_map(|queue| {
            let (limit, used) =
                (self.queues.get(queue).limit_in(partition), self.ledger.used(queue, partition));
            let resource = size.over(&limit.left_after(used))?;
            let [limit, used, asked] = [limit, used, size].map(|amounts| amounts.get(resource));
            Some(Reason::OverLimit { queue, partition, resource, limit, used, asked })
        })
    }

    /// Why no node takes something whole.
    fn why_not_one(&self, queue: Name, applicant: &Applicant) -> Option<Reason> {
        let census = Census::take(applicant, self.ledger.nodes());
        if !census.copies_now.is_empty() {
            return None;
        }
        let size = applicant.size.clone();
        Some(match self.limit_in_the_way(queue, applicant, &census) {
            Some(limit) => limit,
            None if census.copies_ever.is_empty() && census.nodes > 0 => {
                Reason::NeverFits { size, census }
            }
            None => Reason::NoRoom { size, census },
        })
    }

    /// A partition's limit, unless the work also waits for room in another partition.
    fn limit_in_the_way(
        &self,
        queue: Name,
        applicant: &Applicant,
        census: &Census,
    ) -> Option<Reason> {
        let Applicant { allowance, charge, .. } = applicant;
        let is_all_at_limit = allowance.partitions_for(charge).next().is_none();
        let first = allowance.partitions.first().map(|p| p.0).filter(|_| is_all_at_limit);
        let is_only_limit = !census.has_busy_nodes() && census.copies_now.is_empty();
        let partition = census.partition_at_limit().filter(|_| is_only_limit).or(first)?;
        self.overrun(queue, Some(partition), charge)
    }

    fn why_no_bundles(&self, id: GroupId) -> Option<Reason> {
        let group = &self.groups[&id];
        let queue = match self.admit(id) {
            Ok(_) if self.claims.has_any(Work::Group(id)) => return Some(Reason::Preempting),
            Ok(queue) => queue,
            Err(reason) => return Some(*reason),
        };
        let demand = self.options_in(queue, id).demands.pop()?;
        let (total, bundles) = (demand.total(), demand.count() as usize);
        let setback = group.setback.map(|setback| match setback {
            Setback::OutOfSteps { .. } => Reason::SearchLimit { bundles },
            Setback::PlacementsTooLarge => Reason::PlacementsTooLarge,
        });
        let partition_limit = || {
            let mut trial = self.trial(Horizon::Now);
            let partitions = trial.allowance_for(&demand).partitions;
            let limit = partitions.iter().find_map(|p| self.overrun(queue, Some(p.0), &total));
            trial.quota = Horizon::Empty;
            limit.filter(|_| trial.try_placing(&demand, &mut 0).is_some())
        };
        let reason = (self.overrun(queue, None, &demand.charge()))
            .or_else(|| self.why_too_few_fit(group, &demand))
            .or_else(|| self.why_no_domain(&demand))
            .or_else(|| self.why_too_few_domains(&demand))
            .or(setback)
            .or_else(|| self.awaits_first_search(id).then_some(Reason::AwaitsSearch))
            .or_else(|| self.why_fenced(Work::Group(id)))
            .or_else(partition_limit);
        Some(reason.unwrap_or(Reason::NoArrangement {
            bundles,
            total,
            strategy: demand.strategy,
            spread_by: demand.spread_key(),
            required: demand.topology.required,
            has_member_rules: demand.is_constrained(),
        }))
    }

    /// No domain of the required level has room, even with each kind counted by itself.
    fn why_no_domain(&self, demand: &Demand) -> Option<Reason> {
        let (key, nodes) = (demand.topology.required?, self.ledger.nodes());
        let domains =
            nodes.live().filter_map(|live| Some((live.2.label(key)?, live))).into_group_map();
        [true, false].into_iter().find_map(|ever| {
            let fit = |domain: &Vec<(NodeId, &Node, &NodeFacts)>| {
                let of_lots = demand.lots.iter().map(|lot| {
                    let allowed = domain.iter().filter(|(id, ..)| ever || lot.allows(*id, nodes));
                    let copies = allowed.map(|(_, node, facts)| {
                        lot.size.copies_in(if ever { &facts.allocatable } else { &node.free })
                    });
                    copies.fold(0, u32::saturating_add).min(lot.count())
                });
                of_lots.sum::<u32>()
            };
            let (wanted, most) = (demand.count(), domains.values().map(fit).max()?);
            (most < wanted).then_some(Reason::NoDomain { key, wanted, most, ever })
        })
    }

    fn why_too_few_domains(&self, demand: &Demand) -> Option<Reason> {
        let key = demand.spread_key().filter(|_| demand.strategy == Strategy::StrictSpread)?;
        let present =
            self.ledger.nodes().live().filter_map(|(.., facts)| facts.label(key)).unique().count();
        let wanted = demand.count() as usize + demand.held.len();
        (present < wanted).then_some(Reason::TooFewDomains { key, wanted, present })
    }

    /// A kind of bundle that does not fit even by itself.
    fn why_too_few_fit(&self, group: &Group, demand: &Demand) -> Option<Reason> {
        let Demand { queue, strategy, lots, held, .. } = demand;
        let (trial, nobody) = (self.trial(Horizon::Now), Guests::default());
        let (queue, allowance) = (*queue, &trial.allowance_for(demand));
        let (judges, domain) = (trial.judges_of(demand, &nobody), lots.first()?.domain);
        if let Some(&node) = held.keys().next().filter(|_| *strategy == Strategy::StrictPack) {
            let (node, size) = (&self.ledger.nodes()[node], demand.total());
            let (facts, mut shapes) =
                (node.facts.as_ref()?, lots.iter().flat_map(|lot| &lot.shapes));
            let mismatch = shapes.find_map(|shape| shape.mismatch(node.name, facts));
            let is_closed = mismatch.is_some() || !size.fits_in(&node.free);
            return is_closed.then_some(Reason::Pinned { node: node.name, size, mismatch });
        }
        if *strategy == Strategy::StrictPack {
            let size = &demand.total();
            let shapes = &lots.iter().flat_map(|lot| lot.shapes.clone()).collect_vec();
            let judges = &judges.into_iter().flatten().collect_vec();
            return self.why_not_one(
                queue,
                &Applicant { size, shapes, allowance, charge: size, only_in: None, domain, judges },
            );
        }
        lots.iter().zip(&judges).find_map(|(lot, judges)| {
            let wanted = lot.count();
            let charge = &lot.size.times(wanted);
            let applicant = Applicant {
                size: &lot.size,
                shapes: &lot.shapes,
                allowance,
                charge,
                only_in: lot.partition,
                domain,
                judges,
            };
            let census = Census::take(&applicant, self.ledger.nodes());
            let is_apart = *strategy == Strategy::StrictSpread
                || lot.members.iter().any(|member| member.is_one_to_a_node());
            let most_per_node = if is_apart { 1 } else { wanted };
            let sum = |copies: &[u32]| {
                copies.iter().fold(0, |sum, &n| wanted.min(sum + n.min(most_per_node)))
            };
            let (now, ever) = (sum(&census.copies_now), sum(&census.copies_ever));
            (now < wanted).then(|| {
                self.limit_in_the_way(queue, &applicant, &census).unwrap_or_else(|| {
                    let is_never = ever < wanted && census.nodes > 0;
                    Reason::TooFewFit {
                        kind: group.facts.kinds[lot.kind].name.clone(),
                        size: lot.size.clone(),
                        wanted,
                        fit: if is_never { ever } else { now },
                        ever: is_never,
                        is_apart,
                        census,
                    }
                })
            })
        })
    }

    fn why_member_waits(
        &self,
        group: &Group,
        line: LineId,
        wish: Wish,
        shape: &Shape,
    ) -> Option<Reason> {
        let (queue, name) = (group.tenure?.queue, group.facts.key.name.clone());
        let allowance = self.trial(Horizon::Now).allowance(queue);
        let matching = self.blank_matching(group, queue, Seats::Placed);
        let asked = |amounts: &Resources| amounts.filter(|name, _| shape.size().get(name) > 0);
        let unseated = self.why_unseated(group, &matching, wish, shape);
        let ids = matching.wished(wish).map(|seat| matching.seats[seat].id).collect_vec();
        let closed = ids.iter().find_map(|id| {
            let bundle = group.bundles.get(id)?;
            let mut wanted = shape.size().clone();
            wanted += &bundle.used;
            let node = &self.ledger.nodes()[bundle.node];
            let mismatch = shape.mismatch(node.name, node.facts.as_ref()?)?;
            group.facts.kinds[id.kind]
                .could_hold(&wanted)
                .then_some(Reason::BundleNodeClosed(node.name, mismatch))
        });
        let way_out = match unseated {
            Unseated::Full if group.facts.lets_misfits_overflow => {
                return self.why_unplaced(line, queue, group.facts.key.namespace);
            }
            Unseated::Full if closed.is_some() => return closed,
            Unseated::KeptOff => return Some(Reason::KeptOffBundles(name)),
            Unseated::ShortOutside(seat) => {
                let node = &self.ledger.nodes()[matching.seats[seat].node?];
                let extra = matching.extra_for(shape, seat);
                let Some(resource) = matching.shortage(shape, seat) else {
                    let overrun = |partition| self.overrun(queue, partition, &extra);
                    return overrun(None).or_else(|| overrun(node.partition()));
                };
                let [asked, free] =
                    [shape.size(), &node.free].map(|r| Measure(resource, r.get(resource).max(0)));
                return Some(Reason::NodeShort { node: node.name, asked, free });
            }
            Unseated::Clash(..) if overflows(group, wish, unseated) => {
                return self.why_unplaced(line, queue, group.facts.key.namespace);
            }
            Unseated::Clash(seat, clash) => {
                let node = self.ledger.nodes()[matching.seats[seat].node?].name;
                return Some(Reason::BundleNodeClashes(node, clash));
            }
            Unseated::AwaitsGrowth => return None,
            Unseated::MemberLeaving => WayOut::MemberLeaving,
            Unseated::Full if overflows(group, wish, unseated) => WayOut::OverflowBlocked(
                self.why_unplaced(line, queue, group.facts.key.namespace)?,
            ),
            Unseated::Full => wish.index.map(WayOut::ThatBundle).unwrap_or_else(|| {
                let nodes = self.ledger.nodes();
                let usable = nodes.live().filter(|&(id, _, facts)| {
                    allowance.left_in(facts.partition).is_some() && shape.allows(id, nodes)
                });
                let free: Resources =
                    usable.flat_map(|(_, node, _)| node.free.iter().filter(|e| e.1 > 0)).collect();
                WayOut::AllowOverflow {
                    free_outside: shape.size().iter().map(|e| (e.0, free.get(e.0))).collect(),
                }
            }),
        };
        let room =
            ids.iter().flat_map(|id| group.facts.kinds[id.kind].shape.size().iter()).collect();
        let holders =
            ids.iter().filter_map(|id| group.bundles.get(id)).flat_map(|bundle| &bundle.members);
        let names = holders.clone().map(|pod| self.pods[pod].facts.key.name.clone());
        Some(Reason::GroupFull(Box::new(Fullness {
            group: name,
            room: asked(&room),
            holders: names.take(MOST_HOLDERS_NAMED).collect(),
            holder_count: holders.count(),
            size: shape.size().clone(),
            way_out,
        })))
    }
}
