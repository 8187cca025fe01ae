//! The router has one stream for each chat, and appends each update to the current conversation of the chat
//! or its topic.

mod commands;
mod files;
mod mentions;
mod message;

use std::collections::BTreeMap;

use everturn_channel::{Conversation, PendingDeliveries, ROUTING_TERMS};
use everturn_contracts::hook::{self, HookEvent, Received, Routed};
use everturn_sdk::{
    Attempt, Effects, Failure, Performs, Plan, Processor, Recorded, Reducer, Skip, Streams, Terms, event,
    events,
};
use everturn_telegram_contract::{KIND, Update};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Address,
    api::{Api, Telegram},
};

const NOT_UNDERSTOOD: &str = "not_understood";

pub(crate) struct Router(pub Telegram);

type Routing = Attempt<Router, Received>;

/// Somebody sent `/new`, so the thread's later messages go to a new conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Renewed {
    thread: String,
    /// The offset of the command's delivery distinguishes the new conversation from the thread's others.
    delivery: u64,
}
event!(Renewed = "telegram/renewed");

events! {
    pub enum RouterEvent { Hook(HookEvent), Renewed(Renewed) }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    arrivals: PendingDeliveries,
    /// This maps each thread to the delivery that last renewed it.
    renewals: BTreeMap<String, u64>,
}

impl Reducer for State {
    type Consumes = RouterEvent;

    fn reduce(&mut self, recorded: &Recorded<RouterEvent>) -> Result<(), Skip> {
        match &recorded.event {
            RouterEvent::Hook(event) => self.arrivals.apply(recorded.offset, event),
            RouterEvent::Renewed(Renewed { thread, delivery }) => {
                self.renewals.insert(thread.clone(), *delivery);
            }
        }
        Ok(())
    }
}

impl Processor for Router {
    const NAME: &'static str = "router";
    const STREAMS: Streams = Streams::Under(hook::KIND, KIND);
    const ALL_HISTORY: bool = true;

    type State = State;
    type Emits = Renewed;
    type Performs = (Received,);

    fn on_event(&self, chat: &State, recorded: &Recorded<RouterEvent>, effects: &mut Effects<Self>) {
        chat.arrivals.discard_routed(recorded.offset, effects);
    }

    fn reconcile(&self, chat: &State, plan: &mut Plan<Self>) {
        chat.arrivals.keep_order(plan);
    }
}

impl Performs<Received> for Router {
    fn terms(&self, _: &Received) -> Terms {
        ROUTING_TERMS
    }

    async fn perform(&self, attempt: &Routing) -> Result<Routed, Failure> {
        let stream = attempt.stream();
        let (name, _) = hook::parts(stream).ok_or_else(|| Failure::permanent("not_a_router", stream))?;
        let api = self.0.open(attempt.store(), stream.project(), name).await?;
        let Ok(update) = serde_json::from_slice::<Update>(&everturn_channel::read_delivery(attempt).await?)
        else {
            return Ok(Routed::ignored(NOT_UNDERSTOOD));
        };
        let click = update.callback_query.as_ref();
        let Some(message) = click.map_or(update.message(), |click| click.message.as_ref()) else {
            return Ok(Routed::ignored(NOT_UNDERSTOOD));
        };
        let route = Route { attempt, api: &api, address: Address::of(message) };
        match click {
            Some(click) => route.click(click).await,
            None => route.message(message, update.message.is_none()).await,
        }
    }
}

/// This holds what is needed to route one update.
struct Route<'a> {
    attempt: &'a Routing,
    api: &'a Api,
    address: Address,
}

impl<'a> Route<'a> {
    fn current(&self) -> Result<Conversation<'a, Router, Received>, Failure> {
        self.conversation(self.attempt.state.renewals.get(&self.address.thread()).copied())
    }

    fn conversation(&self, renewal: Option<u64>) -> Result<Conversation<'a, Router, Received>, Failure> {
        let suffix = renewal.map(|delivery| format!(".{delivery}")).unwrap_or_default();
        Conversation::of(self.attempt, &self.api.connected, &(self.address.thread() + &suffix))
    }
}
