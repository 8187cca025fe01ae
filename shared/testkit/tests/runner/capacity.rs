//! Tests the limits on a worker's attempts and streams, and that streams are treated fairly within them.

use everturn_base::Author;
use everturn_journal::{Append, NewEvent};
use everturn_processor::{AttemptFailed, Started, WorkerSettings};
use everturn_testkit::simulate;

use crate::{
    MINUTE, SECOND,
    jobs::{Job, Kind::Dangerous, Order, Vendor, job, outcomes},
    waking::flood,
};

#[test]
fn attempts_beyond_the_limit_wait_their_turn() {
    simulate(async |sim| {
        let (vendor, _) =
            Vendor::deploy_with(sim, WorkerSettings { max_attempts: 2, ..Default::default() }).await;
        let streams: Vec<_> = (0..6).map(|number| sim.stream(&format!("app/{number}"))).collect();
        for stream in &streams {
            sim.append(stream, job(Dangerous, 10)).await;
        }
        assert_eq!(vendor.calls(), 2);
        // Being woken again does not cost a stream its place in the queue.
        sim.append(&streams[2], Order::Hold(0)).await;
        sim.advance(10 * SECOND).await;
        assert_eq!(vendor.calls(), 4);
        sim.advance(MINUTE).await;
        assert_eq!(vendor.streams(), streams);
    });
}

#[test]
fn a_stream_with_many_jobs_cannot_starve_another() {
    simulate(async |sim| {
        let (vendor, greedy) =
            Vendor::deploy_with(sim, WorkerSettings { max_attempts: 4, ..Default::default() }).await;
        for _ in 0..100 {
            sim.append_undelivered(&greedy, job(Dangerous, 10)).await;
        }
        sim.settle().await;
        let modest = sim.stream("app/modest");
        sim.append(&modest, job(Dangerous, 0)).await;
        sim.advance(11 * SECOND).await;
        assert_eq!(outcomes(sim, &modest).await, ["succeeded 1"]);
        sim.advance(5 * MINUTE).await;
        assert_eq!(vendor.calls(), 101);
    });
}

#[test]
fn one_stream_runs_at_most_32_attempts_at_once() {
    simulate(async |sim| {
        let (vendor, stream) = Vendor::deploy(sim).await;
        for _ in 0..40 {
            sim.append_undelivered(&stream, job(Dangerous, 10)).await;
        }
        sim.settle().await;
        assert_eq!(vendor.calls(), 32);
        sim.advance(MINUTE).await;
        assert_eq!(outcomes(sim, &stream).await.len(), 40);
    });
}

#[test]
fn streams_beyond_the_limit_wait_and_are_not_forgotten_by_a_crash() {
    simulate(async |sim| {
        let (vendor, _) =
            Vendor::deploy_with(sim, WorkerSettings { max_streams: 2, ..Default::default() }).await;
        let streams: Vec<_> = (0..20).map(|number| sim.stream(&format!("app/{number}"))).collect();
        for stream in &streams {
            sim.append(stream, job(Dangerous, 5)).await;
        }
        sim.advance(2 * SECOND).await;
        assert_eq!(vendor.calls(), 2);
        sim.crash().await;
        sim.advance(MINUTE).await;
        assert_eq!(vendor.calls(), 20, "an idle stream gives up its seat at once");
    });
}

#[test]
fn a_flooded_stream_does_not_hide_anothers_work() {
    simulate(async |sim| {
        let (_, flooded) = Vendor::deploy(sim).await;
        let quiet = sim.stream("app/quiet");
        flood(sim, &sim.stream("app/noise"), &crate::waking::Noise {}, 50).await;
        flood(sim, &flooded, &Order::Hold(0), 1000).await;
        let request = NewEvent::new(Author::Service("test".to_owned()), &job(Dangerous, 0)).unwrap();
        let _committed = sim.journal().stream(&quiet).append(Append::of([request])).await.unwrap();
        flood(sim, &flooded, &Order::Hold(0), 1000).await;
        // The flood never paused, so the job started in the middle of it.
        assert_eq!(sim.events::<Started<Job>>(&quiet).await.len(), 1);
    });
}

#[test]
fn idle_streams_leave_memory() {
    simulate(async |sim| {
        let (_, stream) = Vendor::deploy(sim).await;
        let in_memory =
            async || everturn_fleet::report(sim.journal()).await.unwrap().domains[0].workers[0].load.streams;
        sim.append(&stream, job(Dangerous, 0)).await;
        sim.advance(2 * SECOND).await;
        assert_eq!(in_memory().await, 1);
        sim.advance(MINUTE).await;
        assert_eq!(in_memory().await, 0);
    });
}

#[test]
fn a_stopped_stream_neither_keeps_a_permit_past_its_attempts_expiry_nor_waits_for_one() {
    simulate(async |sim| {
        let (vendor, running) =
            Vendor::deploy_with(sim, WorkerSettings { max_attempts: 1, ..Default::default() }).await;
        let (queued, healthy) = (sim.stream("app/queued"), sim.stream("app/healthy"));
        for stream in [&running, &queued] {
            sim.append(stream, job(Dangerous, 9999)).await;
            sim.append(stream, Order::Poison).await;
        }
        sim.advance(5 * MINUTE).await;
        sim.append(&healthy, job(Dangerous, 0)).await;
        sim.advance(5 * MINUTE).await;
        assert_eq!(outcomes(sim, &running).await, ["uncertain expired"]);
        assert_eq!(vendor.streams(), [running, healthy]);
    });
}

#[test]
fn a_refold_does_not_abort_an_attempt_of_a_reborn_stream() {
    simulate(async |sim| {
        let (_, stream) = Vendor::deploy(sim).await;
        sim.append(&stream, Order::Hold(0)).await;
        sim.remove(&stream).await;
        sim.append(&stream, job(Dangerous, 50)).await;
        sim.append(&stream, Order::Poison).await;
        sim.advance(MINUTE).await;
        assert_eq!(outcomes(sim, &stream).await, ["succeeded 1"]);
    });
}

#[test]
fn many_obligations_that_expire_together_are_no_runaway() {
    simulate(async |sim| {
        let (_, stream) =
            Vendor::deploy_with(sim, WorkerSettings { max_attempts: 0, ..Default::default() }).await;
        for _ in 0..2 {
            let jobs =
                vec![NewEvent::new(Author::Service("test".to_owned()), &job(Dangerous, 0)).unwrap(); 600];
            let _committed = sim.journal().stream(&stream).append(Append::of(jobs)).await.unwrap();
        }
        sim.advance(MINUTE).await;
        sim.crash().await;
        sim.advance(10 * MINUTE).await;
        assert_eq!(outcomes(sim, &stream).await, ["expired"; 1200]);
    });
}

#[test]
fn a_stream_that_stops_on_its_own_started_event_gives_the_permit_back_and_has_no_doubt() {
    simulate(async |sim| {
        let (vendor, stopped) =
            Vendor::deploy_with(sim, WorkerSettings { max_attempts: 1, ..Default::default() }).await;
        sim.append(&stopped, Order::PoisonStart(2)).await;
        sim.append(&stopped, job(Dangerous, 0)).await;
        let healthy = sim.stream("app/healthy");
        sim.append(&healthy, job(Dangerous, 0)).await;
        assert_eq!(vendor.streams(), [healthy]);
        let [failed] = &sim.events::<AttemptFailed<Job>>(&stopped).await[..] else {
            panic!("not one failure")
        };
        assert!(!failed.event.in_doubt);
    });
}
