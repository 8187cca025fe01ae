//! Keeps a handle current, from the commits that are delivered to it or by reading.

use std::sync::Arc;

use everturn_base::{Incarnation, Offset, Sequence, StoredEvent, retry::Backoff};
use everturn_broker::Message;

use crate::{
    Error, Head, Journal, Result, Stream,
    audiences::Audiences,
    commit::Commit,
    memory,
    stream::{Known, State, Tip},
};

pub(crate) const READ_COMMITS: usize = 256;
/// Further behind than this, it is quicker to start from the saved index.
const RELOAD_BEHIND: u64 = 4096;
/// How often to ask again when a replica lacks what the leader has shown.
pub(crate) const STALE_READS: u32 = 8;

impl State {
    fn is_current(&self) -> bool {
        self.is_loaded
            && self.highest_seen <= self.known.tip.sequence
            && self.stale_marks == self.marks_checked
    }
}

impl Stream {
    /// Returns the head as far as this process knows it. It reads only if it knows that it is behind.
    pub async fn head(&self) -> Result<Head> {
        let (stale_marks, highest_seen) = {
            let state = self.0.state.lock();
            if state.is_current() {
                return Ok(state.known.tip.head());
            }
            (state.stale_marks, state.highest_seen)
        };
        Box::pin(self.sync(stale_marks, highest_seen)).await?;
        Ok(self.0.state.lock().known.tip.head())
    }

    /// Returns the head, with every commit that was acknowledged before this call.
    pub async fn refresh(&self) -> Result<Head> {
        self.0.state.lock().stale_marks += 1;
        self.head().await
    }

    /// Takes in a commit that came by a feed or an announcement.
    pub(crate) fn observe_commit(&self, message: &Message) {
        if message.sequence <= self.0.state.lock().known.tip.sequence {
            return;
        }
        let inline = Commit::parse(&message.payload).ok().filter(|commit| commit.spilled.is_none());
        match inline.as_ref().and_then(|commit| Some((commit, commit.events(&commit.body).ok()?))) {
            Some((commit, events)) => self.learn(message.sequence, commit, events),
            // Reading fetches a spilled body, or finds the error and reports it.
            None => self.fall_behind(message.sequence),
        }
    }

    pub(crate) fn learn(&self, sequence: Sequence, commit: &Commit, events: Vec<Arc<StoredEvent>>) {
        let mut state = self.0.state.lock();
        if state.known.is_followed_by(commit) {
            state.known.apply(sequence, commit, events);
            state.is_loaded = true;
            self.weigh(&state.known);
        }
        drop(state);
        self.fall_behind(sequence);
        self.save_index_if_long();
    }

    fn fall_behind(&self, sequence: Sequence) {
        let mut state = self.0.state.lock();
        state.highest_seen = state.highest_seen.max(sequence);
        drop(state);
        self.0.news.notify_waiters();
    }

    pub(crate) fn mark_stale(&self) {
        self.0.state.lock().stale_marks += 1;
        self.0.news.notify_waiters();
    }

    /// Reads the stream up to its head. Callers that wait here together share one reading.
    async fn sync(&self, stale_marks: u64, highest_seen: Sequence) -> Result<()> {
        let _alone = self.0.syncing.lock().await;
        let (marks_now, tip) = {
            let state = self.0.state.lock();
            if state.is_loaded
                && state.marks_checked >= stale_marks
                && state.known.tip.sequence >= highest_seen
            {
                return Ok(());
            }
            (state.stale_marks, state.known.tip.clone())
        };
        if let Some(last) = self.broker().last(&self.log(), &self.any_subject()).await?
            && last.sequence > tip.sequence
        {
            let commit = Commit::parse(&last.payload)?;
            self.observe_commit(&last);
            let is_far = tip.offset == Offset::ZERO || commit.first_offset() > tip.offset + RELOAD_BEHIND;
            if is_far && self.tip().sequence < last.sequence {
                self.adopt_saved_index(commit.incarnation()).await?;
            }
            let mut reader = Reader::new(self, last.sequence, commit.incarnation(), commit.audiences);
            while let Some(commits) = reader.after(&self.tip()).await? {
                for (sequence, commit, events) in commits {
                    let offset = self.tip().offset;
                    if commit.first_offset() > offset.next() && !commit.is_tombstone() {
                        return Err(self.gap_after(offset));
                    }
                    self.learn(sequence, &commit, events);
                }
            }
        }
        let mut state = self.0.state.lock();
        if state.known.tip.sequence < highest_seen {
            return Err(Error::Unavailable("the broker's leader is behind".to_owned()));
        }
        state.is_loaded = true;
        state.marks_checked = marks_now;
        Ok(())
    }

