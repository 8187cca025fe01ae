//! Takes a run from its plan to its end, and removes its conversations afterwards.

use std::pin::pin;

use everturn_evals_contract::{
    limits,
    run::{self, Ended, Outcome, Run, RunEvent, Scored, Status, TrialsRemoved},
};
use everturn_sdk::{
    Batch, Failure, Keeper, Keeps, Nothing, Plan, Processor, Signal, Streams,
    futures::{
        StreamExt, TryStreamExt,
        future::{Either, select},
        stream::{self, FuturesUnordered},
    },
    is_suspended,
};

use crate::trial;

/// Scores are recorded this many at a time, or when a second has passed. A crash loses none, since each trial holds its own.
const SCORES_TOGETHER: usize = 100;
const RECORD_AFTER: std::time::Duration = std::time::Duration::from_secs(1);
const REMOVED_TOGETHER: usize = 4;

pub(crate) struct Runner;

#[derive(PartialEq)]
pub(crate) enum Job {
    Try,
    RemoveTrials { and_run: bool },
}

impl Processor for Runner {
    const NAME: &'static str = "evaluations";
    const STREAMS: Streams = Streams::Kind(run::KIND);
    const ADDRESSED_ONLY: bool = true;

    type State = Run;
    type Emits = Nothing;
    type Performs = ();

    fn reconcile(&self, run: &Run, plan: &mut Plan<Self>) {
        match run.ended {
            None if run.plan.is_some() && (run.is_stopping || !is_suspended(plan)) => plan.keep(Job::Try),
            Some(_) if run.is_discarded => plan.keep(Job::RemoveTrials { and_run: true }),
            Some((_, time)) if !run.has_no_trials && plan.is_due(time + limits::TRIAL_LIFE) => {
                plan.keep(Job::RemoveTrials { and_run: false })
            }
            _ => {}
        }
    }
}

impl Keeps<Job> for Runner {
    async fn keep(&self, keeper: &Keeper<Self>, job: &Job) -> Result<(), Failure> {
        keeper.stream().refresh().await?;
        let view = keeper.stream().view::<Run>(Run::VIEW).await?;
        let Some(plan) = &view.state.plan else { return Ok(()) };
        if let Job::RemoveTrials { and_run } = job {
            return remove_trials(keeper, plan, *and_run).await;
        }
        let stopping = Signal::new(view.state.is_stopping);
        let watching = async {
            let mut events = pin!(keeper.stream().follow::<RunEvent>(view.offset));
            while let Some(recorded) = events.try_next().await? {
                if matches!(recorded.event, RunEvent::StopAsked(_) | RunEvent::Discarded(_)) {
                    stopping.set(true);
                }
            }
            Ok(())
        };
        match select(pin!(try_all(keeper, &view.state, plan, &stopping)), pin!(watching)).await {
            Either::Left((ended, _)) | Either::Right((ended, _)) => ended,
        }
    }
}

async fn try_all(
    keeper: &Keeper<Runner>,
    run: &Run,
    plan: &run::Plan,
    stopping: &Signal<bool>,
) -> Result<(), Failure> {
    let (host, context) = (keeper.store().host(), trial::Context { run: keeper.stream(), plan, stopping });
    let mut untried = plan.trials().filter(|trial| !run.scores.contains_key(&trial.index)).peekable();
    let (mut running, mut scores, mut recorded_at) = (FuturesUnordered::new(), Vec::new(), host.now());
    let (mut usage, mut scored) = (run.usage, run.scores.len());
    // After a crash, trials may be under way that no score tells of. They are among the first that have none.
    let mut may_have_begun = plan.concurrency as usize + SCORES_TOGETHER;
    loop {
        let is_over_budget =
            usage.total() >= plan.max_tokens || usage.cost_usd.is_some_and(|cost| cost >= plan.max_cost_usd);
        let may_begin = !is_over_budget && !stopping.get();
        while running.len() < plan.concurrency as usize
            && let Some(trial) = untried.next_if(|_| may_begin || may_have_begun > 0)
        {
            may_have_begun = may_have_begun.saturating_sub(1);
            let tokens_left = may_begin.then(|| plan.max_tokens - usage.total());
            running.push(async move {
                Ok::<_, Failure>((trial.index, trial::run(context, trial, tokens_left).await?))
            });
        }
        let next = running.try_next().await?;
        if let Some((index, Some(score))) = &next {
            let outcome = if score.outcome == Outcome::Passed { "passed" } else { "other" };
            metrics::counter!("everturn_trials_total", "outcome" => outcome).increment(1);
            usage += score.total_usage();
            scored += 1;
            scores.push((*index, score.clone()));
        }
        let mut batch = Batch::new();
        if !scores.is_empty()
            && (next.is_none() || scores.len() >= SCORES_TOGETHER || host.now() >= recorded_at + RECORD_AFTER)
        {
            batch = batch.unkeyed(&Scored { trials: std::mem::take(&mut scores) });
        } else if next.is_some() {
            continue;
        }
        if next.is_none() {
            let status = if scored == plan.trial_count() {
                Status::Completed
            } else if stopping.get() {
                Status::Cancelled
            } else {
                Status::OverBudget
            };
            return keeper.stream().write(batch.birth(&Ended { status })).await.map(drop);
        }
        keeper.stream().write(batch).await?;
        recorded_at = host.now();
    }
}

async fn remove_trials(keeper: &Keeper<Runner>, plan: &run::Plan, and_run: bool) -> Result<(), Failure> {
    let remove = async |index| {
        let conversation = keeper.store().open(&run::trial_stream(keeper.stream().id(), index)?).await?;
        conversation.remove().await?;
        conversation.close().await;
        Ok::<_, Failure>(())
    };
    stream::iter(0..plan.trial_count())
        .map(remove)
        .buffer_unordered(REMOVED_TOGETHER)
        .try_collect::<()>()
        .await?;
    if and_run {
        keeper.stream().remove().await.map(drop)
    } else {
        keeper.stream().write(Batch::new().birth(&TrialsRemoved {})).await.map(drop)
    }
}
