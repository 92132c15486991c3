//! A worker's calls and the leader's replies, as JSON. A worker outlives an upgrade of Berth, so a later
//! release must read these calls too.
//!
//! A worker has one call open at a time, and the leader answers it once it has an order. The worker keeps
//! each report until the job's status has recorded it, so a new leader learns from the workers all that
//! the last one had not written down.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::dag::Attempt;

pub const PATH: &str = "/v1/call";
/// The name in the certificate of every replica.
pub const SERVER_NAME: &str = "berth-workers";
/// The API server refuses a token with this audience, so it gives no right there.
pub const AUDIENCE: &str = "berth.dev/workers";
/// It holds all the reports that a worker may keep, even if every byte needs an escape.
pub const MOST_CALL_BYTES: usize = 10 << 20;
/// The leader answers [`Order::Wait`] after this long.
pub const LONGEST_CALL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Call {
    /// The UID of the worker's job.
    pub job: String,
    /// Rises with each call, so that the leader can ignore one that has been overtaken.
    pub serial: u64,
    pub running: Option<Running>,
    /// The reports that the leader has not had yet.
    pub reports: Vec<Report>,
    /// The number of the first of those. A worker counts its reports from 0.
    pub first_report: u64,
    /// The worker keeps no earlier report.
    pub has_all_reports: bool,
    /// The worker has been told to terminate, and takes no more tasks.
    pub is_leaving: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskAttempt {
    pub stage: String,
    pub index: usize,
    pub attempt: u32,
    /// How many of the task's earlier attempts have failed.
    pub failures: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Running {
    pub task: TaskAttempt,
    pub ran: Duration,
    pub is_stopping: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub task: TaskAttempt,
    pub ran: Duration,
    pub end: End,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum End {
    /// With its result.
    Succeeded(String),
    /// With an exit code other than 0. A signal counts as 128 plus its number, as in a container.
    Exited(i32),
    /// The worker could not start the command or read its result, for the cause in this clause.
    Broke(String),
    TimedOut,
    Stopped,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// The worker may forget the reports with a lower number.
    pub recorded: u64,
    pub order: Order,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// Call again.
    #[default]
    Wait,
    /// Call again, with all the reports that are kept.
    Resend,
    Run(Box<Assignment>),
    /// Stop the running task, with this grace period.
    Stop(Duration),
    Exit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    pub task: TaskAttempt,
    /// In this and in the values of `variables`, the worker expands `$(NAME)` as a kubelet does.
    pub command: Vec<String>,
    /// Those that the task has beyond the pod's, in order.
    pub variables: Vec<(String, String)>,
    pub result_path: String,
    pub limit: Option<Duration>,
    pub grace: Duration,
    pub inputs: Vec<StageInputs>,
    /// With a workspace, the task's own folder.
    pub output: Option<String>,
}

/// What a task reads of one stage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageInputs {
    pub stage: String,
    /// None if they are the same as for the worker's last task.
    pub tasks: Option<Vec<Input>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub index: usize,
    pub node: String,
    pub result: String,
    /// With a workspace, where that task has left its files.
    pub folder: Option<String>,
}

impl TaskAttempt {
    pub(crate) fn attempt(&self) -> Attempt {
        Attempt { number: self.attempt, failures: self.failures }
    }

    /// Such as `map/3#0`.
    pub fn name(&self) -> String {
        format!("{}/{}#{}", self.stage, self.index, self.attempt)
    }

    /// The stage, the index and the attempt in such a name.
    pub fn parse_name(name: &str) -> Option<(&str, usize, u32)> {
        let (stage, rest) = name.split_once('/')?;
        let (index, attempt) = rest.split_once('#')?;
        Some((stage, index.parse().ok()?, attempt.parse().ok()?))
    }
}
