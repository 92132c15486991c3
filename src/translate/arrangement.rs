//! How pods ask for their gang to be arranged: the annotations for a PlacementGroup's strategy and
//! topology.

use itertools::Itertools;

use super::limits::MOST_BUNDLES;
use super::objects::Meta;
use crate::api::names::annotation::{
    SEGMENT_REQUIRED, SEGMENT_SIZE, STRATEGY, TOPOLOGY_PREFERRED, TOPOLOGY_REQUIRED,
};
use crate::api::{PlacementGroupSpec, Segment, Strategy, Topology};

const MOST_PREFERRED_LEVELS: usize = 8;

/// None, or empty, where nothing is asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arrangement {
    strategy: Option<Strategy>,
    required: Option<String>,
    preferred: Vec<String>,
    segment: Option<Segment>,
}

impl Arrangement {
    /// An error names the annotation.
    pub fn read(metadata: &Meta) -> Result<Self, String> {
        let given = |key| metadata.annotation(key).filter(|text| !text.is_empty());
        let strategy = given(STRATEGY).map(|text| {
            serde_json::from_value(text.into()).map_err(|_| {
                format!("annotation {STRATEGY}: {text:?} is not Pack, Spread, StrictPack or StrictSpread")
            })
        });
        let levels = given(TOPOLOGY_PREFERRED).into_iter().flat_map(|text| text.split(','));
        let levels = levels.map(str::trim).filter(|key| !key.is_empty());
        let preferred: Vec<_> =
            levels.map(|key| label_key(key, TOPOLOGY_PREFERRED)).try_collect()?;
        if preferred.len() > MOST_PREFERRED_LEVELS {
            return Err(format!(
                "annotation {TOPOLOGY_PREFERRED}: the limit on levels is {MOST_PREFERRED_LEVELS}"
            ));
        }
        let required = given(TOPOLOGY_REQUIRED).map(|key| label_key(key, TOPOLOGY_REQUIRED));
        let segment = match (given(SEGMENT_SIZE), given(SEGMENT_REQUIRED)) {
            (None, None) => None,
            (Some(size), Some(key)) => Some(Segment {
                size: segment_size(size)?,
                required: label_key(key, SEGMENT_REQUIRED)?,
            }),
            (Some(_), None) => {
                return Err(format!(
                    "annotation {SEGMENT_SIZE}: it needs the annotation {SEGMENT_REQUIRED}"
                ));
            }
            (None, Some(_)) => {
                return Err(format!(
                    "annotation {SEGMENT_REQUIRED}: it needs the annotation {SEGMENT_SIZE}"
                ));
            }
        };
        Ok(Self {
            strategy: strategy.transpose()?,
            required: required.transpose()?,
            preferred,
            segment,
        })
    }

    pub fn in_few_domains(key: String) -> Self {
        Self { preferred: vec![key], ..Self::default() }
    }

    pub fn in_segments(segment: Segment) -> Self {
        Self { segment: Some(segment), ..Self::default() }
    }

    pub fn has_segments(&self) -> bool {
        self.segment.is_some()
    }

    pub fn in_one_domain(key: String) -> Self {
        Self { required: Some(key), ..Self::default() }
    }

    /// One of the annotations that ask for something.
    pub fn any_annotation(&self) -> Option<&'static str> {
        let given = [
            (self.strategy.is_some(), STRATEGY),
            (self.required.is_some(), TOPOLOGY_REQUIRED),
            (!self.preferred.is_empty(), TOPOLOGY_PREFERRED),
            (self.segment.is_some(), SEGMENT_SIZE),
        ];
        given.into_iter().find_map(|(is_given, key)| is_given.then_some(key))
    }

    /// Adds what another pod asks for. An error is the annotation about which the two disagree.
    pub fn merge(&mut self, other: &Self) -> Result<(), &'static str> {
        fn agree<T: Clone + Default + PartialEq>(own: &mut T, other: &T) -> bool {
            if *own == T::default() {
                own.clone_from(other);
            }
            *other == T::default() || own == other
        }
        let agreements = [
            (agree(&mut self.strategy, &other.strategy), STRATEGY),
            (agree(&mut self.required, &other.required), TOPOLOGY_REQUIRED),
            (agree(&mut self.preferred, &other.preferred), TOPOLOGY_PREFERRED),
            (
                agree(&mut self.segment, &other.segment),
                "berth.dev/segment-size or berth.dev/segment-required",
            ),
        ];
        agreements.into_iter().try_for_each(|(agrees, key)| agrees.then_some(()).ok_or(key))
    }

    pub fn apply_to(self, spec: &mut PlacementGroupSpec) {
        spec.strategy = self.strategy.unwrap_or_default();
        let topology = Topology {
            required: self.required,
            preferred: self.preferred,
            spread_by: None,
            segment: self.segment,
        };
        spec.topology = Some(topology).filter(|own| *own != Topology::default());
    }
}

fn segment_size(text: &str) -> Result<i32, String> {
    let size = text.parse().ok().filter(|size| (1..=MOST_BUNDLES as i32).contains(size));
    size.ok_or_else(|| {
        format!(
            "annotation {SEGMENT_SIZE}: {text:?} is not a whole number from 1 to {MOST_BUNDLES}"
        )
    })
}

pub fn is_label_key(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let is_part = |part: &str| {
        part.starts_with(is_plain)
            && part.ends_with(is_plain)
            && part.chars().all(|c| is_plain(c) || "-_.".contains(c))
    };
    text.splitn(2, '/').all(is_part)
}

fn label_key(text: &str, annotation: &str) -> Result<String, String> {
    if is_label_key(text) {
        Ok(text.into())
    } else {
        Err(format!(
            "annotation {annotation}: {text:?} is not the key of one node label, such as topology.kubernetes.io/zone"
        ))
    }
}
