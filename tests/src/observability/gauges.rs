//! Tests the gauges under virtual time, where streams sleep and hours pass.

use std::{sync::Arc, time::Duration};

use everturn_processor::{
    Attempt, Domain, Failure, Nothing, Performs, Plan, Processor, Recorded, Reducer, Skip, Streams, Terms,
    Worker, WorkerSettings, event, events, obligation,
};
use everturn_testkit::{Sim, simulate};
use metrics_exporter_prometheus::PrometheusBuilder;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::scrape::value;

const HOUR: Duration = Duration::from_secs(60 * 60);
const MINUTE: Duration = Duration::from_secs(60);

/// A job whose vendor always says to come back in a day.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Job {}
obligation!(Job = "test/job" => (), public);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Approved {}
event!(Approved = "test/approved", public);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Poison {}
event!(Poison = "test/poison", public);

events! {
    enum Heard { Approved(Approved), Poison(Poison) }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Approval(bool);

impl Reducer for Approval {
    type Consumes = Heard;

    fn reduce(&mut self, recorded: &Recorded<Heard>) -> Result<(), Skip> {
        assert!(matches!(recorded.event, Heard::Approved(_)), "poisoned");
        self.0 = true;
        Ok(())
    }
}

struct Jobs;

impl Processor for Jobs {
    const NAME: &'static str = "jobs";
    const STREAMS: Streams = Streams::Kind("app");
    const ALL_HISTORY: bool = true;
    type State = Approval;
    type Emits = Nothing;
    type Performs = (Job,);

    fn reconcile(&self, approval: &Approval, plan: &mut Plan<Self>) {
        if !approval.0 {
            plan.hold(1);
        }
    }
}

impl Performs<Job> for Jobs {
    fn terms(&self, _: &Job) -> Terms {
        Terms { expires_in: 100 * HOUR, ..Terms::default() }
    }

    async fn perform(&self, _: &Attempt<Self, Job>) -> Result<(), Failure> {
        let fault = everturn_processor::Fault::new("busy", "come back later");
        Err(Failure::Transient { fault, retry_after: Some(24 * HOUR) })
    }
}

/// A worker that the test starts itself, since the testkit gives no access to its own.
struct Watched {
    worker: Arc<Worker>,
    _running: everturn_base::Task,
}

impl Watched {
    fn start(sim: &Sim) -> Self {
        let worker = Arc::new(Worker::new(Domain::new("jobs").with(Jobs), WorkerSettings::default()));
        let (running, journal) = (worker.clone(), sim.journal().clone());
        let task = sim.journal().host().spawn(async move { running.run(journal).await.unwrap() });
        Self { worker, _running: task }
    }

    fn read<const N: usize>(&self, names: [&str; N]) -> [f64; N] {
        let recorder = PrometheusBuilder::new().build_recorder();
        metrics::with_local_recorder(&recorder, || self.worker.measure());
        names.map(|name| value(&recorder.handle().render(), name).round())
    }
}

const OWED: [&str; 3] = ["streams_awake", "open_obligations", "oldest_open_obligation_age_seconds"];

#[test]
fn a_sleeping_stream_still_counts_and_its_wait_for_a_person_is_no_age() {
    simulate(async |sim| {
        let (watched, stream) = (Watched::start(sim), sim.stream("app/job"));
        sim.append(&stream, Job {}).await;
        tokio::time::sleep(HOUR).await;
        assert_eq!(watched.read(OWED), [0.0, 1.0, 0.0]);

        sim.append(&stream, Approved {}).await;
        tokio::time::sleep(2 * MINUTE).await;
        assert_eq!(watched.read(OWED), [0.0, 1.0, 120.0]);

        drop(watched);
        let successor = Watched::start(sim);
        tokio::time::sleep(MINUTE).await;
        assert_eq!(successor.read(OWED), [0.0, 1.0, 180.0]);
    });
}

#[test]
fn a_backlog_shows_as_lag_until_it_is_done_and_a_stopped_stream_for_as_long_as_it_lasts() {
    simulate(async |sim| {
        sim.append(&sim.stream("app/bad"), Poison {}).await;
        tokio::time::sleep(MINUTE).await;
        let (watched, gauges) = (Watched::start(sim), ["feed_lag_seconds", "stopped_streams"]);
        tokio::time::sleep(Duration::from_secs(5)).await;
        assert_eq!(watched.read(gauges), [60.0, 1.0]);
        tokio::time::sleep(HOUR).await;
        assert_eq!(watched.read(gauges), [0.0, 1.0]);
    });
}
