//! Counts the nodes by what keeps a pod or bundle off them.

use crate::engine::cluster::{Cluster, Node, PodPhase};
use crate::engine::model::{
    Amount, Conflict, Diagnosis, FilterFailure, Lifetime, MaintenanceWindow, Mismatch, Name,
    NodeFacts, NodeId, PodId, Reason, Resources, Shape,
};
use crate::engine::placement::{
    AssumedPods, Horizon, PodFilter, RemainingQuota, RequiredDomain, Snapshot,
};

/// What is to be placed on one node.
pub struct Ask<'a> {
    pub size: &'a Resources,
    pub shapes: &'a [Shape],
    pub quota: &'a RemainingQuota,
    /// What it asks of the quota in the partition that it goes to.
    pub charge: &'a Resources,
    /// The only partition that it may use.
    pub only_in: Option<&'a Name>,
    pub domain: Option<&'a RequiredDomain>,
    pub filters: &'a [PodFilter<'a>],
    pub lifetime: Lifetime,
}

impl Ask<'_> {
    pub fn diagnose(&self, cluster: &Cluster) -> Diagnosis {
        let (mut diagnosis, snapshot) = (Diagnosis::default(), Snapshot::now(cluster));
        let (empty, nobody) = (Snapshot::new(cluster, Horizon::Empty), AssumedPods::default());
        let pods = self.filters.iter().map(|filter| filter.profile().clone()).collect::<Vec<_>>();
        for (id, node, facts) in cluster.nodes().live() {
            diagnosis.nodes += 1;
            let copies = |snapshot, room| {
                nobody.copies_with_devices(snapshot, &pods, id, self.size.copies_in(room))
            };
            let mut failure =
                self.failure(id, node, facts, snapshot.window_against(id, self.lifetime));
            if failure.as_ref().is_none_or(|(failure, _)| may_end(failure)) {
                match copies(&empty, &facts.allocatable) {
                    0 => failure = Some((FilterFailure::Conflict(Conflict::NoSuchDevices), 0)),
                    ever => diagnosis.copies_ever.push(ever),
                }
            }
            match failure {
                None => diagnosis.copies_now.push(copies(&snapshot, node.free())),
                Some((failure, amount)) => {
                    let (count, most) = diagnosis.failures.entry(failure).or_default();
                    (*count, *most) = (*count + 1, amount.max(*most));
                }
            }
        }
        diagnosis
    }

    /// A node's most lasting failure, with how much it has of the resource that it is short of.
    fn failure(
        &self,
        id: NodeId,
        node: &Node,
        facts: &NodeFacts,
        window: Option<MaintenanceWindow>,
    ) -> Option<(FilterFailure, Amount)> {
        let left = self.quota.left_in(&facts.partition);
        let Some(left) = left.filter(|_| self.only_in.is_none_or(|only| *only == facts.partition))
        else {
            return Some((FilterFailure::OtherPartition, 0));
        };
        if let Some(RequiredDomain { key, value }) =
            self.domain.filter(|own| !own.includes(facts)).cloned()
        {
            return Some(match value {
                Some(value) => (FilterFailure::OtherDomain(key, value), 0),
                None => (FilterFailure::Conflict(Conflict::Unlabelled(key)), 0),
            });
        }
        let mismatch = self
            .shapes
            .iter()
            .filter_map(|shape| shape.mismatch(node.name(), facts))
            .min()
            .or(window.map(Mismatch::Maintenance));
        let lacks = |capacity: &Resources, failure: fn(Name) -> FilterFailure| {
            self.size.short_in(capacity).map(|name| (failure(name.clone()), capacity.get(name)))
        };
        let kept_off = mismatch.map(|mismatch| (FilterFailure::KeptOff(mismatch), 0));
        (kept_off.clone().filter(|(failure, _)| !may_end(failure)))
            .or_else(|| lacks(&facts.allocatable, FilterFailure::TooSmall))
            .or(kept_off)
            .or_else(|| {
                (!self.charge.within(left))
                    .then(|| (FilterFailure::AtLimit(facts.partition.clone()), 0))
            })
            .or_else(|| {
                let conflict = self.filters.iter().find_map(|filter| filter.conflict(id));
                let busy = lacks(node.free(), FilterFailure::Busy);
                // That no device is free at all is the plainer thing to say.
                let conflict =
                    conflict.filter(|own| *own != Conflict::DevicesInUse || busy.is_none());
                conflict.map(|own| (FilterFailure::Conflict(own), 0)).or(busy)
            })
    }
}

