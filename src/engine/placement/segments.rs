//! Splits a request's pod sets by segment. `arrange/segments.rs` then chooses each segment's domain.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use itertools::Itertools;

use super::request::{PlacementRequest, PodSet, RequiredDomain};
use crate::engine::model::{BundleId, Name, Segment};

/// A pod set's part in a class of segments that are alike. No pod set is in two classes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SegmentPart {
    pub class: usize,
    /// How many of the pod set's bundles each segment of the class has.
    pub each: u32,
}

/// The pod sets of one class of segments.
pub struct SegmentClass {
    /// Their positions in the request, each with how many of its bundles one segment has.
    pub parts: Vec<(usize, u32)>,
    pub segments: u32,
}

impl SegmentClass {
    /// How many bundles each segment asks for. A short segment, or one that is placed in part, has fewer
    /// than the segment size.
    pub fn width(&self) -> u32 {
        self.parts.iter().map(|(_, each)| each).sum()
    }
}

/// `domain_of` gives the domain in which the segment that starts with a bundle has other bundles already.
pub fn split_into_segments(
    pod_sets: Vec<PodSet>,
    segment: Option<&Segment>,
    domain_of: impl Fn(BundleId) -> Option<Name>,
) -> Vec<PodSet> {
    let Some(Segment { size, key }) = segment else { return pod_sets };
    let mut segments: BTreeMap<BundleId, BTreeMap<usize, Vec<u32>>> = BTreeMap::new();
    for (position, pod_set) in pod_sets.iter().enumerate() {
        for &index in &pod_set.indexes {
            let start = BundleId { kind: pod_set.kind, index: index - index % size };
            segments.entry(start).or_default().entry(position).or_default().push(index);
        }
    }

    let (mut classes, mut split) = (IndexSet::new(), BTreeMap::new());
    for (start, parts) in segments {
        let value = domain_of(start);
        let counts =
            parts.iter().map(|(&position, indexes)| (position, indexes.len())).collect_vec();
        let (class, _) = classes.insert_full((value.clone(), counts));
        for (position, indexes) in parts {
            let pod_set = split.entry((class, position)).or_insert_with(|| {
                let segments = Some(SegmentPart { class, each: indexes.len() as u32 });
                let mut own =
                    PodSet { indexes: Vec::new(), segments, ..pod_sets[position].clone() };
                own.domains.push(RequiredDomain { key: key.clone(), value: value.clone() });
                own
            });
            pod_set.indexes.extend(indexes);
        }
    }
    split.into_values().collect()
}

impl PlacementRequest {
    /// Without segments, each pod set is a class whose segments have one bundle.
    pub fn segment_classes(&self) -> Vec<SegmentClass> {
        let mut classes = BTreeMap::new();
        for (position, pod_set) in self.pod_sets.iter().enumerate() {
            let SegmentPart { class, each } =
                pod_set.segments.unwrap_or(SegmentPart { class: position, each: 1 });
            let new = SegmentClass { parts: Vec::new(), segments: pod_set.count() / each };
            classes.entry(class).or_insert(new).parts.push((position, each));
        }
        classes.into_values().collect()
    }

    /// The request for only the first so many segments of one class.
    pub fn first_segments(&self, class: &SegmentClass, segments: u32) -> Self {
        let pod_sets = class.parts.iter().map(|&(position, each)| {
            let own = &self.pod_sets[position];
            PodSet { indexes: own.indexes[..(each * segments) as usize].to_vec(), ..own.clone() }
        });
        self.with_pod_sets(pod_sets.collect())
    }
}
