//! The real journal, fleet and runner under simulated faults. One seed gives one run.
//!
//! `EVERTURN_SIM_SEEDS=FIRST..END` chooses the seeds.

mod checkers;
mod cluster;
mod crew;
mod races;
mod storm;
mod support_desk;
mod weather;
mod workload;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicU64, Ordering},
};

use parking_lot::Mutex;
pub use weather::Weather;

use self::checkers::Tally;

#[test]
fn the_promises_hold_for_every_seed() {
    for_seeds("0..500", storm::run);
}

#[test]
fn tools_and_approvals_keep_the_promises_for_every_seed() {
    for_seeds("0..100", support_desk::run);
}

fn for_seeds(default: &str, run: fn(u64) -> (Tally, String)) {
    let seeds = std::env::var("EVERTURN_SIM_SEEDS").unwrap_or_else(|_| default.to_owned());
    let (first, end) = seeds.split_once("..").expect("EVERTURN_SIM_SEEDS is FIRST..END");
    let (next, end): (AtomicU64, u64) = (first.parse::<u64>().unwrap().into(), end.parse().unwrap());
    let (total, failed) = (Mutex::new(Tally::default()), Mutex::new(Vec::new()));
    let run_seeds = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < end
            && failed.lock().len() < 5
        {
            match catch_unwind(AssertUnwindSafe(|| run(seed))) {
                Ok((tally, _)) => total.lock().add(&tally),
                Err(_) => failed.lock().push(seed),
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(run_seeds);
        }
    });
    assert_eq!(failed.into_inner(), [0; 0], "these seeds broke a promise");
    let total = total.into_inner();
    println!("seeds {seeds}: {total:?}");
    assert!(total.seeds < 100 || total.saw_every_kind(), "the faults were too mild to prove much: {total:?}");
}

#[test]
fn one_seed_gives_one_run() {
    for seed in 0..20 {
        assert!(storm::run(seed).1 == storm::run(seed).1, "seed {seed} gave two runs");
    }
    for seed in 0..4 {
        assert!(support_desk::run(seed).1 == support_desk::run(seed).1, "seed {seed} gave two runs");
    }
    assert_ne!(storm::run(1).1, storm::run(2).1);
}
