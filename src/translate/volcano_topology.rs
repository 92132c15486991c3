//! Volcano's `networkTopology` and `subGroupPolicy`, as far as they map to a required level and to segments.
//!
//! Volcano names its tiers in HyperNode objects. Berth reads none, and takes a tier's name for the key of
//! a node label. A tier that is given only by its number means nothing to it.

use itertools::Itertools;
use serde::Deserialize;

use super::arrangement::{Arrangement, is_label_key};
use super::conditions::count;
use super::limits::MOST_BUNDLES;
use super::member::WaitingPod;
use crate::api::{PlacementGroupSpec, Segment};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkTopology {
    /// `hard` unless it says `soft`.
    mode: String,
    highest_tier_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SubGroupPolicy {
    sub_group_size: i64,
    min_sub_groups: i64,
    match_label_keys: Vec<String>,
    network_topology: Option<NetworkTopology>,
}

/// Subgroups that must each lie in one domain.
#[derive(Clone, Debug, PartialEq)]
pub struct SubGroups {
    segment: Segment,
    /// The pods with equal values for these labels are one subgroup.
    label_keys: Vec<String>,
}

impl NetworkTopology {
    fn is_hard(&self) -> bool {
        self.mode != "soft"
    }

    fn label_key(&self) -> Option<String> {
        is_label_key(&self.highest_tier_name).then(|| self.highest_tier_name.clone())
    }

    /// An error is the rule that Berth cannot honour.
    pub fn arrangement(&self) -> Result<Arrangement, &'static str> {
        match (self.is_hard(), self.label_key()) {
            (true, Some(key)) => Ok(Arrangement::in_one_domain(key)),
            (true, None) => {
                Err("a hard spec.networkTopology without a node label as its highestTierName")
            }
            (false, key) => Ok(key.map(Arrangement::in_few_domains).unwrap_or_default()),
        }
    }
}

/// How many pods the policies need for a start.
pub fn least_members(policies: &[SubGroupPolicy]) -> i64 {
    let each = policies
        .iter()
        .map(|own| own.sub_group_size.max(0).saturating_mul(own.min_sub_groups.max(0)));
    each.fold(0, i64::saturating_add)
}

impl SubGroups {
    /// None if no policy has a hard topology. An error is the rule that Berth cannot honour.
    pub fn of(policies: &[SubGroupPolicy]) -> Result<Option<Self>, &'static str> {
        let hard = policies.iter().filter_map(|own| {
            Some((own, own.network_topology.as_ref().filter(|own| own.is_hard())?))
        });
        let each = hard.map(|(policy, topology)| {
            let size = i32::try_from(policy.sub_group_size)
                .ok()
                .filter(|size| (1..=MOST_BUNDLES as i32).contains(size));
            let segment = Segment { size: size?, required: topology.label_key()? };
            Some(Self { segment, label_keys: policy.match_label_keys.clone() })
        });
        match each.dedup().at_most_one() {
            Ok(None) => Ok(None),
            Ok(Some(Some(only))) => Ok(Some(only)),
            Ok(Some(None)) => Err(
                "a hard spec.subGroupPolicy without a subGroupSize, or without a node label as its highestTierName",
            ),
            Err(_) => Err("a spec.subGroupPolicy with hard topologies or sizes that differ"),
        }
    }

    pub fn arrangement(&self) -> Arrangement {
        Arrangement::in_segments(self.segment.clone())
    }

    /// Lowers each kind's minimum to the whole segments that hold as many pods as it has among `least`.
    pub fn make_elastic(&self, spec: &mut PlacementGroupSpec, least: &[&WaitingPod]) {
        let needed = least.iter().counts_by(|pod| pod.by_replica().bundle().map(String::from));
        for kind in &mut spec.bundles {
            let own =
                needed.get(&Some(kind.name.clone())).or(needed.get(&None)).map_or(1, |&own| own);
            let whole = count(own.next_multiple_of(self.segment.size.unsigned_abs() as usize));
            kind.min_count =
                (whole < kind.min_count.unwrap_or(kind.count)).then_some(whole).or(kind.min_count);
        }
    }

    /// Segments go by the pods' indexes, so each subgroup must have the indexes of one segment.
    pub fn check(&self, pods: &[&WaitingPod]) -> Result<(), String> {
        let segment_of = |pod: &WaitingPod| {
            let own = pod.by_replica();
            Some((own.bundle().map(String::from), own.index()? / self.segment.size.unsigned_abs()))
        };
        let subgroups = pods.iter().filter_map(|pod| {
            let values: Vec<_> =
                self.label_keys.iter().map(|key| pod.labels.get(key)).collect::<Option<_>>()?;
            (!values.is_empty()).then_some(((pod.bundle(), values), *pod))
        });
        let subgroups = subgroups.into_group_map().into_values();
        let split = subgroups.filter(|pods| {
            !matches!(pods.iter().map(|pod| segment_of(pod)).all_equal_value(), Ok(Some(_)))
        });
        match split.map(|pods| &pods[0].name).min() {
            None => Ok(()),
            Some(pod) => Err(format!(
                "the subgroup of pod {pod} is not one run of {} consecutive indexes, which Berth needs for a subGroupPolicy",
                self.segment.size
            )),
        }
    }
}
