//! The broker sees a worker's connection close. The worker may be dead, or alive, and may not know.

use std::time::Duration;

use everturn_base::StreamId;
use everturn_broker::Error;
use everturn_fleet::{LEASE, RENEWAL};
use everturn_processor::Mode::{Active, Draining, Standby};
use everturn_simulation::{
    checkers::judge,
    cluster::Cluster,
    workload::{Ask, Wide, Wish},
};
use everturn_testkit::{Fate, with_virtual_time};
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);
const MOMENT: Duration = Duration::from_millis(100);
const OWNER: usize = 0;
const OTHER: usize = 1;

async fn ask(cluster: &Cluster, id: u64, wish: Wish, span: Duration) {
    let ask = Ask { id, wish, millis: span.as_millis() as u64 / 14 * 14, is_new: false };
    cluster.ask(StreamId::parse("default", &format!("app/{}", id % 6)).unwrap(), ask, true).await;
}

/// Runs a script with one owner and one other active worker, at ten points between two heartbeats. Every promise is
/// judged at the end of each run.
fn at_each_phase<T>(script: impl AsyncFn(&Cluster) -> T) -> Vec<T> {
    let run = |tenths: u32| {
        with_virtual_time(async {
            let mut cluster = Cluster::new(1, 1).await;
            for _ in [OWNER, OTHER] {
                cluster.start_plain::<Wide>(Active);
                sleep(SECOND).await;
            }
            sleep(RENEWAL * tenths / 10 + MOMENT / 2).await;
            let result = script(&cluster).await;
            judge(&cluster, false).await;
            result
        })
    };
    (0..10).map(run).collect()
}

fn deaths(cluster: &Cluster) -> usize {
    cluster.history.deaths.lock().len()
}

/// Kills the owner in the middle of a call, and returns how long it takes until the other worker makes that call.
async fn takeover(cluster: &Cluster, is_seen: bool) -> Duration {
    ask(cluster, 1, Wish::Think, 10 * SECOND).await;
    sleep(SECOND).await;
    let killed = Instant::now();
    cluster.nodes[OWNER].host.freeze();
    cluster.nodes[OWNER].wire.set_hung_up(is_seen);
    sleep(2 * LEASE).await;
    cluster.history.calls.lock()[1].at - killed
}

#[test]
fn a_killed_worker_is_replaced_within_a_second_at_the_median() {
    let mut times = at_each_phase(async |cluster| takeover(cluster, true).await);
    times.sort();
    assert!(times[5] < SECOND && times[9] < SECOND * 3 / 2, "{times:?}");
}

#[test]
fn a_silent_worker_whose_connection_stays_open_gets_its_whole_lease() {
    let times = at_each_phase(async |cluster| takeover(cluster, false).await);
    assert!(times.iter().all(|time| *time >= LEASE - RENEWAL), "{times:?}");
}

#[test]
fn a_worker_that_reconnects_at_once_keeps_its_work() {
    at_each_phase(async |cluster| {
        let wire = &cluster.nodes[OWNER].wire;
        ask(cluster, 1, Wish::Pay, 10 * SECOND).await;
        // Its next renewal was lost with the connection, so its heartbeat stands still for longer than its term.
        wire.next(".worker.", Fate::Unconfirmed { time_out: 2 * SECOND, lands_after: None });
        sleep(SECOND).await;
        wire.set_hung_up(true);
        sleep(2 * MOMENT).await;
        wire.set_hung_up(false);
        sleep(2 * LEASE).await;
        assert_eq!(deaths(cluster), 0);
    });
}

#[test]
fn a_worker_that_is_slow_to_come_back_from_everybodys_outage_keeps_its_work() {
    at_each_phase(async |cluster| {
        ask(cluster, 1, Wish::Pay, 20 * SECOND).await;
        sleep(MOMENT).await;
        cluster.nodes[OTHER].wire.deafen(5 * SECOND);
        cluster.nodes[OWNER].wire.deafen(6 * SECOND);
        cluster.nodes[OWNER].wire.set_hung_up(true);
        sleep(3 * LEASE).await;
        assert_eq!(deaths(cluster), 0);
    });
}

/// Gives the owner new work all through the time in which it loses its partition. The judge then finds any call
/// that it made, and any output that it published, after it was marked dead.
async fn tempt(cluster: &Cluster) {
    let began = Instant::now();
    cluster.nodes[OWNER].wire.set_hung_up(true);
    // No successor starts, so no fence in the journal stands in for the end of the owner's term.
    cluster.nodes[OTHER].worker.set_mode(Standby);
    for id in 0..30 {
        ask(cluster, id, Wish::Pay, MOMENT).await;
        sleep(MOMENT).await;
    }
    assert!(!cluster.history.calls.lock().is_empty(), "it could not have acted anyway");
    assert!(cluster.history.deaths.lock()[0].1 < began + LEASE - RENEWAL, "its whole lease was waited out");
    cluster.nodes[OTHER].worker.set_mode(Active);
}

#[test]
fn a_worker_that_knows_that_it_has_no_connection_does_nothing_as_a_former_owner() {
    at_each_phase(async |cluster| {
        for _ in 0..20 {
            let refusal = Fate::Refused(Error::Unavailable("not connected".to_owned()));
            cluster.nodes[OWNER].wire.next(".worker.", refusal);
        }
        tempt(cluster).await;
    });
}

#[test]
fn a_worker_that_does_not_know_that_its_connection_has_closed_does_nothing_as_a_former_owner() {
    at_each_phase(async |cluster| {
        cluster.nodes[OWNER].wire.deafen(2 * LEASE);
        tempt(cluster).await;
    });
}

#[test]
fn a_worker_whose_renewals_are_slow_works_without_pauses() {
    at_each_phase(async |cluster| {
        for _ in 0..20 {
            cluster.nodes[OWNER].wire.next(".worker.", Fate::Slow(4 * MOMENT, 4 * MOMENT));
        }
        sleep(LEASE).await;
        for id in 0..20 {
            ask(cluster, id, Wish::Think, Duration::ZERO).await;
            sleep(MOMENT).await;
            assert_eq!(cluster.history.calls.lock().len() as u64, id + 1);
        }
    });
}

#[test]
fn a_draining_worker_that_cannot_reach_the_broker_waits_only_for_its_attempts() {
    at_each_phase(async |cluster| {
        ask(cluster, 1, Wish::Pay, 15 * SECOND).await;
        sleep(MOMENT).await;
        for node in &cluster.nodes {
            node.wire.deafen(10 * SECOND);
            node.worker.set_mode(Draining);
        }
        sleep(2 * LEASE).await;
        // A node's host is frozen when its worker has returned.
        assert_eq!([OWNER, OTHER].map(|node| cluster.nodes[node].host.is_frozen()), [false, true]);
    });
}
