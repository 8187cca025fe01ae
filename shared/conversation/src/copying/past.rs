//! Selects what a fork copies from its source.

use std::collections::BTreeSet;

use everturn_base::{Author, Event, EventSet, Invalid, Payload, Recorded, StoredEvent, system::Removed};
use everturn_contracts::{
    conversation::{ConversationEvent, Created, Principal},
    fork::LeftOut,
    limits,
    mounts::MountEvent,
    overview::Overview,
    task::TaskEvent,
    turns::OpenTurns,
    work::WorkEvent,
};
use everturn_descriptor::{Descriptor, fork::ForkRule};
use everturn_journal::{Error, Folded, NewEvent, Result, Stream};

use crate::copying::OpenWork;

pub(crate) const AUTHOR: &str = "fork";

/// A conversation up to the end of one turn.
pub(crate) struct Past {
    source: Stream,
    pub incarnation: u64,
    /// The offset of the event that ended the turn.
    pub end: u64,
    turn: u64,
    /// The offsets of later messages that had joined the history by `end`, and so are copied too.
    later: BTreeSet<u64>,
    /// The revisions of the mounts that are in force now.
    mounts: BTreeSet<u64>,
    /// The source's current principal. The fork records it, so that erasing that user finds the fork.
    pub principal: Option<Principal>,
}

/// What a fork adds to the past.
pub(crate) struct Closing {
    /// The events that end the work that was still open.
    pub events: Vec<StoredEvent>,
    /// The events that domains add, according to the fork rules in their descriptors.
    pub added: Vec<NewEvent>,
}

pub(crate) enum Lacking {
    Turn,
    End,
}

impl Past {
    /// Selects the events up to `end`, without the message `first` and those after it.
    pub fn before(source: &Stream, now: &Folded<Overview>, first: u64, end: u64) -> Self {
        Self {
            source: source.clone(),
            incarnation: now.incarnation,
            end,
            turn: first.saturating_sub(1),
            later: BTreeSet::new(),
            mounts: now.state.mounts.tools.values().map(|(revision, _)| *revision).collect(),
            principal: now.state.principal.clone(),
        }
    }

    pub fn source(&self) -> &Stream {
        &self.source
    }

    pub async fn until(source: &Stream, turn: u64) -> Result<std::result::Result<Self, Lacking>> {
        source.refresh().await?;
        let now = source.view::<Overview>("overview").await?;
        let mut past = Self { turn, ..Self::before(source, &now, turn, turn.saturating_sub(1)) };
        let mut open = OpenTurns::default();
        loop {
            let events = source.read(past.end, limits::PAGE_ITEMS_DEFAULT).await?;
            if events.is_empty() {
                return Ok(Err(if open.0.is_empty() { Lacking::Turn } else { Lacking::End }));
            }
            for event in events {
                past.end = event.offset;
                if past.follow(&mut open, &event) {
                    return Ok(Ok(past));
                }
                if !open.0.contains_key(&turn) || event.event_type == Removed::TYPE {
                    return Ok(Err(Lacking::Turn));
                }
            }
        }
    }

    /// Applies an event, and returns whether it ended the turn.
    fn follow(&mut self, open: &mut OpenTurns, event: &StoredEvent) -> bool {
        let Some(Ok(recorded)) = Recorded::decode(event) else { return false };
        match &recorded.event {
            ConversationEvent::Requested(call) => self.later.extend(&call.turns),
            ConversationEvent::Work(WorkEvent::RunBegun(run)) => self.later.extend(&run.turns),
            ConversationEvent::Joined(joined) => self.later.extend(&joined.turns),
            _ => {}
        }
        // A turn that an app answers does not block others, so whole turns can begin and end while it runs.
        let is_apps = open.0.get(&self.turn).is_some_and(|own| own.external.is_some());
        let ended = open.advance(&recorded).unwrap_or_default();
        // A person's reply answers all the messages that were waiting.
        if is_apps || matches!(recorded.event, ConversationEvent::Replied(_)) {
            self.later.extend(ended.iter().map(|(id, _)| *id));
        }
        ended.iter().any(|(id, _)| *id == self.turn)
    }

    /// Returns the events after an offset as the fork will hold them. It returns none at the end, or once the source
    /// has been removed.
    pub async fn read(&self, after: u64) -> Result<Vec<StoredEvent>> {
        let mut events = self.source.read(after, limits::PAGE_ITEMS).await?;
        events.retain(|event| event.offset <= self.end);
        events.iter().map(|event| self.copy(event)).collect()
    }

    /// Returns `None` if the source was removed meanwhile.
    pub async fn closing(&self) -> Result<Option<Closing>> {
        let (id, mut work, mut after) = (self.source.id(), OpenWork::default(), 0);
        let mut states = Vec::from_iter(rules().map(|rule| (rule.begin)()));
        loop {
            let events = self.read(after).await?;
            for event in &events {
                work.follow(id, event);
                for state in &mut states {
                    state.apply(id, event);
                }
            }
            let Some(last) = events.last() else { return Ok(None) };
            after = last.offset;
            if after == self.end {
                let (events, mut added) = (work.close(id, last, AUTHOR).map_err(unstorable)?, Vec::new());
                for state in &states {
                    added.extend(state.closing_event(&self.source).await?);
                }
                return Ok(Some(Closing { events, added }));
            }
        }
    }

    fn copy(&self, event: &StoredEvent) -> Result<StoredEvent> {
        if self.is_copied(event) {
            return Ok(event.clone());
        }
        let left_out = LeftOut { r#type: event.event_type.clone() };
        own_event(&left_out, event)
    }

    /// Returns whether the fork keeps this event. Only events known to be part of the conversation's own history are
    /// kept. Whatever another domain stores there, such as a schedule or a thread, stays with the source, so that it is
    /// never acted on twice.
    fn is_copied(&self, event: &StoredEvent) -> bool {
        match ConversationEvent::decode(event) {
            Some(Ok(ConversationEvent::Message(_))) => {
                event.offset <= self.turn || self.later.contains(&event.offset)
            }
            Some(Ok(ConversationEvent::Mount(MountEvent::Mounted(_)))) => self.mounts.contains(&event.offset),
            Some(Ok(
                ConversationEvent::Paused(_)
                | ConversationEvent::Feedback(_)
                | ConversationEvent::Task(TaskEvent::Assigned(_)),
            )) => false,
            Some(_) => true,
            None => {
                let event_type = event.event_type.as_str();
                [Created::TYPE, Removed::TYPE].contains(&event_type)
                    || rules().any(|rule| rule.copied_types.contains(&event_type))
            }
        }
    }
}

fn rules() -> impl Iterator<Item = &'static ForkRule> {
    Descriptor::all().iter().filter_map(|descriptor| descriptor.fork_rule.as_ref())
}

/// Returns an event that the fork itself writes, with the offset and the time of `place`.
pub(crate) fn own_event<E: Event>(event: &E, place: &StoredEvent) -> Result<StoredEvent> {
    Ok(placed(E::TYPE.to_owned(), Payload::new(event).map_err(unstorable)?, place))
}

/// Like [`own_event`], for an event that is already encoded.
pub(crate) fn placed(event_type: String, payload: Payload, place: &StoredEvent) -> StoredEvent {
    StoredEvent {
        event_type,
        payload,
        key: None,
        author: Author::Service(AUTHOR.to_owned()),
        chain: Vec::new(),
        trace: None,
        ..*place
    }
}

fn unstorable(error: serde_json::Error) -> Error {
    Invalid::new("payload", error.to_string()).into()
}
