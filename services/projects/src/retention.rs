//! Removes finished conversations once their project's period has passed.
//!
//! No event in a conversation wakes this processor. A sweep reads the list of conversations from the oldest on, and the
//! first one that is too young to remove tells it when the next sweep is due.

use std::time::Duration;

use everturn_contracts::conversation;
use everturn_projects_contract::retention::{self, Changed, Retention, Sweep, Swept};
use everturn_sdk::{
    Attempt, Definition, Effects, Failure, Outcome, Performs, Plan, Processor, Recorded, Reducer, Settled,
    Skip, StreamId, Streams, Terms, Timestamp, events, system::DefinitionDeleted,
};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use crate::{finished::remove_if_finished, removal::until_done};

const AFTER_FAILURE: Duration = Duration::from_secs(60);
/// Sweeps are at least a twentieth of the retention period apart, or this long if that is less, so that a busy project
/// does not run a sweep for each conversation.
const LONGEST_GAP: Duration = Duration::from_secs(60 * 60);

pub(crate) struct Sweeper;

events! {
    pub(crate) enum RetentionEvent {
        Revised(Retention),
        Deleted(DefinitionDeleted),
        Changed(Changed),
        Sweep(Sweep),
        Swept(Settled<Sweep>),
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Schedule {
    next_at: Option<Timestamp>,
    is_sweeping: bool,
}

impl Reducer for Schedule {
    type Consumes = RetentionEvent;

    fn reduce(&mut self, recorded: &Recorded<RetentionEvent>) -> Result<(), Skip> {
        match &recorded.event {
            RetentionEvent::Changed(_) => self.next_at = Some(recorded.time),
            RetentionEvent::Sweep(_) => *self = Self { next_at: None, is_sweeping: true },
            RetentionEvent::Swept(settled) => {
                let found = match &settled.outcome {
                    Outcome::Succeeded(swept) => swept.next_at,
                    _ => Some(recorded.time + AFTER_FAILURE),
                };
                // If the retention period changed during the sweep, the sweep that this made due takes precedence.
                *self = Self { next_at: self.next_at.or(found), is_sweeping: false };
            }
            RetentionEvent::Revised(_) | RetentionEvent::Deleted(_) => {}
        }
        Ok(())
    }
}

impl Processor for Sweeper {
    const NAME: &'static str = "retention";
    const STREAMS: Streams = Streams::Kind(Retention::KIND);
    const CLEANS_UP: bool = true;
    const ALL_HISTORY: bool = true;

    type State = Schedule;
    type Emits = RetentionEvent;
    type Performs = (Sweep,);

    /// Reports each change to the separate stream in which sweeps are recorded, which keeps the definition's own stream
    /// short.
    fn on_event(&self, _: &Schedule, recorded: &Recorded<RetentionEvent>, effects: &mut Effects<Self>) {
        if matches!(recorded.event, RetentionEvent::Revised(_) | RetentionEvent::Deleted(_))
            && let Ok(sweeps) =
                StreamId::new(effects.stream().project(), [Retention::KIND, retention::SWEEPS])
        {
            effects.post(&sweeps, Changed {});
        }
    }

    fn reconcile(&self, schedule: &Schedule, plan: &mut Plan<Self>) {
        if !schedule.is_sweeping && schedule.next_at.is_some_and(|time| plan.is_due(time)) {
            plan.start(Sweep {});
        }
    }
}

impl Performs<Sweep> for Sweeper {
    fn terms(&self, _: &Sweep) -> Terms {
        until_done()
    }

    async fn perform(&self, attempt: &Attempt<Self, Sweep>) -> Result<Swept, Failure> {
        sweep(attempt).await.map_err(Failure::wait_for_repair)
    }
}

async fn sweep(attempt: &Attempt<Sweeper, Sweep>) -> Result<Swept, Failure> {
    let period = async || {
        let latest = attempt.latest::<Retention>(retention::NAME).await?;
        Ok::<_, Failure>(latest.and_then(|latest| latest.definition.period()))
    };
    let Some(kept_for) = period().await? else { return Ok(Swept::default()) };
    let (store, now) = (attempt.store(), attempt.now());
    let is_old = move |active_at: Timestamp| active_at + kept_for <= now;

    let (mut removed, mut next_at) = (0, now + kept_for);
    let mut oldest =
        std::pin::pin!(store.list_oldest(attempt.stream().project(), conversation::KIND, is_old));
    while let Some(listed) = oldest.try_next().await? {
        if !is_old(listed.active_at) {
            next_at = next_at.min(listed.active_at + kept_for);
            continue;
        }
        if period().await? != Some(kept_for) {
            break;
        }
        let removing = async {
            let stream = store.open(&listed.stream).await?;
            let is_removed = remove_if_finished(&stream, is_old).await;
            stream.close().await;
            is_removed
        };
        match removing.await {
            Ok(is_removed) => removed += u64::from(is_removed),
            Err(full) if full.has_code(Failure::STORAGE_FULL) => return Err(full),
            // One unreadable conversation must not prevent the removal of all the others.
            Err(error) => {
                tracing::warn!(stream = %listed.stream, %error, "retention passed over a conversation")
            }
        }
    }
    Ok(Swept { removed, next_at: Some(next_at.max(now + LONGEST_GAP.min(kept_for / 20))) })
}
