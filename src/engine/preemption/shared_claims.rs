//! Ties each shared claim to the victims that use it, since its devices come free only if they all go.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::victim::{Cause, Cost, Grade, Unit, Victim};
use crate::engine::cluster::{Cluster, Holder};
use crate::engine::model::{ClaimId, Ending, PodId};

/// The pods that use a claim, and are not leaving already.
pub fn staying_users(cluster: &Cluster, claim: ClaimId) -> impl Iterator<Item = PodId> {
    cluster.pods_behind(Holder::Claim(claim)).filter(|&pod| {
        cluster.ledger().hold(Holder::Pod(pod)).is_some_and(|hold| hold.ending != Ending::Leaving)
    })
}

/// Makes each claim's users go along with it. A claim is not eligible if one of them may not go.
pub fn tie_to_users(cluster: &Cluster, victims: &mut [Victim]) {
    let claims = victims.iter().enumerate().filter_map(|(index, victim)| match victim.unit {
        Unit::SharedClaim(id) if victim.is_eligible => Some((index, id)),
        _ => None,
    });
    let claims = claims.collect_vec();
    if claims.is_empty() {
        return;
    }
    let pods = victims
        .iter()
        .enumerate()
        .flat_map(|(index, own)| own.pods.iter().map(move |&pod| (pod, index)));
    let victim_of: FxHashMap<PodId, usize> = pods.collect();
    for (claim, id) in claims {
        let users = staying_users(cluster, id).map(|pod| victim_of.get(&pod).copied());
        let users = users.unique().collect::<Option<Vec<_>>>();
        match users
            .filter(|all| all.iter().all(|&user| may_go_with(&victims[user], &victims[claim])))
        {
            Some(users) => tie(victims, claim, &users),
            None => victims[claim].is_eligible = false,
        }
    }
}

/// Whoever uses a borrowed claim borrows too, whatever its own queue is guaranteed.
fn borrows_through(user: &Victim, claim: &Victim) -> bool {
    claim.is_borrower() && matches!(user.cause, Cause::Guarantee(_))
}

fn may_go_with(user: &Victim, claim: &Victim) -> bool {
    borrows_through(user, claim)
        || (user.is_eligible && (claim.cost.grade.is_covered || !user.cost.grade.is_covered))
}

fn tie(victims: &mut [Victim], claim: usize, users: &[usize]) {
    for &user in users {
        if borrows_through(&victims[user], &victims[claim]) && victims[user].cost.grade.is_covered {
            // It goes as a borrower does, but only along with the claim.
            victims[user].cost.grade.is_covered = false;
            victims[user].is_eligible = false;
        }
        let unit = victims[claim].unit;
        victims[user].goes_with.push(unit);
        victims[claim].is_spared |= victims[user].is_spared;
    }
    // A claim ranks as what it evicts.
    if let Some(Cost { grade, work_lost }) = Cost::total(users.iter().map(|&own| victims[own].cost))
    {
        let Grade { is_covered, source, .. } = victims[claim].cost.grade;
        victims[claim].cost = Cost { grade: Grade { is_covered, source, ..grade }, work_lost };
    }
}
