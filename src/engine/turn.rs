//! One turn of a piece of waiting work: it starts, or preempts, or seeks an earmark, or sleeps.

use itertools::Itertools;

use super::arrange::Goal;
use super::demand::{Demand, Placement};
use super::matching::Seat;
use super::search::{Failure, SHORT_STEPS, Steps, steps_for};
use super::trial::{Horizon, Trial};
use super::waiting::{Scope, Ticket, Turn, Work};
use super::{Ending, Engine};

/// With more awake than this, one of them is taken to be shorter.
const MOST_RIVALS_SEEN: usize = 32;

/// The ways in which work could start.
pub struct Options {
    /// From the most that it wants to the least that will do.
    pub demands: Vec<Demand>,
    /// For a group, the members that its new bundles would take.
    pub seats: Vec<Seat>,
}

impl Options {
    /// For all of its searches together. Only a small minimum earns the longest.
    fn steps(&self) -> u64 {
        let minimum = self.demands.last().filter(|least| least.is_new_group);
        steps_for(minimum.or(self.demands.first()).map_or(0, Demand::count))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Miss {
    Search(Failure),
    /// It would fit but for an earmark.
    Fenced,
}

impl Engine {
    /// Has work wait with this ticket. It keeps its earmark and its claims.
    pub(super) fn enlist(&mut self, work: Work, mut ticket: Ticket) {
        if self.earmarks.by_work.contains_key(&work) {
            ticket.rank.turn = Turn::Earmarked;
        }
        self.waiting.enter(work, ticket);
    }

    pub(super) fn dismiss(&mut self, work: Work) {
        self.forfeit(work);
        self.waiting.leave(work);
    }

    pub(super) fn forfeit(&mut self, work: Work) {
        self.give_up_earmark(work);
        self.trim_claims(work, 0);
    }

    pub(super) fn take_turn(&mut self, work: Work) {
        match work {
            Work::Group(group) if self.is_rationed(group) => self.take_rationed_turn(group),
            _ => self.try_to_start(work),
        }
    }

    pub(super) fn try_to_start(&mut self, work: Work) {
        let Some(options) = self.options_of(work) else {
            self.forfeit(work);
            return self.waiting.sleep(work);
        };
        self.spent += options.seats.len() as u64;
        if let Work::Group(id) = work {
            let lots = options.demands.first().map_or(0, |most| most.lots.len());
            self.groups.entry(id).and_modify(|group| group.lots_tried = lots);
        }
        let steps = options.steps();
        self.steps_left = if self.namespace_rests_until(work).is_some() { 0 } else { steps };
        let members = options.demands.iter().take(1).flat_map(Demand::members);
        let constraints = members.filter(|member| member.is_constrained()).cloned().collect_vec();
        if self.waiting.get(work).is_some_and(|entry| entry.memo.constraints != constraints) {
            self.waiting.remember(work, |memo| memo.constraints = constraints);
        }
        let sees_room =
            self.waiting.get(work).is_some_and(|e| e.sees_room(&self.trial(Horizon::Now)));
        if sees_room || self.claims.has_any(work) {
            match self.find_room_for_any(work, &options.demands) {
                Ok(_) if self.lets_shorter_work_go_first(work) => return,
                Ok((option, placement)) => return self.start(work, options, option, &placement),
                Err(miss) => self.note_miss(work, miss),
            }
        }
        if self.take_slots_for(work) {
            return self.waiting.wake(work);
        }
        if let Some(least) = options.demands.last() {
            // A group that has started reclaims at once all that it may grow by.
            let is_growing = !least.is_new_group;
            if self.preempt(
                work,
                if is_growing { &options.demands } else { std::slice::from_ref(least) },
            ) {
                // The next pod of a line may need victims of its own.
                return;
            }
            self.seek_earmark(work, least);
        }
        self.waiting.sleep(work);
    }

    /// None if it cannot start, whatever the room.
    pub(super) fn options_of(&self, work: Work) -> Option<Options> {
        match work {
            Work::Line(line) => self.options_of_line(line),
            Work::Group(group) => self.options_of_group(group),
        }
    }

    fn start(&mut self, work: Work, options: Options, option: usize, placement: &Placement) {
        let guarantor = self.use_claim(work, placement);
        let demand = &options.demands[option];
        match work {
            Work::Line(line) => self.start_first_of(line, demand, placement, guarantor),
            Work::Group(id) => {
                self.groups.entry(id).and_modify(|own| own.guarantor = guarantor.or(own.guarantor));
                self.reserve(id, demand, placement, options.seats)
            }
        }
    }

    fn find_room_for_any(
        &mut self,
        work: Work,
        demands: &[Demand],
    ) -> Result<(usize, Placement), Miss> {
        let mut miss = Miss::Search(Failure::Impossible);
        for (option, demand) in demands.iter().enumerate() {
            match self.find_room(work, demand) {
                Ok(placement) => return Ok((option, placement)),
                Err(_) if miss == Miss::Fenced => {}
                Err(latest) => miss = latest,
            }
        }
        Err(miss)
    }

    /// A placement that delays no promised start, or only one that the work has a right to delay.
    fn find_room(&mut self, work: Work, demand: &Demand) -> Result<Placement, Miss> {
        let unfenced = self.search(work, demand, &[]).map_err(Miss::Search)?;
        let earmarks = self.earmarks_in_the_way(work);
        if earmarks.is_empty() || self.keeps_clear_of(work, demand, &unfenced, &earmarks) {
            return Ok(unfenced);
        }
        if let Ok(placement) = self.search(work, demand, &earmarks) {
            return Ok(placement);
        }
        let binding = earmarks.iter().copied().filter(|&e| !self.may_pass(work, e)).collect_vec();
        if binding.len() < earmarks.len()
            && let Ok(placement) = self.search(work, demand, &binding)
        {
            return Ok(placement);
        }
        if self.move_earmarks(work, demand, &unfenced, &binding) {
            Ok(unfenced)
        } else {
            Err(Miss::Fenced)
        }
    }

    fn search(
        &mut self,
        work: Work,
        demand: &Demand,
        earmarks: &[Work],
    ) -> Result<Placement, Failure> {
        let trial = self.trial_of_start(work, earmarks);
        let mut steps = Steps::new(self.steps_left.clamp(SHORT_STEPS, steps_for(demand.count())));
        let found = match work {
            Work::Line(line) => self.place_first_of(line, demand, &trial, &mut steps),
            Work::Group(group) if self.rests_until(group).is_some() => Err(Failure::OutOfSteps),
            Work::Group(_) => trial.place(demand, Goal::Best, &mut steps),
        };
        self.spent += steps.spent;
        self.steps_left = self.steps_left.saturating_sub(steps.spent);
        found
    }

    fn keeps_clear_of(
        &self,
        work: Work,
        demand: &Demand,
        placement: &Placement,
        earmarks: &[Work],
    ) -> bool {
        self.trial_of_start(work, earmarks).covers(&self.needs_of(demand, placement))
    }

    /// The room that the work may take now, given these earmarks.
    pub(super) fn trial_of_start(&self, work: Work, earmarks: &[Work]) -> Trial<'_> {
        let mut trial = self.trial(Horizon::Now);
        trial.own_claims = self.claims.book_of(work);
        trial.fences = self.fences(work, earmarks, self.ending_of(work));
        trial
    }

    /// Work that would pass an earmark goes back in line, behind shorter work that may do so too.
    fn lets_shorter_work_go_first(&mut self, work: Work) -> bool {
        let Some(ticket) = self.waiting.ticket(work) else { return false };
        let defers = ticket.rank.turn == Turn::ByAge
            && !self.claims.has_any(work)
            && self.earmarks_near(work).any(|earmark| !self.may_pass(work, earmark))
            && self.has_shorter_rival(ticket);
        if defers {
            let turn = Turn::Backfill(self.ending_of(work));
            self.waiting.rerank(work, |rank| rank.turn = turn);
        }
        defers
    }

    /// Of two that end together, the older counts as shorter.
    fn has_shorter_rival(&self, own: &Ticket) -> bool {
        let place = |ticket: &Ticket| (ticket.lifetime.ending(self.now), ticket.rank.age);
        let mut awake = self.waiting.awake_in(own.queue).enumerate();
        awake
            .any(|(seen, (_, other))| seen == MOST_RIVALS_SEEN || place(&other.ticket) < place(own))
    }

    /// When the work would end if it started now.
    pub(super) fn ending_of(&self, work: Work) -> Ending {
        self.waiting.ticket(work).map_or(Ending::Unknown, |ticket| ticket.lifetime.ending(self.now))
    }

    fn note_miss(&mut self, work: Work, miss: Miss) {
        let Some(ticket) = self.waiting.ticket(work) else { return };
        let is_fenced = miss == Miss::Fenced;
        let (wants_quota, is_at_limit) = match work {
            _ if self.queues.limiting(ticket.queue).next().is_none() => (false, false),
            Work::Line(_) if !is_fenced => {
                let allowance = self.trial(Horizon::Now).allowance(ticket.queue);
                let open = allowance.partitions_for(&ticket.size).count();
                let wants_quota = open < allowance.partitions.len();
                (wants_quota, wants_quota && open == 0)
            }
            _ => (true, false),
        };
        let looked_everywhere =
            matches!(self.waiting.scope(work), Some(Scope::Everywhere | Scope::ManyNodes));
        self.waiting.remember(work, |memo| {
            (memo.wants_quota, memo.is_at_limit) = (wants_quota, is_at_limit);
            memo.is_fenced = is_fenced || (memo.is_fenced && !looked_everywhere);
        });
        if let Work::Group(group) = work {
            self.note_setback(group, miss);
        }
    }
}
