//! What a router writes to a thread's conversation.

use everturn_base::{Author, Invalid, Payload, limits};
use everturn_contracts::{
    DEFAULT,
    approval::{Decider, Verdict},
    connection,
    conversation::{Created, Message, Policy, Principal},
    hook::{Opening, Routed},
};
use everturn_hooks::Connected;
use everturn_journal::{Append, NewEvent, Outcome, Result as Stored, Stream};
use everturn_processor::{Attempt, Event, Failure, Processor, Reducer, Timestamp, patiently};
use everturn_telemetry::current_trace;
use serde::Serialize;

use crate::{Attachment, Bound, Heard, Thread, approvals, files};

/// Long enough to join what a client sends as several messages at once.
const DEBOUNCE_MS: u32 = 300;
const ERASED: &str = "conversation_erased";

/// One message of a person or a bot.
pub struct Said {
    /// The vendor's id for the message.
    pub reference: String,
    /// The vendor's id for its sender. The principal is `KIND:SENDER`.
    pub sender: String,
    pub is_from_bot: bool,
    pub text: String,
    pub attachments: Vec<Attachment>,
    pub policy: Policy,
}

/// One attempt's access to a thread's conversation, which may not exist yet.
///
/// Each write is keyed by the attempt's request, so it is stored once. If the conversation was erased
/// after that request arrived, nothing is written.
pub struct Conversation<'a, P: Processor, O> {
    attempt: &'a Attempt<P, O>,
    connected: &'a Connected,
    stream: Stream,
    companions: Vec<NewEvent>,
}

impl<'a, P: Processor, O> Conversation<'a, P, O> {
    /// Its id is `CONNECTION:THREAD`, so `thread` must be unique in the whole connection, and 127 bytes at most.
    pub fn of(attempt: &'a Attempt<P, O>, connected: &'a Connected, thread: &str) -> Result<Self, Failure> {
        let id =
            connection::conversation(&connected.project, &connected.connection.kind, &connected.name, thread);
        let id = id.map_err(|invalid| Failure::permanent("thread_unusable", invalid))?;
        Ok(Self { attempt, connected, stream: attempt.journal().stream(&id), companions: Vec::new() })
    }

    /// Has an event follow the next message in its commit, if that message starts a turn.
    pub fn accompany(&mut self, name: &str, event: &impl Event) -> Result<(), Failure> {
        let event = self.keyed(name, event).map_err(|error| Failure::permanent("event_unusable", error))?;
        self.companions.push(event);
        Ok(())
    }

    /// A fold of it as it is now, such as [`Thread`]. `name` is that of its checkpoint.
    pub async fn view<R: Reducer>(&self, name: &str) -> Result<std::sync::Arc<R>, Failure> {
        patiently(|| self.stream.refresh()).await?;
        Ok(patiently(|| self.stream.view::<R>(name)).await?.state)
    }

    pub async fn thread(&self) -> Result<std::sync::Arc<Thread>, Failure> {
        self.view("channel-thread").await
    }

    /// Appends a message, after the conversation's birth if it is the first. `address` is kept from then,
    /// for [`Thread::address`]. A bot that goes on with no person in between is heard, and not answered.
    pub async fn transcribe(&self, address: &impl Serialize, said: Said) -> Result<Routed, Failure> {
        let Said { reference, sender, is_from_bot, mut text, attachments, mut policy } = said;
        let Some(incarnation) = self.incarnation().await? else { return Ok(Routed::ignored(ERASED)) };
        if is_from_bot && self.thread().await?.bots_in_a_row >= limits::BOT_MESSAGES {
            policy = Policy::Context;
        }
        let files = files::keep(&self.stream, attachments, &mut text).await?;
        let user = format!("{}:{sender}", self.connected.connection.kind);
        let principal = Some(Principal { tenant: None, user });
        let message =
            Message { files, policy, principal, debounce_ms: Some(DEBOUNCE_MS), ..Message::new(text) };
        let heard = Heard { reference, is_from_bot, is_context: policy == Policy::Context };
        self.append_message(incarnation, address, heard, message).await
    }

    /// Begins the conversation of a thread whose head, `reference`, this attempt has posted.
    pub async fn open(
        &self,
        address: &impl Serialize,
        reference: String,
        opening: Opening,
    ) -> Result<Routed, Failure> {
        let Some(incarnation) = self.incarnation().await? else { return Ok(Routed::ignored(ERASED)) };
        let heard = Heard { reference, is_from_bot: true, is_context: false };
        let message = Message { agent: opening.agent, ..Message::new(opening.text) };
        self.append_message(incarnation, address, heard, message).await
    }

