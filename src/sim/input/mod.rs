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
