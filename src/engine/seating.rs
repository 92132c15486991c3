//! Seats the waiting members of an open group. For those that find it full, it grows or they
//! overflow.

use itertools::Itertools;

use super::group::Group;
use super::ledger::{Freed, Holder};
use super::matching::{Matching, Seat, Seats, Wish};
use super::rules::Mismatch;
use super::waiting::Work;
use super::{Clash, Decision, Engine, GroupId, Name, Shape, Time};
use crate::api::Overflow;

/// Why a member has no seat in its whole group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unseated {
    /// Its own rules keep it off the nodes of all bundles that could hold it.
    KeptOff,
    /// This seat has room, but its node or the queue cannot give what the bundle omits.
    ShortOutside(usize),
    /// This seat has room, but other pods or its volumes keep it off that node.
    Clash(usize, Clash),
    /// A bundle that the group does not have yet could hold it.
    AwaitsGrowth,
    /// Room is about to come free.
    MemberLeaving,
    Full,
}

impl Engine {
    pub(super) fn seat_members(&mut self, id: GroupId) {
        self.chores.short_of_quota.remove(&id);
        self.chores.with_clashes.remove(&id);
        let Some(group) = self.groups.get(&id) else { return };
        let Some(queue) = group.tenure.filter(|_| group.is_open()).map(|tenure| tenure.queue)
        else {
            return group.lines.clone().into_iter().for_each(|line| self.dismiss(Work::Line(line)));
        };
        let mut growth = None;
        if !group.lines.is_empty() {
            self.spent += (group.size() + group.lines.len()) as u64;
            let seats = self.match_members(group, queue, Seats::Placed).seats;
            if self.take_seats(id, queue, seats) {
                // Seating has put the group on the list again, for those who are left.
                return self.decisions.push(Decision::GroupChanged(id));
            }
            growth = self.direct_unseated(id, queue);
        }
        let group = &self.groups[&id];
        let (is_whole, work) = (group.is_whole(), Work::Group(id));
        self.shed(id, &group.surplus_among(|bundle| bundle.members.is_empty()).collect_vec());
        match growth.and_then(|since| self.ticket_of(id, since)) {
            _ if !is_whole => {}
            Some(new)
                if self
                    .waiting
                    .ticket(work)
                    .is_some_and(|old| old.rank.priority == new.rank.priority) => {}
            Some(ticket) => self.enlist(work, ticket),
            None => self.dismiss(work),
        }
    }

    /// Has those wait for room that may overflow. Returns the age of the oldest that awaits growth.
    fn direct_unseated(&mut self, id: GroupId, queue: Name) -> Option<Time> {
        let group = &self.groups[&id];
        let matching = self.blank_matching(group, queue, Seats::Placed);
        let verdicts = self.member_lines(group).filter_map(|(line_id, wish, line)| {
            let unseated = self.why_unseated(group, &matching, wish, &line.shape);
            let ticket = line.ticket(queue, group.facts.key.namespace)?;
            Some((Work::Line(line_id), unseated, overflows(group, wish, unseated), ticket))
        });
        let mut ages = Vec::new();
        for (work, unseated, overflows, ticket) in verdicts.collect_vec() {
            if ticket.shapes().filter_map(Shape::profile).any(|own| own.is_constrained()) {
                self.chores.with_clashes.insert(id);
            }
            match unseated {
                Unseated::ShortOutside(_) => drop(self.chores.short_of_quota.insert(id)),
                Unseated::AwaitsGrowth => ages.push(ticket.rank.age.0),
                _ => {}
            }
            if !overflows {
                self.dismiss(work);
            } else if self.waiting.ticket(work).is_none() {
                self.enlist(work, ticket);
            }
        }
        ages.into_iter().min()
    }

    /// Plans the bindings of a matching. Returns whether there were any.
    pub(super) fn take_seats(&mut self, id: GroupId, queue: Name, seats: Vec<Seat>) -> bool {
        let mut is_any = false;
        for seat in seats.into_iter().sorted_by_key(|seat| seat.turn) {
            for pod in seat.newcomers {
                let group = &self.groups[&id];
                let node = self.ledger.nodes()[group.bundles[&seat.id].node].name;
                is_any |= self.plan(pod, node, group.record(queue, Some(seat.id)));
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
        let with_room = || matching.wished(wish).filter(|&seat| matching.has_room(shape, seat));
        if let Some(seat) = with_room().find(|&seat| matching.clash(shape, seat).is_none()) {
            return Unseated::ShortOutside(seat);
        }
        if group.could_grow_for(shape, wish) {
            return Unseated::AwaitsGrowth;
        }
        if let Some(clash) =
            with_room().find_map(|seat| Some(Unseated::Clash(seat, matching.clash(shape, seat)?)))
        {
            return clash;
        }
        let ids = matching.wished(wish).map(|seat| matching.seats[seat].id);
        let large_enough = ids.filter(|id| group.facts.kinds[id.kind].could_hold(shape.size()));
        let bundles = large_enough.filter_map(|id| group.bundles.get(&id));
        let mut usable = bundles
            .filter(|bundle| {
                let node = &self.ledger.nodes()[bundle.node];
                let mismatch =
                    node.facts.as_ref().and_then(|f| shape.lasting_mismatch(node.name, f));
                matches!(mismatch, None | Some(Mismatch::Cordon))
            })
            .peekable();
        if usable.peek().is_none() && !group.facts.lets_misfits_overflow {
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
            _ => None,
        });
        let in_freed_queues = self.chores.short_of_quota.iter().copied().filter(|id| {
            let limiting = self.groups[id].tenure.map(|tenure| self.queues.limiting(tenure.queue));
            limiting.into_iter().flatten().any(|queue| freed.queues.contains(&queue))
        });
        let stirred = self.chores.with_clashes.iter().copied().filter(|id| {
            let lines = self.groups[id].lines.iter().filter_map(|line| self.lines.get(line));
            lines
                .filter_map(|line| line.shape.profile())
                .any(|own| own.may_be_helped_by(&freed.stir))
        });
        let groups = on_freed_nodes.chain(in_freed_queues).chain(stirred);
        self.chores.groups_to_tend.extend(groups.filter(|id| !self.groups[id].lines.is_empty()));
    }
}

pub fn overflows(group: &Group, wish: Wish, unseated: Unseated) -> bool {
    matches!(unseated, Unseated::Full | Unseated::Clash(..))
        && group.facts.overflow == Overflow::Queue
        && wish.index.is_none()
}
