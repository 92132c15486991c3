use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Bin, DEFAULT_STEPS, Failure, Item, Pick, Problem, Steps};
use crate::api::Strategy as Arrangement;
use crate::engine::model::{CPU, MEMORY, Resources};

fn size(cpu: i128, memory: i128) -> Resources {
    Resources::from_iter([(&*CPU, cpu), (&*MEMORY, memory)]).positive()
}

/// The bins in use and the most in one bin, if the picks are a whole and lawful packing.
fn check(problem: &Problem, picks: &[Pick]) -> Option<(usize, u32)> {
    let sum = |keep: &dyn Fn(&Pick) -> bool| {
        let mut sum = Resources::default();
        picks
            .iter()
            .filter(|pick| keep(pick))
            .for_each(|p| sum += &problem.items[p.item].size.times(p.count));
        sum
    };
    let count = |keep: &dyn Fn(&Pick) -> bool| {
        picks.iter().filter(|p| keep(p)).map(|p| p.count).sum::<u32>()
    };
    let pool = |pick: &Pick| problem.bins[pick.bin].pool;
    let counts = (0..problem.bins.len()).map(|bin| count(&|pick| pick.bin == bin)).collect_vec();
    let (used, fullest) = (counts.iter().filter(|&&n| n > 0).count(), counts.into_iter().max()?);
    let is_lawful = problem
        .items
        .iter()
        .enumerate()
        .all(|(i, item)| count(&|p| p.item == i) == item.count)
        && picks.iter().all(|pick| problem.items[pick.item].allowed.contains(pick.bin))
        && problem.bins.iter().enumerate().all(|(i, bin)| sum(&|p| p.bin == i).fits_in(&bin.free))
        && problem.pools.iter().enumerate().all(|(i, limit)| sum(&|p| pool(p) == i).within(limit))
        && picks.iter().cartesian_product(picks).all(|(a, b)| {
            problem.items[a.item].family != problem.items[b.item].family || pool(a) == pool(b)
        })
        && (problem.strategy != Arrangement::StrictPack || used == 1)
        && (problem.strategy != Arrangement::StrictSpread || fullest == 1);
    is_lawful.then_some((used, fullest))
}

fn brute_force(problem: &Problem) -> Vec<(usize, u32)> {
    let copies =
        problem.items.iter().enumerate().flat_map(|(i, item)| vec![i; item.count as usize]);
    let choices =
        copies.map(|item| (0..problem.bins.len()).map(move |bin| Pick { item, bin, count: 1 }));
    choices.multi_cartesian_product().filter_map(|picks| check(problem, &picks)).collect()
}

fn small_problem() -> impl Strategy<Value = Problem> {
    use Arrangement::{Pack, Spread, StrictPack, StrictSpread};
    let item =
        (1..6i128, 0..4i128, 1..3u32, 0..3usize, prop::array::uniform4(prop::bool::weighted(0.9)));
    let items = prop::collection::vec(item, 1..4);
    let bins = prop::collection::vec((2..12i128, 1..9i128, 0..2usize), 1..5);
    let limits = prop::array::uniform2(prop::option::weighted(0.3, 3..16i128));
    let strategy = prop::sample::select(vec![Pack, Pack, Spread, Spread, StrictPack, StrictSpread]);
    (items, bins, limits, strategy, any::<bool>()).prop_map(
        |(items, bins, limits, strategy, pools_are_ranked)| {
            let items = items.into_iter().map(|(cpu, memory, count, family, allowed)| Item {
                size: size(cpu, memory),
                count,
                family,
                allowed: (0..bins.len()).filter(|&bin| allowed[bin]).collect(),
            });
            let sorted = bins.iter().sorted_by_key(|bin| bin.2);
            Problem {
                items: items.collect(),
                bins: sorted
                    .map(|&(cpu, memory, pool)| Bin { free: size(cpu, memory), pool, held: 0 })
                    .collect(),
                pools: limits
                    .map(|limit| limit.map(|cpu| (&*CPU, cpu)).into_iter().collect())
                    .into(),
                pools_are_ranked,
                strategy,
            }
        },
    )
}

/// Sixteen items of different sizes, dealt into six bins that they fill exactly.
fn tight_problem() -> impl Strategy<Value = Problem> {
    let sizes = prop::collection::btree_set(100..4000i128, 16);
    let bins = Just((0..16).map(|item| item % 6).collect_vec()).prop_shuffle();
    (sizes, bins, 0..2i128).prop_map(|(sizes, bins, moved)| {
        let free = |bin| {
            sizes.iter().zip(&bins).filter(|pair| *pair.1 == bin).map(|pair| pair.0).sum::<i128>()
        };
        // Moving a unit from one bin to another keeps the total, and mostly leaves no packing.
        let shift = [moved, -moved, 0, 0, 0, 0];
        let items = sizes.iter().enumerate();
        Problem {
            items: items
                .map(|(family, &cpu)| Item {
                    size: size(cpu, 0),
                    count: 1,
                    family,
                    allowed: (0..6).collect(),
                })
                .collect(),
            bins: (0..6)
                .map(|bin| Bin { free: size(free(bin) + shift[bin], 0), pool: 0, held: 0 })
                .collect(),
            pools: vec![Resources::default()],
            pools_are_ranked: moved == 0,
            strategy: Arrangement::Pack,
        }
    })
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(cases)
    }
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn search_agrees_with_brute_force(problem in small_problem()) {
        let all = brute_force(&problem);
        let found = problem.solve(&mut Steps::new(DEFAULT_STEPS));
        prop_assert_eq!(found.as_ref().err(), all.is_empty().then_some(&Failure::Impossible));
        if let Ok(picks) = found {
            let (used, fullest) = check(&problem, &picks).expect("a lawful packing");
            match problem.strategy {
                _ if problem.pools_are_ranked => {}
                Arrangement::Pack => prop_assert_eq!(Some(used), all.iter().map(|a| a.0).min()),
                _ => {
                    let best = all.iter().max_by_key(|a| (a.0, std::cmp::Reverse(a.1)));
                    prop_assert_eq!(Some(&(used, fullest)), best);
                }
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn default_budget_decides_sixteen_sizes_on_six_full_bins(problem in tight_problem()) {
        let is_as_dealt = problem.pools_are_ranked;
        match problem.solve(&mut Steps::new(DEFAULT_STEPS)) {
            Ok(picks) => prop_assert!(check(&problem, &picks).is_some()),
            Err(failure) => prop_assert!(failure == Failure::Impossible && !is_as_dealt),
        }
    }
}
