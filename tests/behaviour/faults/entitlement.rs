//! Whether waiting work is owed its guarantee, worked out from the rules in docs/reference/queues.md. Where the
//! objects leave a doubt, such as between equal ages, the work is not owed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth::engine::{Key, Time};
use berth::sim::fields::{items, label_of, time};
use itertools::Itertools;
use serde_json::Value;

use super::layout::GUARANTEED_QUEUES;
use super::objects::{CPU, Exclusion, Holding, Objects, RESOURCES, Size, amount, owning_job};

/// By priority, then start. Lower is covered first.
type Seniority = (Reverse<i64>, Time);
const NOT_STARTED: Time = Time(i64::MAX);

/// A pod or a group that waits.
struct Claimant<'a> {
    key: &'a Key,
    queue: &'a str,
    seniority: Seniority,
    /// For each kind of bundle, its size, how many it needs, and its node rules.
    kinds: Vec<(Size, i64, &'a Value)>,
    exclusion: Option<Exclusion>,
    one_to_a_node: bool,
}

/// A lone pod or a group that runs.
struct Running<'a> {
    queue: &'a str,
    seniority: Seniority,
    holdings: Vec<&'a Holding<'a>>,
    /// It is a pod or a gang that goes as one, and whose place in the order is plain.
    is_simple: bool,
}

/// A queue's guarantee in a partition. The simulation names one resource in each.
struct Guarantee {
    resource: usize,
    /// With the share of the other resources that it implies.
    share: Size,
}

/// The work that is within its guarantee, and would fit if all that it may evict were gone. It looks only
/// at work that waits alone among the guaranteed queues.
pub fn owed(objects: &Objects) -> Option<Key> {
    let (claimant, holdings) = (claimant(objects)?, objects.holdings());
    let running = running(objects, &holdings);
    let partitions = objects.nodes.values().map(|node| node.partition()).unique().collect_vec();
    let mut ways =
        claimant.kinds.iter().map(|_| partitions.iter().copied()).multi_cartesian_product();
    ways.any(|way| is_owed_in(objects, &claimant, &way, &running, &holdings))
        .then(|| claimant.key.clone())
}

fn claimant(objects: &Objects) -> Option<Claimant<'_>> {
    let is_guaranteed = |queue: &str| GUARANTEED_QUEUES.contains(&queue);
    let group_of = |key: &Option<Key>| objects.groups.get(key.as_ref()?);
    let pods = objects
        .pods
        .iter()
        .filter(|(_, pod)| pod.node.is_none() && pod.queue.as_deref().is_some_and(is_guaranteed));
    let pods =
        pods.filter(|(_, pod)| group_of(&pod.group).is_none_or(|group| group.phase() != "Pending"));
    let groups = objects.groups.iter().filter(|(_, own)| {
        own.phase() == "Repairing" || (own.phase() == "Pending" && is_guaranteed(&own.queue))
    });
    match (pods.at_most_one().ok()?, groups.at_most_one().ok()?) {
        (Some((key, pod)), None)
            if pod.group.is_none() && pod.json["spec"]["volumes"].is_null() =>
        {
            Some(Claimant {
                key,
                queue: pod.queue.as_deref()?,
                seniority: (Reverse(pod.priority), NOT_STARTED),
                kinds: vec![(pod.size, 1, &pod.json["spec"])],
                exclusion: pod.exclusion,
                one_to_a_node: false,
            })
        }
        (None, Some((key, group)))
            if group.phase() == "Pending"
                && objects.members_of(key).all(|pod| pod.node.is_none()) =>
        {
            let spec = &group.json["spec"];
            let kinds = items(&spec["bundles"]).map(|kind| {
                (
                    Size::of_bundle(kind),
                    amount(&kind["minCount"]).or(amount(&kind["count"])).unwrap_or(1),
                    kind,
                )
            });
            let job = owning_job(&group.json).and_then(|uid| objects.batch_job(&uid));
            let exclusion = (objects.members_of(key).find_map(|pod| pod.exclusion))
                .or_else(|| Exclusion::of(&job?["spec"]["template"]));
            (spec["topology"]["required"].is_null() && spec["topology"]["segment"].is_null()).then(
                || Claimant {
                    key,
                    queue: &group.queue,
                    seniority: (Reverse(group.priority), NOT_STARTED),
                    kinds: kinds.collect(),
                    exclusion,
                    one_to_a_node: exclusion.is_some() || spec["strategy"] == "StrictSpread",
                },
            )
        }
        _ => None,
    }
}

