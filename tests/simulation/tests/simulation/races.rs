//! The races that model checking found in this protocol, each as a script on one partition.

use std::time::Duration;

use everturn_base::StreamId;
use everturn_fleet::LEASE;
use everturn_processor::Mode::{Active, Draining, Standby};
use everturn_testkit::{Fate, with_virtual_time};
use tokio::time::sleep;

use everturn_simulation::{
    checkers::judge,
    cluster::Cluster,
    workload::{Ask, Wide, Wish},
};

const SECOND: Duration = Duration::from_secs(1);
const MOMENT: Duration = Duration::from_millis(100);
/// Longer than a stream with a far timer stays in memory.
const ASLEEP: Duration = Duration::from_secs(35);
const OWNER: usize = 0;
const SECOND_WORKER: usize = 1;
const THIRD_WORKER: usize = 2;

fn lands_after(delay: Duration) -> Fate {
    Fate::Unconfirmed { time_out: 2 * SECOND, lands_after: Some(delay) }
}

async fn ask(cluster: &Cluster, id: u64, wish: Wish, span: Duration) {
    let ask = Ask { id, wish, millis: span.as_millis() as u64 / 14 * 14, is_new: false };
    cluster.ask(StreamId::parse("default", "app/0").unwrap(), ask, true).await;
    sleep(MOMENT).await;
}

async fn hand_over(cluster: &Cluster, from: usize, to: usize) {
    cluster.nodes[to].worker.set_mode(Active);
    cluster.nodes[from].worker.set_mode(Standby);
    sleep(MOMENT).await;
}

async fn take_over(cluster: &Cluster, from: usize, to: usize) {
    cluster.nodes[from].host.freeze();
    cluster.nodes[to].worker.set_mode(Active);
    sleep(LEASE + SECOND).await;
}

/// One owner and two standbys. Every promise is judged at the end, with this many uncertain payments.
fn race(uncertain: usize, script: impl AsyncFnOnce(&Cluster)) {
    with_virtual_time(async {
        let mut cluster = Cluster::new(1, 1).await;
        for mode in [Active, Standby, Standby] {
            cluster.start_plain::<Wide>(mode);
        }
        sleep(MOMENT).await;
        script(&cluster).await;
        let tally = judge(&cluster, false).await;
        assert_eq!((tally.uncertain, tally.repeated), (uncertain, 0));
        assert!(
            cluster.nodes.iter().all(|node| !node.wire.has_unused_rules()),
            "a scripted fault never struck"
        );
    });
}

#[test]
fn a_timed_out_started_is_resent_until_its_slot_is_filled_and_its_effect_runs_once() {
    for delay in [Duration::ZERO, 3 * SECOND] {
        race(0, async |cluster| {
            cluster.nodes[OWNER].wire.next("work-started", lands_after(delay));
            ask(cluster, 1, Wish::Pay, SECOND).await;
            cluster.nodes[OWNER].wire.answer_stale(3);
        });
    }
}

#[test]
fn a_timed_out_result_is_neither_doubled_nor_relabelled() {
    race(0, async |cluster| {
        cluster.nodes[OWNER].wire.next("work-settled", lands_after(3 * SECOND));
        ask(cluster, 1, Wish::Pay, Duration::ZERO).await;
        ask(cluster, 2, Wish::Forward, Duration::ZERO).await;
    });
}

#[test]
fn a_late_result_is_dropped_when_its_obligation_is_settled() {
    race(1, async |cluster| {
        cluster.nodes[OWNER].wire.next("work-settled", lands_after(8 * SECOND));
        ask(cluster, 1, Wish::Pay, Duration::ZERO).await;
        take_over(cluster, OWNER, SECOND_WORKER).await;
        cluster.nodes[OWNER].host.thaw();
    });
}

#[test]
fn a_handover_names_a_stream_whose_started_is_in_flight() {
    race(0, async |cluster| {
        cluster.nodes[OWNER].wire.next("work-started", Fate::Slow(Duration::ZERO, SECOND));
        ask(cluster, 1, Wish::Pay, SECOND).await;
        hand_over(cluster, OWNER, SECOND_WORKER).await;
    });
}

#[test]
fn a_second_handover_a_return_and_a_takeover_all_carry_unreleased_names_forward() {
    for next in [THIRD_WORKER, OWNER] {
        race(0, async |cluster| {
            ask(cluster, 1, Wish::Pay, 10 * SECOND).await;
            hand_over(cluster, OWNER, SECOND_WORKER).await;
            hand_over(cluster, SECOND_WORKER, next).await;
        });
    }
    race(0, async |cluster| {
        ask(cluster, 1, Wish::Pay, 10 * SECOND).await;
        hand_over(cluster, OWNER, SECOND_WORKER).await;
        take_over(cluster, SECOND_WORKER, THIRD_WORKER).await;
    });
}

#[test]
fn an_owner_stays_stopped_after_its_handover_timed_out() {
    race(0, async |cluster| {
        cluster.nodes[OWNER].wire.next(".partition.", lands_after(SECOND));
        hand_over(cluster, OWNER, SECOND_WORKER).await;
        cluster.nodes[OWNER].worker.set_mode(Active);
        ask(cluster, 1, Wish::Pay, 5 * SECOND).await;
        assert!(cluster.history.calls.lock().is_empty());
    });
}

