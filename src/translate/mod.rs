//! Kubernetes objects to facts, and decisions to objects.

pub mod conditions;
pub mod group;
pub mod job;
pub mod node;
pub mod objects;
pub mod pod;
mod pod_size;
pub mod quantity;
pub mod queue;
mod ranges;
pub mod task;
