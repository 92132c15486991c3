//! Control under a virtual clock, in a virtual cluster. A simulation takes three steps, none with
//! I/O: [`input`] makes a scenario, [`replay()`] runs it, and [`output`] reports what happened.

mod cluster;
pub mod fields;
pub mod input;
mod job_controller;
mod journal;
mod kubelets;
mod meter;
mod node_faults;
pub mod output;
mod owners;
mod progress;
mod replay;
pub mod resource_claims;
mod series;
mod store;
pub mod volumes;
mod worker_tasks;
mod workers;

pub use cluster::Cluster;
pub use job_controller::{JobController, has_finished};
pub use kubelets::Kubelets;
pub use replay::{History, replay};
pub use store::{Change, Store};
pub use workers::{TaskEvent, Workers};
