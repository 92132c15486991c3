//! Works out why something waits. That costs a look at every node, so it is done only on request.

use rustc_hash::FxHashMap;

use super::beyond_limits::BeyondLimits;
use super::devices::diagnose_devices;
use super::obstructions::Obstructions;
use super::reasons::{why_member_waits, why_no_bundles, why_preempting, why_unplaced};
use super::report::published_places;
use super::shortage::shortage_for;
use crate::engine::cluster::PodPhase;
use crate::engine::model::{
    GroupId, Name, Place, PodClassId, PodId, Reason, Subject, Workload, is_accelerator,
};
use crate::engine::placement::StartOptions;
use crate::engine::scheduler::Engine;

/// Explains one state of the engine, and each pod class and group only once.
pub struct Explainer<'a> {
    engine: &'a Engine,
    known: FxHashMap<Workload, Option<Reason>>,
    /// The first few places in line, by queue.
    places: FxHashMap<Name, FxHashMap<Subject, Place>>,
    beyond_limits: BeyondLimits,
    /// The reason of each class's pods that have a nomination.
    preempting: FxHashMap<PodClassId, Reason>,
    /// Worked out when first needed, since that takes a look at every pod.
    obstructions: Option<Obstructions>,
    cost: usize,
}

impl<'a> Explainer<'a> {
    pub fn new(engine: &'a Engine) -> Self {
        let (known, places, beyond_limits, preempting) = Default::default();
        Self { engine, known, places, beyond_limits, preempting, obstructions: None, cost: 0 }
    }

    /// Roughly how many nodes and pods the explainer has looked at for its answers.
    pub fn cost(&self) -> usize {
        self.cost
    }

    /// The same for what it has worked out once, for all answers.
    pub fn fixed_cost(&self) -> usize {
        self.obstructions.as_ref().map_or(0, |_| self.engine.cluster().pod_count())
    }

    /// Why a pod waits. None if it has its capacity, or is about to get some.
    pub fn pod(&mut self, pod: PodId) -> Option<Reason> {
        let cluster = self.engine.cluster();
        match cluster.pod(pod)?.state().phase {
            PodPhase::Blocked(ref reason) => Some((**reason).clone()),
            PodPhase::Pending(class @ PodClassId::Lone { .. }) => {
                let nominations = cluster.nominations().count(Workload::Pods(class));
                let first_without = cluster.class(class)?.nth(nominations);
                if first_without.is_none_or(|first| cluster[pod].rank(pod) < first) {
                    let why = || why_preempting(cluster, Workload::Pods(class));
                    return Some(self.preempting.entry(class).or_insert_with(why).clone());
                }
                let reason = self.in_class(class, pod)?;
                Some(self.with_place(reason, Workload::Pods(class), Subject::Pod(pod)))
            }
            PodPhase::Pending(class) => self.in_class(class, pod),
            PodPhase::OnNode { .. } => {
                cluster.volume_wait(pod).filter(|reason| !reason.is_momentary())
            }
        }
    }

    /// Why a group waits or, if it is whole, why its first pending members do. None if it has yet to be
    /// tried.
    pub fn group(&mut self, id: GroupId) -> Option<Reason> {
        let cluster = self.engine.cluster();
        let group = cluster.group(id)?;
        if group.is_whole() {
            let first = cluster.member_classes(group).min_by_key(|(.., class)| class.first());
            let reason = first.and_then(|(class, ..)| self.class(class));
            let of_claims = || cluster.member_awaiting_volumes(&group.facts().key);
            return reason.or_else(of_claims).filter(|reason| !reason.is_momentary());
        }
        self.missing_bundles(id)
    }

    fn missing_bundles(&mut self, id: GroupId) -> Option<Reason> {
        let (engine, workload) = (self.engine, Workload::Group(id));
        engine.workloads().get(workload).filter(|entry| entry.is_parked())?;
        if !self.known.contains_key(&workload) {
            let group = &engine.cluster()[id];
            self.cost +=
                engine.cluster().nodes().count() * group.facts().kinds.len() + group.size();
            let reason = why_no_bundles(engine, id).map(|own| self.with_shortage(own, workload));
            self.known.insert(workload, reason);
        }
        let reason =
            self.beyond_limits.refine(engine, workload, None, self.known[&workload].clone()?);
        let reason = match engine.cluster().crash_loop_against_preemption(id) {
            Some(crash_loop) if reason.ends_with_its_turn() => {
                Reason::MayNotPreempt(reason.into(), crash_loop)
            }
            _ => reason,
        };
        Some(self.with_place(reason, workload, Subject::Group(id)))
    }

