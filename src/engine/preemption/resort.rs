//! How far a search for victims goes. Each resort is tried only if those before it have failed.

use std::borrow::Cow;

use super::victim::{Cause, Shield, Victim, sort_by_cost};
use crate::engine::cluster::Cluster;
use crate::engine::model::PodId;

#[derive(Clone, Copy, PartialEq)]
pub enum Resort {
    /// The victims that nothing protects.
    Unprotected,
    /// Also the borrowers that cannot be evicted, after a warning.
    Shielded,
    /// Also the borrowers within their minRuntime. A plan with those is only waited for.
    Young,
    /// Also the workloads that a guarantee covers, in queues that have borrowers to take their place.
    /// Those borrowers may be so scattered that they free no node by themselves.
    Covered,
    CoveredAndShielded,
}

impl Resort {
    pub const ALL: [Self; 5] =
        [Self::Unprotected, Self::Shielded, Self::Young, Self::Covered, Self::CoveredAndShielded];

    pub fn overrides_budgets(self) -> bool {
        matches!(self, Self::Shielded | Self::Young | Self::CoveredAndShielded)
    }

    /// Whether a victim may be taken by itself, and not only along with another.
    pub fn may_take(self, victim: &Victim) -> bool {
        let takes_covered = matches!(self, Self::Covered | Self::CoveredAndShielded);
        victim.is_eligible
            && (!victim.is_spared || (self.overrides_budgets() && victim.is_borrower()))
            && (!victim.is_young || self == Self::Young)
            && (!victim.cost.grade.is_covered || takes_covered)
    }

    /// The victims with their costs in this resort, the cheapest first. None if it has nothing to add.
    pub fn apply<'v>(self, cluster: &Cluster, victims: &'v [Victim]) -> Option<Cow<'v, [Victim]>> {
        let any =
            |test: &dyn Fn(&Victim) -> bool| victims.iter().any(|own| own.is_eligible && test(own));
        let has_shielded = || victims.iter().any(|own| shield_of(cluster, own) != Shield::None);
        let has_covered = || any(&|own| own.cost.grade.is_covered) && any(&Victim::is_borrower);
        let is_worth_trying = match self {
            Self::Unprotected => true,
            Self::Shielded => has_shielded(),
            Self::Young => has_covered() && any(&|own| own.is_young && own.is_borrower()),
            Self::Covered => has_covered(),
            Self::CoveredAndShielded => has_covered() && has_shielded(),
        };
        let mut victims = Cow::Borrowed(is_worth_trying.then_some(victims)?);
        if self.overrides_budgets() {
            for victim in victims.to_mut().iter_mut().filter(|own| own.is_borrower()) {
                victim.cost.grade.shield = shield_of(cluster, victim);
            }
            sort_by_cost(victims.to_mut());
        }
        Some(victims)
    }
}

fn shield_of(cluster: &Cluster, victim: &Victim) -> Shield {
    // A part that its guarantee covers still goes along with a gang that borrows.
    let may_be_overridden = victim.is_borrower()
        || (!victim.goes_with.is_empty() && matches!(victim.cause, Cause::Guarantee(_)));
    let has_budget =
        |&pod: &PodId| cluster.disruption_budgets().of(cluster[pod].facts()).next().is_some();
    let shielded = victim
        .pods
        .iter()
        .copied()
        .filter(|pod| may_be_overridden && (victim.is_spared || has_budget(pod)));
    let shields = shielded.map(|pod| match cluster.deletion_window(pod) {
        Some(window) if window.start <= cluster.now() => Shield::WarningOver,
        Some(_) => Shield::Warned,
        None => Shield::Unwarned,
    });
    shields.max().unwrap_or_default()
}
