//! What statuses, metrics, commands and the guard show of the engine's state.

mod holdings;
mod nodes;
mod places;
mod queues;
mod shares;
mod unseen;
mod waiting;

pub use holdings::{Holding, Occupant, holdings_against};
pub use nodes::{
    ClaimKind, NodeChoice, NodeClaim, NodeUsage, claims_on, held_by_other_schedulers, node_choice,
    node_usage,
};
pub use places::{all_places, place_of, published_places};
pub use queues::{
    EarmarkReport, QueueReport, idle_reserved, queue_facts, queue_names, queue_report, queue_usage,
};
pub use shares::{
    Rebalancing, Share, ShareComparison, earmark_yields_until, rebalancing_for, share_ahead_of,
};
pub use unseen::{
    Confinement, IdleBundle, MissingBundles, Shortfall, confining_partitions, expects_binding_on,
    idle_bundles_on, needs_placeholders, shortfall,
};
pub use waiting::{
    asked_by, could_ever_fit, could_ever_start, first_waiting_member, lacks_bundles,
    queue_and_birth, queue_of_subject, waiter, waiting_groups, waiting_pods,
};
