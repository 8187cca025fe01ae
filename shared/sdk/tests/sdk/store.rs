//! Reading and writing other streams.

use std::sync::Arc;

use everturn_journal::{Append, Fence, Lease, LeaseState, NewEvent};
use everturn_sdk::{
    Author, Epoch, Signal,
    futures::{StreamExt, TryStreamExt},
    prelude::*,
    tokio::time::{Instant, sleep, timeout},
};
use parking_lot::Mutex;

use crate::{MINUTE, run_job};

#[payload]
struct Added(u32);
event!(Added = "test/added", public);

#[state]
struct Sum(u32);

impl Reducer for Sum {
    type Consumes = Added;

    fn reduce(&mut self, recorded: &Recorded<Added>) -> Result<(), Skip> {
        self.0 += recorded.event.0;
        Ok(())
    }
}

fn total() -> StreamId {
    StreamId::parse("default", "app/total").unwrap()
}

async fn sum(sim: &Sim) -> u32 {
    sim.state::<Sum>(&total()).await.0
}

/// Returns the store that an attempt was given, so that a test can go on using it.
async fn store_of_an_attempt(sim: &Sim) -> Store {
    let kept = Arc::new(Mutex::new(None));
    let keeping = kept.clone();
    run_job(sim, Recovery::Repeat, move |attempt| {
        *keeping.lock() = Some(attempt.store().clone());
        Box::pin(async { Ok(0) })
    })
    .await;
    kept.lock().take().unwrap()
}

#[test]
fn an_append_is_stored_once_wherever_the_worker_crashes() {
    crash_at_every_step(async |sim| {
        let settled = run_job(sim, Recovery::Repeat, |attempt| {
            Box::pin(async {
                let appended = attempt.store().open(&total()).await?.append("share", &Added(5)).await?;
                Ok(appended.offset().unwrap())
            })
        });
        assert_eq!((settled.await.outcome, sum(sim).await), (Outcome::Succeeded(1), 5));
    });
}

#[test]
fn two_requests_that_use_one_name_each_get_their_append() {
    simulate(async |sim| {
        for _ in 0..2 {
            store_of_an_attempt(sim)
                .await
                .open(&total())
                .await
                .unwrap()
                .append("share", &Added(5))
                .await
                .unwrap();
        }
        assert_eq!(sum(sim).await, 10);
    });
}

#[test]
fn a_worker_that_has_lost_its_lease_neither_appends_nor_removes() {
    simulate(async |sim| {
        let store = store_of_an_attempt(sim).await;
        let stream = store.open(&total()).await.unwrap();
        stream.append("in time", &Added(1)).await.unwrap();
        // This deploy drains the first worker.
        store_of_an_attempt(sim).await;
        // The testkit also stops that worker's tasks, which alone would keep it from writing.
        store.host().thaw();
        assert!(timeout(MINUTE, stream.append("late", &Added(10))).await.is_err());
        assert!(timeout(MINUTE, stream.remove()).await.is_err());
        assert_eq!(sum(sim).await, 1);

        store.detached().open(&total()).await.unwrap().append("detached", &Added(100)).await.unwrap();
        assert_eq!(sum(sim).await, 101);
    });
}

#[test]
fn kept_work_stands_still_in_a_short_suspension_and_is_dropped_in_a_long_one() {
    everturn_testkit::with_virtual_time(async {
        let (began, tick) = (Instant::now(), MINUTE / 600);
        let state = Signal::new(LeaseState::Until(began + 5 * tick / 2));
        let (lease, mut ticks) = (Lease::new(state.clone()), Vec::new());
        let work = async {
            for _ in 0..100 {
                ticks.push(began.elapsed().as_millis());
                sleep(tick).await;
            }
        };
        let renewal = async {
            sleep(10 * tick).await;
            state.set(LeaseState::Until(Instant::now() + 3 * tick / 2));
        };
        let (ended, ()) = everturn_sdk::futures::future::join(lease.run_while_held(work), renewal).await;
        assert_eq!((ended, ticks), (None, vec![0, 100, 200, 1000, 1100]));
    });
}

