//! What a fork takes of its source.

use std::collections::BTreeSet;

use everturn_base::{
    Author, Event, EventSet, Invalid, Payload, Recorded, StoredEvent, limits, system::Removed,
};
use everturn_contracts::{
    conversation::{ConversationEvent, Created, Principal},
    fork::LeftOut,
    mounts::MountEvent,
    overview::Overview,
    task::TaskEvent,
    turns::OpenTurns,
    workspace::{Changed, Contents, MountsPatched},
};
use everturn_journal::{Error, Folded, Result, Stream};

use crate::OpenWork;

pub(crate) const AUTHOR: &str = "fork";

/// A conversation up to the end of one turn.
pub(crate) struct Past {
    source: Stream,
    pub incarnation: u64,
    /// The offset of the event that ended the turn.
    pub end: u64,
    turn: u64,
    /// The later messages that the history held by that end, and so are copied too.
    later: BTreeSet<u64>,
    /// The revisions of the mounts that are in force now.
    mounts: BTreeSet<u64>,
    /// The source's as of now, so that erasing that user finds the fork.
    pub principal: Option<Principal>,
}

/// What a fork adds to the past.
pub(crate) struct Closing {
    /// They end what was still open.
    pub events: Vec<StoredEvent>,
    /// If it had folders mounted: unmounts those that its source has lost since.
    pub folders: Option<MountsPatched>,
}

pub(crate) enum Lacking {
    Turn,
    End,
}

impl Past {
    pub async fn until(source: &Stream, turn: u64) -> Result<std::result::Result<Self, Lacking>> {
        source.refresh().await?;
        let now = source.view::<Overview>("overview").await?;
        let mut past = Self {
            source: source.clone(),
            incarnation: now.incarnation,
            end: turn.saturating_sub(1),
            turn,
            later: BTreeSet::new(),
            mounts: now.state.mounts.tools.values().map(|(revision, _)| *revision).collect(),
            principal: now.state.principal.clone(),
        };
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

    /// Says whether the event ended the turn.
    fn follow(&mut self, open: &mut OpenTurns, event: &StoredEvent) -> bool {
        let Some(Ok(recorded)) = Recorded::decode(event) else { return false };
        if let ConversationEvent::Requested(call) = &recorded.event {
            self.later.extend(&call.turns);
        }
        // An app's turn holds no other back, so whole turns can pass while it runs.
        let is_apps = open.0.get(&self.turn).is_some_and(|own| own.external.is_some());
        let ended = open.advance(&recorded).unwrap_or_default();
        if is_apps {
            self.later.extend(ended.iter().map(|(id, _)| *id));
        }
        ended.iter().any(|(id, _)| *id == self.turn)
    }

    /// The next events as the fork holds them: none at the end, or once the source is removed.
    pub async fn read(&self, after: u64) -> Result<Vec<StoredEvent>> {
        let mut events = self.source.read(after, limits::PAGE_ITEMS).await?;
        events.retain(|event| event.offset <= self.end);
        events.iter().map(|event| self.copy(event)).collect()
    }

    /// `None` if the source was removed meanwhile.
    pub async fn closing(&self) -> Result<Option<Closing>> {
        let (id, mut work, mut files) =
            (self.source.id(), OpenWork::default(), Folded::<Contents>::default());
        loop {
            let events = self.read(files.offset).await?;
            for event in &events {
                work.follow(id, event);
                files.apply(id, event);
            }
            let Some(last) = events.last() else { return Ok(None) };
            if last.offset == self.end {
                let events = work.close(id, last, AUTHOR).map_err(unstorable)?;
                return Ok(Some(Closing { events, folders: self.lost_folders(&files.state).await? }));
            }
        }
    }

    async fn lost_folders(&self, then: &Contents) -> Result<Option<MountsPatched>> {
        if then.mounts.is_empty() {
            return Ok(None);
        }
        let now = self.source.view::<Contents>("files").await?.state;
        let lost = then
            .mounts
            .iter()
            .filter(|(point, then)| now.mounts.get(*point).is_none_or(|now| now.mount != then.mount));
        Ok(Some(MountsPatched { mounts: lost.map(|(point, _)| (point.clone(), None)).collect() }))
    }

    fn copy(&self, event: &StoredEvent) -> Result<StoredEvent> {
        if self.is_copied(event) {
            return Ok(event.clone());
        }
        let left_out = LeftOut { r#type: event.event_type.clone() };
        own_event(&left_out, event)
    }

    /// Only what is known to be the conversation's own story is. Whatever another domain keeps there, such
    /// as a schedule or a thread, stays the source's, and so can never be acted on twice.
    fn is_copied(&self, event: &StoredEvent) -> bool {
        match ConversationEvent::decode(event) {
            Some(Ok(ConversationEvent::Message(_))) => {
                event.offset <= self.turn || self.later.contains(&event.offset)
            }
            Some(Ok(ConversationEvent::Mount(MountEvent::Mounted(_)))) => self.mounts.contains(&event.offset),
            Some(Ok(ConversationEvent::Paused(_) | ConversationEvent::Task(TaskEvent::Assigned(_)))) => false,
            Some(_) => true,
            None => [Created::TYPE, Removed::TYPE, Changed::TYPE, MountsPatched::TYPE]
                .contains(&event.event_type.as_str()),
        }
    }
}

/// With the offset and the time of `place`.
pub(crate) fn own_event<E: Event>(event: &E, place: &StoredEvent) -> Result<StoredEvent> {
    Ok(StoredEvent {
        event_type: E::TYPE.to_owned(),
        payload: Payload::new(event).map_err(unstorable)?,
        key: None,
        author: Author::Service(AUTHOR.to_owned()),
        chain: Vec::new(),
        trace: None,
        ..*place
    })
}

fn unstorable(error: serde_json::Error) -> Error {
    Invalid::new("payload", error.to_string()).into()
}
