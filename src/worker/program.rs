//! `berth worker`, which takes orders until it is told to exit, and `berth install-worker`.

use std::net::SocketAddr;
use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::client::Client;
use super::session::{QUIET_START, Session};
use super::task::Runner;
use super::{files, log};
use crate::engine::doubled;
use crate::translate::workers::pod::HOME_IN_INSTALLER;
use crate::translate::workers::protocol::{Assignment, Order, Report, Running};

/// The Service picks a replica for each connection, and only the leader answers. So the first tries come quickly.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const COMPLAINS_AFTER: Duration = Duration::from_secs(5);
/// A worker with nothing to report does not hold its capacity for a Berth that is gone.
const LONGEST_WAIT_FOR_BERTH: Duration = Duration::from_secs(600);
/// How long a worker that is told to terminate tries to hand in its reports.
const TIME_FOR_LAST_CALLS: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    /// The name of its pod
    #[arg(long)]
    name: String,
    /// The UID of its job
    #[arg(long)]
    job: String,
    /// Where it reaches Berth
    #[arg(long)]
    address: SocketAddr,
    /// Berth's certificate, in PEM
    #[arg(long, allow_hyphen_values = true)]
    certificate: String,
}

/// The worker's side of its calls.
struct Line {
    name: String,
    address: SocketAddr,
    client: Client,
    session: Session,
    /// Since when every call has failed, how many those are, and whether the log says so.
    outage: Option<(Instant, u32, bool)>,
}

/// Copies this binary to where the template's container finds it.
pub fn install() -> Result<()> {
    let target = Path::new(HOME_IN_INSTALLER).join("berth");
    fs::copy(env::current_exe()?, &target)
        .with_context(|| format!("cannot write {}", target.display()))?;
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(Options { name, job, address, certificate }: Options) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let (mut runner, client) = (Runner::new(name.clone())?, Client::new(address, &certificate)?);
    let mut line = Line { name, address, client, session: Session::new(job), outage: None };
    while !line.session.is_leaving() {
        let order = tokio::select! {
            order = line.call(None) => order,
            _ = terminate.recv() => {
                line.session.leave();
                continue;
            }
        };
        match order {
            Order::Run(assignment) => {
                attend(*assignment, &mut runner, &mut line, &mut terminate).await
            }
            Order::Exit => break,
            _ if line.has_waited_in_vain() => break,
            Order::Wait | Order::Resend | Order::Stop(_) => {}
        }
    }
    if line.session.is_leaving() {
        _ = timeout(TIME_FOR_LAST_CALLS, async { while line.call(None).await != Order::Exit {} })
            .await;
    }
    files::clean_up(&line.name);
    Ok(())
}

/// Runs a task, and meanwhile waits for an order to stop it.
async fn attend(
    assignment: Assignment,
    runner: &mut Runner,
    line: &mut Line,
    terminate: &mut Signal,
) {
    let (task, grace, started) = (assignment.task.clone(), assignment.grace, Instant::now());
    let (stop, stopped) = watch::channel(None);
    let mut run = pin!(runner.run(assignment, stopped));
    let end = loop {
        let order = async {
            // A leader that has no more use for the job answers every call at once.
            let is_stopping = stop.borrow().is_some();
            sleep(if is_stopping {
                QUIET_START
            } else {
                QUIET_START.saturating_sub(started.elapsed())
            })
            .await;
            line.call(Some(Running { task: task.clone(), ran: started.elapsed(), is_stopping }))
                .await
        };
        let order = tokio::select! {
            end = &mut run => break end,
            order = order => order,
            _ = terminate.recv() => Order::Exit,
        };
        match order {
            Order::Stop(grace) => _ = stop.send_replace(Some(grace)),
            Order::Exit => {
                stop.send_replace(Some(grace));
                line.session.leave();
            }
            Order::Wait | Order::Resend | Order::Run(_) => {}
        }
    };
    line.session.add(Report { task, ran: started.elapsed(), end });
}

impl Line {
    /// A call that fails gives [`Order::Wait`], after a pause.
    async fn call(&mut self, running: Option<Running>) -> Order {
        let error = match self.client.send(&self.session.call(running)).await {
            Ok(reply) => {
                self.outage = None;
                return self.session.hear(reply);
            }
            Err(error) => error,
        };
        let (since, failures, has_complained) =
            self.outage.get_or_insert((Instant::now(), 0, false));
        if !*has_complained && since.elapsed() >= COMPLAINS_AFTER {
            let address = self.address;
            log::say(
                &self.name,
                &format!(
                    "cannot reach Berth at {address} ({error:#}); a network policy may block it"
                ),
            );
            *has_complained = true;
        }
        *failures = failures.saturating_add(1);
        sleep(doubled(FIRST_PAUSE, *failures, LONGEST_PAUSE)).await;
        Order::Wait
    }

    fn has_waited_in_vain(&self) -> bool {
        let is_long = |(since, ..): (Instant, u32, bool)| since.elapsed() >= LONGEST_WAIT_FOR_BERTH;
        !self.session.keeps_reports() && self.outage.is_some_and(is_long)
    }
}
