//! Objects as kube-rs carries them: as text, since Berth reads few of their fields.

use std::borrow::Cow;

use kube::Resource;
use kube::api::ObjectMeta;
use kube::core::DynamicResourceScope;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::translate::objects::{Kind, Object};

/// An object of any kind, with the one field that the watcher reads.
#[derive(Clone, Debug)]
pub struct Unparsed {
    metadata: Box<ObjectMeta>,
    json: Box<RawValue>,
}

impl Unparsed {
    pub fn parse(&self, kind: Kind) -> Option<Object> {
        let object = Object::parse(kind, self.json.get());
        object.inspect_err(|error| tracing::error!("cannot read a {}: {error}", kind.name())).ok()
    }
}

/// Of an object, or of the reply to a write.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Versioned {
    pub metadata: Version,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Version {
    pub resource_version: String,
}

impl<'de> Deserialize<'de> for Unparsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Versioned { metadata } =
            serde_json::from_str(json.get()).map_err(serde::de::Error::custom)?;
        let metadata = ObjectMeta {
            resource_version: Some(metadata.resource_version),
            ..ObjectMeta::default()
        };
        Ok(Self { metadata: Box::new(metadata), json })
    }
}

impl Resource for Unparsed {
    type DynamicType = Kind;
    type Scope = DynamicResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        kind.name().into()
    }

    fn group(kind: &Kind) -> Cow<'_, str> {
        kind.group().into()
    }

    fn version(kind: &Kind) -> Cow<'_, str> {
        kind.api_version().rsplit('/').next().unwrap_or_default().into()
    }

    fn plural(kind: &Kind) -> Cow<'_, str> {
        kind.plural().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
