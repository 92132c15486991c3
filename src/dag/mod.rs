//! A job's progress: which tasks get a pod, which must give theirs up, and which will never run.

mod advance;
mod facts;
mod gang;
mod graph;
mod outputs;
mod progress;
mod stage;
mod time_spent;

pub use advance::{Controls, MOST_UNBOUND_PODS};
pub use graph::{Graph, Need};
pub use progress::{Progress, TaskId};
pub use stage::{Attempt, PodState, StageProgress};
pub use time_spent::{Activity, Checkpoints, TimeSpent};
