//! The one task that owns [`Control`]. It stands by until it leads. Then it takes events in batches,
//! decides, and sends.

use std::mem::replace;
use std::time::{Duration, Instant};

use futures::future::{BoxFuture, try_join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kube::Client;
use tokio::sync::{mpsc, oneshot, watch as latest};
use tokio::time::{sleep, timeout};

use super::checkup::Health;
use super::clock::Clock;
use super::handle::{Call, Followers, Handle};
use super::lease::{Candidacy, Election, Role};
use super::mirror::{Inventory, Mirror};
use super::watch::{self, Watches};
use super::{permissions, send};
use crate::control::{Control, Event, Outage, Settings};
use crate::translate::objects::Kind;
use crate::translate::workers::pod::Access;

/// Writes of a process that was killed a moment ago land within this, and the lists must show them.
const LATE_WRITE_GRACE: Duration = Duration::from_millis(200);
/// A standby whose watches lag by more than this lists everything again.
const LONGEST_CATCH_UP: Duration = Duration::from_secs(3);
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);
const LONG_PASS: Duration = Duration::from_millis(5);
/// With no event for this long, there is no backlog.
const LULL: Duration = Duration::from_millis(1);
const MOST_CALLS_WAITING: usize = 256;

pub struct Operator {
    client: Client,
    settings: Settings,
    health: Health,
    role: latest::Sender<Role>,
    /// It leads, and has caught up.
    is_deciding: latest::Sender<bool>,
    is_handing_over: latest::Sender<bool>,
    worker_access: latest::Sender<Result<Access, String>>,
    calls: mpsc::Receiver<Call>,
    writes: FuturesUnordered<BoxFuture<'static, Event>>,
}

impl Operator {
    pub fn new(client: Client, settings: Settings) -> (Self, Handle) {
        let (sender, calls) = mpsc::channel(MOST_CALLS_WAITING);
        let operator = Self {
            client,
            health: Health::new(settings.metrics.clone()),
            worker_access: latest::Sender::new(settings.workers.clone()),
            settings,
            role: latest::Sender::new(Role::Undecided),
            is_deciding: latest::Sender::new(false),
            is_handing_over: latest::Sender::new(false),
            calls,
            writes: FuturesUnordered::new(),
        };
        let handle = Handle {
            health: operator.health.clone(),
            metrics: operator.settings.metrics.clone(),
            calls: sender,
            role: operator.role.subscribe(),
            is_deciding: operator.is_deciding.subscribe(),
            worker_access: operator.worker_access.clone(),
        };
        (operator, handle)
    }

    /// Runs until `stop`, lets the writes in flight finish, and hands over.
    pub async fn run(mut self, candidacy: Candidacy, stop: impl Future<Output = ()>) {
        let needed = permissions::needed(candidacy.takes_lease.then_some(&candidacy.namespace));
        tokio::spawn(self.health.clone().look_after(self.client.clone(), needed));
        let (resign, resigned) = oneshot::channel::<()>();
        let election = Election::new(candidacy, self.health.clone(), self.role.clone());
        let election = tokio::spawn(election.run(resigned.map(drop)));
        let mut is_handing_over = self.is_handing_over.subscribe();
        let stop = async {
            stop.await;
            // It may be the last Berth to run, and a taint must not stay.
            _ = timeout(SHUTDOWN_GRACE, is_handing_over.wait_for(|is_it| !is_it)).await;
        };
        tokio::select! {
            () = self.serve() => {}
            () = stop => tracing::info!("stopping"),
        }
        self.step_down();
        if timeout(SHUTDOWN_GRACE, self.writes.count()).await.is_err() {
            tracing::warn!(
                "some writes had no answer; the next leader will see what became of them"
            );
        }
        drop(resign);
        _ = election.await;
    }

    async fn serve(&mut self) {
        loop {
            let term = self.role_when(|role| *role != Role::Undecided).await.term();
            let (term, warm) = match term {
                Some(term) => (term, None),
                None => self.stand_by().await,
            };
            let (mirror, watches) = match warm {
                Some(warm) => warm,
                None => {
                    sleep(LATE_WRITE_GRACE).await;
                    (Mirror::default(), self.watch_all())
                }
            };
            self.lead(term, mirror, watches).await;
            tracing::warn!("lost the Lease");
            self.step_down();
            self.writes.clear();
        }
    }

    fn watch_all(&self) -> Watches {
        let health = self.health.clone();
        watch::of(&self.client, &Kind::WATCHED, "", move |complaint| {
            health.complain("watch", complaint)
        })
    }

    fn role_when<F: FnMut(&Role) -> bool>(&self, test: F) -> impl Future<Output = Role> + use<F> {
        let mut roles = self.role.subscribe();
        async move { roles.wait_for(test).await.map_or(Role::Undecided, |role| *role) }
    }

