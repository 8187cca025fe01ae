//! A processor that uses every lane, and a vendor that writes down what it is asked.

use std::{collections::BTreeMap, marker::PhantomData, sync::Arc, time::Duration};

use everturn_base::{
    Host, Payload, Timestamp,
    declared::submit,
    routing::{Audience, Destination, Route},
};
use everturn_journal::Epoch;
use everturn_processor::{
    Attempt, Effects, EventSet, Failure, Performs, Plan, Processor, Recorded, Recovery, Reducer, Settled,
    Skip, Started, StreamId, Streams, Terms, event, events, obligation,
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
    /// The client sends it as a [`NewAsk`].
    pub is_new: bool,
}
event!(Ask = "sim/ask", public);

/// The same as an [`Ask`], under a type that only the wider build consumes.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct NewAsk(pub Ask);
event!(NewAsk = "sim/new-ask", public);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Work(pub Ask);
obligation!(Work = "sim/work" => u64);

/// A reminder that came due, or a wish that was forwarded.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Done(pub u64);
event!(Done = "sim/done");

// A stream's commits then lie under three subjects, which writers must keep in one order.
submit!(Route::to_observers::<Ask>());
submit!(Route::of::<Work>(|_| Ok(Destination::To(Audience::Domain("sim".to_owned())))));
submit!(Route::of::<Started<Work>>(same_as_request));
submit!(Route::of::<Settled<Work>>(same_as_request));

fn same_as_request(stage: &Payload) -> serde_json::Result<Destination> {
    Ok(Destination::SameAs(stage.decode::<Started<Work>>()?.request))
}

events! { pub enum Narrow { Ask(Ask), Done(Done) }
}

events! {
    pub enum Wide { Narrow(Narrow), NewAsk(NewAsk) }
}

/// The events that one build of the processor consumes.
pub trait Build: EventSet + Clone {
    fn meaning(&self) -> Narrow;
}

impl Build for Narrow {
    fn meaning(&self) -> Narrow {
        self.clone()
    }
}

impl Build for Wide {
    fn meaning(&self) -> Narrow {
        match self {
            Self::Narrow(event) => event.clone(),
            Self::NewAsk(NewAsk(ask)) => Narrow::Ask(ask.clone()),
        }
    }
}

events! {
    pub enum Emitted { Work(Work), Done(Done) }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Reminders<B>(BTreeMap<u64, Timestamp>, PhantomData<B>);

impl<B> Default for Reminders<B> {
    fn default() -> Self {
        Self(BTreeMap::new(), PhantomData)
    }
}

impl<B: Build> Reducer for Reminders<B> {
    type Consumes = B;

    fn reduce(&mut self, recorded: &Recorded<B>) -> Result<(), Skip> {
        match recorded.event.meaning() {
            Narrow::Ask(Ask { id, wish: Wish::Remind, millis, .. }) => {
                self.0.insert(id, recorded.time + Duration::from_millis(millis))
            }
            Narrow::Done(Done(id)) => self.0.remove(&id),
            Narrow::Ask(_) => None,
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

pub struct Servant<B> {
    pub build: PhantomData<B>,
    pub calls: Arc<Mutex<Vec<Call>>>,
    pub host: Host,
}

pub fn outbox() -> StreamId {
    StreamId::parse("default", "app/outbox").unwrap()
}

impl<B: Build> Processor for Servant<B> {
    const NAME: &'static str = "servant";
    const STREAMS: Streams = Streams::Kind("app");
    const ALL_HISTORY: bool = true;

    type State = Reminders<B>;
    type Emits = Emitted;
    type Performs = (Work,);

    fn on_event(&self, _: &Reminders<B>, recorded: &Recorded<B>, effects: &mut Effects<Self>) {
        match &recorded.event.meaning() {
            Narrow::Ask(ask @ Ask { wish: Wish::Pay | Wish::Think, .. }) => effects.emit(Work(ask.clone())),
            Narrow::Ask(Ask { id, wish: Wish::Forward, .. }) => effects.post(&outbox(), Done(*id)),
            _ => {}
        }
    }

    fn reconcile(&self, reminders: &Reminders<B>, plan: &mut Plan<Self>) {
        for (id, at) in &reminders.0 {
            if plan.is_due(*at) {
                plan.emit(Done(*id));
            }
        }
    }
}

impl<B: Build> Performs<Work> for Servant<B> {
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
