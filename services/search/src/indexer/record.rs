//! What the index knows of one conversation.

use anyhow::Result;
use everturn_contracts::{conversation::ConversationEvent, overview::Overview};
use everturn_conversation::binding::Binding;
use everturn_projects_contract::retention::Temporary;
use everturn_sdk::{Event, Recorded, Reducer, StoredEvent, StreamId, Timestamp};
use everturn_search_contract::{Hit, Location, Role};
use serde::{Deserialize, Serialize};

use crate::{
    engine::Id,
    index::Draft,
    key::{Key, Tag},
    passages,
};

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub stream: StreamId,
    pub incarnation: u64,
    pub offset: u64,
    pub passages: u64,
    active_at: Timestamp,
    overview: Overview,
    binding: Binding,
    /// Its client asked that it not be stored, so none of its text is indexed.
    is_temporary: bool,
}

/// A message, or the whole of a reply.
pub(super) struct Said {
    pub text: String,
    turn: u64,
    role: Role,
    time: Timestamp,
}

impl Record {
    pub fn new(stream: &StreamId, incarnation: u64) -> Self {
        Self {
            stream: stream.clone(),
            incarnation,
            offset: incarnation,
            passages: 0,
            active_at: Timestamp::default(),
            overview: Overview::default(),
            binding: Binding::default(),
            is_temporary: false,
        }
    }

    pub fn exists(&self) -> bool {
        self.offset > self.incarnation
    }

    /// Folds the next event, and returns what it has finished saying.
    pub fn apply(&mut self, event: &StoredEvent) -> Vec<Said> {
        (self.offset, self.active_at) = (event.offset, event.time);
        self.is_temporary |= event.event_type == Temporary::TYPE;
        if let Some(Ok(recorded)) = Recorded::decode(event) {
            let _never_skips = self.binding.reduce(&recorded);
        }
        let Some(Ok(recorded)) = Recorded::decode(event) else { return Vec::new() };
        let Ok(mut ended) = self.overview.advance(&recorded) else { return Vec::new() };
        // Turns that were answered together share one reply.
        ended.dedup_by(|(_, one), (_, other)| one.text == other.text);
        let said = |turn, role, text| Said { text, turn, role, time: event.time };
        let message = match recorded.event {
            ConversationEvent::Message(message) => Some(said(event.offset, Role::User, message.text)),
            _ => None,
        };
        let replies = ended.into_iter().map(|(id, turn)| said(id, Role::Assistant, turn.text));
        message.into_iter().chain(replies).filter(|_| !self.is_temporary).collect()
    }

    pub fn passages_of(&mut self, Said { text, turn, role, time }: &Said, tags: &[Key]) -> Vec<Draft> {
        let source = Tag::Incarnation(&self.stream, self.incarnation).key(self.stream.project());
        let location = Location::Turn { turn: *turn, role: *role, time: *time };
        let draft = |text: &str| {
            self.passages += 1;
            let (stream, location, text) = (self.stream.clone(), location.clone(), text.to_owned());
            let hit = Hit { stream, incarnation: self.incarnation, location, text, score: 0.0 };
            Draft::passage(Id { source, position: self.passages }, tags, hit)
        };
        passages::split(text).into_iter().map(draft).collect()
    }

    /// Returns the tags that say whose the conversation is, followed by `others`.
    fn tags<'a>(&self, others: impl IntoIterator<Item = Option<Tag<'a>>>) -> Vec<Key> {
        let (binding, project) = (self.binding.within(&self.stream), self.stream.project());
        let own = [
            binding.principal().map(|principal| Tag::User(&principal.user)),
            binding.principal().and_then(|principal| principal.tenant.as_deref()).map(Tag::Tenant),
            self.stream.channel().map(Tag::Channel),
        ];
        let own = own.into_iter().flatten().map(|tag| tag.key(project));
        own.chain(others.into_iter().flatten().map(|tag| tag.key(project))).collect()
    }

    pub fn passage_tags(&self) -> Vec<Key> {
        // A task's messages are an agent's words, and not something that the user has said.
        let owner = self.overview.privacy.owner(&self.stream).filter(|_| self.overview.task.is_none());
        self.tags([Some(Tag::Said), owner.map(Tag::Owner)])
    }

    pub fn into_draft(mut self) -> Result<Draft> {
        if self.is_temporary {
            self.overview.title = None;
        }
        let (agent, status) = (self.overview.agent.as_deref(), self.overview.status());
        let tags = self.tags([Some(Tag::Conversation), agent.map(Tag::Agent), status.map(Tag::Status)]);
        let user = self.binding.within(&self.stream).principal().map(|principal| principal.user.clone());
        let names = [Some(self.stream.name()), self.overview.title.as_deref(), user.as_deref()];
        let names = Vec::from_iter(names.into_iter().flatten()).join("\n");
        // The other parts can be large, and neither a tag nor a passage depends on them.
        let Overview { title, privacy, task, agent, last_status, turns, .. } = self.overview;
        self.overview = Overview { title, privacy, task, agent, last_status, turns, ..Overview::default() };
        Draft::record(&self.stream, &tags, self.active_at, names, &self)
    }
}
