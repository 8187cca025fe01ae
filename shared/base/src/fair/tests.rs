use futures::{FutureExt, future::BoxFuture};
use rand::{Rng, SeedableRng, rngs::StdRng};

use super::*;

fn take_all(pool: &FairPool, project: &str) -> Vec<Permit> {
    std::iter::from_fn(|| pool.try_acquire(project, 1)).collect()
}

#[test]
fn a_backlog_delays_another_project_by_one_release() {
    let pool = FairPool::new(2);
    let (first, _second) = (pool.charge("flood", 1), pool.charge("flood", 1));
    let mut backlog: Vec<_> = (0..10).map(|_| pool.acquire("flood", 1).boxed()).collect();
    assert!(backlog.iter_mut().all(|waiting| waiting.now_or_never().is_none()));
    let mut quiet = pool.acquire("quiet", 1).boxed();
    assert!((&mut quiet).now_or_never().is_none());

    drop(first);
    let quiet = quiet.now_or_never().unwrap();
    assert_eq!(pool.waiting(), 10);
    drop(quiet);
    assert!(backlog.remove(0).now_or_never().is_some());
    drop(backlog);
    assert_eq!((pool.held(), pool.waiting()), (1, 0));
}

#[test]
fn twenty_projects_that_give_nothing_back_leave_room_for_another() {
    let pool = FairPool::with_headroom(4096);
    let taken: Vec<_> = (0..20).map(|number| take_all(&pool, &format!("loud-{number}"))).collect();
    assert_eq!([taken[0].len(), taken[1].len()], [3072, 205]);
    assert!(pool.try_acquire("quiet", 1).is_some());
}

#[test]
fn the_operators_project_may_fill_a_pool_until_another_comes_and_is_then_like_any_other() {
    let pool = FairPool::with_headroom(8);
    let own = take_all(&pool, "default");
    assert_eq!(own.len(), 8);
    assert!(pool.try_acquire("tenant", 1).is_some());
    drop(own);
    assert_eq!(take_all(&pool, "default").len(), 6);
}

#[test]
fn a_project_that_grows_past_the_capacity_leaves_the_headroom_to_others() {
    let pool = FairPool::with_headroom(100);
    let _grown = pool.charge("loud", 300);
    assert!(pool.try_acquire("loud", 0).is_none());
    assert!(pool.try_acquire("quiet", 26).is_none());
    assert!(pool.try_acquire("quiet", 25).is_some());
}

/// Requests come, give up and end at random. Those that are granted are checked against the rules after each step.
#[test]
fn the_rules_hold_for_every_seed() {
    const PROJECTS: [&str; 4] = ["default", "a", "b", "c"];
    for seed in 0..200 {
        let mut random = StdRng::seed_from_u64(seed);
        let (capacity, has_headroom) = (random.random_range(4..24), random.random::<bool>());
        let (most, projects) = (random.random_range(1..=3), &PROJECTS[..random.random_range(1..=4)]);
        let pool = if has_headroom { FairPool::with_headroom(capacity) } else { FairPool::new(capacity) };
        let mut permits = Vec::<(&str, Permit)>::new();
        let mut waiting = Vec::<(&str, BoxFuture<Permit>)>::new();
        let mut turn = 0;
        while turn < 200 || !permits.is_empty() {
            turn += 1;
            match if turn < 200 { random.random_range(0..10) } else { 9 } {
                0..5 => {
                    let project = projects[random.random_range(0..projects.len())];
                    waiting.push((project, pool.acquire(project, random.random_range(1..=most)).boxed()));
                }
                5 if !waiting.is_empty() => drop(waiting.remove(random.random_range(0..waiting.len()))),
                _ if !permits.is_empty() => drop(permits.remove(random.random_range(0..permits.len()))),
                _ => {}
            }
            let held_by = |permits: &[(&str, Permit)], project: &str| -> u64 {
                permits.iter().filter(|(own, _)| *own == project).map(|(_, permit)| permit.amount()).sum()
            };
            let (mut still_waiting, mut served) = (Vec::<(&str, BoxFuture<Permit>)>::new(), Vec::new());
            for (project, mut request) in waiting {
                let Some(permit) = (&mut request).now_or_never() else {
                    still_waiting.push((project, request));
                    continue;
                };
                assert!(
                    still_waiting.iter().all(|(earlier, _)| *earlier != project),
                    "seed {seed}: out of order"
                );
                served.push(held_by(&permits, project));
                permits.push((project, permit));
            }
            waiting = still_waiting;
            for (project, _) in &waiting {
                let own = held_by(&permits, project);
                assert!(served.iter().all(|held| *held <= own), "seed {seed}: {project} was passed over");
            }

            let held: u64 = PROJECTS.iter().map(|project| held_by(&permits, project)).sum();
            assert_eq!((pool.held(), pool.waiting()), (held, waiting.len()), "seed {seed}");
            let headroom = if has_headroom && projects.len() > 1 { (capacity + 2) / 4 } else { 0 };
            assert!(held <= capacity + headroom, "seed {seed}: {held} of {capacity}");
            let is_full = held + most > capacity - headroom;
            assert!(waiting.is_empty() || is_full, "seed {seed}: work waits at {held} of {capacity}");
        }
        assert_eq!((waiting.len(), pool.0.lock().projects()), (0, 0), "seed {seed}");
    }
}
