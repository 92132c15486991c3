//! Plain values: what the engine is told, what it decides, and the words for both.
//!
//! Nothing here knows the state of the cluster, and nothing here imports from the rest of the engine.

mod borrowing;
mod decision;
mod device_facts;
mod device_needs;
mod facts;
mod failures;
mod group_facts;
mod ids;
mod job_facts;
mod maintenance;
mod maps;
mod name;
mod node_rules;
mod pod_rules;
mod profile;
mod quantity;
mod reason;
mod resources;
mod shape;
mod shortage;
mod storage_facts;
mod time;
mod topology_terms;
mod work_settings;
mod workload;

pub use borrowing::*;
pub use decision::*;
pub use device_facts::*;
pub use device_needs::*;
pub use facts::*;
pub use failures::*;
pub use group_facts::*;
pub use ids::*;
pub use job_facts::*;
pub use maintenance::*;
pub use maps::*;
pub use name::*;
pub use node_rules::*;
pub use pod_rules::*;
pub use profile::*;
pub use quantity::*;
pub use reason::*;
pub use resources::*;
pub use shape::*;
pub use shortage::*;
pub use storage_facts::*;
pub use time::*;
pub use topology_terms::*;
pub use work_settings::*;
pub use workload::*;
