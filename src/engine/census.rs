//! Counts the nodes by what keeps something off them.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;

use super::allowance::Allowance;
use super::demand::RequiredDomain;
use super::nodes::{Node, NodeId, Nodes};
use super::peers::Judge;
use super::resources::{Amount, Measure, noun};
use super::rules::Mismatch;
use super::{Clash, Name, NodeFacts, Resources, Shape};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Objection {
    Busy(Name),
    Clash(Clash),
    AtLimit(Name),
    TooSmall(Name),
    KeptOff(Mismatch),
    /// The label and its value.
    OtherDomain(Name, Name),
    OtherPartition,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Census {
    pub nodes: usize,
    /// How many nodes, and the most that any of them has of a resource that it lacks.
    objections: BTreeMap<Objection, (usize, Amount)>,
    /// For each node without an objection, how many copies it takes.
    pub copies_now: Vec<u32>,
    /// The same for each node that time could make usable, were it empty.
    pub copies_ever: Vec<u32>,
}

/// What is to be placed.
pub struct Applicant<'a> {
    pub size: &'a Resources,
    pub shapes: &'a [Shape],
    pub allowance: &'a Allowance,
    /// What it asks of the partition that it goes to.
    pub charge: &'a Resources,
    pub only_in: Option<Name>,
    pub domain: Option<RequiredDomain>,
    pub judges: &'a [Judge<'a>],
}

impl Census {
    pub fn take(applicant: &Applicant, nodes: &Nodes) -> Self {
        let mut census = Self::default();
        for (id, node, facts) in nodes.live() {
            census.nodes += 1;
            let objection = applicant.objection(id, node, facts);
            if objection.is_none_or(|(objection, _)| objection.may_pass()) {
                census.copies_ever.push(applicant.size.copies_in(&facts.allocatable));
            }
            match objection {
                None => census.copies_now.push(applicant.size.copies_in(&node.free)),
                Some((objection, amount)) => {
                    let (count, most) = census.objections.entry(objection).or_default();
                    (*count, *most) = (*count + 1, amount.max(*most));
                }
            }
        }
        census
    }

    /// The first partition whose limit is all that a node is ruled out by.
    pub fn partition_at_limit(&self) -> Option<Name> {
        self.objections.keys().find_map(|objection| match objection {
            Objection::AtLimit(partition) => Some(*partition),
            _ => None,
        })
    }

    pub fn has_busy_nodes(&self) -> bool {
        self.objections
            .keys()
            .any(|objection| matches!(objection, Objection::Busy(_) | Objection::Clash(_)))
    }

    pub fn has_clashes(&self) -> bool {
        self.objections.keys().any(|objection| matches!(objection, Objection::Clash(_)))
    }
}

impl Objection {
    fn may_pass(self) -> bool {
        match self {
            Self::Clash(Clash::Unlabelled(_)) => false,
            Self::Busy(_)
            | Self::Clash(_)
            | Self::AtLimit(_)
            | Self::KeptOff(Mismatch::Cordon | Mismatch::Far) => true,
            Self::KeptOff(Mismatch::Taint(key)) => key.starts_with("node.kubernetes.io/"),
            Self::TooSmall(_)
            | Self::KeptOff(Mismatch::Labels | Mismatch::Volume | Mismatch::Lost)
            | Self::OtherDomain(..)
            | Self::OtherPartition => false,
        }
    }
}

