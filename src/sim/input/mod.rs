//! From the text of files, and the objects of a cluster, to a [`Scenario`].

mod batch_job;
mod checks;
mod defaults;
mod manifests;
mod scenario;
mod schema;
mod source;
mod swf;
mod wfformat;

pub use checks::duration;
pub use scenario::{Assumptions, Inputs, Scenario, Submission};
pub use source::{InputError, Source};

use serde_json::Value;

use crate::translate::objects::Kind;

/// A file's objects as the API server would store them, with the pods that a Job begins with.
pub fn objects(source: &Source, namespace: &str) -> Result<Vec<(Kind, Value)>, InputError> {
    let manifests = manifests::parse(source, namespace)?.manifests.into_iter();
    let objects = manifests.map(|mut manifest| {
        defaults::apply(manifest.kind, &mut manifest.object, None);
        (manifest.kind, manifest.object)
    });
    Ok(objects.collect())
}