fn running<'a>(objects: &'a Objects, holdings: &'a [Holding<'a>]) -> Vec<Running<'a>> {
    let mut by_uid = BTreeMap::new();
    for holding in holdings {
        let (uid, priority, started, is_simple) = match (holding.group, holding.pod) {
            (Some(group), _) => (
                &group.uid,
                group.priority,
                time(&group.json["status"]["reservedAt"]),
                items(&group.json["spec"]["bundles"]).all(|kind| kind["minCount"].is_null()),
            ),
            (None, Some(pod)) => (
                &pod.uid,
                pod.priority,
                time(&pod.json["status"]["startTime"]),
                pod.group.is_none() && !pod.is_task,
            ),
            (None, None) => continue,
        };
        let Some(queue) = holding.queue.filter(|queue| objects.queues.contains_key(*queue)) else {
            continue;
        };
        let new = || Running {
            queue,
            seniority: (Reverse(priority), started.unwrap_or(NOT_STARTED)),
            holdings: Vec::new(),
            is_simple,
        };
        by_uid.entry(uid).or_insert_with(new).holdings.push(holding);
    }
    by_uid.into_values().collect()
}

fn guarantee(objects: &Objects, queue: &str, partition: &str) -> Option<Guarantee> {
    let named = |queue: &str| {
        let quotas = items(&objects.queues[queue]["spec"]["quotas"])
            .filter(|own| own["partition"] == partition);
        quotas.map(|quota| Size::of(&quota["guaranteed"])).sum::<Size>()
    };
    let children = objects.queues.iter().filter(|(_, own)| own["spec"]["parent"] == queue);
    let named = Some(named(queue))
        .filter(|&own| own != Size::default())
        .unwrap_or_else(|| children.map(|(child, _)| named(child)).sum());
    let resource = (0..RESOURCES.len()).find(|&resource| named.0[resource] > 0)?;
    let all: Size = objects
        .nodes
        .values()
        .filter(|node| node.partition() == partition)
        .map(|node| node.size)
        .sum();
    let (part, whole) = (named.0[resource], all.0[resource]);
    Some(Guarantee { resource, share: Size(all.0.map(|amount| amount * part / whole)) })
}

impl Running<'_> {
    fn size_in(&self, objects: &Objects, partition: &str) -> Size {
        let there = self.holdings.iter().filter(|own| {
            objects.nodes.get(own.node).is_some_and(|node| node.partition() == partition)
        });
        there.map(|own| own.size).sum()
    }

    fn is_terminating(&self) -> bool {
        self.holdings.iter().any(|own| own.pod.is_some_and(|pod| pod.is_terminating))
    }

    /// A gang's members that have overflowed count too, since they go with it.
    fn is_shielded(&self, objects: &Objects) -> bool {
        let is_own =
            |uid: &str| self.holdings.iter().filter_map(|own| own.group).any(|own| own.uid == uid);
        let groups = objects.groups.iter().filter(|(_, group)| is_own(&group.uid));
        let members = groups.flat_map(|(key, _)| objects.members_of(key));
        let mut pods = self.holdings.iter().filter_map(|own| own.pod).chain(members);
        pods.any(|pod| pod.node.is_some() && label_of(&pod.json, "shielded").is_some())
    }

    fn partition<'o>(&self, objects: &'o Objects) -> Option<&'o str> {
        self.holdings
            .iter()
            .filter_map(|own| Some(objects.nodes.get(own.node)?.partition()))
            .all_equal_value()
            .ok()
    }
}

