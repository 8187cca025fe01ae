use everturn_base::{Author, Hop, limits};
use everturn_journal::{Append, NewEvent};
use everturn_processor::{Failure, Fault, Finding, Outcome, Settled, Started, WorkerSettings};
use everturn_testkit::{crash_at_every_step, simulate};

use crate::{
    HOUR, MINUTE, SECOND,
    jobs::{
        Job,
        Kind::{Checkable, Dangerous, Harmless},
        Order, Vendor, job, outcomes,
    },
};

#[test]
fn a_harmless_job_succeeds_wherever_the_worker_crashes_and_keeps_its_key() {
    let crashes = crash_at_every_step(async |sim| {
        let (vendor, stream) = Vendor::deploy(sim).await;
        vendor.fails(Failure::Transient { fault: Fault::new("busy", "later"), retry_after: Some(MINUTE) });
        sim.append(&stream, job(Harmless, 1)).await;
        sim.advance(5 * MINUTE).await;
        assert!(matches!(&outcomes(sim, &stream).await[..], [outcome] if outcome.starts_with("succeeded")));
        assert!(vendor.keys().iter().all(|key| *key == vendor.keys()[0]));
        assert!(sim.owed().await.is_empty());
    });
    assert_eq!(crashes, 12, "four commits, a due entry and its deletion, each before and after");
}

#[test]
fn failures_back_off_from_half_a_second_until_the_limit() {
    simulate(async |sim| {
        let (vendor, stream) = Vendor::deploy(sim).await;
        (0..9).for_each(|_| vendor.fails(Failure::transient("busy", "later")));
        sim.append(&stream, job(Dangerous, 0)).await;
        sim.advance(MINUTE).await;
        assert_eq!(outcomes(sim, &stream).await, ["failed busy"]);
        let starts = sim.events::<Started<Job>>(&stream).await;
        assert_eq!(starts.len(), 5);
        for (pair, least) in starts.windows(2).zip([500, 1000, 2000, 4000]) {
            assert!((least..=least * 5 / 4 + 2).contains(&pair[1].time.since(pair[0].time).as_millis()));
        }
    });
}

#[test]
fn an_unknown_outcome_follows_the_recovery_policy() {
    for (kind, finding, outcome, calls) in [
        (Harmless, None, "succeeded 2", 2),
        (Dangerous, None, "uncertain timed_out", 1),
        (Checkable, Some(Finding::Done(7)), "succeeded 7", 1),
        (Checkable, Some(Finding::SafeToRepeat), "succeeded 2", 2),
        (Checkable, Some(Finding::Unknown), "uncertain outcome_unknown", 1),
    ] {
        simulate(async |sim| {
            let (vendor, stream) = Vendor::deploy(sim).await;
            vendor.fails(Failure::unknown("timed_out", "no answer"));
            finding.into_iter().for_each(|finding| vendor.finds(Ok(finding)));
            sim.append(&stream, job(kind, 0)).await;
            sim.advance(MINUTE).await;
            assert_eq!((outcomes(sim, &stream).await, vendor.calls()), (vec![outcome.to_owned()], calls));
        });
    }
}

#[test]
fn a_read_back_that_fails_is_tried_again_before_any_repeat() {
    simulate(async |sim| {
        let (vendor, stream) = Vendor::deploy(sim).await;
        vendor.finds(Err(Failure::transient("busy", "later")));
        vendor.finds(Ok(Finding::Done(7)));
        sim.append(&stream, job(Checkable, 30)).await;
        sim.crash().await;
        sim.advance(MINUTE).await;
        assert_eq!((outcomes(sim, &stream).await, vendor.calls()), (vec!["succeeded 7".to_owned()], 1));
    });
}

#[test]
fn expiry_aborts_a_running_attempt() {
    for (kind, outcome) in
        [(Harmless, "expired"), (Checkable, "uncertain expired"), (Dangerous, "uncertain expired")]
    {
        simulate(async |sim| {
            let (_, stream) = Vendor::deploy(sim).await;
            sim.append(&stream, job(kind, HOUR.as_secs())).await;
            sim.advance(10 * MINUTE).await;
            assert_eq!(outcomes(sim, &stream).await, [outcome]);
        });
    }
}

#[test]
fn a_job_that_takes_five_minutes_is_dispatched_once_and_writes_no_due_entry() {
    simulate(async |sim| {
        let (vendor, stream) = Vendor::deploy(sim).await;
        sim.append(&stream, job(Dangerous, 300)).await;
        sim.advance(4 * MINUTE).await;
        assert!(sim.owed().await.is_empty());
        sim.advance(MINUTE).await;
        assert_eq!((outcomes(sim, &stream).await, vendor.calls()), (vec!["succeeded 1".to_owned()], 1));
    });
}

