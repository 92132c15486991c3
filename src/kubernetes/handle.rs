//! How other tasks reach the operator.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};

use super::checkup::Health;
use super::lease::Role;
use crate::control::{Control, Metrics, Outcome, WriteKey};

/// Something for the leader to do with its control, between two batches.
pub type Call = Box<dyn FnOnce(&mut Control, &mut Followers) + Send>;
/// The callers that wait for the outcome of a write.
pub type Followers = Vec<(WriteKey, oneshot::Sender<Outcome>)>;

#[derive(Clone)]
pub struct Handle {
    pub health: Health,
    pub metrics: Arc<Metrics>,
    pub(super) calls: mpsc::Sender<Call>,
    pub(super) role: watch::Receiver<Role>,
    pub(super) is_deciding: watch::Receiver<bool>,
}

impl Handle {
    /// None unless this replica leads.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Control) -> T + Send + 'static,
    ) -> Option<T> {
        self.call(|control, _| question(control)).await
    }

    /// Asks a question whose answer may be the outcome of a write.
    pub async fn ask_and_follow<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Control) -> Result<WriteKey, T> + Send + 'static,
    ) -> Option<Result<Outcome, T>> {
        let (report, outcome) = oneshot::channel();
        let follow = |control: &mut Control, followers: &mut Followers| {
            followers.retain(|(_, report)| !report.is_closed());
            question(control).map(|write_key| followers.push((write_key, report)))
        };
        match self.call(follow).await? {
            Ok(()) => outcome.await.ok().map(Ok),
            Err(answer) => Some(Err(answer)),
        }
    }

    /// None unless another replica leads.
    pub fn extender_of_leader(&self) -> Option<SocketAddr> {
        if let Role::Standby(extender) = *self.role.borrow() { extender } else { None }
    }

    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Control, &mut Followers) -> T + Send + 'static,
    ) -> Option<T> {
        if !*self.is_deciding.borrow() || !self.role.borrow().may_write() {
            return None;
        }
        let (reply, answer) = oneshot::channel();
        let call: Call = Box::new(|control, followers| drop(reply.send(work(control, followers))));
        self.calls.send(call).await.ok()?;
        answer.await.ok()
    }
}