    /// Appends any other event, such as a cancellation or a [`Notice`](crate::Notice), after the
    /// conversation's birth if need be. `name` tells it from the request's other events.
    pub async fn append(
        &self,
        address: &impl Serialize,
        name: &str,
        event: &impl Event,
    ) -> Result<Routed, Failure> {
        let Some(incarnation) = self.incarnation().await? else { return Ok(Routed::ignored(ERASED)) };
        self.write(incarnation, address, || Ok(vec![self.keyed(name, event)?])).await
    }

    /// Records a verdict on an approval that this conversation waits for. The first one wins, from
    /// wherever it comes. The caller has checked that `sender` may approve.
    pub async fn decide(&self, approval: &str, verdict: Verdict, sender: &str) -> Result<Routed, Failure> {
        let Connected { name, connection, .. } = self.connected;
        let by = Decider {
            token: format!("connection:{name}"),
            user: Some(format!("{}:{sender}", connection.kind)),
        };
        self.attempt.may_act().await;
        let counts =
            patiently(|| approvals::decide(&self.stream, approval, verdict, &by, self.author())).await?;
        Ok(if counts { self.delivered() } else { Routed::ignored("approval_closed") })
    }

    /// When the attempt's request was stored.
    pub async fn arrived_at(&self) -> Result<Timestamp, Failure> {
        let router = self.attempt.journal().stream(self.attempt.stream());
        let request = patiently(|| router.event_at(self.attempt.id)).await?;
        Ok(request.map(|request| request.time).unwrap_or_default())
    }

    /// `None` if it was erased after the request arrived.
    async fn incarnation(&self) -> Result<Option<u64>, Failure> {
        let incarnation = patiently(|| self.stream.refresh()).await?.incarnation;
        let Some(tombstone) = patiently(|| self.stream.event_at(incarnation)).await? else {
            return Ok(Some(incarnation));
        };
        Ok((tombstone.time <= self.arrived_at().await?).then_some(incarnation))
    }

    async fn append_message(
        &self,
        incarnation: u64,
        address: &impl Serialize,
        heard: Heard,
        mut message: Message,
    ) -> Result<Routed, Failure> {
        let agent = self.connected.connection.agent.as_deref().unwrap_or(DEFAULT);
        message.agent.get_or_insert_with(|| agent.to_owned());
        if message.check().is_err() {
            return Ok(Routed::ignored("message_unusable"));
        }
        let companions = if heard.is_context { &[][..] } else { &self.companions };
        let events =
            || Ok([&[self.keyed("heard", &heard)?, self.keyed("message", &message)?], companions].concat());
        self.write(incarnation, address, events).await
    }

    async fn write(
        &self,
        incarnation: u64,
        address: &impl Serialize,
        events: impl Fn() -> Stored<Vec<NewEvent>>,
    ) -> Result<Routed, Failure> {
        let address = Payload::new(address).map_err(|error| Invalid::new("address", error.to_string()));
        let router = self.attempt.journal().stream(self.attempt.stream());
        let appending = async || {
            // What waited at a restore may have been answered in the time that was lost.
            let cause_era = router.event_at(self.attempt.id).await?.map(|request| request.lineage.cause_era);
            let bound = Bound { connection: self.connected.name.clone(), address: address.clone()? };
            let birth =
                [NewEvent::birth(self.author(), &Created {})?, NewEvent::birth(self.author(), &bound)?];
            let events = birth.into_iter().chain(events()?);
            let mut append = Append {
                incarnation: Some(incarnation),
                trace: current_trace(),
                cause_era,
                ..Append::of(events)
            };
            let outcome = self.stream.append(append.clone()).await?;
            if !matches!(outcome, Outcome::Conflict { index: 1, .. }) {
                return Ok(outcome);
            }
            // It was born with another address, which stays.
            append.events.remove(1);
            self.stream.append(append).await
        };
        self.attempt.may_act().await;
        Ok(match patiently(appending).await? {
            Outcome::Removed => Routed::ignored(ERASED),
            // A conflict is this request's earlier attempt, which may have fared otherwise with a file.
            _ => self.delivered(),
        })
    }

    fn keyed(&self, name: &str, event: &impl Event) -> Stored<NewEvent> {
        let key = format!("{}/{name}", self.attempt.idempotency_key());
        Ok(NewEvent::new(self.author(), event)?.with_key(key))
    }

    fn author(&self) -> Author {
        Author::Service(self.connected.connection.kind.clone())
    }

    fn delivered(&self) -> Routed {
        Routed::Delivered { conversation: self.stream.id().name().to_owned() }
    }
}
