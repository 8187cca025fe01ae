//! Keeping a handle's knowledge current: from commits that it hears of, or by reading.

use std::sync::Arc;

use everturn_base::{StoredEvent, retry::Backoff};
use everturn_broker::Message;

use crate::{
    Error, Head, Journal, Result, Stream,
    commit::Commit,
    stream::{Known, State},
};

pub(crate) const READ_COMMITS: usize = 256;
/// Further behind than this, it is quicker to start from the saved index.
const RELOAD_BEHIND: u64 = 4096;
/// How often to ask again when a replica lacks what the leader has shown.
pub(crate) const STALE_READS: u32 = 8;

impl State {
    fn is_current(&self) -> bool {
        self.is_loaded && self.heard_of <= self.known.tip.sequence && self.doubts == self.doubts_settled
    }
}

impl Stream {
    /// The head as far as this process has heard. It reads only if it knows that it is behind.
    pub async fn head(&self) -> Result<Head> {
        let (doubts, heard_of) = {
            let state = self.0.state.lock();
            if state.is_current() {
                return Ok(state.known.tip.head());
            }
            (state.doubts, state.heard_of)
        };
        Box::pin(self.sync(doubts, heard_of)).await?;
        Ok(self.0.state.lock().known.tip.head())
    }

    /// The head, with every commit that was acknowledged before this call.
    pub async fn refresh(&self) -> Result<Head> {
        self.0.state.lock().doubts += 1;
        self.head().await
    }

    /// Takes in a commit that came by a feed or an announcement.
    pub(crate) fn hear(&self, message: &Message) {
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

    pub(crate) fn learn(&self, sequence: u64, commit: &Commit, events: Vec<Arc<StoredEvent>>) {
        let mut state = self.0.state.lock();
        if state.known.is_followed_by(commit) {
            state.known.apply(sequence, commit, events);
            state.is_loaded = true;
        }
        drop(state);
        self.fall_behind(sequence);
        self.save_index_if_long();
    }

    fn fall_behind(&self, sequence: u64) {
        let mut state = self.0.state.lock();
        state.heard_of = state.heard_of.max(sequence);
        drop(state);
        self.0.news.notify_waiters();
    }

    pub(crate) fn doubt(&self) {
        self.0.state.lock().doubts += 1;
        self.0.news.notify_waiters();
    }

    /// Callers that wait here together share one reading.
    async fn sync(&self, doubts: u64, heard_of: u64) -> Result<()> {
        let _alone = self.0.syncing.lock().await;
        let (doubts_now, tip) = {
            let state = self.0.state.lock();
            if state.is_loaded && state.doubts_settled >= doubts && state.known.tip.sequence >= heard_of {
                return Ok(());
            }
            (state.doubts, state.known.tip.clone())
        };
        if let Some(last) = self.broker().last(&self.log(), &self.subject()).await?
            && last.sequence > tip.sequence
        {
            let commit = Commit::parse(&last.payload)?;
            self.hear(&last);
            let is_far = tip.offset == 0 || commit.first_offset > tip.offset + RELOAD_BEHIND;
            if is_far && self.tip().sequence < last.sequence {
                self.adopt_saved_index(commit.incarnation).await?;
            }
            let mut reader = Reader::new(self, last.sequence, commit.incarnation);
            while let Some(commits) = reader.after(self.tip().sequence).await? {
                for (sequence, commit, events) in commits {
                    let offset = self.tip().offset;
                    if commit.first_offset > offset + 1 && !commit.is_tombstone() {
                        return Err(self.gap_after(offset));
                    }
                    self.learn(sequence, &commit, events);
                }
            }
        }
        let mut state = self.0.state.lock();
        if state.known.tip.sequence < heard_of {
            return Err(Error::Unavailable("the broker's leader is behind".to_owned()));
        }
        state.is_loaded = true;
        state.doubts_settled = doubts_now;
        Ok(())
    }

    /// Builds the index again from the stream itself, when a saved piece of it is gone.
    pub(crate) async fn rebuild_index(&self) -> Result<()> {
        let _alone = self.0.syncing.lock().await;
        let mut known = Known::default();
        loop {
            let tip = self.tip();
            let mut reader = Reader::new(self, tip.sequence, tip.incarnation);
            while let Some(commits) = reader.after(known.tip.sequence).await? {
                for (sequence, commit, events) in commits {
                    if !known.is_followed_by(&commit) {
                        return Err(self.gap_after(known.tip.offset));
                    }
                    known.apply(sequence, &commit, events);
                }
            }
            let mut state = self.0.state.lock();
            if known.tip.sequence >= state.known.tip.sequence {
                state.known = known;
                return Ok(());
            }
        }
    }

    pub(crate) fn gap_after(&self, offset: u64) -> Error {
        Error::Damaged(format!("{} lacks the events after offset {offset}", self.id()))
    }

    pub(crate) async fn events_of(&self, commit: &Commit) -> Result<Vec<Arc<StoredEvent>>> {
        let Some(blob) = &commit.spilled else { return commit.events(&commit.body) };
        match self.blob(blob).await? {
            Some(body) => commit.events(&body),
            None if self.is_removed_since(commit.incarnation).await? => {
                self.doubt();
                Err(Error::Unavailable(format!("{} was removed while it was being read", self.id())))
            }
            None => Err(self.gap_after(commit.first_offset - 1)),
        }
    }
}

type Read = (u64, Commit, Vec<Arc<StoredEvent>>);

/// Reads commits up to a sequence that is known to exist, leaving out those of earlier incarnations.
struct Reader<'a> {
    stream: &'a Stream,
    until: u64,
    incarnation: u64,
    position: u64,
}

impl<'a> Reader<'a> {
    fn new(stream: &'a Stream, until: u64, incarnation: u64) -> Self {
        Self { stream, until, incarnation, position: 0 }
    }

    async fn after(&mut self, sequence: u64) -> Result<Option<Vec<Read>>> {
        self.position = self.position.max(sequence);
        if self.position >= self.until {
            return Ok(None);
        }
        let mut commits = Vec::new();
        for message in self.stream.read_from(self.position + 1, READ_COMMITS).await? {
            self.position = message.sequence;
            let commit = Commit::parse(&message.payload)?;
            if commit.incarnation >= self.incarnation {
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

impl Stream {
    pub(crate) async fn read_from(&self, sequence: u64, limit: usize) -> Result<Vec<Message>> {
        self.journal().read_known(&self.log(), &self.subject(), sequence, limit).await
    }
}

impl Journal {
    /// At least one message from a sequence on. The caller knows that there is one.
    pub(crate) async fn read_known(
        &self,
        log: &str,
        filter: &str,
        from: u64,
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
