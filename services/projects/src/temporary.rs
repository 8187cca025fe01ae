//! Removes the conversations that a client asked not to store, if the gateway that answered has not.

use std::time::Duration;

use everturn_contracts::conversation;

use everturn_projects_contract::retention::Temporary;
use everturn_sdk::{
    Event, Failure, Keeper, Keeps, Nothing, Plan, Processor, Recorded, Reducer, Skip, StreamHandle, Streams,
};
use serde::{Deserialize, Serialize};

use crate::finished::remove_if_finished;

/// How often to look again at an unfinished conversation. A schedule that delays its removal can end without appending
/// any event to it.
const RECHECK: Duration = Duration::from_secs(10 * 60);

/// Removes temporary conversations. It consumes no event of a turn, so that other conversations do not wake it.
pub(crate) struct Discarder;

/// How long the conversation stays after its last event, if it is temporary.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Grace(Option<Duration>);

impl Reducer for Grace {
    type Consumes = Temporary;

    fn reduce(&mut self, recorded: &Recorded<Temporary>) -> Result<(), Skip> {
        self.0 = Some(Duration::from_secs(recorded.event.grace_seconds.into()));
        Ok(())
    }
}

impl Processor for Discarder {
    const NAME: &'static str = "temporary";
    const STREAMS: Streams = Streams::Kind(conversation::KIND);
    const BIRTH: Option<&'static str> = Some(Temporary::TYPE);

    type State = Grace;
    type Emits = Nothing;
    type Performs = ();

    fn reconcile(&self, grace: &Grace, plan: &mut Plan<Self>) {
        plan.keep(grace.clone());
    }
}

impl Keeps<Grace> for Discarder {
    async fn keep(&self, keeper: &Keeper<Self>, _: &Grace) -> Result<(), Failure> {
        remove_once_finished(keeper.stream()).await
    }
}

async fn remove_once_finished(stream: &StreamHandle) -> Result<(), Failure> {
    let host = stream.store().host();
    loop {
        stream.refresh().await?;
        let view = stream.view::<Grace>("temporary").await?;
        let Some((last, grace)) = stream.event_at(view.offset).await?.zip(view.state.0) else {
            return Ok(());
        };
        if host.now() < last.time + grace {
            host.sleep_until(last.time + grace).await;
        } else if remove_if_finished(stream, |active_at| active_at == last.time).await? {
            return Ok(());
        } else if let Ok(news) = tokio::time::timeout(RECHECK, stream.read_next(view.offset)).await {
            news?;
        }
    }
}
