//! End-to-end tests. Each has a control plane of its own, and runs the real `berth` binary.

mod lone_pods;
mod resources;
mod scene;
mod simulate;
