//! What needs a person in one project. It holds references; the truth is in each conversation.

use std::collections::BTreeMap;

use everturn_base::{Invalid, Recorded, Reducer, Skip, StreamId, event, events};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tray {
    Approvals,
    UncertainCalls,
}

impl Tray {
    pub fn stream(self, project: &str) -> Result<StreamId, Invalid> {
        StreamId::new(
            project,
            ["inbox", if self == Self::Approvals { "approvals" } else { "uncertain-calls" }],
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Opened {
    pub conversation: StreamId,
    pub call: u64,
}
event!(Opened = "inbox/opened");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Closed {
    pub conversation: StreamId,
    pub call: u64,
}
event!(Closed = "inbox/closed");

events! {
    pub enum InboxEvent { Opened(Opened), Closed(Closed) }
}

/// A tray's open items, by the offset at which each came.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OpenItems(pub BTreeMap<u64, Opened>);

impl Reducer for OpenItems {
    type Consumes = InboxEvent;

    fn reduce(&mut self, recorded: &Recorded<InboxEvent>) -> Result<(), Skip> {
        match &recorded.event {
            InboxEvent::Opened(item) => drop(self.0.insert(recorded.offset, item.clone())),
            InboxEvent::Closed(Closed { conversation, call }) => {
                self.0.retain(|_, item| (item.call, &item.conversation) != (*call, conversation));
            }
        }
        Ok(())
    }
}
