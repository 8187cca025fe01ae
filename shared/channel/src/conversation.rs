//! A router writes to a thread's conversation through this module.

use everturn_contracts::limits;
use everturn_contracts::{
    DEFAULT,
    approval::{Decider, Verdict},
    audit::{Actor, ActorKind},
    connection,
    conversation::{Created, Direct, Message, Policy, Principal},
    hook::{Opening, Routed},
    question::Question,
};
use everturn_descriptor::hooks::Connected;
use everturn_sdk::{
    Appended, Attempt, Batch, Event, Failure, Payload, Processor, Reducer, StreamHandle, StreamId,
    admission::{QUEUE_FULL, Sent, admit_message},
};
use serde::Serialize;

use crate::{Attachment, MessageOrigin, Notice, Thread, ThreadBound, approvals, files, questions};

/// This is long enough to join the pieces that a client sends as several messages at once.
const DEBOUNCE_MS: u32 = 300;
const ERASED: &str = "conversation_erased";
const MESSAGE: &str = "message";
const QUEUE_NOTICE: &str = "Too many messages are waiting here, so I am not taking new ones. Please send yours again once I have answered.";
const SIZE_NOTICE: &str = "This conversation has no room for that message. Please begin a new conversation.";

/// A message that a person or a bot has sent.
pub struct IncomingMessage {
    /// This is the vendor's id for the message.
    pub reference: String,
    /// This is the vendor's id for the sender. The principal becomes `KIND:SENDER`.
    pub sender: String,
    pub is_from_bot: bool,
    pub text: String,
    pub attachments: Vec<Attachment>,
    /// `Queue` becomes `Steer` if the connection has the setting `steer`.
    pub policy: Policy,
}

/// One attempt's access to a thread's conversation, which may not exist yet.
///
/// Each write has an idempotency key made from the attempt's request, so it is stored once. If the
/// conversation was erased after that request arrived, nothing is written.
pub struct Conversation<'a, P: Processor, O> {
    attempt: &'a Attempt<P, O>,
    connected: &'a Connected,
    id: StreamId,
    companions: Batch,
    is_direct: bool,
}

impl<'a, P: Processor, O> Conversation<'a, P, O> {
    /// Names the conversation `CONNECTION:THREAD`. `thread` must be unique in the whole connection, and at
    /// most 127 bytes long.
    pub fn of(attempt: &'a Attempt<P, O>, connected: &'a Connected, thread: &str) -> Result<Self, Failure> {
        let id =
            connection::conversation(&connected.project, &connected.connection.kind, &connected.name, thread);
        let id = id.map_err(|invalid| Failure::permanent("thread_unusable", invalid))?;
        Ok(Self { attempt, connected, id, companions: Batch::new(), is_direct: false })
    }

    /// Says whether only the sender and the bot can read the thread. An agent may then use its memory of the sender.
    #[must_use]
    pub fn direct(self, is_direct: bool) -> Self {
        Self { is_direct, ..self }
    }

    pub fn id(&self) -> &StreamId {
        &self.id
    }

    /// Adds an event that follows the next message in the same commit, if that message starts a turn.
    pub fn add_companion_event(&mut self, name: &str, event: &impl Event) {
        self.companions = std::mem::take(&mut self.companions).event(name, event);
    }

    /// Returns the conversation's current state under a reducer such as [`Thread`]. `name` is the name of
    /// that reducer's checkpoint.
    pub async fn view<R: Reducer>(&self, name: &str) -> Result<std::sync::Arc<R>, Failure> {
        Ok(self.attempt.store().open(&self.id).await?.view::<R>(name).await?.state)
    }

    pub async fn thread(&self) -> Result<std::sync::Arc<Thread>, Failure> {
        self.view("channel-thread").await
    }

    /// Appends a message, and creates the conversation first if needed. The first `address` is kept for
    /// [`Thread::address`]. If bots keep writing with no person in between, their messages are stored but
    /// start no turn. Over the project's rate the attempt fails, to be repeated later, and a conversation that is
    /// full ignores the message.
    pub async fn append_message(
        &self,
        address: &impl Serialize,
        incoming: IncomingMessage,
    ) -> Result<Routed, Failure> {
        self.append_incoming(address, incoming, None).await
    }