/// `way` has a partition for each kind of bundle.
fn is_owed_in(
    objects: &Objects,
    claimant: &Claimant,
    way: &[&str],
    running: &[Running],
    holdings: &[Holding],
) -> bool {
    let (mut asks_for_named, mut is_within_share) = (false, true);
    for partition in way.iter().unique() {
        let Some(Guarantee { resource, share }) = guarantee(objects, claimant.queue, partition)
        else {
            return false;
        };
        let kinds = claimant.kinds.iter().zip(way).filter(|(_, own)| *own == partition);
        let asked: Size = kinds.map(|((size, count, _), _)| size.times(*count)).sum();
        let seniors = running.iter().filter(|own| {
            own.queue == claimant.queue && (own.seniority <= claimant.seniority || !own.is_simple)
        });
        let total = asked + seniors.map(|own| own.size_in(objects, partition)).sum();
        if total.0[resource] > share.0[resource] {
            return false;
        }
        (asks_for_named, is_within_share) =
            (asks_for_named || asked.0[resource] > 0, is_within_share && total.fits_in(share));
    }
    let free_now = |node: &str| {
        objects.nodes[node].size
            - holdings.iter().filter(|own| own.node == node).map(|own| own.size).sum()
    };
    let may_evict = |victim: &&Running| {
        if victim.is_terminating() {
            return false;
        }
        if victim.queue == claimant.queue {
            return victim.is_simple
                && victim.seniority.0 > claimant.seniority.0
                && !victim.is_shielded(objects);
        }
        let Some(partition) = victim.partition(objects) else {
            return !GUARANTEED_QUEUES.contains(&victim.queue);
        };
        let lacks_cpu = victim.holdings.iter().any(|own| {
            let node = &objects.nodes[own.node];
            claimant.kinds.iter().zip(way).any(|((size, _, rules), wanted)| {
                *wanted == partition
                    && node.takes(rules)
                    && size.fits_in(node.size)
                    && size.0[CPU] > free_now(own.node).0[CPU]
            })
        });
        let is_beyond = |resource| {
            let mut branch = objects
                .lineage(victim.queue)
                .filter(|queue| !objects.lineage(claimant.queue).contains(queue));
            branch
                .all(|queue| is_beyond_share(objects, victim, queue, partition, running, resource))
        };
        is_beyond(None) || (is_within_share && lacks_cpu && is_beyond(Some(CPU)))
    };
    let gone = running.iter().filter(may_evict).flat_map(|victim| &victim.holdings).collect_vec();
    let staying = holdings
        .iter()
        .filter(|own| !gone.iter().any(|other| std::ptr::eq(**other, *own)))
        .collect_vec();
    (asks_for_named || is_within_share) && fits(objects, claimant, way, &staying)
}

/// Whether work certainly exceeds what its seniors leave of a guarantee: in the named resource or, if
/// one is given, in an implied one.
fn is_beyond_share(
    objects: &Objects,
    work: &Running,
    queue: &str,
    partition: &str,
    running: &[Running],
    implied: Option<usize>,
) -> bool {
    let Some(Guarantee { resource, share }) = guarantee(objects, queue, partition) else {
        return true;
    };
    let is_covered = |other: &&Running| {
        let Some(own) = guarantee(objects, other.queue, partition) else { return false };
        let up_to = running.iter().filter(|third| {
            third.queue == other.queue && (third.seniority <= other.seniority || !third.is_simple)
        });
        other.is_simple
            && other.partition(objects).is_some()
            && up_to.map(|third| third.size_in(objects, partition)).sum::<Size>().fits_in(own.share)
    };
    let seniors = running.iter().filter(|other| {
        objects.lineage(other.queue).contains(&queue)
            && !other.is_terminating()
            && (other.queue != work.queue || other.seniority < work.seniority)
    });
    let (size, resource) = (work.size_in(objects, partition), implied.unwrap_or(resource));
    let total = size + seniors.filter(is_covered).map(|own| own.size_in(objects, partition)).sum();
    work.is_simple && size.0[resource] > 0 && total.0[resource] > share.0[resource]
}

/// The kinds of one group have equal sizes here, so it is enough to count places.
fn fits(objects: &Objects, claimant: &Claimant, way: &[&str], staying: &[&Holding]) -> bool {
    way.iter().unique().all(|partition| {
        let kinds = claimant
            .kinds
            .iter()
            .zip(way)
            .filter(|(_, own)| *own == partition)
            .map(|(kind, _)| kind)
            .collect_vec();
        let (size, _, rules) = kinds[0];
        let nodes = objects
            .nodes
            .iter()
            .filter(|(_, node)| node.partition() == *partition && node.takes(rules));
        let places = nodes.map(|(name, node)| {
            let there = staying.iter().filter(|own| own.node == name);
            let is_excluded = claimant.exclusion.is_some()
                && there
                    .clone()
                    .filter_map(|own| own.pod)
                    .any(|pod| pod.exclusion == claimant.exclusion);
            let copies = size.copies_in(node.size - there.map(|own| own.size).sum());
            if is_excluded {
                0
            } else if claimant.one_to_a_node {
                copies.min(1)
            } else {
                copies
            }
        });
        places.sum::<i64>() >= kinds.iter().map(|kind| kind.1).sum()
    })
}
