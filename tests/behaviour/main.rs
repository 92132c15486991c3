//! What Berth does, shown in a virtual cluster through objects alone.

mod earmarks;
mod elastic;
mod fairness;
mod gang_stages;
mod gangs_of_pods;
mod graphs;
mod groups;
mod guard;
mod job_controls;
mod job_properties;
mod jobs;
mod late_writes;
mod locality;
mod lone_pods;
mod members;
mod packing;
mod peers;
mod pod_groups;
mod preemption;
mod properties;
mod queues;
mod repair;
mod topology;
mod tree;
mod volumes;
mod world;
