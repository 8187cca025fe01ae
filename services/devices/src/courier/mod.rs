//! The processor of webhooks. Each reads its project's commits from cursors of its own, so its backlog is
//! the journal itself: nothing is copied or queued, and a stream that is removed takes its events along.

mod bells;
mod message;
mod run;

use everturn_contracts::webhook::{self, Advanced, Stalled};
use everturn_notifications::Subscription;
use everturn_processor::{Failure, Keeper, Keeps, Plan, Processor, Streams, events, patiently};

use self::bells::Bells;
use crate::outside::Outside;

const FAILURES: &str = "everturn_webhook_failures_total";
const PARKED: &str = "everturn_webhooks_parked_total";

pub(crate) struct Courier {
    outside: Outside,
    bells: Bells,
}

impl Courier {
    pub fn new(outside: Outside) -> Self {
        metrics::describe_counter!(FAILURES, "Tries to deliver an event to a webhook that failed");
        metrics::describe_counter!(PARKED, "Times that a webhook was parked");
        for name in [FAILURES, PARKED] {
            metrics::counter!(name).increment(0);
        }
        Self { outside, bells: Bells::default() }
    }
}

events! {
    pub(crate) enum Emitted { Advanced(Advanced), Stalled(Stalled) }
}

/// Delivers until an event fails. It is named by [`Subscription::run`].
#[derive(PartialEq)]
pub(crate) struct Deliveries(u64);

impl Processor for Courier {
    const NAME: &'static str = "courier";
    const STREAMS: Streams = Streams::Kind(webhook::KIND);

    type State = Subscription;
    type Emits = Emitted;
    type Performs = ();

    fn reconcile(&self, state: &Subscription, plan: &mut Plan<Self>) {
        let may_try =
            state.stall.as_ref().is_none_or(|stall| stall.retry_at.is_some_and(|at| plan.is_due(at)));
        if state.webhook.is_some() && may_try {
            plan.keep(Deliveries(state.run));
        }
    }
}

impl Keeps<Deliveries> for Courier {
    async fn keep(&self, keeper: &Keeper<Self>, Deliveries(run): &Deliveries) -> Result<(), Failure> {
        // A job outlives many of its own records, so it reads where it is each time that it starts.
        let state = patiently(|| Subscription::read(keeper.stream())).await?.state;
        if state.run != *run {
            return Ok(());
        }
        let ear =
            patiently(|| self.bells.listen(keeper.journal(), keeper.stream().id().project(), &state)).await?;
        run::Run::new(&self.outside, keeper, &state, ear).until_stalled().await
    }
}
