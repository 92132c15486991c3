//! The sentences that a reason leads with: what is scarce, and who has it.

use crate::engine::model::{
    Amount, Obstruction, Scarcity, Shortage, Standing, is_bytes, noun, one_of, quantity_text,
};

impl Shortage {
    /// Each makes one sentence.
    pub(super) fn clauses(&self) -> Vec<String> {
        let whom = if self.needed_by_some.is_some() { "for some of its pods, " } else { "" };
        let mut clauses = vec![format!("{whom}{}", self.scarcity())];
        // Who has the resource matters only if their leaving would help.
        if !matches!(self.scarcity, Scarcity::NodesTooSmall { .. } | Scarcity::ClusterTooSmall(_)) {
            clauses.extend(self.standing());
            clauses.extend(
                self.obstructions.iter().map(|(by, &amount)| self.obstruction(*by, amount)),
            );
            let policy = "it evicts no borrower, since its preemptionPolicy is Never";
            clauses.extend(self.declines_to_preempt.then(|| policy.into()));
        }
        clauses
    }

    /// Sums of memory are seldom round, so they are cut to whole Mi or to tenths of Gi.
    fn figure(&self, amount: Amount) -> String {
        let (mebi, gibi) = (1 << 20, 1 << 30);
        match is_bytes(&self.resource) {
            true if amount > gibi && amount % gibi >= gibi / 10 => {
                format!("{}.{}Gi", amount / gibi, amount % gibi * 10 / gibi)
            }
            true if amount > gibi => quantity_text(&self.resource, amount / gibi * gibi),
            true if amount > mebi => quantity_text(&self.resource, amount / mebi * mebi),
            _ => quantity_text(&self.resource, amount),
        }
    }

    fn measure(&self, amount: Amount) -> String {
        format!("{} {}", self.figure(amount), noun(&self.resource, amount))
    }

    fn is_or_are(&self, amount: Amount) -> &'static str {
        let is_plural = !is_bytes(&self.resource)
            && (amount > one_of(&self.resource) || noun(&self.resource, amount).ends_with('s'));
        if is_plural { "are" } else { "is" }
    }

    fn scarcity(&self) -> String {
        let (it, it_needs, one_needs) = match self.needed_by_some {
            Some(_) => ("they", "they need", "each needs"),
            None => ("it", "it needs", "it needs"),
        };
        let (usable, place) = match self.has_more_elsewhere {
            true => (format!(" that {it} may use"), format!(" on the nodes that {it} may use")),
            false => Default::default(),
        };
        let needed = quantity_text(&self.resource, self.needed_by_some.unwrap_or(self.needed));
        let are = self.is_or_are(self.free);
        let free = format!("{} {are} free{place}", self.measure(self.free));
        match &self.scarcity {
            Scarcity::TooLittle if self.free == 0 => {
                format!("no {} {are} free{place}", noun(&self.resource, 0))
            }
            Scarcity::TooLittle => format!("only {free}, and {it_needs} {needed}"),
            Scarcity::Fragmented(each) => format!(
                "{free}, but scattered over several nodes, and {} {} on one node",
                if *each == self.needed || self.needed_by_some.is_some() {
                    one_needs
                } else {
                    "each of its pods needs"
                },
                quantity_text(&self.resource, *each)
            ),
            Scarcity::OnTooFewNodes => format!("{free}, but on too few different nodes"),
            Scarcity::SplitOverDomains(key) => {
                format!("{free}, but {it_needs} {needed} on nodes with the same {key}")
            }
            Scarcity::Stranded(other) => {
                format!("{free}, but on nodes that are short of {}", noun(other, 0))
            }
            Scarcity::NodesTooSmall { largest: 0, .. } => {
                format!("no node{usable} has any {}", noun(&self.resource, 0))
            }
            Scarcity::NodesTooSmall { each, largest } => format!(
                "no node{usable} has more than {}, and {one_needs} {} on one node",
                self.measure(*largest),
                quantity_text(&self.resource, *each)
            ),
            Scarcity::ClusterTooSmall(all) => {
                format!(
                    "the nodes{usable} have only {} in all, and {it_needs} {needed}",
                    self.measure(*all)
                )
            }
        }
    }

    /// None if the queue has the resource to itself.
    fn standing(&self) -> Option<String> {
        let &Standing { ref queue, used, guaranteed, ref rivals } = &self.standing;
        let some = |amount| if amount == 0 { "none".into() } else { self.figure(amount) };
        let own = match guaranteed {
            None if rivals.is_empty() => return None,
            None => format!("uses {}", some(used)),
            Some(0) if used == 0 => "has no guarantee".into(),
            Some(0) => format!("has no guarantee and is borrowing {}", some(used)),
            Some(all) if used > all => {
                format!(
                    "uses all {} of its guarantee and is borrowing {}",
                    some(all),
                    some(used - all)
                )
            }
            Some(all) if used == all => format!("uses all {} of its guarantee", some(all)),
            Some(all) if used + self.needed > all => format!(
                "has {} of its guarantee of {} left, which is too little for this",
                some(all - used),
                some(all)
            ),
            Some(all) => format!("uses {} of its guarantee of {}", some(used), some(all)),
        };
        let verb = if guaranteed.is_some() { "is borrowing" } else { "uses" };
        let others = match rivals.as_slice() {
            [] => "no other queue is borrowing".into(),
            [(rival, amount)] => format!("queue {rival} {verb} {}", some(*amount)),
            [(rival, amount), rest @ ..] => format!(
                "queue {rival} {verb} {} (other queues {} more)",
                some(*amount),
                some(rest.iter().map(|(_, amount)| amount).sum())
            ),
        };
        Some(format!("queue {queue} {own}, and {others}"))
    }

    fn obstruction(&self, by: Obstruction, amount: Amount) -> String {
        let held = self.measure(amount);
        match by {
            Obstruction::DisruptionBudget => {
                format!("a disruption budget protects pods that hold {held}")
            }
            Obstruction::MinRuntime => {
                format!(
                    "pods that hold {held} cannot be evicted until their queue's minRuntime has passed"
                )
            }
            Obstruction::StuckTerminating => format!("pods that are stuck Terminating hold {held}"),
            Obstruction::OtherScheduler => {
                format!("other schedulers' pods hold {held}, and Berth never evicts those")
            }
            Obstruction::Idle => format!("other work has reserved {held} that it does not use now"),
        }
    }
}
