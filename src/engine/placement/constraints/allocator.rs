//! Chooses devices for a pod's claims on one node: depth first through the requests, their alternatives and
//! the devices, and the first solution wins.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::engine::cluster::{Account, Book, BundleDevices, Device, DeviceUse};
use crate::engine::model::{
    AllocatedDevice, Amount, DeviceConstraint, DeviceNeed, DeviceRequest, MOST_DEVICES_IN_A_CLAIM,
    Name, NeedSource, NodeId, Resources, WHOLE,
};
use crate::engine::placement::snapshot::Snapshot;

/// After trying so many devices, the search takes the node for one that does not fit.
const MOST_TRIES: u32 = 10_000;

/// Which of a node's free devices a search may take, and which it takes first.
#[derive(Clone, Copy, Default)]
pub enum DeviceChoice<'a> {
    #[default]
    Any,
    /// Only those with an account in this book.
    Among(&'a Book),
    Preferably(&'a Book),
    /// For a member. Of the classes that its bundle holds, it gets only the bundle's idle devices.
    InBundle(&'a BundleDevices),
}

/// The devices for each of a pod's needs.
#[derive(Clone, Default)]
pub struct DeviceSelection {
    pub devices: Vec<Vec<AllocatedDevice>>,
    pub drawbacks: DeviceDrawbacks,
}

/// Lower is better.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceDrawbacks {
    /// How many preferred alternatives were passed over.
    fallbacks: usize,
    /// How many parts come from devices that were wholly free.
    splits: usize,
}

pub struct Allocator<'a> {
    snapshot: &'a Snapshot<'a>,
    node: &'a Name,
    choice: DeviceChoice<'a>,
    /// What the pods that were placed before this one have taken.
    taken: &'a Book,
    /// What the bundle of `choice` holds, which is free for its member.
    offered: Book,
    /// What is left of each account that has been looked at.
    left: FxHashMap<Account, Resources>,
    picks: Vec<Pick<'a>>,
    tries: u32,
}

/// One request of one need, with its alternatives.
struct Task<'a> {
    need: usize,
    alternatives: &'a [DeviceRequest],
    constraints: &'a [DeviceConstraint],
}

/// A device that a request could get.
#[derive(Clone)]
struct Pick<'a> {
    need: usize,
    request: &'a DeviceRequest,
    /// The position of that request among its alternatives.
    alternative: usize,
    device: &'a Device,
    share: Option<Resources>,
    /// For admin access only the counters, as in kube-scheduler.
    takes: DeviceUse,
    is_split: bool,
}

impl<'a> Allocator<'a> {
    pub fn new(
        snapshot: &'a Snapshot<'a>,
        node: NodeId,
        choice: DeviceChoice<'a>,
        taken: &'a Book,
    ) -> Self {
        let mut offered = Book::default();
        if let DeviceChoice::InBundle(bundle) = choice {
            offered.add_devices(&snapshot.cluster().inventory().use_of(bundle.idle()));
        }
        let (node, (left, picks)) = (snapshot.nodes()[node].name(), Default::default());
        Self { snapshot, node, choice, taken, offered, left, picks, tries: 0 }
    }

    /// Leaves out the needs that do not pass the test.
    pub fn allocate(
        mut self,
        needs: &'a [DeviceNeed],
        is_open: impl Fn(&DeviceNeed) -> bool,
    ) -> Option<DeviceSelection> {
        let (devices, mut tasks) = (self.snapshot.cluster().devices(), Vec::new());
        for (position, need) in needs.iter().enumerate().filter(|(_, need)| is_open(need)) {
            let (before, constraints) = (tasks.len(), &need.spec.constraints[..]);
            let requests = need.spec.requests.iter().filter(|alternatives| {
                !matches!(need.source, NeedSource::Extended { .. })
                    || devices.serves(self.node, &alternatives[0].name)
            });
            tasks.extend(requests.map(|own| Task {
                need: position,
                alternatives: own,
                constraints,
            }));
            if need.source == (NeedSource::Extended { is_listed: true }) && tasks.len() == before {
                return None;
            }
        }
        self.solve(&tasks).then(|| self.selection(needs.len()))
    }

