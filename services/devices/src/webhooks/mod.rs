//! This processor delivers events to webhooks. Each webhook reads its project's commits from its own cursors,
//! so the journal is its backlog. Nothing is copied or queued, and the events of a removed stream are never
//! sent.

mod message;
mod run;
mod watch;

use everturn_devices_contract::{
    Subscription,
    webhook::{self, Advanced, Stalled},
};
use everturn_sdk::{Failure, Keeper, Keeps, Plan, Processor, Streams, events, retry_while_unavailable};

use self::watch::CommitWatcher;
use crate::outbound::Outbound;

const FAILURES: &str = "everturn_webhook_failures_total";
const PARKED: &str = "everturn_webhooks_parked_total";

pub(crate) struct WebhookSender {
    outbound: Outbound,
    watcher: CommitWatcher,
}

impl WebhookSender {
    pub fn new(outbound: Outbound) -> Self {
        metrics::describe_counter!(FAILURES, "Tries to deliver an event to a webhook that failed");
        metrics::describe_counter!(PARKED, "Times that a webhook was parked");
        for name in [FAILURES, PARKED] {
            metrics::counter!(name).increment(0);
        }
        Self { outbound, watcher: CommitWatcher::default() }
    }
}

events! {
    pub(crate) enum Emitted { Advanced(Advanced), Stalled(Stalled) }
}

/// This job delivers events until one fails. [`Subscription::run`] identifies it.
#[derive(PartialEq)]
pub(crate) struct Deliveries(u64);

impl Processor for WebhookSender {
    /// This name is stored in the journal, so it must not follow the name of the type.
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

impl Keeps<Deliveries> for WebhookSender {
    async fn keep(&self, keeper: &Keeper<Self>, Deliveries(run): &Deliveries) -> Result<(), Failure> {
        // A job outlives many of its own records, so it reads its position each time that it starts.
        let state = retry_while_unavailable(|| Subscription::read(keeper.stream().raw())).await?.state;
        if state.run != *run {
            return Ok(());
        }
        let watch = self.watcher.listen(keeper.store(), keeper.stream().id().project(), &state).await?;
        run::Run::new(&self.outbound, keeper, &state, watch).until_stalled().await
    }
}
