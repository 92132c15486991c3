//! Turns a pod's claims, and a bundle's templates, into the part of a profile that is about devices.

use std::rc::Rc;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use crate::engine::cluster::{Cluster, Holder};
use crate::engine::model::{
    ClaimId, ClaimSpec, Constraints, DeviceClaimRef, DeviceFilter, DeviceNeed, DeviceProblem,
    DeviceRequest, Ending, Fingerprint, Key, MOST_DEVICES_IN_A_CLAIM, MOST_PODS_ON_A_CLAIM, Name,
    NeedSource, PodFacts, PodId, Profile, Shape, Text, WHOLE,
};

/// The key under which the pods that wait for a template are listed. No claim can have it.
pub fn template_key(template: &Key) -> Key {
    Key { name: format!("/{}", template.name).into(), ..template.clone() }
}

pub fn is_template_key(key: &Key) -> bool {
    key.name.starts_with('/')
}

impl PodFacts {
    /// The claim for the pod's extended resources: the one that its status lists, or else the one to create.
    pub fn extended_claim(&self) -> Key {
        self.listed_extended_claim().cloned().unwrap_or_else(|| {
            let start = self.key.name[..self.key.name.floor_char_boundary(200)]
                .trim_end_matches(['.', '-']);
            let name = format!(
                "{start}-extended-resources-{:08x}",
                u64::from(Fingerprint::of(&self.uid)) >> 32
            );
            Key { name: name.into(), ..self.key.clone() }
        })
    }

    pub fn listed_extended_claim(&self) -> Option<&Key> {
        self.device_claims.iter().find_map(|own| match own {
            DeviceClaimRef::Extended(key) => Some(key),
            _ => None,
        })
    }

    /// The claim that one of the pod's needs is for, if it has been made.
    pub fn claim_for(&self, need: &DeviceNeed) -> Option<Key> {
        match &need.source {
            NeedSource::Shared(key) => Some(key.clone()),
            NeedSource::Extended { .. } => Some(self.extended_claim()),
            NeedSource::Template(position) => match self.device_claims.get(*position)? {
                DeviceClaimRef::FromTemplate { claim, .. } => claim.clone(),
                _ => None,
            },
        }
    }
}

impl Cluster {
    /// Adds what a pod's claims and extended resources ask of its node to the pod's constraints.
    pub(in crate::engine::cluster) fn describe_device_claims(
        &self,
        pod: &PodFacts,
        own: &mut Constraints,
    ) {
        for (position, used) in pod.device_claims.iter().enumerate() {
            if matches!(used, DeviceClaimRef::Named(_))
                && pod.device_claims[..position].contains(used)
            {
                continue;
            }
            if let Err(problem) = self.describe_device_claim(position, used, pod, own) {
                own.device_problem.get_or_insert(problem);
            }
        }
        let is_listed = pod.listed_extended_claim().is_some();
        self.describe_extended_resources(&pod.shape, is_listed, own);
        let claim =
            pod.listed_extended_claim().and_then(|key| self.devices.claims.get(&ClaimId::of(key)));
        if let Some(claim) = claim.filter(|claim| self.is_stale(claim)) {
            own.device_problem
                .get_or_insert((claim.key().name.clone(), DeviceProblem::BeingReleased));
        }
        // Nothing is decided by them any more, and each change of a profile costs a new hold.
        if pod.node.is_some() {
            (own.device_problem, own.device_topologies, own.joined_claims) = Default::default();
        }
    }

    fn describe_device_claim(
        &self,
        position: usize,
        used: &DeviceClaimRef,
        pod: &PodFacts,
        own: &mut Constraints,
    ) -> Result<(), (Text, DeviceProblem)> {
        let (key, source) = match used {
            DeviceClaimRef::Extended(_) => return Ok(()),
            DeviceClaimRef::Named(key) => (key, NeedSource::Shared(key.clone())),
            DeviceClaimRef::FromTemplate { claim: Some(key), .. } => {
                (key, NeedSource::Template(position))
            }
            DeviceClaimRef::FromTemplate { template, claim: None } => {
                self.describe_template(position, template, &pod.shape, own)?;
                let waits = (template.name.clone(), DeviceProblem::NotMadeYet);
                return if pod.is_stand_in() { Ok(()) } else { Err(waits) };
            }
        };
        let named = |problem| (key.name.clone(), problem);
        let claim =
            self.devices.claims.get(&ClaimId::of(key)).ok_or(named(DeviceProblem::Missing))?;
        let facts = claim.facts().ok_or(named(DeviceProblem::Missing))?;
        let is_own = matches!(source, NeedSource::Template(_));
        let (allocation, is_planned) = (claim.allocation(), claim.is_planned());
        if let Some(allocation) = allocation.filter(|_| !(is_own && is_planned)) {
            own.device_topologies.extend(allocation.nodes.clone());
        }
        let described = match allocation {
            Some(_) if !is_own => {
                own.joined_claims.push(ClaimId::of(key));
                Ok(())
            }
            _ => self.add_need(&facts.spec, source, &pod.shape, own),
        };
        match () {
            () if is_own && facts.owner.as_ref() != Some(&pod.uid) => {
                Err(DeviceProblem::OwnedByAnother)
            }
            () if facts.is_deleted => Err(DeviceProblem::Deleted),
            () if self.is_stale(claim) => Err(DeviceProblem::BeingReleased),
            // A new pod would keep the devices from whoever evicted the old ones.
            () if !is_own && self.is_claim_leaving(key) => Err(DeviceProblem::BeingReleased),
            () if !is_own && self.has_too_many_members_on(key, pod) => {
                Err(DeviceProblem::TooManyPods)
            }
            () if is_own && allocation.is_some() && !is_planned && pod.node.is_none() => {
                // Somebody else has allocated it, which leaves only its node to choose.
                own.device_needs.retain(|need| need.source != NeedSource::Template(position));
                Ok(())
            }
            () => described,
        }
        .map_err(named)
    }

