//! A job's progress: which tasks are ready, and which will never be.

mod graph;
mod progress;

pub use graph::Graph;
pub use progress::{Attempt, MOST_UNBOUND_PODS, PodState, Progress, StageProgress, TaskId};
