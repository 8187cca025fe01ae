//! The router has one stream for each Slack channel, and appends each delivery to its thread's conversation.

mod ambient;
mod earlier;
mod files;
mod message;
mod open;
mod press;
mod wording;

use everturn_channel::{PendingDeliveries, ROUTING_TERMS};
use everturn_contracts::{
    hook::{self, HookEvent, OpenThread, Received, Routed},
    judgement::Judgement,
};
use everturn_sdk::{
    Attempt, Effects, Failure, Performs, Plan, Processor, Recorded, Reducer, Settled, Skip, Streams, Terms,
    events,
};
use everturn_slack_contract::{Event, KIND, Payload};
use serde::{Deserialize, Serialize};

use self::{
    ambient::{Ambient, BudgetSpent},
    message::Incoming,
};
use crate::api::{Api, Identity, Slack};

/// A message waits through this many attempts for a part that Slack cannot give yet, and then goes with a note.
const ATTEMPTS_FOR_PARTS: u32 = 3;

pub(crate) struct Router(pub Slack);

type Routing = Attempt<Router, Received>;

events! {
    pub enum RouterEvent { Hook(HookEvent), Asked(Judgement), BudgetSpent(BudgetSpent) }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    arrivals: PendingDeliveries,
    gate: Ambient,
}

impl Reducer for State {
    type Consumes = RouterEvent;

    fn reduce(&mut self, Recorded { offset, time, event, .. }: &Recorded<RouterEvent>) -> Result<(), Skip> {
        match event {
            RouterEvent::Hook(event) => {
                self.arrivals.apply(*offset, event);
                if let HookEvent::Routed(Settled { request, .. }) = event {
                    self.gate.asked.remove(request);
                }
            }
            RouterEvent::Asked(asked) => {
                self.gate.asked.insert(asked.about, (*offset, asked.question.clone()));
            }
            RouterEvent::BudgetSpent(spent) => self.gate.spent = Some((*offset, *time, spent.clone())),
        }
        Ok(())
    }
}

impl Processor for Router {
    const NAME: &'static str = "router";
    const STREAMS: Streams = Streams::Under(hook::KIND, KIND);
    const ALL_HISTORY: bool = true;

    type State = State;
    type Emits = Judgement;
    type Performs = (Received, OpenThread);

    fn on_event(&self, channel: &State, recorded: &Recorded<RouterEvent>, effects: &mut Effects<Self>) {
        channel.arrivals.discard_routed(recorded.offset, effects);
    }

    fn reconcile(&self, channel: &State, plan: &mut Plan<Self>) {
        channel.arrivals.keep_order(plan);
    }
}

impl Performs<Received> for Router {
    fn terms(&self, _: &Received) -> Terms {
        ROUTING_TERMS
    }

    async fn perform(&self, attempt: &Routing) -> Result<Routed, Failure> {
        let (api, _) = self.open(attempt).await?;
        match serde_json::from_slice(&everturn_channel::read_delivery(attempt).await?) {
            Ok(Payload::EventCallback { team_id, is_ext_shared_channel, authorizations, event, .. }) => {
                let (message, is_mention) = match *event {
                    Event::AppMention(message) => (message, true),
                    Event::Message(message) => (message, false),
                    Event::Other => return Ok(Routed::ignored("not_understood")),
                };
                let Some(message) = message.into_spoken() else {
                    return Ok(Routed::ignored("not_understood"));
                };
                // Where outsiders can write, only the message itself can say which workspace its sender
                // belongs to.
                let team = team_id.filter(|_| !is_ext_shared_channel);
                // In a shared channel, the installation that is named may be the other organisation's.
                let named = authorizations.into_iter().find(|it| it.is_bot && !is_ext_shared_channel);
                let bot = match named {
                    Some(it) => Identity { user_id: it.user_id, bot_id: None, team_id: it.team_id },
                    None => api.identity(attempt).await?,
                };
                Incoming { message, is_mention, team, is_shared: is_ext_shared_channel }
                    .route(attempt, &api, bot)
                    .await
            }
            Ok(Payload::BlockActions(click)) => press::route(attempt, &api, *click).await,
            _ => Ok(Routed::ignored("not_understood")),
        }
    }
}

impl Router {
    /// Opens the router's connection, and also returns the router's Slack channel.
    async fn open<'a, O>(&self, attempt: &'a Attempt<Self, O>) -> Result<(Api, &'a str), Failure> {
        let stream = attempt.stream();
        let (name, channel) =
            hook::parts(stream).ok_or_else(|| Failure::permanent("not_a_router", stream))?;
        Ok((self.0.open(attempt.store(), stream.project(), name).await?, channel))
    }
}

fn is_worth_waiting_for(attempt: &Routing, failure: &Failure) -> bool {
    !matches!(failure, Failure::Permanent(_)) && attempt.number < ATTEMPTS_FOR_PARTS
}
