//! Runs one task as a process of its own.

use std::collections::HashMap;
use std::future::pending;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, wait};
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::variables::expand;
use super::{files, log};
use crate::translate::workers::protocol::{Assignment, End};

/// A shell gives a process that a signal has ended this plus the signal's number.
const SIGNALLED: i32 = 128;

pub struct Runner {
    worker: String,
    child_ends: unix::Signal,
}

impl Runner {
    pub fn new(worker: String) -> io::Result<Self> {
        Ok(Self { worker, child_ends: unix::signal(SignalKind::child())? })
    }

    /// Once `stop` has a grace period, the task is stopped within that.
    pub async fn run(
        &mut self,
        assignment: Assignment,
        stop: watch::Receiver<Option<Duration>>,
    ) -> End {
        log::announce(&self.worker, &assignment.task);
        self.try_to_run(assignment, stop).await.unwrap_or_else(|error| {
            log::write_line(&format!("berth: the task failed, since {error:#}"));
            End::Broke(format!("{error:#}"))
        })
    }

    async fn try_to_run(
        &mut self,
        assignment: Assignment,
        mut stop: watch::Receiver<Option<Duration>>,
    ) -> Result<End> {
        // As in a pod, the time to set up its files counts against the limit.
        let (worker, started) = (self.worker.clone(), Instant::now());
        let prepare = move || files::prepare(&worker, &assignment).map(|()| assignment);
        let assignment = spawn_blocking(prepare).await??;
        if stop.borrow().is_some() {
            return Ok(End::Stopped);
        }
        let process = spawn(&assignment)?;
        let limit = async {
            if let Some(limit) = assignment.limit {
                sleep(limit.saturating_sub(started.elapsed())).await
            } else {
                pending().await
            }
        };
        let stopped = async { stop.wait_for(Option::is_some).await.ok().and_then(|grace| *grace) };
        let outcome = tokio::select! {
            code = self.exit_code_of(process) => Ok(code),
            () = limit => Err((End::TimedOut, assignment.grace)),
            Some(grace) = stopped => Err((End::Stopped, grace)),
        };
        if let Err((_, grace)) = outcome {
            self.terminate(process, grace).await;
        }
        // The end of a container would have ended what the task has left running.
        signal(process, Signal::KILL);
        let result = files::take_result(&assignment.result_path);
        Ok(match outcome {
            Ok(0) => End::Succeeded(result.context("its result could not be read")?),
            Ok(code) => End::Exited(code),
            Err((end, _)) => end,
        })
    }

    async fn terminate(&mut self, process: Pid, grace: Duration) {
        signal(process, Signal::TERM);
        if timeout(grace, self.exit_code_of(process)).await.is_err() {
            signal(process, Signal::KILL);
            self.exit_code_of(process).await;
        }
    }

    /// As the container's first process, the worker also reaps those that tasks have orphaned.
    async fn exit_code_of(&mut self, process: Pid) -> i32 {
        loop {
            self.child_ends.recv().await;
            let ended = std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok().flatten());
            if let Some((_, status)) = ended.filter(|(own, _)| *own == process).last() {
                let by_signal = || SIGNALLED + status.terminating_signal().unwrap_or(0);
                return status.exit_status().unwrap_or_else(by_signal);
            }
        }
    }
}

/// Each task is a process group of its own.
fn spawn(assignment: &Assignment) -> Result<Pid> {
    let mut variables = HashMap::new();
    let expanded = |text: &str, variables: &HashMap<&str, String>| {
        expand(text, |name| variables.get(name).cloned().or_else(|| env::var(name).ok()))
    };
    for (name, value) in &assignment.variables {
        variables.insert(name.as_str(), expanded(value, &variables));
    }
    let mut words = assignment.command.iter().map(|word| expanded(word, &variables));
    let program = words.next().unwrap_or_default();
    // In one stream, a task's errors cannot be logged after the start of the next task.
    let mut command = Command::new(&program);
    command.args(words).envs(&variables).stdin(Stdio::null()).stderr(io::stdout()).process_group(0);
    let child =
        command.spawn().with_context(|| format!("its command {program:?} could not start"))?;
    Ok(Pid::from_child(&child))
}

fn signal(group: Pid, signal: Signal) {
    // It fails if nothing is left of the group.
    _ = kill_process_group(group, signal);
}
