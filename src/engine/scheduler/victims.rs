//! Carries out a preemption plan.

use std::iter::repeat_n;
use std::mem::take;

use crate::engine::cluster::Cluster;
use crate::engine::gangs::{preempt_group, shed_bundles};
use crate::engine::model::{Ending, Text, Workload};
use crate::engine::placement::Allocation;
use crate::engine::preemption::{PreemptionPlan, Unit, Victim};

/// Evicts a plan's victims, and nominates the workload, with this priority and ending, for their capacity.
pub fn evict_and_nominate(
    cluster: &mut Cluster,
    mut plan: PreemptionPlan,
    workload: Workload,
    priority: i32,
    ending: Ending,
) {
    let (guarantor, nominated) = (plan.guarantor(), cluster.nominations().count(workload));
    for (position, victim) in plan.victims.iter().enumerate() {
        let for_pod = nominated + position * plan.request.count() as usize / plan.victims.len();
        let message =
            victim.message(workload, cluster.key_of(workload, for_pod), &plan.request.queue);
        evict(cluster, victim, message);
        for &pod in &victim.pods {
            if cluster[pod].state().node().is_some() {
                cluster.note_victim(pod, &plan.request.queue);
            }
        }
    }
    let placements = match workload {
        Workload::Group(_) => vec![plan.placement],
        Workload::Pods(_) => (plan.placement.iter())
            .flat_map(|at| repeat_n(vec![Allocation { count: 1, ..*at }], at.count as usize))
            .collect(),
    };
    for placement in placements {
        let devices = match (workload, placement.first()) {
            (Workload::Pods(_), Some(at)) => plan.devices.take_one_on(at.node),
            _ => take(&mut plan.devices),
        };
        let holds = devices.after(plan.request.holds(&placement, ending));
        cluster.nominate(workload, priority, holds, guarantor.clone());
    }
}

fn evict(cluster: &mut Cluster, victim: &Victim, message: Text) {
    let evict_pods = |cluster: &mut Cluster| {
        for &pod in &victim.pods {
            cluster.preempt_pod(pod, message.clone(), victim.is_borrower());
        }
    };
    match victim.unit {
        Unit::Nomination(id) => cluster.revoke_nomination(id),
        Unit::ForeignNomination(pod) => cluster.hold_for_foreign_pod(pod, None),
        Unit::Pod(_) => evict_pods(cluster),
        Unit::Surplus(group, bundle) => {
            evict_pods(cluster);
            let segment: Vec<_> =
                cluster[group].placed_in_segment(bundle).map(|(&id, _)| id).collect();
            shed_bundles(cluster, group, &segment);
        }
        Unit::Gang(group) => preempt_group(cluster, group, message),
        // Its pods are victims of their own.
        Unit::SharedClaim(_) => {}
    }
}
