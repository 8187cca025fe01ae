//! A processor that uses every lane, and a vendor that writes down what it is asked.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use everturn_base::{Host, Timestamp};
use everturn_journal::Epoch;
use everturn_processor::{
    Attempt, Effects, Failure, Performs, Plan, Processor, Recorded, Recovery, Reducer, Skip, StreamId,
    Streams, Terms, event, events, obligation,
};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Wish {
    /// An effect that must never run twice.
    Pay,
    /// An effect that streams, and may be repeated.
    Think,
    Remind,
    Forward,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ask {
    pub id: u64,
    pub wish: Wish,
    pub millis: u64,
}
event!(Ask = "sim/ask", public);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Work(pub Ask);
obligation!(Work = "sim/work" => u64);

/// A reminder that came due, or a wish that was forwarded.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Done(pub u64);
event!(Done = "sim/done");

events! {
    pub enum Consumed { Ask(Ask), Done(Done) }
}

events! {
    pub enum Emitted { Work(Work), Done(Done) }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reminders(BTreeMap<u64, Timestamp>);

impl Reducer for Reminders {
    type Consumes = Consumed;

    fn reduce(&mut self, recorded: &Recorded<Consumed>) -> Result<(), Skip> {
        match recorded.event {
            Consumed::Ask(Ask { id, wish: Wish::Remind, millis }) => {
                self.0.insert(id, recorded.time + Duration::from_millis(millis))
            }
            Consumed::Done(Done(id)) => self.0.remove(&id),
            Consumed::Ask(_) => None,
        };
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    pub ask: u64,
    pub stream: StreamId,
    pub epoch: Epoch,
    pub at: Instant,
}

pub struct Servant {
    pub calls: Arc<Mutex<Vec<Call>>>,
    pub host: Host,
}

pub fn outbox() -> StreamId {
    StreamId::parse("default", "app/outbox").unwrap()
}

impl Processor for Servant {
    const NAME: &'static str = "servant";
    const STREAMS: Streams = Streams::Kind("app");
    const ALL_HISTORY: bool = true;

    type State = Reminders;
    type Emits = Emitted;
    type Performs = (Work,);

    fn on_event(&self, _: &Reminders, recorded: &Recorded<Consumed>, effects: &mut Effects<Self>) {
        match &recorded.event {
            Consumed::Ask(ask @ Ask { wish: Wish::Pay | Wish::Think, .. }) => effects.emit(Work(ask.clone())),
            Consumed::Ask(Ask { id, wish: Wish::Forward, .. }) => effects.post(&outbox(), Done(*id)),
            _ => {}
        }
    }

    fn reconcile(&self, reminders: &Reminders, plan: &mut Plan<Self>) {
        for (id, at) in &reminders.0 {
            if plan.is_due(*at) {
                plan.emit(Done(*id));
            }
        }
    }
}

impl Performs<Work> for Servant {
    fn terms(&self, Work(ask): &Work) -> Terms {
        Terms {
            recovery: if ask.wish == Wish::Pay { Recovery::Uncertain } else { Recovery::Repeat },
            ..Terms::default()
        }
    }

    async fn perform(&self, attempt: &Attempt<Self, Work>) -> Result<u64, Failure> {
        let ask = &attempt.request.0;
        if attempt.number == 1 && ask.millis % 7 == 3 {
            return Err(Failure::transient("busy", "the vendor did nothing"));
        }
        let call = Call {
            ask: ask.id,
            stream: attempt.stream().clone(),
            epoch: attempt.epoch(),
            at: Instant::now(),
        };
        self.calls.lock().push(call);
        for _ in 0..2 {
            attempt.output.push(&format!("{} ", attempt.epoch().revision))?;
            self.host.sleep_until(self.host.now() + Duration::from_millis(ask.millis / 2)).await;
        }
        Ok(ask.id)
    }
}
