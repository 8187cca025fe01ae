//! Lists what needs a person in one project. An inbox holds only references, and each call's state is in its
//! conversation.

use std::collections::BTreeMap;

use everturn_base::{Invalid, Recorded, Reducer, Skip, StreamId, event, events};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One of a project's two lists of calls that need a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inbox {
    Approvals,
    UncertainCalls,
}

impl Inbox {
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

/// An inbox's open items, by the offset at which each came.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OpenItems(pub BTreeMap<u64, Opened>);

impl Reducer for OpenItems {
    type Consumes = InboxEvent;

    fn reduce(&mut self, recorded: &Recorded<InboxEvent>) -> Result<(), Skip> {
        match &recorded.event {
            InboxEvent::Opened(item) => {
                self.0.insert(recorded.offset, item.clone());
            }
            InboxEvent::Closed(Closed { conversation, call }) => {
                self.0.retain(|_, item| (item.call, &item.conversation) != (*call, conversation));
            }
        }
        Ok(())
    }
}
