//! The list of one user's conversations, which a chat token for that user reads.
//!
//! A conversation is listed before it is bound, so a crash cannot leave one out. An entry is therefore only a hint, and
//! the conversation itself says whose it is.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use everturn_base::{Definition, Invalid, Recorded, Reducer, Skip, StreamId, Timestamp, event, events};
use everturn_contracts::{conversation::Principal, limits};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub const KIND: &str = "user-lists";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Returns the stream of a user's list. Its name is a digest, because a removed stream's name is kept.
pub fn stream(project: &str, Principal { tenant, user }: &Principal) -> Result<StreamId, Invalid> {
    let digest = Sha256::digest(serde_json::json!([project, tenant, user]).to_string());
    StreamId::new(project, [KIND, &hex::encode(digest)])
}

/// The project keeps a list for each user, from its first chat token for a user on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListsKept {
    /// The conversations from before that token have been listed too.
    pub is_complete: bool,
}
event!(ListsKept = "user-list/kept");

impl ListsKept {
    pub const NAME: &str = "state";
}

impl Definition for ListsKept {
    const KIND: &'static str = KIND;
}

/// A conversation is the user's, or is about to be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConversationListed {
    pub conversation: String,
    pub incarnation: u64,
    pub created_at: Timestamp,
    /// The user's own chat token creates it.
    pub is_by_user: bool,
}
event!(ConversationListed = "user-list/conversation-listed");

/// These conversations, each with its incarnation, were found to be removed or to be somebody else's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConversationsUnlisted {
    pub conversations: BTreeMap<String, u64>,
}
event!(ConversationsUnlisted = "user-list/conversations-unlisted");

events! {
    pub enum UserListEvent { Listed(ConversationListed), Unlisted(ConversationsUnlisted) }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ListEntry {
    pub incarnation: u64,
    pub created_at: Timestamp,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct UserList {
    pub conversations: BTreeMap<String, ListEntry>,
    /// When the user's tokens created their latest conversations, oldest first. Removing those changes nothing here.
    creations: VecDeque<Timestamp>,
}

impl Reducer for UserList {
    type Consumes = UserListEvent;

    fn reduce(&mut self, recorded: &Recorded<UserListEvent>) -> Result<(), Skip> {
        match &recorded.event {
            UserListEvent::Listed(listed) => self.add(listed),
            UserListEvent::Unlisted(ConversationsUnlisted { conversations }) => {
                self.conversations.retain(|id, entry| conversations.get(id) != Some(&entry.incarnation));
            }
        }
        Ok(())
    }
}

impl UserList {
    /// Returns whether this incarnation of a conversation is listed, or a later one is.
    pub fn has(&self, conversation: &str, incarnation: u64) -> bool {
        self.conversations.get(conversation).is_some_and(|entry| entry.incarnation >= incarnation)
    }

    /// Returns how long the user must wait to create another conversation, or `None` if they may do so now.
    pub fn wait_to_create(&self, now: Timestamp) -> Option<Duration> {
        let oldest =
            self.creations.front().filter(|_| self.creations.len() >= limits::USER_CONVERSATIONS_A_DAY)?;
        Some((*oldest + DAY).since(now)).filter(|wait| !wait.is_zero())
    }

    fn add(&mut self, listed: &ConversationListed) {
        let ConversationListed { ref conversation, incarnation, created_at, is_by_user } = *listed;
        if self.has(conversation, incarnation) {
            return;
        }
        self.conversations.insert(conversation.clone(), ListEntry { incarnation, created_at });
        if self.conversations.len() > limits::USER_CONVERSATIONS_LISTED
            && let Some((oldest, _)) = self.conversations.iter().min_by_key(|(_, entry)| entry.created_at)
        {
            let oldest = oldest.clone();
            self.conversations.remove(&oldest);
        }
        if is_by_user {
            self.creations.push_back(created_at);
        }
        if self.creations.len() > limits::USER_CONVERSATIONS_A_DAY {
            self.creations.pop_front();
        }
    }
}
