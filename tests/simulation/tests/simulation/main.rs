//! The kernel's promises, under seeded faults and in scripted races.
#![allow(clippy::unwrap_used)]

mod clocks;
mod deploys;
mod hangups;
mod races;
mod routing;

use everturn_simulation::{for_seeds, storm};

#[test]
fn the_promises_hold_for_every_seed() {
    for_seeds("0..200", storm::run);
}

#[test]
fn one_seed_gives_one_run() {
    for seed in 0..20 {
        assert!(storm::run(seed).1 == storm::run(seed).1, "seed {seed} gave two runs");
    }
    assert_ne!(storm::run(1).1, storm::run(2).1);
}
