//! Random claims, releases, kills, reboots and faults, against a simple model.
//!
//! For a longer or another run, set `MODEL_OPERATIONS` and `MODEL_SEED`. A failure names the seed
//! of its round, and a run with that seed starts with that round.

mod events;
mod model;
mod world;

use std::collections::BTreeMap;

use world::World;

const OPERATIONS_PER_ROUND: u64 = 200;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

#[test]
fn the_promises_hold_whatever_happens() {
    let (first_seed, operations) = (setting("MODEL_SEED", 1), setting("MODEL_OPERATIONS", 600));
    let mut tally = BTreeMap::<&str, u64>::new();
    for seed in (first_seed..).take(operations.div_ceil(OPERATIONS_PER_ROUND) as usize) {
        println!("round with seed {seed}");
        let mut world = World::new(seed);
        for _ in 0..OPERATIONS_PER_ROUND {
            *tally.entry(world.step()).or_default() += 1;
        }
        world.finish();
    }
    println!("{} operations: {tally:#?}", tally.values().sum::<u64>());
    for outcome in ["claim granted", "claim refused", "release", "holder killed"] {
        assert!(tally.contains_key(outcome), "no {outcome} in the run");
    }
}