#[test]
fn a_lingering_owner_whose_lease_has_lapsed_is_waited_for_until_it_is_marked_dead() {
    race(0, async |cluster| {
        ask(cluster, 1, Wish::Pay, 10 * SECOND).await;
        hand_over(cluster, OWNER, SECOND_WORKER).await;
        // As in an election: nobody's renewals succeed, for longer than a lease.
        for node in &cluster.nodes {
            (0..5).for_each(|_| {
                node.wire.next(".worker.", Fate::Unconfirmed { time_out: SECOND, lands_after: None })
            });
        }
    });
    race(1, async |cluster| {
        ask(cluster, 1, Wish::Pay, 10 * SECOND).await;
        cluster.nodes[SECOND_WORKER].worker.set_mode(Active);
        cluster.nodes[OWNER].worker.set_mode(Draining);
        sleep(MOMENT).await;
        cluster.nodes[OWNER].host.freeze();
    });
}

#[test]
fn a_wake_for_a_lingering_stream_is_kept_until_its_release() {
    race(0, async |cluster| {
        ask(cluster, 1, Wish::Pay, 5 * SECOND).await;
        hand_over(cluster, OWNER, SECOND_WORKER).await;
        ask(cluster, 2, Wish::Pay, Duration::ZERO).await;
        sleep(2 * SECOND).await;
        assert_eq!(cluster.history.calls.lock().len(), 1);
        take_over(cluster, SECOND_WORKER, THIRD_WORKER).await;
    });
}

#[test]
fn an_entry_for_a_far_timer_does_not_cover_later_work() {
    race(0, async |cluster| {
        ask(cluster, 1, Wish::Remind, 100 * SECOND).await;
        sleep(ASLEEP).await;
        ask(cluster, 2, Wish::Remind, 8 * SECOND).await;
        sleep(2 * SECOND).await;
        take_over(cluster, OWNER, SECOND_WORKER).await;
        sleep(3 * SECOND).await;
        assert_eq!(cluster.journal.verify().await.unwrap().events, 3, "the nearer reminder has come");
    });
}

#[test]
fn nobody_deletes_an_entry_before_reading_the_stream_up_to_it() {
    race(0, async |cluster| {
        ask(cluster, 1, Wish::Remind, 40 * SECOND).await;
        sleep(ASLEEP).await;
        hand_over(cluster, OWNER, SECOND_WORKER).await;
        cluster.nodes[SECOND_WORKER].wire.answer_stale(5);
    });
}

#[test]
fn a_new_owner_loads_entries_from_a_replica_that_has_seen_the_move() {
    for crashes in [false, true] {
        race(0, async |cluster| {
            ask(cluster, 1, Wish::Remind, 60 * SECOND).await;
            sleep(33 * SECOND).await;
            cluster.nodes[SECOND_WORKER].wire.answer_stale(1);
            if crashes {
                take_over(cluster, OWNER, SECOND_WORKER).await
            } else {
                hand_over(cluster, OWNER, SECOND_WORKER).await
            }
        });
    }
}

#[test]
fn the_cursor_of_a_move_is_fixed_before_the_entries_are_loaded() {
    race(0, async |cluster| {
        ask(cluster, 1, Wish::Remind, 60 * SECOND).await;
        cluster.nodes[OWNER].wire.next(".due.", Fate::Slow(SECOND, Duration::ZERO));
        sleep(30 * SECOND + MOMENT).await;
        hand_over(cluster, OWNER, SECOND_WORKER).await;
    });
}

#[test]
fn a_late_deletion_does_not_remove_a_newer_entry() {
    race(0, async |cluster| {
        ask(cluster, 1, Wish::Remind, 40 * SECOND).await;
        sleep(ASLEEP).await;
        cluster.nodes[OWNER].wire.next(".due.", lands_after(50 * SECOND));
        sleep(10 * SECOND).await;
        ask(cluster, 2, Wish::Remind, 80 * SECOND).await;
        sleep(50 * SECOND).await;
        take_over(cluster, OWNER, SECOND_WORKER).await;
    });
}

#[test]
fn a_dead_worker_that_still_trusts_its_lease_is_fenced() {
    race(1, async |cluster| {
        ask(cluster, 1, Wish::Pay, Duration::ZERO).await;
        ask(cluster, 2, Wish::Pay, SECOND).await;
        cluster.nodes[SECOND_WORKER].worker.set_mode(Active);
        cluster.mark_dead_unnoticed(OWNER).await;
        sleep(MOMENT).await;
        // The former owner is quicker to try, and must still lose.
        cluster.nodes[SECOND_WORKER].wire.next("work-requested", Fate::Slow(SECOND, Duration::ZERO));
        ask(cluster, 3, Wish::Pay, Duration::ZERO).await;
    });
}

#[test]
fn a_handover_during_a_streams_trial_is_not_counted_as_a_death() {
    with_virtual_time(async {
        let mut cluster = Cluster::new(1, 1).await;
        for mode in [Active, Standby, Standby, Standby] {
            cluster.start_plain::<Wide>(mode);
        }
        sleep(MOMENT).await;
        // Two owners die with the reminder still owed, so the next one puts its stream on trial.
        ask(&cluster, 1, Wish::Remind, 25 * SECOND).await;
        take_over(&cluster, OWNER, SECOND_WORKER).await;
        let slow_trial = || Fate::Slow(Duration::ZERO, 3 * SECOND);
        cluster.nodes[THIRD_WORKER].wire.next(".due.", slow_trial());
        take_over(&cluster, SECOND_WORKER, THIRD_WORKER).await;
        for (from, to) in [(THIRD_WORKER, 3), (3, THIRD_WORKER), (THIRD_WORKER, 3)] {
            cluster.nodes[to].wire.next(".due.", slow_trial());
            hand_over(&cluster, from, to).await;
            sleep(SECOND).await;
        }
        judge(&cluster, false).await;
    });
}
