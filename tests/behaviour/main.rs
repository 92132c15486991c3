//! What Berth does, shown in a virtual cluster through objects alone.

mod gangs_of_pods;
mod groups;
mod jobs;
mod lone_pods;
mod members;
mod properties;
mod queues;
mod repair;
mod world;
