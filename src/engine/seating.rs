//! Seats the waiting members of a whole group, and lets those that find it full overflow.

use smallvec::smallvec;

use super::group::Group;
use super::ledger::{Freed, Holder};
use super::matching::{Matching, Seat, Wish};
use super::rules::Mismatch;
use super::waiting::{Ticket, Work};
use super::{Decision, Engine, GroupId, Name, Shape};
use crate::api::Overflow;

/// Why a member has no seat in its whole group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unseated {
    /// Its own rules keep it off the nodes of all bundles that could hold it.
    KeptOff,
    /// This seat has room, but its node or the queue cannot give what the bundle omits.
    ShortOutside(usize),
    /// Room is about to come free.
    MemberLeaving,
    Full,
}

impl Engine {
    pub(super) fn seat_members(&mut self, id: GroupId) -> u64 {
        self.chores.short_of_quota.remove(&id);
        let Some(group) = self.groups.get(&id).filter(|group| !group.lines.is_empty()) else {
            return 1;
        };
        let Some(tenure) = group.tenure.filter(|_| group.is_whole()) else {
            for &line in &group.lines {
                self.waiting.leave(Work::Line(line));
            }
            return 1;
        };
        let steps = (group.size() + group.lines.len()) as u64;
        let allowance = self.queues.allowance(tenure.queue, &self.ledger);
        let seats = self.match_members(group, allowance.clone()).seats;
        if self.take_seats(id, tenure.queue, seats) {
            // Seating has put the group on the list again, for those who are left.
            self.decisions.push(Decision::GroupChanged(id));
            return steps;
        }

        let group = &self.groups[&id];
        let matching = self.blank_matching(group, allowance);
        let verdicts = self.member_lines(group).map(|(line_id, wish, line)| {
            let unseated = self.why_unseated(group, &matching, wish, &line.shape);
            let ticket =
                line.ranks.first().filter(|_| overflows(group, wish, unseated)).map(|&rank| {
                    let (namespace, shapes) =
                        (group.facts.key.namespace, smallvec![line.shape.clone()]);
                    Ticket { queue: tenure.queue, namespace, rank, shapes }
                });
            (Work::Line(line_id), unseated, ticket)
        });
        for (work, unseated, ticket) in verdicts.collect::<Vec<_>>() {
            match ticket {
                Some(_) if self.waiting.ticket(work).is_some() => {}
                Some(ticket) => self.waiting.enter(work, ticket),
                None => self.waiting.leave(work),
            }
            if matches!(unseated, Unseated::ShortOutside(_)) {
                self.chores.short_of_quota.insert(id);
            }
        }
        steps
    }

    /// Plans the bindings of a matching. Returns whether there were any.
    pub(super) fn take_seats(&mut self, id: GroupId, queue: Name, seats: Vec<Seat>) -> bool {
        let mut is_any = false;
        for seat in seats {
            for pod in seat.newcomers {
                let group = &self.groups[&id];
                let node = self.ledger.nodes()[group.bundles[&seat.id].node].name;
                self.plan(pod, node, group.record(queue, Some(seat.id)));
                is_any = true;
            }
        }
        is_any
    }

    pub(super) fn why_unseated(
        &self,
        group: &Group,
        matching: &Matching,
        wish: Wish,
        shape: &Shape,
    ) -> Unseated {
        if let Some(seat) = matching.wished(wish).find(|&seat| matching.has_room(shape, seat)) {
            return Unseated::ShortOutside(seat);
        }
        let ids = matching.wished(wish).map(|seat| matching.seats[seat].id);
        let large_enough = ids.filter(|id| group.facts.kinds[id.kind].could_hold(shape.size()));
        let bundles = large_enough.filter_map(|id| group.bundles.get(&id));
        let mut usable = bundles
            .filter(|bundle| {
                let node = &self.ledger.nodes()[bundle.node];
                let mismatch =
                    node.facts.as_ref().and_then(|f| shape.rules().lasting_mismatch(node.name, f));
                matches!(mismatch, None | Some(Mismatch::Cordon))
            })
            .peekable();
        if usable.peek().is_none() {
            Unseated::KeptOff
        } else if usable.any(|bundle| bundle.terminating > 0) {
            Unseated::MemberLeaving
        } else {
            Unseated::Full
        }
    }

    pub(super) fn reseat_for(&mut self, freed: &Freed) {
        let holders = freed.nodes.iter().flat_map(|&node| self.ledger.holders_on(node));
        let on_freed_nodes = holders.filter_map(|holder| match holder {
            Holder::Bundle(group, _) => Some(group),
            Holder::Pod(_) | Holder::Vacated(..) => None,
        });
        let in_freed_queues = self.chores.short_of_quota.iter().copied().filter(|id| {
            self.groups[id].tenure.is_some_and(|tenure| freed.queues.contains(&tenure.queue))
        });
        let groups = on_freed_nodes.chain(in_freed_queues);
        self.chores.groups_to_seat.extend(groups.filter(|id| !self.groups[id].lines.is_empty()));
    }
}

pub fn overflows(group: &Group, wish: Wish, unseated: Unseated) -> bool {
    unseated == Unseated::Full && group.facts.overflow == Overflow::Queue && wish.index.is_none()
}
