//! What ties a conversation to a vendor's thread.

use everturn_base::Payload;
use everturn_processor::{Failure, Recorded, Reducer, Skip, Timestamp, event, events};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// Part of the conversation's birth.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bound {
    pub connection: String,
    /// Where replies go, in the channel's own terms.
    pub address: Payload,
}
event!(Bound = "channel/bound");

/// Where the message that follows came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Heard {
    /// The vendor's id for it.
    pub reference: String,
    pub is_from_bot: bool,
    /// It starts no turn.
    pub is_context: bool,
}
event!(Heard = "channel/heard");

events! {
    pub enum ThreadEvent { Bound(Bound), Heard(Heard) }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub bound: Option<Bound>,
    /// The reference of the last message that started a turn, and when it came. With none, the agent has
    /// not been spoken to here.
    pub last_asked: Option<(String, Timestamp)>,
    /// The same for the last message of a person, even one that started none.
    pub last_said: Option<(String, Timestamp)>,
    pub messages: u64,
    /// Messages of bots since a person's.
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
            ThreadEvent::Bound(bound) => self.bound = Some(bound.clone()),
            ThreadEvent::Heard(heard) => {
                self.bots_in_a_row = if heard.is_from_bot { self.bots_in_a_row.saturating_add(1) } else { 0 };
                self.messages += 1;
                if !heard.is_from_bot {
                    self.last_said = Some((heard.reference.clone(), time));
                }
                if !heard.is_context {
                    self.last_asked = Some((heard.reference.clone(), time));
                }
            }
        }
    }

    /// The connection's name, and where replies go.
    pub fn address<A: DeserializeOwned>(&self) -> Result<(&str, A), Failure> {
        let address = |bound: &Bound| bound.address.decode().ok();
        let found = self.bound.as_ref().and_then(|bound| Some((bound.connection.as_str(), address(bound)?)));
        found.ok_or_else(|| Failure::permanent("thread_unknown", "the conversation names no usable thread"))
    }
}
