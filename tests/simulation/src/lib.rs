//! The real journal, fleet and runner under simulated faults. One seed gives one run.
//!
//! `EVERTURN_SIM_SEEDS=FIRST..END` chooses the seeds. This crate links only the kernel, so that it builds quickly.
#![allow(clippy::unwrap_used)]

pub mod checkers;
pub mod cluster;
pub mod crew;
pub mod storm;
mod weather;
pub mod workload;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::{AtomicU64, Ordering},
};

use parking_lot::Mutex;
pub use weather::Weather;

use self::checkers::Tally;

/// Runs a scenario for each seed, and fails if any run breaks a promise.
pub fn for_seeds(default: &str, run: fn(u64) -> (Tally, String)) {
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