#[test]
fn cancel_aborts_a_harmless_attempt_and_lets_a_dangerous_one_finish() {
    for (kind, outcome) in [(Harmless, r#"cancelled "so far""#), (Dangerous, "succeeded 1")] {
        simulate(async |sim| {
            let (_, stream) = Vendor::deploy(sim).await;
            let id = sim.append(&stream, job(kind, 30)).await;
            sim.append(&stream, Order::Cancel(id)).await;
            sim.advance(MINUTE).await;
            assert_eq!(outcomes(sim, &stream).await, [outcome]);
        });
    }
}

#[test]
fn a_successor_cancels_with_the_text_that_the_dead_worker_had_streamed() {
    simulate(async |sim| {
        let (vendor, stream) = Vendor::deploy(sim).await;
        let id = sim.append(&stream, job(Harmless, 30)).await;
        sim.append_undelivered(&stream, Order::Cancel(id)).await;
        sim.crash().await;
        assert_eq!(
            (outcomes(sim, &stream).await, vendor.calls()),
            (vec![r#"cancelled "so far""#.to_owned()], 1)
        );
    });
}

#[test]
fn a_held_job_waits_for_its_release_and_still_expires() {
    simulate(async |sim| {
        let (vendor, stream) = Vendor::deploy(sim).await;
        sim.append(&stream, Order::Hold(3)).await;
        sim.append(&stream, Order::Hold(4)).await;
        sim.append(&stream, job(Dangerous, 0)).await;
        sim.append(&stream, job(Dangerous, 0)).await;
        sim.advance(5 * MINUTE).await;
        assert_eq!(vendor.calls(), 0);
        sim.append(&stream, Order::Release(3)).await;
        sim.advance(5 * MINUTE).await;
        assert_eq!(outcomes(sim, &stream).await, ["succeeded 1", "expired"]);
    });
}

#[test]
fn a_job_that_keeps_killing_its_worker_is_given_up() {
    simulate(async |sim| {
        let (vendor, stream) = Vendor::deploy(sim).await;
        sim.append(&stream, job(Harmless, 500)).await;
        for _ in 0..limits::LOST_ATTEMPTS {
            sim.crash().await;
            sim.advance(30 * SECOND).await;
        }
        assert_eq!(outcomes(sim, &stream).await, ["failed crash_loop"]);
        assert_eq!(vendor.calls(), limits::LOST_ATTEMPTS as usize);
    });
}

#[test]
fn a_result_whose_append_is_refused_is_sent_again_and_never_relabelled() {
    simulate(async |sim| {
        let (vendor, stream) = Vendor::deploy(sim).await;
        (0..3).for_each(|_| sim.refuse_next::<Settled<Job>>());
        sim.append(&stream, job(Dangerous, 0)).await;
        sim.advance(SECOND).await;
        assert_eq!((outcomes(sim, &stream).await, vendor.calls()), (vec!["succeeded 1".to_owned()], 1));
    });
}

#[test]
fn a_client_can_neither_forge_a_request_or_a_settlement_nor_take_its_key() {
    simulate(async |sim| {
        let (vendor, stream) = Vendor::deploy(sim).await;
        let id = sim.append(&stream, job(Dangerous, 5)).await;
        let settled = Settled::<Job> { request: id, attempt: 1, outcome: Outcome::Succeeded(99) };
        let forged = [
            NewEvent::new(Author::Client, &settled).unwrap().with_key(format!("settled#{id}")),
            NewEvent::new(Author::Client, &job(Dangerous, 0)).unwrap(),
        ];
        let _committed = sim.journal().stream(&stream).append(Append::of(forged)).await.unwrap();
        sim.advance(MINUTE).await;
        let last = sim.journal().stream(&stream).event_at(5).await.unwrap().unwrap();
        assert_eq!(last.payload.json(), r#"{"request":1,"attempt":1,"outcome":{"succeeded":1}}"#);
        assert_eq!(vendor.calls(), 1);
    });
}

#[test]
fn a_result_for_a_removed_stream_does_not_land_in_its_next_life() {
    simulate(async |sim| {
        let (_, stream) = Vendor::deploy(sim).await;
        sim.append(&stream, job(Dangerous, 1)).await;
        sim.append_undelivered(&stream, Order::Hold(0)).await;
        sim.journal().stream(&stream).remove("test", None).await.unwrap();
        tokio::time::sleep(2 * SECOND).await;
        sim.append(&stream, job(Dangerous, 0)).await;
        let settled = sim.events::<Settled<Job>>(&stream).await;
        assert_eq!(settled.iter().map(|settled| settled.event.request).collect::<Vec<_>>(), [5]);
    });
}

#[test]
fn a_deploy_lets_an_attempt_finish_that_takes_as_long_as_a_tool_may() {
    simulate(async |sim| {
        let (first, stream) = Vendor::deploy(sim).await;
        sim.append(&stream, job(Dangerous, limits::CALL_TIME.as_secs() - 1)).await;
        let (second, _) = Vendor::deploy(sim).await;
        assert_eq!(
            (outcomes(sim, &stream).await, first.calls(), second.calls()),
            (vec!["succeeded 1".to_owned()], 1, 0)
        );
    });
}

#[test]
fn a_deploy_abandons_an_attempt_that_outlasts_the_drain_time() {
    simulate(async |sim| {
        let settings = WorkerSettings { drain_time: MINUTE, ..WorkerSettings::default() };
        let (_, stream) = Vendor::deploy_with(sim, settings).await;
        sim.append(&stream, job(Dangerous, 200)).await;
        let (second, _) = Vendor::deploy(sim).await;
        assert_eq!(
            (outcomes(sim, &stream).await, second.calls()),
            (vec!["uncertain worker_lost".to_owned()], 0)
        );
    });
}

#[test]
fn a_settlement_goes_on_with_its_requests_chain_so_that_a_cycle_through_it_is_seen() {
    simulate(async |sim| {
        let (_, stream) = Vendor::deploy(sim).await;
        let chain = vec![Hop { processor: "other".to_owned(), stream: sim.stream("app/source"), offset: 1 }];
        let posted = NewEvent {
            chain: chain.clone(),
            ..NewEvent::new(Author::CrossPost, &job(Dangerous, 0)).unwrap()
        };
        let stream = sim.journal().stream(&stream);
        let _committed = stream.append(Append::of([posted])).await.unwrap();
        sim.settle().await;
        stream.refresh().await.unwrap();
        assert_eq!(stream.event_at(3).await.unwrap().unwrap().chain, chain);
    });
}
