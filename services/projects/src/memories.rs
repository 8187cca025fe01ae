//! Erases what agents remember: a user's whole memory, or the lines that one conversation wrote.

use everturn_agent_contract::memory::{self, Changed, Joined, Line, Place, Restored, rewrite};
use everturn_contracts::conversation::Principal;
use everturn_sdk::{Failure, Store, StreamId, Timestamp, events, retry_while_unavailable};

events! {
    enum Written { Joined(Joined), Changed(Changed), Restored(Restored) }
}

/// Picks the lines to erase.
enum Subject<'a> {
    /// What a conversation and its tasks wrote, in this incarnation or an earlier one.
    Conversation(&'a Place),
    /// What one memory held by a time, and what has been made from that since.
    Until(&'a StreamId, Timestamp),
}

impl Subject<'_> {
    fn covers_place(&self, place: &Place) -> bool {
        matches!(self, Self::Conversation(own) if own.conversation == place.conversation && place.incarnation <= own.incarnation)
    }

    fn covers(&self, line: &Line) -> bool {
        match self {
            Self::Conversation(_) => {
                line.sources.iter().flat_map(|source| source.places()).any(|place| self.covers_place(place))
            }
            Self::Until(_, until) => {
                line.written_at <= *until || line.sources.iter().any(|source| source.time <= *until)
            }
        }
    }

    fn is_in(&self, event: &Written) -> bool {
        match event {
            Written::Joined(joined) => joined.places.iter().any(|place| self.covers_place(place)),
            Written::Changed(changed) => {
                changed.splices.values().flat_map(|it| &it.lines).any(|line| self.covers(line))
            }
            Written::Restored(restored) => restored.files.values().flatten().any(|line| self.covers(line)),
        }
    }
}

/// Erases what a conversation and its tasks wrote. Remove them first, so that they write no more.
pub(crate) async fn erase_lines_of(store: &Store, place: &Place) -> Result<(), Failure> {
    erase_lines(store, place.conversation.project(), &Subject::Conversation(place)).await.map(drop)
}

/// Erases what a user's memory held by a time, and returns the number of lines. Remove the user's conversations first.
pub(crate) async fn erase_memory(
    store: &Store,
    project: &str,
    principal: &Principal,
    until: Timestamp,
) -> Result<usize, Failure> {
    let id = memory::stream(project, principal)?;
    if until != Timestamp::NEVER {
        return erase_lines(store, project, &Subject::Until(&id, until)).await;
    }
    let stream = store.raw().stream(&id);
    let lines =
        retry_while_unavailable(|| memory::open(&stream)).await?.state.files.values().map(Vec::len).sum();
    retry_while_unavailable(|| rewrite::remove(&stream, crate::DOMAIN)).await?;
    retry_while_unavailable(|| stream.purge_removed()).await?;
    // Another erasure may have a copy of this memory.
    retry_while_unavailable(|| rewrite::finish(store.raw(), project)).await?;
    Ok(lines)
}

/// Rewrites memories until no stored event holds any of the subject, not even a line that was later replaced.
async fn erase_lines(store: &Store, project: &str, subject: &Subject<'_>) -> Result<usize, Failure> {
    let finish = || retry_while_unavailable(|| rewrite::finish(store.raw(), project));
    let mut erased = 0;
    loop {
        let idle_at = finish().await?;
        let mut found = store.search(project, memory::KIND, |event: &Written| subject.is_in(event)).await?;
        if let Subject::Until(own, _) = subject {
            found.retain(|id, _| id == *own);
        }
        // A search misses a memory that another erasure is rewriting, so it counts only if there was none.
        if found.is_empty() && finish().await? == idle_at {
            return Ok(erased);
        }
        for id in found.keys() {
            let stream = store.raw().stream(id);
            erased +=
                retry_while_unavailable(|| rewrite::without(&stream, |line| subject.covers(line))).await?;
        }
    }
}
