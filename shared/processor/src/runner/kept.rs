//! Starts and stops the jobs that one actor keeps running.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use everturn_base::{Incarnation, Signal, Task, retry::Backoff};
use futures::FutureExt;
use tokio::time::Instant;

use super::{ActorContext, breakers::describe};
use crate::{Failure, Keeper, Processor, keep::Job};

const RESTARTS: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(60) };

pub(super) struct Kept<P>(Vec<Running<P>>);

struct Running<P> {
    job: Arc<dyn Job<P>>,
    is_done: Signal<bool>,
    _task: Task,
}

impl<P> Default for Kept<P> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<P: Processor> Kept<P> {
    pub fn is_running(&self) -> bool {
        self.0.iter().any(|running| !running.is_done.get())
    }

    /// Drops the jobs that are no longer wanted, and starts those that are new.
    pub fn align(
        &mut self,
        wanted: Vec<Arc<dyn Job<P>>>,
        processor: &Arc<P>,
        context: &ActorContext,
        incarnation: Incarnation,
    ) {
        self.0.retain(|running| wanted.iter().any(|job| job.equals(&*running.job)));
        for job in wanted {
            if self.0.iter().any(|running| job.equals(&*running.job)) {
                continue;
            }
            let keeper = Keeper::new(processor.clone(), &context.stream, incarnation, context.fence.clone());
            let is_done = Signal::new(false);
            let (own_job, ending, mailbox) = (job.clone(), is_done.clone(), context.mailbox.clone());
            let task = context.host().spawn(async move {
                run_until_done(&*own_job, &keeper).await;
                ending.set(true);
                mailbox.wake_up.notify_one();
            });
            self.0.push(Running { job, is_done, _task: task });
        }
    }
}

async fn run_until_done<P: Processor>(job: &dyn Job<P>, keeper: &Keeper<P>) {
    let (lease, mut failures) = (&keeper.fence.lease, 0);
    loop {
        lease.held().await;
        let began = Instant::now();
        let Some(ended) = lease.run_while_held(AssertUnwindSafe(job.run(keeper)).catch_unwind()).await else {
            continue;
        };
        let (reason, least_pause) = match ended {
            Ok(Ok(()) | Err(Failure::Deferred { .. })) => return,
            Ok(Err(Failure::Transient { fault, retry_after })) => (fault.message, retry_after),
            Ok(Err(Failure::Permanent(fault) | Failure::Unknown(fault))) => (fault.message, None),
            Err(panic) => (describe(panic), None),
        };
        tracing::warn!(stream = %keeper.stream.id(), processor = P::NAME, reason, "a kept job failed");
        failures = if began.elapsed() > RESTARTS.longest { 1 } else { failures + 1 };
        let pause = RESTARTS.jittered(failures, keeper.store().host());
        tokio::time::sleep(pause.max(least_pause.unwrap_or_default())).await;
    }
}