impl Applicant<'_> {
    /// The most lasting one.
    fn objection(&self, id: NodeId, node: &Node, facts: &NodeFacts) -> Option<(Objection, Amount)> {
        let left = self.allowance.left_in(facts.partition);
        let Some(left) = left.filter(|_| self.only_in.is_none_or(|only| only == facts.partition))
        else {
            return Some((Objection::OtherPartition, 0));
        };
        if let Some(RequiredDomain { key, value }) =
            self.domain.filter(|domain| !domain.includes(facts))
        {
            let unlabelled = Objection::Clash(Clash::Unlabelled(key));
            return Some((value.map_or(unlabelled, |value| Objection::OtherDomain(key, value)), 0));
        }
        let mismatch = self.shapes.iter().filter_map(|s| s.mismatch(node.name, facts)).min();
        let lacks = |room: &Resources, objection: fn(Name) -> Objection| {
            self.size.short_in(room).map(|name| (objection(name), room.get(name)))
        };
        let kept_off = mismatch.map(|mismatch| (Objection::KeptOff(mismatch), 0));
        kept_off
            .filter(|(objection, _)| !objection.may_pass())
            .or_else(|| lacks(&facts.allocatable, Objection::TooSmall))
            .or(kept_off)
            .or_else(|| {
                (!self.charge.within(left)).then_some((Objection::AtLimit(facts.partition), 0))
            })
            .or_else(|| {
                self.judges.iter().find_map(|judge| Some((Objection::Clash(judge.clash(id)?), 0)))
            })
            .or_else(|| lacks(&node.free, Objection::Busy))
    }
}

impl fmt::Display for Census {
    /// A clause, such as `of 3 nodes, 2 have at most 1 CPU free and 1 is cordoned`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_SHOWN: usize = 6;
        if self.nodes == 0 {
            return write!(f, "the cluster has no nodes");
        }
        let verb = |count: usize, one: &'static str, many| if count == 1 { one } else { many };
        let with_room = self.copies_now.len();
        let with_room =
            (with_room > 0).then(|| format!("{with_room} {} room", verb(with_room, "has", "have")));
        let objections =
            self.objections.iter().take(MOST_SHOWN).map(|(objection, &(count, most))| {
                let (has, is) = (verb(count, "has", "have"), verb(count, "is", "are"));
                let at_most = verb(count, "only", "at most");
                match *objection {
                    Objection::Busy(name) if most <= 0 => {
                        format!("{count} {has} no {} free", noun(name, 0))
                    }
                    Objection::TooSmall(name) if most <= 0 => {
                        format!("{count} {has} no {}", noun(name, 0))
                    }
                    Objection::Busy(name) => {
                        format!("{count} {has} {at_most} {} free", Measure(name, most))
                    }
                    Objection::TooSmall(name) => {
                        format!("{count} {has} {at_most} {} in all", Measure(name, most))
                    }
                    Objection::AtLimit(name) => {
                        format!("{count} {is} past the queue's limit in partition {name}")
                    }
                    Objection::KeptOff(Mismatch::Labels) => {
                        format!("{count} {is} ruled out by its node selector or affinity")
                    }
                    Objection::KeptOff(Mismatch::Volume) => {
                        format!("{count} cannot reach its volume")
                    }
                    Objection::Clash(Clash::Unlabelled(key)) => {
                        format!("{count} {has} no label {key}")
                    }
                    Objection::Clash(clash) => format!("{count} {is} ruled out by {clash}"),
                    Objection::OtherDomain(key, value) => {
                        format!("{count} {is} outside its required domain {key}={value}")
                    }
                    Objection::KeptOff(Mismatch::Lost) => format!("{count} {is} lost to its job"),
                    Objection::KeptOff(Mismatch::Far) => {
                        format!("{count} {is} too far from its inputs")
                    }
                    Objection::KeptOff(Mismatch::Cordon) => format!("{count} {is} cordoned"),
                    Objection::KeptOff(Mismatch::Taint(key)) => {
                        format!("{count} {has} the untolerated taint {key}")
                    }
                    Objection::OtherPartition => {
                        format!("{count} {is} in a partition that it may not use")
                    }
                }
            });
        let mut parts = with_room.into_iter().chain(objections).collect_vec();
        let last = parts.pop().unwrap_or_default();
        write!(f, "of {} {}, ", self.nodes, verb(self.nodes, "node", "nodes"))?;
        if parts.is_empty() {
            write!(f, "{last}")
        } else {
            write!(f, "{} and {last}", parts.join(", "))
        }
    }
}
