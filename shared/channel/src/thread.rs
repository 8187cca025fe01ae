//! These events tie a conversation to a vendor's thread.

use everturn_sdk::{Failure, Payload, Recorded, Reducer, Skip, Timestamp, event, events};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The conversation belongs to a thread of this connection. The event is part of the conversation's birth.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ThreadBound {
    pub connection: String,
    /// Replies go to this address, whose form is up to the channel.
    pub address: Payload,
}
event!(ThreadBound = "channel/bound");

/// This event says where the message that follows it came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MessageOrigin {
    /// This is the vendor's id for the message.
    pub reference: String,
    pub is_from_bot: bool,
    /// The message starts no turn.
    pub is_context: bool,
}
event!(MessageOrigin = "channel/heard");

events! {
    pub enum ThreadEvent { ThreadBound(ThreadBound), MessageOrigin(MessageOrigin) }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub bound: Option<ThreadBound>,
    /// This holds the reference and the time of the last message that started a turn. It is `None` until
    /// somebody addresses the agent here.
    pub last_asked: Option<(String, Timestamp)>,
    /// This holds the reference and the time of the last message from a person, even if it started no turn.
    pub last_said: Option<(String, Timestamp)>,
    pub messages: u64,
    /// Bots have sent this many messages since a person last did.
    pub bots_in_a_row: u32,
}

impl Reducer for Thread {
    type Consumes = ThreadEvent;

    fn reduce(&mut self, recorded: &Recorded<ThreadEvent>) -> Result<(), Skip> {
        self.apply(recorded.time, &recorded.event);
        Ok(())
    }
}

impl Thread {
    pub(crate) fn apply(&mut self, time: Timestamp, event: &ThreadEvent) {
        match event {
            ThreadEvent::ThreadBound(bound) => self.bound = Some(bound.clone()),
            ThreadEvent::MessageOrigin(origin) => {
                self.bots_in_a_row =
                    if origin.is_from_bot { self.bots_in_a_row.saturating_add(1) } else { 0 };
                self.messages += 1;
                if !origin.is_from_bot {
                    self.last_said = Some((origin.reference.clone(), time));
                }
                if !origin.is_context {
                    self.last_asked = Some((origin.reference.clone(), time));
                }
            }
        }
    }

    /// Returns the connection's name, and the address that replies go to.
    pub fn address<A: DeserializeOwned>(&self) -> Result<(&str, A), Failure> {
        let address = |bound: &ThreadBound| bound.address.decode().ok();
        let found = self.bound.as_ref().and_then(|bound| Some((bound.connection.as_str(), address(bound)?)));
        found.ok_or_else(|| Failure::permanent("thread_unknown", "the conversation names no usable thread"))
    }
}