    fn is_claim_leaving(&self, claim: &Key) -> bool {
        let hold = self.ledger.hold(Holder::Claim(ClaimId::of(claim)));
        hold.is_some_and(|hold| hold.ending == Ending::Leaving)
    }

    /// Whether a pod's group must run more members at once than a claim can be reserved for, and so many name it.
    fn has_too_many_members_on(&self, claim: &Key, pod: &PodFacts) -> bool {
        let membership = pod.work.as_ref().and_then(|work| work.membership.as_ref());
        let key = membership.map(|own| Key { name: own.group.clone(), ..pod.key.clone() });
        let Some(group) = key.and_then(|key| self.group_id(&key)) else { return false };
        let (id, members) = (ClaimId::of(claim), self.members_of(group));
        let names_it = |&member: &PodId| self.devices.claims_of(member).contains(&id);
        self[group].facts().fewest_members() > MOST_PODS_ON_A_CLAIM
            && members.filter(names_it).nth(MOST_PODS_ON_A_CLAIM).is_some()
    }

    fn describe_template(
        &self,
        position: usize,
        template: &Key,
        shape: &Shape,
        own: &mut Constraints,
    ) -> Result<(), (Text, DeviceProblem)> {
        let spec = self.devices.templates.get(template).ok_or(DeviceProblem::TemplateMissing);
        spec.and_then(|spec| self.add_need(spec, NeedSource::Template(position), shape, own))
            .map_err(|problem| (template.name.clone(), problem))
    }

    fn describe_extended_resources(&self, shape: &Shape, is_listed: bool, own: &mut Constraints) {
        let requests = shape.pod_rules().extended.iter().filter_map(|(resource, amount)| {
            let filter = DeviceFilter::of_class(self.inventory().class_serving(resource)?.clone());
            let count = Some(u32::try_from(amount / WHOLE).unwrap_or(u32::MAX));
            Some(vec![DeviceRequest { name: resource.clone(), filter, count, is_admin: false }])
        });
        let spec = ClaimSpec { requests: requests.collect(), ..ClaimSpec::default() };
        if !spec.requests.is_empty()
            && let Err(problem) =
                self.add_need(&Arc::new(spec), NeedSource::Extended { is_listed }, shape, own)
        {
            own.device_problem.get_or_insert(("extended-resources".into(), problem));
        }
    }

    /// The need is added even if it has a problem, so that a bound pod keeps its size, unless it is too
    /// costly to look at.
    fn add_need(
        &self,
        spec: &Arc<ClaimSpec>,
        source: NeedSource,
        shape: &Shape,
        own: &mut Constraints,
    ) -> Result<(), DeviceProblem> {
        let (least, most) = self.inventory().charge_range(spec)?;
        let surcharge = match source {
            NeedSource::Shared(_) => most,
            NeedSource::Extended { .. } => most.beyond(shape.requested()),
            NeedSource::Template(_) => {
                let size =
                    own.size_with_devices.get_or_insert_with(|| Rc::new(shape.requested().clone()));
                *Rc::make_mut(size) += &least;
                most.beyond(&least)
            }
        };
        // Device plugins may serve extended resources, and have no such limit.
        let is_for_claim = !matches!(source, NeedSource::Extended { .. });
        own.device_needs.push(DeviceNeed { spec: spec.clone(), source, surcharge });
        self.problem_with(spec, shape, is_for_claim).map_or(Ok(()), Err)
    }

    fn problem_with(
        &self,
        spec: &ClaimSpec,
        shape: &Shape,
        is_for_claim: bool,
    ) -> Option<DeviceProblem> {
        let (inventory, nodes) = (self.inventory(), self.nodes());
        let is_within_reach = |failed: &FixedBitSet| {
            let mut allowed =
                nodes.live().filter(|(id, ..)| shape.with_profile(None).allows(*id, nodes));
            allowed.any(|(_, node, _)| {
                self.devices.on(node.name()).iter().any(|&own| failed.contains(own))
            })
        };
        let of_filter = |filter: &DeviceFilter| match inventory.class(filter.class()) {
            None => Some(DeviceProblem::ClassMissing(filter.class().clone())),
            Some(_) => inventory.suitable(filter).failure(is_within_reach),
        };
        let fewest = spec.requests.iter().filter_map(|alternatives| {
            alternatives.iter().map(|own| own.count.unwrap_or(1) as usize).min()
        });
        (spec.unsupported_field.clone().map(DeviceProblem::UnsupportedField))
            .or((is_for_claim && fewest.sum::<usize>() > MOST_DEVICES_IN_A_CLAIM)
                .then_some(DeviceProblem::TooManyDevices))
            .or_else(|| spec.requests.iter().flatten().find_map(|own| of_filter(&own.filter)))
    }

    /// The shape of a kind of bundle in this namespace, with the devices that it needs now.
    pub fn bundle_shape(&self, shape: &Shape, namespace: &Name) -> Shape {
        let mut own = Constraints::default();
        let templates = shape.pod_rules().claim_templates.iter().enumerate();
        let results = templates.map(|(position, name)| {
            let template = Key { namespace: namespace.clone(), name: name.as_str().into() };
            self.describe_template(position, &template, shape, &mut own)
        });
        own.device_problem = results.collect_vec().into_iter().find_map(Result::err);
        self.describe_extended_resources(shape, false, &mut own);
        shape.with_profile(Profile::new(own))
    }
}
