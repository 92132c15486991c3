//! A job's progress: which tasks get a pod, which must give theirs up, and which will never run.
//!
//! | file | job |
//! |---|---|
//! | `graph.rs`, `condition/` | the stages as the spec gives them, checked |
//! | `stage.rs`, `gang.rs`, `time_spent.rs` | the state of one stage |
//! | `progress.rs` | what happens to tasks |
//! | `advance.rs` | what follows from that, for the stages that have changed |
//! | `inputs.rs`, `gate.rs`, `outputs.rs` | whether a task may start, whether a stage runs at all, and lost outputs |
//! | `launch.rs` | which ready tasks get a pod, and how many may go to workers |
//! | `retry.rs` | what a retry of the job runs again |
//! | `facts.rs` | what the engine is told |
//!
//! A step looks only at the stages that have changed or have pods, so that it costs no more in a long job.

mod advance;
mod condition;
mod facts;
mod gang;
mod gate;
mod graph;
mod inputs;
mod launch;
mod outputs;
mod progress;
mod retry;
mod stage;
mod time_spent;

pub use advance::Controls;
pub use condition::Condition;
pub use gate::{Decision, Gate};
pub use graph::{Graph, MOST_TASKS_IN_A_STAGE, Need, Size, StageNode};
pub use launch::{MOST_UNBOUND_PODS, Offer};
pub use progress::{Progress, TaskId};
pub use stage::{Attempt, PodState, StageProgress};
pub use time_spent::{Activity, Checkpoints, TimeSpent};
