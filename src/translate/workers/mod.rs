//! Workers: pods that run one task after another.
//!
//! | file | job |
//! |---|---|
//! | `pool.rs` | which stages share their workers |
//! | `pod.rs` | a worker's pod, made and read |
//! | `assignment.rs` | what a worker is told about a task |
//! | `protocol.rs` | a worker's calls, and the leader's replies |

pub mod assignment;
pub mod pod;
pub mod pool;
pub mod protocol;