/// Whether time alone could end a failure.
fn may_end(failure: &FilterFailure) -> bool {
    match failure {
        FilterFailure::Conflict(Conflict::Unlabelled(_) | Conflict::NoSuchDevices) => false,
        FilterFailure::Busy(_)
        | FilterFailure::Conflict(_)
        | FilterFailure::AtLimit(_)
        | FilterFailure::KeptOff(Mismatch::Cordon | Mismatch::Far | Mismatch::Maintenance(_)) => {
            true
        }
        FilterFailure::KeptOff(Mismatch::Taint(key)) => key.starts_with("node.kubernetes.io/"),
        FilterFailure::TooSmall(_)
        | FilterFailure::KeptOff(
            Mismatch::Labels | Mismatch::Volume | Mismatch::Devices | Mismatch::Lost,
        )
        | FilterFailure::OtherDomain(..)
        | FilterFailure::OtherPartition => false,
    }
}

impl Diagnosis {
    /// The first partition whose limit is all that rules a node out.
    pub(super) fn partition_at_limit(&self) -> Option<&Name> {
        self.failures
            .keys()
            .find_map(|own| if let FilterFailure::AtLimit(name) = own { Some(name) } else { None })
    }

    pub(super) fn has_busy_nodes(&self) -> bool {
        self.failures
            .keys()
            .any(|own| matches!(own, FilterFailure::Busy(_) | FilterFailure::Conflict(_)))
    }

    pub(super) fn has_device_conflicts(&self) -> bool {
        let conflicts = [Conflict::DevicesInUse, Conflict::NoSuchDevices];
        conflicts.into_iter().any(|own| self.failures.contains_key(&FilterFailure::Conflict(own)))
    }

    pub(super) fn has_conflicts(&self) -> bool {
        self.failures.keys().any(|own| matches!(own, FilterFailure::Conflict(_)))
    }
}

/// For each node, every hard rule that keeps an unbound pod off it, with no regard to queues. An error if
/// the pod can go nowhere, whatever the nodes. Call [`Engine::refresh_profiles`] first.
pub fn filter_failures(
    cluster: &Cluster,
    id: PodId,
) -> Result<Vec<(Name, Vec<FilterFailure>)>, Box<Reason>> {
    let Some(pod) = cluster.pod(id) else { return Ok(Vec::new()) };
    if let PodPhase::Blocked(reason) = &pod.state().phase {
        return Err(reason.clone());
    }
    let (shape, snapshot, nobody) =
        (&pod.facts().shape, Snapshot::now(cluster), AssumedPods::default());
    let filter = shape.profile().map(|profile| PodFilter::new(&snapshot, profile, &nobody));
    let by_node = cluster.nodes().live().map(|(id, node, facts)| {
        let mismatches =
            [shape.rules().mismatch(node.name(), facts), shape.data_mismatch(node.name(), facts)];
        let failures = (mismatches.into_iter().flatten().map(FilterFailure::KeptOff))
            .chain(shape.size().short_in(node.free()).cloned().map(FilterFailure::Busy))
            .chain(
                filter.iter().flat_map(|filter| filter.conflicts(id)).map(FilterFailure::Conflict),
            );
        (node.name().clone(), failures.collect())
    });
    Ok(by_node.collect())
}
