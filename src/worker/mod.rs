//! The program that runs in a worker's pod, and the leader's end of its calls.
//!
//! | file | job |
//! |---|---|
//! | `program.rs` | takes orders until it is told to exit |
//! | `session.rs` | which reports a call carries; simulated workers use it too |
//! | `client.rs` | sends a call |
//! | `task.rs` | runs one task's process |
//! | `files.rs`, `variables.rs` | give that process what its own pod would have had |
//! | `log.rs` | the lines by which a reader of the pod's log tells the tasks apart |
//! | `server.rs` | checks who calls, and passes the call to control |

mod client;
mod files;
pub mod log;
mod program;
pub(crate) mod server;
mod session;
mod task;
pub mod variables;

pub use program::{Options, install, run};
pub use session::{QUIET_START, Session};
