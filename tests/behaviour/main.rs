//! What Berth does, shown in a virtual cluster through objects alone.

mod admission;
mod advice;
mod answers;
mod autoscalers;
mod bad_nodes;
mod batch_jobs;
mod crowds;
mod disruptions;
mod earmarks;
mod elastic;
mod fairness;
mod faults;
mod gang_stages;
mod gangs_of_pods;
mod graphs;
mod groups;
mod guarantees;
mod guard;
mod inputs;
mod job_controls;
mod job_properties;
mod jobs;
mod large;
mod late_writes;
mod limits;
mod locality;
mod lone_pods;
mod long_runs;
mod maintenance;
mod members;
mod no_idle_room;
mod nominations;
mod outages;
mod outputs;
mod packing;
mod peers;
mod pod_groups;
mod preemption;
mod properties;
mod queues;
mod refusals;
mod repair;
mod rollouts;
mod segments;
mod shortages;
mod sidecars;
mod starvation;
mod stuck_gangs;
mod topology;
mod tree;
mod volumes;
mod why;
mod world;

/// The simulations copy much JSON, and spend a quarter of their time in the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
