//! The PlacementGroup that a gang of pods asks for, and its name.

use std::hash::{BuildHasher, Hash};

use itertools::Itertools;
use rustc_hash::FxBuildHasher;

use super::arrangement::Arrangement;
use super::conditions::count;
use super::member::WaitingPod;
use super::quantity::resource_list;
use crate::api::names::label;
use crate::api::{
    Bundle, BundleClaim, NodeAffinity, PlacementGroup, PlacementGroupSpec, TolerationOperator,
};
use crate::engine::{Key, Name, NodeRules, Resources, Shape};

/// The CRD's limit.
const MOST_BUNDLE_CLAIMS: usize = 16;

/// The name for a gang's group while another gang has the name that both ask for.
pub fn second_name(Key { namespace, name }: &Key, gang: impl Hash) -> Key {
    let start = name[..name.floor_char_boundary(54)].trim_end_matches(['.', '-']);
    let name = format!("{start}-{:08x}", FxBuildHasher.hash_one((name, gang)) as u32).into();
    Key { namespace: namespace.clone(), name }
}

/// A group with a bundle for each pod. An error says why the pods cannot all start together.
pub fn group(key: &Key, pods: &[&WaitingPod]) -> Result<PlacementGroup, String> {
    group_arranged(key, pods, Arrangement::default())
}

/// The same, for pods whose PodGroup asks for an arrangement too.
pub(super) fn group_arranged(
    key: &Key,
    pods: &[&WaitingPod],
    mut arrangement: Arrangement,
) -> Result<PlacementGroup, String> {
    // By name, so that the order in which they were seen does not matter.
    let pods = pods.iter().copied().sorted_by_key(|pod| &pod.name).collect_vec();
    let queues = pods.iter().filter_map(|pod| Some((&pod.name, pod.queue.clone()?)));
    if let Some(((a, one), (b, other))) = queues.tuple_windows().find(|(a, b)| a.1 != b.1) {
        return Err(format!("pod {a} names queue {one}, but pod {b} names queue {other}"));
    }
    for pod in &pods {
        arrangement.merge(&pod.arrangement).map_err(|annotation| {
            format!("pod {} asks for another {annotation} than the rest of its gang", pod.name)
        })?;
    }
    let by_replica =
        arrangement.has_segments().then(|| pods.iter().map(|pod| pod.by_replica()).collect_vec());
    let pods = by_replica.as_ref().map_or(pods, |own| own.iter().collect());

    let by_kind = pods.iter().copied().into_group_map_by(|pod| pod.kind());
    let spare_names = (1..).map(|n| if n == 1 { "pod".into() } else { format!("pod-{n}") });
    let mut spare_names =
        spare_names.filter(|name: &String| !by_kind.contains_key(&Kind::Named(name)));
    let bundles = pods.iter().map(|pod| pod.kind()).unique().map(|kind| {
        let name = if let Kind::Named(name) = kind { name.into() } else { spare_names.next()? };
        Some(bundle_for(name, &by_kind[&kind]))
    });
    let mut spec = PlacementGroupSpec {
        queue: pods.iter().find_map(|pod| pod.queue.clone()).map(|queue| queue.to_string()),
        priority_class_name: pods.iter().find_map(|pod| pod.priority_class.clone()),
        bundles: bundles.flatten().try_collect()?,
        ..PlacementGroupSpec::default()
    };
    arrangement.apply_to(&mut spec);
    let mut group = PlacementGroup::new(&key.name, spec);
    group.metadata.namespace = Some(key.namespace.to_string());
    group.metadata.labels = Some([(label::MADE_FROM_PODS.into(), "true".into())].into());
    Ok(group)
}

/// What the pods of one kind of bundle have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind<'a> {
    Named(&'a str),
    /// Pods that name a bundle index. They are of one kind whatever their sizes, since indexes
    /// count within a kind.
    Indexed,
    /// With the pods' claim templates.
    Shape(&'a Resources, &'a NodeRules, &'a [Name]),
}

impl WaitingPod {
    fn kind(&self) -> Kind<'_> {
        match (self.bundle(), self.index()) {
            (Some(name), _) => Kind::Named(name),
            (None, Some(_)) => Kind::Indexed,
            (None, None) => Kind::Shape(
                self.shape.requested(),
                self.shape.rules(),
                &self.shape.pod_rules().claim_templates,
            ),
        }
    }
}

fn bundle_for(name: String, pods: &[&WaitingPod]) -> Result<Bundle, String> {
    let indexed = pods.iter().filter_map(|pod| Some((pod.index()? as usize, &pod.name))).sorted();
    if let Some(((index, a), (_, b))) = indexed.clone().tuple_windows().find(|(a, b)| a.0 == b.0) {
        return Err(format!("pods {a} and {b} both have the {} {index}", label::BUNDLE_INDEX));
    }
    // Pods that have succeeded leave gaps among the indexes. Those bundles are never needed.
    let highest = indexed.last().map_or(0, |(index, _)| index + 1);
    let min_count = (highest > pods.len()).then(|| count(pods.len()));
    let shapes = pods.iter().map(|pod| &pod.shape).collect_vec();
    Ok(Bundle { count: count(pods.len().max(highest)), min_count, ..bundle_holding(name, &shapes) })
}

/// A kind of bundle with one bundle for each of these shapes, large enough for any of them. It has
/// only the rules that all of them share.
pub fn bundle_holding(name: String, shapes: &[&Shape]) -> Bundle {
    let mut size = Resources::default();
    shapes.iter().for_each(|shape| size.raise_to(shape.requested()));
    let rules = shapes.iter().map(|shape| shape.rules());
    let shared = rules.clone().all_equal_value().cloned().unwrap_or_default();
    // An operator that Berth does not know tolerates nothing, and the CRD would refuse it.
    let tolerations = rules.flat_map(|rules| &rules.tolerations);
    let tolerations = tolerations.filter(|own| own.operator != Some(TolerationOperator::Unknown));
    let templates = shapes.iter().map(|shape| &shape.pod_rules().claim_templates).all_equal_value();
    let claims = templates.into_iter().flatten().take(MOST_BUNDLE_CLAIMS).zip(1..).map(
        |(template, number)| BundleClaim {
            name: format!("claim-{number}"),
            resource_claim_template_name: template.to_string(),
        },
    );
    Bundle {
        name,
        resource_claims: claims.collect(),
        count: count(shapes.len()),
        min_count: None,
        resources: resource_list(&size.without_pod_slots()),
        node_selector: shared.selector,
        node_affinity: shared
            .affinity
            .map(|required| NodeAffinity { required: Some(required), preferred: Vec::new() }),
        tolerations: tolerations.unique().cloned().collect(),
    }
}
