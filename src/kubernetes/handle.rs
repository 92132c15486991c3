//! How other tasks reach the operator.

use std::collections::hash_map::Entry;
use std::net::SocketAddr;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use super::checkup::Health;
use super::lease::Role;
use crate::control::{Caller, Control, Metrics, Outcome, WorkerReply, WriteKey};
use crate::engine::Text;
use crate::translate::workers::pod::Access;
use crate::translate::workers::protocol::{self, LONGEST_CALL, Reply};

/// Something for the leader to do with its control, between two batches.
pub type Call = Box<dyn FnOnce(&mut Control, &mut Followers) + Send>;

/// The callers whose answer comes after a later pass.
#[derive(Default)]
pub struct Followers {
    of_writes: Vec<(WriteKey, oneshot::Sender<Outcome>)>,
    /// By their pod's UID, each with the serial of its call.
    workers: FxHashMap<Text, (u64, oneshot::Sender<Reply>)>,
}

impl Followers {
    pub(super) fn report(&mut self, write_key: &WriteKey, outcome: &Outcome) {
        let waiting = self.of_writes.extract_if(.., |(own, _)| own == write_key);
        waiting.for_each(|(_, report)| drop(report.send(outcome.clone())));
    }

    pub(super) fn answer(&mut self, WorkerReply { uid, serial, reply }: WorkerReply) {
        if let Entry::Occupied(call) = self.workers.entry(uid)
            && call.get().0 == serial
        {
            _ = call.remove().1.send(reply);
        }
    }

    fn add_worker(&mut self, uid: Text, serial: u64, reply: oneshot::Sender<Reply>) {
        if self.workers.len() == self.workers.capacity() {
            self.workers.retain(|_, (_, reply)| !reply.is_closed());
        }
        if self.workers.get(&uid).is_none_or(|(open, _)| *open < serial) {
            self.workers.insert(uid, (serial, reply));
        }
    }
}

#[derive(Clone)]
pub struct Handle {
    pub health: Health,
    pub metrics: Arc<Metrics>,
    pub(super) calls: mpsc::Sender<Call>,
    pub(super) role: watch::Receiver<Role>,
    pub(super) is_deciding: watch::Receiver<bool>,
    pub(super) worker_access: watch::Sender<Result<Access, String>>,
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
            followers.of_writes.retain(|(_, report)| !report.is_closed());
            question(control).map(|write_key| followers.of_writes.push((write_key, report)))
        };
        match self.call(follow).await? {
            Ok(()) => outcome.await.ok().map(Ok),
            Err(answer) => Some(Err(answer)),
        }
    }

    /// Passes a worker's call on, and waits for the reply. The inner None is for a caller that control refuses.
    pub async fn pass_on(&self, caller: Caller, call: protocol::Call) -> Option<Option<Reply>> {
        let (sender, reply) = oneshot::channel();
        let hear = move |control: &mut Control, followers: &mut Followers| {
            let serial = call.serial;
            let is_heard = control.hear_worker(&caller, call, LONGEST_CALL);
            is_heard.then(|| followers.add_worker(caller.uid, serial, sender))
        };
        if self.call(hear).await?.is_none() {
            return Some(None);
        }
        timeout(LONGEST_CALL, reply).await.unwrap_or(Ok(Reply::default())).ok().map(Some)
    }

    /// Or why there can be no workers, as a clause. It holds for every later term too.
    pub fn set_worker_access(&self, access: Result<Access, String>) {
        _ = self.worker_access.send_replace(access);
    }

    /// Whether this replica leads, and has caught up.
    pub fn is_leading(&self) -> bool {
        *self.is_deciding.borrow() && self.role.borrow().may_write()
    }

    /// None unless another replica leads.
    pub fn extender_of_leader(&self) -> Option<SocketAddr> {
        if let Role::Standby(extender) = *self.role.borrow() { extender } else { None }
    }

    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Control, &mut Followers) -> T + Send + 'static,
    ) -> Option<T> {
        if !self.is_leading() {
            return None;
        }
        let (reply, answer) = oneshot::channel();
        let call: Call = Box::new(|control, followers| drop(reply.send(work(control, followers))));
        self.calls.send(call).await.ok()?;
        answer.await.ok()
    }
}