    /// Keeps its watches warm until it has the Lease. Returns them, if they have caught up since.
    async fn stand_by(&self) -> (u64, Option<(Mirror, Watches)>) {
        let (mut mirror, mut watches) = (Mirror::default(), self.watch_all());
        let mut elected = Box::pin(self.role_when(|role| role.term().is_some()));
        let term = loop {
            tokio::select! {
                role = &mut elected => break role.term().unwrap_or_default(),
                Some(events) = watches.next() => events.into_iter().for_each(|e| mirror.apply(e)),
            }
            if mirror.has_all(&Kind::WATCHED) {
                self.health.set_caught_up(true);
            }
        };
        let caught_up = self.catch_up(&mut mirror, &mut watches).await;
        let caught_up = caught_up.inspect_err(|error| tracing::warn!("listing anew: {error}"));
        (term, caught_up.is_ok().then_some((mirror, watches)))
    }

    async fn catch_up(&self, mirror: &mut Mirror, watches: &mut Watches) -> anyhow::Result<()> {
        sleep(LATE_WRITE_GRACE).await;
        let inventories = Kind::WATCHED.map(|kind| Inventory::take(&self.client, kind));
        let mut ahead = try_join_all(inventories).await?;
        let follow = async {
            loop {
                ahead.retain(|inventory| !mirror.has_reached(inventory));
                if ahead.is_empty() {
                    return;
                }
                watches.next().await.into_iter().flatten().for_each(|event| mirror.apply(event));
            }
        };
        timeout(LONGEST_CATCH_UP, follow).await.map_err(|_| anyhow::anyhow!("the watches lag"))
    }

    /// Returns when its term is over.
    async fn lead(&mut self, term: u64, mirror: Mirror, mut watches: Watches) {
        let (clock, metrics) = (Clock::start(), self.settings.metrics.clone());
        let (mut control, mut roles) = (Control::new(self.settings.clone()), self.role.subscribe());
        let (mut followers, mut could_write) = (Followers::default(), true);
        let mut worker_access = self.worker_access.subscribe();
        worker_access.mark_changed();
        let mut events: Vec<_> = mirror.into_events().collect();
        while roles.borrow_and_update().term() == Some(term) {
            let (began, now) = (Instant::now(), clock.now());
            for event in events {
                if let Event::Wrote(write_key, reply) = &event {
                    followers.report(write_key, &reply.outcome);
                }
                control.handle(event, now);
            }
            let outage_before = control.outage();
            let may_write = roles.borrow().may_write();
            if !(replace(&mut could_write, may_write) && may_write) {
                control.excuse_silent_workers(now);
            }
            control.decide(now);
            // A leader that cannot renew its Lease must not give out a task that the next one gives out too.
            let replies = control.take_worker_replies().into_iter();
            replies
                .filter(|_| roles.borrow().may_write())
                .for_each(|reply| followers.answer(reply));
            log_outage(outage_before, control.outage());
            while roles.borrow().may_write()
                && let Some((write_key, write)) = control.poll_write(now)
            {
                let reply = send::send(self.client.clone(), metrics.clone(), write);
                self.writes.push(reply.map(|reply| Event::Wrote(write_key, reply)).boxed());
            }
            self.is_handing_over.send_replace(control.is_handing_over());
            let pass = began.elapsed();
            metrics.decision_time.observe(pass.as_secs_f64());
            if control.is_caught_up() && !*self.is_deciding.borrow() {
                tracing::info!("caught up with the cluster; scheduling");
                self.health.set_caught_up(true);
                self.is_deciding.send_replace(true);
            }
            events = tokio::select! {
                Some(events) = watches.next() => events,
                Some(event) = self.writes.next() => vec![event],
                Some(call) = self.calls.recv() => {
                    call(&mut control, &mut followers);
                    // Many workers call at once, and one pass can answer them all.
                    let others = std::iter::from_fn(|| self.calls.try_recv().ok());
                    others.take(MOST_CALLS_WAITING).for_each(|call| call(&mut control, &mut followers));
                    Vec::new()
                }
                _ = roles.changed() => Vec::new(),
                _ = worker_access.changed() => {
                    control.set_worker_access(worker_access.borrow().clone());
                    Vec::new()
                }
                () = clock.reach(control.next_wake()) => Vec::new(),
            };
            events.extend(std::iter::from_fn(|| self.writes.next().now_or_never().flatten()));
            if pass >= LONG_PASS {
                _ = timeout(pass, self.take_backlog(&mut watches, &mut events)).await;
            }
        }
    }

    /// A connection yields about one event each time that it is polled. With one poll to each long
    /// pass, the watches would fall ever further behind.
    async fn take_backlog(&mut self, watches: &mut Watches, events: &mut Vec<Event>) {
        loop {
            tokio::select! {
                Some(more) = watches.next() => events.extend(more),
                Some(event) = self.writes.next() => events.push(event),
                () = sleep(LULL) => return,
            }
        }
    }

    fn step_down(&mut self) {
        self.health.set_caught_up(false);
        self.is_handing_over.send_replace(false);
        self.is_deciding.send_replace(false);
        while self.calls.try_recv().is_ok() {}
    }
}

fn log_outage(before: Option<Outage>, after: Option<Outage>) {
    match (before, after) {
        (None, Some(Outage { unready, nodes })) => tracing::warn!(
            "node outage: {unready} of {nodes} nodes are not Ready, so none counts as lost and no work moves until enough are back; delete the nodes that will not return"
        ),
        (Some(_), None) => tracing::info!(
            "the node outage is over; a node that is still not Ready is lost after --node-lost-after from now"
        ),
        _ => {}
    }
}
