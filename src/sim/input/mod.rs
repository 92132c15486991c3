//! From the text of files, and the objects of a cluster, to a [`Scenario`].

mod batch_job;
mod checks;
mod defaults;
mod manifests;
pub(super) mod periods;
mod scenario;
mod schema;
mod source;
mod swf;
mod wfformat;
mod yaml;

pub use checks::duration;
pub use scenario::{Assumptions, Inputs, Scenario, Submission};
use serde_json::Value;
pub use source::{InputError, Source};

use crate::translate::objects::Kind;

pub type Objects = Vec<(Kind, Value)>;

/// A file's objects as the API server would store them, and the kinds that were passed over.
pub fn objects(source: &Source, namespace: &str) -> Result<(Objects, Vec<String>), InputError> {
    let contents = manifests::parse(source, namespace)?;
    let objects = contents.manifests.into_iter().map(|mut manifest| {
        defaults::apply(manifest.kind, &mut manifest.object, None);
        (manifest.kind, manifest.object)
    });
    Ok((objects.collect(), contents.skipped.into_keys().collect()))
}
