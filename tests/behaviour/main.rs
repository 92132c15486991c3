//! What Berth does, shown in a virtual cluster through objects alone.

mod earmarks;
mod elastic;
mod fairness;
mod gangs_of_pods;
mod groups;
mod jobs;
mod lone_pods;
mod members;
mod preemption;
mod properties;
mod queues;
mod repair;
mod tree;
mod world;