    /// Returns the open question that this sender's next message would answer. Such a message is meant for the agent,
    /// and its text should be passed on with nothing added, so that it can fit the question's schema.
    pub async fn question_for(&self, sender: &str) -> Result<Option<Question>, Failure> {
        questions::open_for(&self.attempt.store().open(&self.id).await?, &self.principal(sender)).await
    }

    /// Answers the question with this id, with the choice at `index` of [`Choices::choices`](crate::Choices). It is
    /// ignored with the reason [`QUESTION_CLOSED`](crate::QUESTION_CLOSED) or
    /// [`ANOTHER_PERSON`](crate::ANOTHER_PERSON) unless the question waits for `sender`. `reference` is the vendor's
    /// id for the message with the buttons.
    pub async fn choose(
        &self,
        address: &impl Serialize,
        question: &str,
        index: usize,
        sender: &str,
        reference: String,
    ) -> Result<Routed, Failure> {
        let stream = self.attempt.store().open(&self.id).await?;
        let text = match questions::choice(&stream, question, index, &self.principal(sender)).await? {
            Ok(text) => text,
            Err(reason) => return Ok(Routed::ignored(reason)),
        };
        let incoming = IncomingMessage {
            reference,
            sender: sender.to_owned(),
            is_from_bot: false,
            text,
            attachments: Vec::new(),
            policy: Policy::Queue,
        };
        self.append_incoming(address, incoming, Some(question.to_owned())).await
    }

    fn principal(&self, sender: &str) -> Principal {
        Principal { tenant: None, user: format!("{}:{sender}", self.connected.connection.kind) }
    }

    async fn append_incoming(
        &self,
        address: &impl Serialize,
        incoming: IncomingMessage,
        answers: Option<String>,
    ) -> Result<Routed, Failure> {
        let IncomingMessage { reference, sender, is_from_bot, text, attachments, mut policy } = incoming;
        let Some(stream) = self.open_unless_erased().await? else { return Ok(Routed::ignored(ERASED)) };
        if is_from_bot && self.thread().await?.bots_in_a_row >= limits::BOT_MESSAGES {
            policy = Policy::Context;
        } else if policy == Policy::Queue && self.connected.connection.steer {
            policy = Policy::Steer;
        }
        let (principal, debounce_ms) = (Some(self.principal(&sender)), Some(DEBOUNCE_MS));
        let mut message = Message { policy, principal, debounce_ms, answers, ..Message::new(text) };
        let file_bytes =
            attachments.iter().map(|file| file.content.as_ref().map_or(0, |bytes| bytes.len())).sum();
        let key = format!("{}/{MESSAGE}", self.attempt.idempotency_key());
        let _admission = match admit_message(&stream, &key, Sent::planned(&message, file_bytes)).await {
            // Waiting for room would hold up the thread's later deliveries, such as the verdict that makes room.
            Err(Failure::Permanent(full)) => {
                if policy != Policy::Context {
                    self.say_that_it_is_full(&stream, address, &full.code).await?;
                }
                return Ok(Routed::ignored(&full.code));
            }
            admitted => admitted?,
        };
        message.files = files::store(&stream, attachments, &mut message.text).await?;
        let origin = MessageOrigin { reference, is_from_bot, is_context: policy == Policy::Context };
        self.write_message(&stream, address, origin, message).await
    }

    /// Starts the conversation of a thread whose first message, `reference`, this attempt has posted.
    pub async fn open(
        &self,
        address: &impl Serialize,
        reference: String,
        opening: Opening,
    ) -> Result<Routed, Failure> {
        let Some(stream) = self.open_unless_erased().await? else { return Ok(Routed::ignored(ERASED)) };
        let origin = MessageOrigin { reference, is_from_bot: true, is_context: false };
        let message = Message { agent: opening.agent, ..Message::new(opening.text) };
        self.write_message(&stream, address, origin, message).await
    }

