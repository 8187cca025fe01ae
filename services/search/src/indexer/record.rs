//! What the index knows of one conversation.

use std::{collections::BTreeMap, ops::Range};

use anyhow::Result;
use everturn_contracts::{
    conversation::ConversationEvent,
    guard::{Ruling, TextJudged},
    overview::Overview,
    work::WorkEvent,
};
use everturn_conversation::binding::Binding;
use everturn_projects_contract::retention::Temporary;
use everturn_sdk::{Event, Recorded, Reducer, StoredEvent, StreamId, Timestamp};
use everturn_search_contract::{Hit, Location, Role};
use serde::{Deserialize, Serialize};

use crate::{
    engine::{Change, Id},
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
    /// The positions of the passages of each message that a guard may yet block or rewrite.
    unjudged: BTreeMap<u64, Range<u64>>,
}

/// The most messages that are remembered for their guards. They are judged when the next turn begins.
const UNJUDGED: usize = 256;

/// A message, or the whole of a reply.
pub(super) struct Said {
    pub text: String,
    turn: u64,
    role: Role,
    time: Timestamp,
    kind: Kind,
}

enum Kind {
    Message,
    /// It is what a guard has left of its turn's message.
    Rewrite,
    Reply,
    /// A turn has begun, so the messages before this offset have been judged.
    JudgedBefore(u64),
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
            unjudged: BTreeMap::new(),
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
        // Turns that were answered together share one reply, and the oldest has all of it.
        ended.dedup_by(|(_, later), (_, earlier)| earlier.text.ends_with(&later.text));
        let said = |turn, role, text, kind| Said { text, turn, role, time: event.time, kind };
        let judged_before = |turns: &[u64]| {
            turns.first().map(|first| said(0, Role::User, String::new(), Kind::JudgedBefore(*first)))
        };
        let own = match recorded.event {
            ConversationEvent::Message(message) if message.result_of.is_none() => {
                Some(said(event.offset, Role::User, message.text, Kind::Message))
            }
            ConversationEvent::Judged(TextJudged { subject, ruling: Ruling::Rewritten { text } }) => {
                Some(said(subject, Role::User, text, Kind::Rewrite))
            }
            ConversationEvent::Judged(TextJudged { subject, ruling: Ruling::Blocked { .. } }) => {
                Some(said(subject, Role::User, String::new(), Kind::Rewrite))
            }
            ConversationEvent::Replied(reply) if ended.is_empty() => {
                Some(said(event.offset, Role::Assistant, reply.text, Kind::Reply))
            }
            ConversationEvent::Requested(call) => judged_before(&call.turns),
            ConversationEvent::Work(WorkEvent::RunBegun(run)) => judged_before(&run.turns),
            _ => None,
        };
        let replies = ended.into_iter().map(|(id, turn)| said(id, Role::Assistant, turn.text, Kind::Reply));
        own.into_iter().chain(replies).filter(|_| !self.is_temporary).collect()
    }

    /// Returns the changes to the index. An agent can search what its user has said, so what a guard has kept from it goes.
    pub fn changes_for(
        &mut self,
        Said { text, turn, role, time, kind }: &Said,
        tags: &[Key],
    ) -> Vec<Change<Draft>> {
        let replaced = match kind {
            Kind::JudgedBefore(offset) => {
                self.unjudged = self.unjudged.split_off(offset);
                return Vec::new();
            }
            Kind::Rewrite => match self.unjudged.remove(turn) {
                Some(positions) => positions,
                None => return Vec::new(),
            },
            Kind::Message | Kind::Reply => 0..0,
        };
        let source = Tag::Incarnation(&self.stream, self.incarnation).key(self.stream.project());
        let draft = |(position, text): (u64, &str)| {
            let (stream, location) =
                (self.stream.clone(), Location::Turn { turn: *turn, role: *role, time: *time });
            let hit =
                Hit { stream, incarnation: self.incarnation, location, text: text.to_owned(), score: 0.0 };
            Draft::passage(Id { source, position }, tags, hit)
        };
        let passages = passages::split(text);
        let added = self.passages + 1..self.passages + 1 + passages.len() as u64;
        let emptied = replaced.map(|position| Change::Replace(draft((position, ""))));
        let changes = emptied.chain(added.clone().zip(passages).map(draft).map(Change::Add)).collect();
        self.passages = added.end - 1;
        if matches!(kind, Kind::Message) {
            self.unjudged.insert(*turn, added);
            if self.unjudged.len() > UNJUDGED {
                self.unjudged.pop_first();
            }
        }
        changes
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
        let tags = self.tags([
            Some(Tag::Conversation),
            agent.map(Tag::Agent),
            status.map(Tag::Status),
            self.overview.ratings.sentiment().map(Tag::Feedback),
        ]);
        let user = self.binding.within(&self.stream).principal().map(|principal| principal.user.clone());
        let names = [Some(self.stream.name()), self.overview.title.as_deref(), user.as_deref()];
        let names = Vec::from_iter(names.into_iter().flatten()).join("\n");
        // The other parts can be large, and neither a tag nor a passage depends on them.
        let Overview { title, privacy, task, agent, last_status, turns, ratings, .. } = self.overview;
        self.overview =
            Overview { title, privacy, task, agent, last_status, turns, ratings, ..Overview::default() };
        Draft::record(&self.stream, &tags, self.active_at, names, &self)
    }
}