#[test]
fn an_append_waits_out_a_lapsed_lease_and_leaves_no_epoch_in_another_stream() {
    simulate(async |sim| {
        let state = Signal::new(LeaseState::Until(Instant::now()));
        let append = async |revision| {
            let (epoch, lease) = (Epoch { era: 1, revision }, Lease::new(state.clone()));
            let fence = Fence { domain: "test".to_owned(), epoch, lease };
            let stream = sim.journal().fenced(&sim.stream("app/jobs/1"), &fence).stream(&total());
            let event = NewEvent::new(Author::Service("test".to_owned()), &Added(1)).unwrap();
            stream.append(Append::of([event])).await.unwrap()
        };
        let renewing = async {
            sleep(MINUTE).await;
            assert_eq!(sum(sim).await, 0);
            state.set(LeaseState::Until(Instant::now() + MINUTE));
        };
        let _both = everturn_sdk::tokio::join!(append(9), renewing);
        // The owner of another partition may have a lower epoch.
        let _second = append(2).await;
        assert_eq!(sum(sim).await, 2);
    });
}

#[test]
fn a_handle_neither_reads_nor_changes_a_later_incarnation() {
    simulate(async |sim| {
        sim.append(&total(), Added(1)).await;
        let old = store_of_an_attempt(sim).await.open(&total()).await.unwrap();
        assert_eq!(old.view::<Sum>("sum").await.unwrap().state.0, 1);
        sim.remove(&total()).await;
        let offset = sim.append(&total(), Added(10)).await;

        assert_eq!(old.append("late", &Added(100)).await.unwrap(), Appended::Removed);
        assert!(!old.remove().await.unwrap() && !old.remove_if_at(offset).await.unwrap());
        assert!(old.is_removed().await.unwrap() && old.read(0, 10).await.unwrap().is_empty());
        assert_eq!((old.view::<Sum>("sum").await.unwrap().state.0, sum(sim).await), (0, 10));

        let new = old.store().open(&total()).await.unwrap();
        assert_eq!(Vec::from_iter(new.read(0, 10).await.unwrap().iter().map(|event| event.offset)), [offset]);
        assert!(new.previous_removal_time().await.unwrap().is_some());
    });
}

#[test]
fn a_decision_is_refused_once_the_stream_has_moved_and_a_key_keeps_its_first_body() {
    simulate(async |sim| {
        let stream = store_of_an_attempt(sim).await.open(&total()).await.unwrap();
        let decide = |offset| stream.write(Batch::new().keyed("once", &Added(10)).if_at(offset));
        sim.append(&total(), Added(1)).await;
        assert_eq!(decide(0).await.unwrap(), Appended::Moved);
        assert_eq!(stream.event_with_key("once").await.unwrap(), None);
        let view = stream.view::<Sum>("sum").await.unwrap();
        assert_eq!(decide(view.offset).await.unwrap(), Appended::Stored(vec![2]));

        let second = Batch::new().unkeyed(&Added(100)).keyed("once", &Added(20));
        assert!(matches!(stream.write(second).await.unwrap(), Appended::Conflict { index: 1, .. }));
        assert_eq!(stream.event_with_key("once").await.unwrap().unwrap().offset, 2);
        assert_eq!(sum(sim).await, 11);
    });
}

#[test]
fn following_yields_stored_and_new_events_and_ends_with_the_removal() {
    simulate(async |sim| {
        sim.append(&total(), Added(1)).await;
        let stream = store_of_an_attempt(sim).await.open(&total()).await.unwrap();
        let following = stream.follow::<Added>(0).map_ok(|recorded| recorded.event.0).collect::<Vec<_>>();
        let writing = async {
            sim.append(&total(), Added(2)).await;
            sim.remove(&total()).await;
            sim.append(&total(), Added(3)).await;
        };
        assert_eq!(everturn_sdk::tokio::join!(following, writing).0, [Ok(1), Ok(2)]);
    });
}