    /// Appends any other event, such as a cancellation or a [`Notice`](crate::Notice), and creates the
    /// conversation first if needed. `name` distinguishes the event from the request's others.
    pub async fn append(
        &self,
        address: &impl Serialize,
        name: &str,
        event: &impl Event,
    ) -> Result<Routed, Failure> {
        let Some(stream) = self.open_unless_erased().await? else { return Ok(Routed::ignored(ERASED)) };
        self.write(&stream, address, Batch::new().event(name, event)).await
    }

    /// Sends the conversation's later replies to another address, because the vendor has moved its thread.
    pub async fn move_to(&self, address: &impl Serialize) -> Result<Routed, Failure> {
        self.append(address, "moved", &self.bound_to(address)?).await
    }

    fn bound_to(&self, address: &impl Serialize) -> Result<ThreadBound, Failure> {
        let address = Payload::new(address).map_err(|error| Failure::permanent("thread_unusable", error))?;
        Ok(ThreadBound { connection: self.connected.name.clone(), address })
    }

    /// Records a verdict on an approval that this conversation waits for. The first verdict wins, wherever it
    /// comes from. The caller must check that `sender` may approve.
    pub async fn decide(&self, approval: &str, verdict: Verdict, sender: &str) -> Result<Routed, Failure> {
        let Connected { name, connection, .. } = self.connected;
        let by = Decider {
            token: format!("connection:{name}"),
            user: Some(format!("{}:{sender}", connection.kind)),
        };
        let stream = self.attempt.store().open(&self.id).await?;
        let counts =
            approvals::decide(&stream, approval, verdict, &by, Actor::new(ActorKind::Channel, sender, name))
                .await?;
        Ok(if counts { self.delivered() } else { Routed::ignored("approval_closed") })
    }

    /// Tells the thread once, however many messages in a row are refused.
    async fn say_that_it_is_full(
        &self,
        stream: &StreamHandle,
        address: &impl Serialize,
        code: &str,
    ) -> Result<(), Failure> {
        let text = if code == QUEUE_FULL { QUEUE_NOTICE } else { SIZE_NOTICE };
        let key = format!("channel/{code}#{}", self.thread().await?.messages);
        self.write(stream, address, Batch::new().keyed(&key, &Notice { text: text.to_owned() }))
            .await
            .map(drop)
    }

    /// Returns `None` if the conversation was erased after the request arrived.
    async fn open_unless_erased(&self) -> Result<Option<StreamHandle>, Failure> {
        let stream = self.attempt.store().open(&self.id).await?;
        Ok((!self.attempt.predates_removal_of(&stream).await?).then_some(stream))
    }

    async fn write_message(
        &self,
        stream: &StreamHandle,
        address: &impl Serialize,
        origin: MessageOrigin,
        mut message: Message,
    ) -> Result<Routed, Failure> {
        let agent = self.connected.connection.agent.as_deref().unwrap_or(DEFAULT);
        message.agent.get_or_insert_with(|| agent.to_owned());
        if message.check().is_err() {
            return Ok(Routed::ignored("message_unusable"));
        }
        let mut events = if self.is_direct { Batch::new().birth(&Direct {}) } else { Batch::new() };
        events = events.event("heard", &origin).event(MESSAGE, &message);
        if !origin.is_context {
            events = events.followed_by(self.companions.clone());
        }
        self.write(stream, address, events).await
    }

    async fn write(
        &self,
        stream: &StreamHandle,
        address: &impl Serialize,
        events: Batch,
    ) -> Result<Routed, Failure> {
        let bound = self.bound_to(address)?;
        let created = Batch::new().birth(&Created {});
        let mut appended = stream.write(created.clone().birth(&bound).followed_by(events.clone())).await?;
        if let Appended::Conflict { index: 1, .. } = appended {
            // The conversation was created with another address, which it keeps.
            appended = stream.write(created.followed_by(events)).await?;
        }
        Ok(match appended {
            Appended::Removed => Routed::ignored(ERASED),
            // A conflict comes from this request's earlier attempt, which may have had a different result
            // when it fetched a file.
            _ => self.delivered(),
        })
    }

    fn delivered(&self) -> Routed {
        Routed::Delivered { conversation: self.id.name().to_owned() }
    }
}