    /// Builds the index again from the stream itself, when a saved piece of it is gone.
    pub(crate) async fn rebuild_index(&self) -> Result<()> {
        let _alone = self.0.syncing.lock().await;
        let mut known = Known::default();
        loop {
            let tip = self.tip();
            let mut reader = Reader::new(self, tip.sequence, tip.incarnation, tip.audiences);
            while let Some(commits) = reader.after(&known.tip).await? {
                for (sequence, commit, events) in commits {
                    if !known.is_followed_by(&commit) {
                        return Err(self.gap_after(known.tip.offset));
                    }
                    known.apply(sequence, &commit, events);
                }
            }
            let mut state = self.0.state.lock();
            if known.tip.sequence >= state.known.tip.sequence {
                self.weigh(&known);
                state.known = known;
                return Ok(());
            }
        }
    }

    pub(crate) fn gap_after(&self, offset: Offset) -> Error {
        Error::Damaged(format!("{} lacks the events after offset {offset}", self.id()))
    }

    pub(crate) async fn events_of(&self, commit: &Commit) -> Result<Vec<Arc<StoredEvent>>> {
        let Some(blob) = &commit.spilled else { return commit.events(&commit.body) };
        let (stream, blob, own) = (self.clone(), blob.clone(), commit.clone());
        let loading = self.host().run(async move {
            // The body and its events exist side by side for a moment.
            let _room =
                stream.journal().0.loading.acquire(stream.id().project(), blob.bytes.saturating_mul(2)).await;
            stream.blob(&blob).await?.map(|body| own.events(&body)).transpose()
        });
        let ending = || Error::Unavailable("the process is ending".to_owned());
        match memory::waiting(loading).await.ok_or_else(ending)?? {
            Some(events) => Ok(events),
            None if self.is_removed_since(commit.incarnation()).await? => {
                self.mark_stale();
                Err(Error::Unavailable(format!("{} was removed while it was being read", self.id())))
            }
            None => Err(self.gap_after(commit.first_offset().previous())),
        }
    }
}

type Read = (Sequence, Commit, Vec<Arc<StoredEvent>>);

/// Reads commits up to a sequence that is known to exist, leaving out those of earlier incarnations.
struct Reader<'a> {
    stream: &'a Stream,
    until: Sequence,
    incarnation: Incarnation,
    audiences: Option<Audiences>,
    position: Sequence,
}

impl<'a> Reader<'a> {
    fn new(
        stream: &'a Stream,
        until: Sequence,
        incarnation: Incarnation,
        audiences: Option<Audiences>,
    ) -> Self {
        Self { stream, until, incarnation, audiences, position: Sequence::ZERO }
    }

    async fn after(&mut self, known: &Tip) -> Result<Option<Vec<Read>>> {
        self.position = self.position.max(known.sequence);
        if self.position >= self.until {
            return Ok(None);
        }
        let mut commits = Vec::new();
        let (audiences, offset) =
            (self.audiences.as_ref(), self.incarnation.tombstone().max(known.offset.next()));
        for message in self.stream.read_commits(audiences, self.position.next(), offset, READ_COMMITS).await?
        {
            self.position = message.sequence;
            let commit = Commit::parse(&message.payload)?;
            if commit.incarnation() >= self.incarnation {
                let events = self.stream.events_of(&commit).await?;
                let is_large = commit.spilled.is_some();
                commits.push((message.sequence, commit, events));
                if is_large {
                    break;
                }
            }
        }
        Ok(Some(commits))
    }
}

impl Journal {
    /// Returns at least one message from a sequence on. The caller knows that there is one.
    pub(crate) async fn read_known(
        &self,
        log: &str,
        filter: &str,
        from: Sequence,
        limit: usize,
    ) -> Result<Vec<Message>> {
        let mut retries = Backoff::BROKER.start();
        while retries.failures() < STALE_READS {
            let messages = self.broker().read(log, filter, from, limit).await?;
            if !messages.is_empty() {
                return Ok(messages);
            }
            retries.pause().await;
        }
        Err(Error::Unavailable("the broker's replicas are behind".to_owned()))
    }
}
