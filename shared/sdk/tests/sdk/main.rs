//! The SDK's promises, tested as a user's program would meet them.
#![allow(clippy::unwrap_used)]

mod errors;
mod states;
mod store;

use std::sync::Arc;

use everturn_sdk::{futures::future::BoxFuture, prelude::*};

const MINUTE: Duration = Duration::from_secs(60);

#[payload]
struct Job {}
obligation!(Job = "test/job" => u64, public);

type Work = dyn for<'a> Fn(&'a Attempt<Runs, Job>) -> BoxFuture<'a, Result<u64, Failure>> + Send + Sync;

/// Performs each job by running a test's closure.
#[derive(Clone)]
struct Runs(Recovery, Arc<Work>);

impl Processor for Runs {
    const NAME: &'static str = "runs";
    const STREAMS: Streams = Streams::Under("app", "jobs");

    type State = Stateless;
    type Emits = Nothing;
    type Performs = (Job,);
}

impl Performs<Job> for Runs {
    fn terms(&self, _: &Job) -> Terms {
        Terms { recovery: self.0, ..Terms::default() }
    }

    async fn perform(&self, attempt: &Attempt<Self, Job>) -> Result<u64, Failure> {
        self.1(attempt).await
    }

    async fn read_back(&self, _: &Attempt<Self, Job>) -> Result<Finding<u64>, Failure> {
        Ok(Finding::SafeToRepeat)
    }
}

/// Requests one job, and returns its settlement.
async fn run_job(
    sim: &Sim,
    recovery: Recovery,
    work: impl for<'a> Fn(&'a Attempt<Runs, Job>) -> BoxFuture<'a, Result<u64, Failure>> + Send + Sync + 'static,
) -> Settled<Job> {
    let (runs, stream) = (Runs(recovery, Arc::new(work)), sim.stream("app/jobs/1"));
    sim.deploy(move || Domain::new("test").with(runs.clone())).await;
    sim.append(&stream, Job {}).await;
    sim.advance(MINUTE).await;
    sim.events::<Settled<Job>>(&stream).await.pop().expect("the job is settled within a minute").event
}