    fn selection(self, needs: usize) -> DeviceSelection {
        let requests = self
            .picks
            .iter()
            .dedup_by(|a, b| (a.need, &a.request.name) == (b.need, &b.request.name));
        let drawbacks = DeviceDrawbacks {
            fallbacks: requests.map(|pick| pick.alternative).sum(),
            splits: self.picks.iter().filter(|pick| pick.is_split).count(),
        };
        let mut devices = vec![Vec::new(); needs];
        for Pick { need, request, device, share, .. } in self.picks {
            devices[need].push(AllocatedDevice {
                id: device.facts().id.clone(),
                request: request.name.clone(),
                class: request.filter.class().clone(),
                share,
                is_admin: request.is_admin,
            });
        }
        DeviceSelection { devices, drawbacks }
    }

    fn solve(&mut self, tasks: &[Task<'a>]) -> bool {
        let Some(task) = tasks.first() else { return true };
        (0..task.alternatives.len()).any(|alternative| {
            let Some(candidates) = self.candidates(task, alternative) else { return false };
            let asked = task.alternatives[alternative].count;
            let count = asked.map_or(candidates.len(), |count| count as usize);
            let in_claim = self.picks.iter().filter(|pick| pick.need == task.need).count();
            count > 0
                && in_claim + count <= MOST_DEVICES_IN_A_CLAIM
                && self.pick(tasks, &candidates, count, asked.is_some())
        })
    }

    /// Takes so many of the candidates for the first task, and then solves the others.
    fn pick(
        &mut self,
        tasks: &[Task<'a>],
        candidates: &[Pick<'a>],
        count: usize,
        may_repeat: bool,
    ) -> bool {
        if count == 0 {
            return self.solve(&tasks[1..]);
        }
        let repeats = |pick: &Pick| may_repeat && pick.share.is_some() && !pick.request.is_admin;
        for (position, pick) in candidates.iter().enumerate() {
            let rest = &candidates[position..];
            if self.tries >= MOST_TRIES || (rest.len() < count && !rest.iter().any(repeats)) {
                return false;
            }
            self.tries += 1;
            if !(self.is_free(pick) && self.keeps_constraints(pick, tasks[0].constraints)) {
                continue;
            }
            self.take(pick);
            if self.pick(tasks, &rest[usize::from(!repeats(pick))..], count - 1, may_repeat) {
                return true;
            }
            self.put_back();
        }
        false
    }

    /// The free devices that suit a request, the best first. None if it asks for all, and one is not to be had.
    fn candidates(&mut self, task: &Task<'a>, alternative: usize) -> Option<Vec<Pick<'a>>> {
        let (cluster, request) = (self.snapshot.cluster(), &task.alternatives[alternative]);
        let (suitable, mut rated) = (cluster.inventory().suitable(&request.filter), Vec::new());
        for &position in cluster.devices().on(self.node) {
            let device = &cluster.inventory().devices()[position];
            let pick = (suitable.usable().contains(position) && self.may_take(device, request))
                .then(|| {
                    let share = device.share_for(&request.filter);
                    let mut takes = device.use_of(share.as_ref());
                    takes.retain(|part| !request.is_admin || part.0 != *device.account());
                    Pick {
                        need: task.need,
                        request,
                        alternative,
                        device,
                        share,
                        takes,
                        is_split: false,
                    }
                });
            match pick.filter(|pick| self.is_free(pick)) {
                Some(mut pick) => {
                    let unused = self.unused_share_of(device);
                    pick.is_split =
                        unused == WHOLE && device.weight_of(pick.share.as_ref()) < WHOLE;
                    let is_preferred = matches!(self.choice, DeviceChoice::Preferably(book) if !book.get(device.account()).is_empty());
                    rated.push((
                        (!is_preferred, !device.facts().binding_conditions.is_empty(), unused),
                        pick,
                    ));
                }
                // A broken pool may have devices that are not published yet.
                None if request.count.is_none()
                    && (suitable.is_selected(position) || device.is_in_broken_pool()) =>
                {
                    return None;
                }
                None => {}
            }
        }
        rated.sort_by_key(|own| own.0);
        Some(rated.into_iter().map(|own| own.1).collect())
    }

    fn may_take(&self, device: &Device, request: &DeviceRequest) -> bool {
        match self.choice {
            _ if request.is_admin => true,
            DeviceChoice::Any | DeviceChoice::Preferably(_) => true,
            DeviceChoice::Among(book) => !book.get(device.account()).is_empty(),
            DeviceChoice::InBundle(bundle) => {
                !bundle.has_class(request.filter.class()) || self.is_offered(device)
            }
        }
    }

    fn is_offered(&self, device: &Device) -> bool {
        !self.offered.get(device.account()).is_empty()
    }

    fn left_of(&mut self, account: &Account) -> &mut Resources {
        self.left.entry(account.clone()).or_insert_with(|| {
            let mut left = self.snapshot.spare(account).left_after(self.taken.get(account));
            left.top_up(self.offered.get(account));
            left
        })
    }

    fn is_in_use(&mut self, device: &Device) -> bool {
        device.is_in_use(self.left_of(device.account()))
    }

    /// What is left of a counter set after its shared devices too, each of which draws on it once.
    fn counters_left(&mut self, set: &Account) -> Resources {
        let mut left = self.left_of(set).clone();
        for device in self.snapshot.cluster().inventory().shared_devices_in(set) {
            if self.is_in_use(device) {
                let drawn = device.counters().iter().filter(|own| own.0 == *set);
                drawn.for_each(|(_, amounts)| left = left.left_after(amounts));
            }
        }
        left
    }

    fn is_free(&mut self, pick: &Pick) -> bool {
        let Pick { need, request, device, takes, .. } = pick;
        let is_twice_in_claim = self.picks.iter().any(|other| {
            (other.need, other.device.account()) == (*need, device.account())
                && (request.is_admin || other.request.is_admin)
                && !device.facts().is_shared
        });
        if is_twice_in_claim
            || !takes.iter().take(1).all(|(own, amounts)| amounts.fits_in(self.left_of(own)))
        {
            return false;
        }
        // A shared device that is in use has drawn its counters already.
        device.counters().is_empty()
            || (device.facts().is_shared && self.is_in_use(device))
            || device.counters().iter().all(|(set, amounts)| {
                let mut left = self.counters_left(set);
                // A bundle's counters are for its own devices.
                if !self.is_offered(device) {
                    left = left.left_after(self.offered.get(set));
                }
                amounts.fits_in(&left)
            })
    }

    fn keeps_constraints(&self, pick: &Pick, constraints: &[DeviceConstraint]) -> bool {
        constraints.iter().filter(|own| own.applies_to(&pick.request.name)).all(|constraint| {
            let Some(value) = pick.device.facts().attribute(&constraint.attribute) else {
                return false;
            };
            let mut bound = self.picks.iter().filter(|other| {
                other.need == pick.need && constraint.applies_to(&other.request.name)
            });
            bound.all(|other| {
                (other.device.facts().attribute(&constraint.attribute) == Some(value))
                    != constraint.is_distinct
            })
        })
    }

    /// How much nobody uses of a device, or of the larger one that it is a partition of.
    fn unused_share_of(&mut self, device: &Device) -> Amount {
        let (account, left) = match device.counters().first() {
            Some((set, _)) if !self.is_in_use(device) => (set, self.counters_left(set)),
            _ => (device.account(), self.left_of(device.account()).clone()),
        };
        let whole = self.snapshot.capacity(account);
        let shares =
            whole.iter().filter(|own| own.1 > 0).map(|(name, all)| left.get(name) * WHOLE / all);
        let (sum, count) = shares.fold((0, 0), |(sum, count), share| (sum + share, count + 1));
        sum / Amount::max(count, 1)
    }

    fn take(&mut self, pick: &Pick<'a>) {
        for (account, amounts) in &pick.takes {
            let left = self.left_of(account);
            *left = left.left_after(amounts);
        }
        self.picks.push(pick.clone());
    }

    fn put_back(&mut self) {
        for (account, amounts) in self.picks.pop().into_iter().flat_map(|pick| pick.takes) {
            self.left_of(&account).top_up(&amounts);
        }
    }
}
