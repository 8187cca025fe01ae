//! The router has one stream for each chat, and appends each update to the current conversation of the chat
//! or its topic.

mod albums;
mod commands;
mod content;
mod files;
mod mentions;
mod message;
mod migration;

use std::collections::BTreeMap;

use everturn_channel::{Conversation, PendingDeliveries, ROUTING_TERMS};
use everturn_contracts::hook::{self, HookEvent, Received, Routed};
use everturn_sdk::{
    Attempt, Effects, Failure, Performs, Plan, Processor, Recorded, Reducer, Settled, Skip, Streams, Terms,
    event, events,
};
use everturn_telegram_contract::{KIND, Message, Update};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::{albums::AlbumGathered, migration::Migrated};
use crate::{
    Address,
    api::{Api, Telegram},
};

const NOT_ALLOWED: &str = "sender_not_allowed";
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
    pub enum RouterEvent { Hook(HookEvent), Recorded(Emitted) }
}

events! {
    pub enum Emitted { Renewed(Renewed), AlbumGathered(AlbumGathered), Migrated(Migrated) }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    arrivals: PendingDeliveries,
    /// This maps each thread to the delivery that last renewed it.
    renewals: BTreeMap<String, u64>,
    /// This maps each open delivery of a gathered album to the first of them.
    albums: BTreeMap<u64, u64>,
    /// The chat goes on with this conversation, of the group that it once was.
    inherited: Option<String>,
}

impl State {
    /// Returns the name of an address's current conversation, within its connection.
    fn thread_of(&self, address: Address) -> String {
        let inherited = self.inherited.as_ref().filter(|_| address.message_thread_id.is_none());
        match self.renewals.get(&address.thread()) {
            Some(delivery) => renewed_thread(address, *delivery),
            None => inherited.cloned().unwrap_or_else(|| address.thread()),
        }
    }
}

fn renewed_thread(address: Address, delivery: u64) -> String {
    format!("{}.{delivery}", address.thread())
}

impl Reducer for State {
    const VERSION: u32 = 2;

    type Consumes = RouterEvent;

    fn reduce(&mut self, recorded: &Recorded<RouterEvent>) -> Result<(), Skip> {
        match &recorded.event {
            RouterEvent::Hook(event) => {
                self.arrivals.apply(recorded.offset, event);
                if let HookEvent::Routed(Settled { request, .. }) = event {
                    self.albums.remove(request);
                }
            }
            RouterEvent::Recorded(Emitted::Renewed(Renewed { thread, delivery })) => {
                self.renewals.insert(thread.clone(), *delivery);
            }
            RouterEvent::Recorded(Emitted::AlbumGathered(AlbumGathered { first, others })) => {
                self.albums.extend(others.iter().chain([first]).map(|other| (*other, *first)));
            }
            RouterEvent::Recorded(Emitted::Migrated(Migrated { thread })) => {
                self.inherited = Some(thread.clone())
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
    type Emits = Emitted;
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
        if attempt.state.albums.get(&attempt.id).is_some_and(|first| *first != attempt.id) {
            return Ok(Routed::ignored("part_of_album"));
        }
        let stream = attempt.stream();
        let (name, _) = hook::parts(stream).ok_or_else(|| Failure::permanent("not_a_router", stream))?;
        let api = self.0.open(attempt.store(), stream.project(), name).await?;
        let content = everturn_channel::read_delivery(attempt).await?;
        let Ok(update) = serde_json::from_slice::<Update>(&content) else {
            return Ok(Routed::ignored(NOT_UNDERSTOOD));
        };
        let route = |address| Route { attempt, api: &api, address };
        if let Some(click) = &update.callback_query {
            let Some(message) = &click.message else { return Ok(Routed::ignored(NOT_UNDERSTOOD)) };
            return route(Address::of(message)).click(click).await;
        }
        let Some(said) = Said::in_update(&content) else { return Ok(Routed::ignored(NOT_UNDERSTOOD)) };
        match said.message.migration() {
            Some((from, to)) => route(Address::of_chat(to)).migrate(from).await,
            None => route(Address::of(&said.message)).message(said).await,
        }
    }
}

/// A message that is new, or was edited.
struct Said {
    message: Message,
    /// The whole message, in which [`content`] finds what people see of it.
    json: Value,
    is_edit: bool,
}

impl Said {
    fn in_update(content: &[u8]) -> Option<Self> {
        let mut update: Value = serde_json::from_slice(content).ok()?;
        let is_edit = update["message"].is_null();
        let json = update.get_mut(if is_edit { "edited_message" } else { "message" })?.take();
        Some(Self { message: Message::deserialize(&json).ok()?, json, is_edit })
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
        self.conversation(&self.attempt.state.thread_of(self.address))
    }

    fn conversation(&self, thread: &str) -> Result<Conversation<'a, Router, Received>, Failure> {
        Conversation::of(self.attempt, &self.api.connected, thread)
    }
}
