//! Tests that projects share a worker fairly, and that a queue for one pool uses up no other.

use everturn_processor::{AttemptFailed, Mode, StreamId, WorkerSettings};
use everturn_testkit::{Sim, simulate};
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};

use crate::{
    MINUTE, SECOND,
    jobs::{Job, Kind::Dangerous, Order, Vendor, job, outcomes},
};

const HANGS: u64 = 9999;

fn stream(project: &str, name: impl std::fmt::Display) -> StreamId {
    StreamId::parse(project, &format!("app/{name}")).unwrap()
}

fn small_workers() -> [WorkerSettings; 2] {
    [
        WorkerSettings { max_attempts: 8, ..Default::default() },
        WorkerSettings { max_streams: 8, ..Default::default() },
    ]
}

async fn backlog(sim: &Sim, project: &str, name: &str, seconds: u64) {
    for number in 0..20 {
        sim.append_undelivered(&stream(project, format!("{name}-{number}")), job(Dangerous, seconds)).await;
    }
    sim.settle().await;
}

async fn is_served_at_once(sim: &Sim, stream: &StreamId) -> bool {
    sim.append(stream, job(Dangerous, 0)).await;
    outcomes(sim, stream).await == ["succeeded 1"]
}

#[test]
fn a_project_whose_attempts_hang_holds_up_no_other() {
    for settings in small_workers() {
        for (loud, its_share) in [("loud", 6), ("default", 8)] {
            simulate(async |sim| {
                let (vendor, _) = Vendor::deploy_with(sim, settings.clone()).await;
                backlog(sim, loud, "job", HANGS).await;
                assert_eq!(vendor.calls(), its_share);
                for number in 0..3 {
                    assert!(is_served_at_once(sim, &stream("quiet", number)).await, "{loud} {settings:?}");
                }
            });
        }
    }
}

#[test]
fn a_projects_backlog_does_not_drive_anothers_idle_stream_from_memory() {
    simulate(async |sim| {
        Vendor::deploy_with(sim, WorkerSettings { max_streams: 8, ..Default::default() }).await;
        assert!(is_served_at_once(sim, &stream("quiet", 0)).await);
        backlog(sim, "loud", "job", HANGS).await;
        sim.advance(2 * SECOND).await;
        let load = everturn_fleet::report(sim.journal()).await.unwrap().domains[0].workers[0].load;
        assert_eq!((load.streams, load.queued), (6, 15));
    });
}

#[test]
fn attempts_that_wait_for_another_pool_use_up_neither_attempts_nor_streams() {
    for settings in small_workers() {
        simulate(async |sim| {
            let (vendor, other) = Vendor::deploy_with(sim, settings.clone()).await;
            vendor.gate(2);
            backlog(sim, "default", "gated", 10).await;
            assert_eq!(vendor.calls(), 2);
            assert!(is_served_at_once(sim, &other).await, "{settings:?}");
            sim.advance(2 * MINUTE).await;
            assert_eq!(vendor.calls(), 21);
            sim.advance(MINUTE).await;
            backlog(sim, "default", "job", HANGS).await;
            assert_eq!(vendor.calls(), 29, "the limit is what it was before");
        });
    }
}

#[test]
fn a_dangerous_attempt_that_is_still_waiting_is_not_uncertain_when_it_expires_or_is_cancelled() {
    simulate(async |sim| {
        let (vendor, _) = Vendor::deploy(sim).await;
        vendor.gate(0);
        let (expiring, cancelled) = (stream("default", "gated-1"), stream("default", "gated-2"));
        sim.append(&expiring, job(Dangerous, 0)).await;
        let id = sim.append(&cancelled, job(Dangerous, 0)).await;
        sim.append(&cancelled, Order::Cancel(id)).await;
        assert_eq!(outcomes(sim, &cancelled).await, ["cancelled \"\""]);
        sim.advance(11 * MINUTE).await;
        assert_eq!((outcomes(sim, &expiring).await, vendor.calls()), (vec!["expired".to_owned()], 0));
    });
}

#[test]
fn a_handover_gives_a_waiting_attempt_back_and_costs_it_none_of_its_tries() {
    simulate(async |sim| {
        let (vendor, _) = Vendor::deploy(sim).await;
        let (gate, waiting) = (vendor.gate(0), stream("default", "gated"));
        sim.append(&waiting, job(Dangerous, 0)).await;
        for _ in 0..5 {
            for mode in [Mode::Standby, Mode::Active] {
                sim.set_mode(mode).await;
                sim.advance(5 * SECOND).await;
            }
        }
        assert_eq!(sim.events::<AttemptFailed<Job>>(&waiting).await.len(), 5);
        vendor.fails(everturn_processor::Failure::transient("busy", "try again"));
        gate.set_capacity(1);
        sim.advance(MINUTE).await;
        assert_eq!(outcomes(sim, &waiting).await, ["succeeded 7"]);
    });
}

#[test]
fn questions_of_one_project_that_hang_hold_up_none_of_another() {
    simulate(async |sim| {
        let journal = sim.journal().clone();
        let _answering = sim.journal().host().spawn(async move {
            let answering = journal.answer_questions("topic", 4, |question| async move {
                if question.starts_with(br#"{"project":"loud""#) {
                    std::future::pending::<()>().await;
                }
                Vec::new()
            });
            answering.await;
        });
        sim.settle().await;
        let ask = |question: &str| sim.journal().ask("topic", question.into());
        let mut loud: FuturesUnordered<_> = (0..10).map(|_| ask(r#"{"project":"loud"}"#)).collect();
        assert!(loud.next().now_or_never().is_none());
        sim.settle().await;
        for quiet in [r#"{"project":"quiet"}"#, r#"{"stream":["quiet","app","1"]}"#] {
            assert!(tokio::time::timeout(SECOND, ask(quiet)).await.unwrap().unwrap().is_some());
        }
    });
}
