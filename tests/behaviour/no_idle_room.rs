//! However room comes free for a crowd of queues, no work sleeps through room that it could have.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::world::World;

const NODES: usize = 44;
const NODE_CPU: usize = 4;
const QUEUES: usize = 30;
/// In a group. An earmark keeps room on no more nodes than this.
const BUNDLES: usize = 2;

struct Work {
    name: String,
    cpu: usize,
    is_group: bool,
}

impl Work {
    /// Of each bundle. The status has one entry for two that lie together.
    fn nodes<'w>(&self, world: &'w World) -> Vec<&'w str> {
        match self.is_group {
            true => world.nodes_of(&self.name).into_iter().cycle().take(BUNDLES).collect(),
            false => world.node_of(&self.name).into_iter().collect(),
        }
    }

    fn fits(&self, rooms: &[usize]) -> bool {
        let copies: usize = rooms.iter().map(|room| room / self.cpu).sum();
        copies >= if self.is_group { BUNDLES } else { 1 }
    }

    fn submit(&self, world: &mut World, queue: &str) {
        let size = format!("cpu: {}", self.cpu);
        let bundles = format!("bundles: [{{name: w, count: {BUNDLES}, resources: {{{size}}}}}]");
        match self.is_group {
            true => world.group(&self.name, &format!("queue: {queue}, {bundles}")),
            false => world.pod_in(&self.name, &size, queue),
        };
    }

    fn end(&self, world: &mut World) {
        match self.is_group {
            true => world.delete(&format!("group/{}", self.name)),
            false => world.succeed(&self.name),
        };
    }
}

/// What is free on all but the roomiest nodes, which might be the earmark's.
fn unpromised_room(world: &World, work: &[Work]) -> Vec<usize> {
    let mut free: BTreeMap<_, _> = (0..NODES).map(|node| (format!("n{node}"), NODE_CPU)).collect();
    for own in work {
        own.nodes(world).into_iter().for_each(|node| *free.get_mut(node).unwrap() -= own.cpu);
    }
    free.into_values().sorted().take(NODES - BUNDLES).collect()
}

#[test]
fn no_work_sleeps_through_room_that_it_could_have() {
    for seed in 0..4 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = World::with_nodes(NODES, &format!("cpu: {NODE_CPU}"));
        (0..QUEUES).for_each(|index| _ = world.queue(&format!("q{index}"), ""));
        let mut work = Vec::new();
        for index in 0..8 * QUEUES {
            let (cpu, is_group) = (rng.usize(1..=NODE_CPU), rng.bool());
            work.push(Work { name: format!("w{index}"), cpu, is_group });
            work[index].submit(&mut world, &format!("q{}", index % QUEUES));
        }
        while !work.is_empty() {
            let rooms = unpromised_room(world.wait(0), &work);
            let idle = work.iter().find(|own| own.nodes(&world).is_empty() && own.fits(&rooms));
            assert!(idle.is_none(), "seed {seed}: {} fits {rooms:?}", idle.unwrap().name);

            // Now and then, more comes free than the news lists.
            let most = if rng.usize(..20) == 0 { NODES } else { rng.usize(1..4) };
            rng.shuffle(&mut work);
            let running = work.extract_if(.., |own| !own.nodes(&world).is_empty());
            running.take(most).collect_vec().iter().for_each(|own| own.end(&mut world));
        }
    }
}