    /// Adds what is scarce to a lack of capacity. A limit gets that only if the limit would lead with
    /// another resource while the accelerators are gone too.
    fn with_shortage(&mut self, reason: Reason, workload: Workload) -> Reason {
        let reason = self.with_devices(reason, workload);
        let is_at_limit =
            matches!(&reason, Reason::OverLimit { resource, .. } if !is_accelerator(resource));
        let info = self.engine.workloads().info(workload).filter(|info| {
            reason.wants_nodes() && !matches!(reason, Reason::GroupFull(_))
                || (is_at_limit && info.size.names().any(|name| is_accelerator(name)))
        });
        let (Some(info), cluster) = (info, self.engine.cluster()) else { return reason };
        let obstructions = self.obstructions.get_or_insert_with(|| Obstructions::of(cluster));
        self.cost += cluster.nodes().count() * info.needs.len() + cluster.queues().names().count();
        let find = |never_fits| shortage_for(cluster, workload, info, never_fits, obstructions);
        let shortage = match is_at_limit {
            true => {
                [true, false].into_iter().filter_map(find).find(|own| is_accelerator(&own.resource))
            }
            false => find(reason.code() == "NeverFits"),
        };
        match shortage {
            Some(shortage) => Reason::Short(shortage.into(), reason.into()),
            None => reason,
        }
    }

    /// Adds what rules out the devices, where those keep a workload off some node that has the room.
    fn with_devices(&mut self, reason: Reason, workload: Workload) -> Reason {
        let lacks_devices = match &reason {
            Reason::NoRoom { diagnosis, .. }
            | Reason::NeverFits { diagnosis, .. }
            | Reason::TooFewFit { diagnosis, .. } => diagnosis.has_device_conflicts(),
            _ => false,
        };
        let (cluster, info) = (self.engine.cluster(), self.engine.workloads().info(workload));
        let options =
            info.filter(|_| lacks_devices).and_then(|own| StartOptions::of(cluster, workload, own));
        let Some(devices) = options.and_then(|own| diagnose_devices(cluster, own.least())) else {
            return reason;
        };
        self.cost += cluster.inventory().devices().len();
        Reason::LacksDevices(reason.into(), devices.into())
    }

    /// Adds the place in line to a wait that ends when the workload's turn comes.
    fn with_place(&mut self, reason: Reason, workload: Workload, subject: Subject) -> Reason {
        let info = self.engine.workloads().info(workload).filter(|_| reason.ends_with_its_turn());
        let Some(queue) = info.map(|info| &info.queue) else { return reason };
        let places = self
            .places
            .entry(queue.clone())
            .or_insert_with(|| published_places(self.engine, queue));
        match places.get(&subject) {
            Some(place) => Reason::InLine(Box::new(reason), place.clone()),
            None => reason,
        }
    }

    fn in_class(&mut self, class: PodClassId, pod: PodId) -> Option<Reason> {
        let (reason, rank) = (self.class(class)?, self.engine.cluster()[pod].rank(pod));
        Some(self.beyond_limits.refine(self.engine, Workload::Pods(class), Some(rank), reason))
    }

    fn class(&mut self, id: PodClassId) -> Option<Reason> {
        if let Some(known) = self.known.get(&Workload::Pods(id)) {
            return known.clone();
        }
        let (engine, cluster) = (self.engine, self.engine.cluster());
        let shape = cluster.class(id)?.shape();
        let reason = match id {
            PodClassId::Lone { .. } => {
                let info = engine.workloads().info(Workload::Pods(id))?;
                why_unplaced(engine, id, &info.queue, &info.namespace)
            }
            PodClassId::Members { group: group_id, selector, .. } => {
                let group = &cluster[group_id];
                let name = group.facts().key.name.clone();
                if !group.is_open() {
                    let is_gang = group.facts().ends_with_members();
                    let waits = if is_gang { Reason::GangWaits } else { Reason::GroupWaits };
                    return Some(waits(name, Box::new(self.group(group_id)?)));
                }
                if group.could_grow_for(shape, selector)
                    && let Some(reason) = self.missing_bundles(group_id)
                {
                    return Some(Reason::GroupGrows(name, Box::new(reason)));
                }
                why_member_waits(engine, group, id, selector, shape)
            }
        };
        self.cost += cluster.nodes().count();
        let reason = reason.map(|own| self.with_shortage(own, Workload::Pods(id)));
        self.known.insert(Workload::Pods(id), reason.clone());
        reason
    }
}
