//! Reads a whole log, for work that must miss nothing.

use std::collections::BTreeMap;

use everturn_base::{EventSet, Sequence, StreamId, Timestamp, retry::Backoff};
use everturn_broker::{EVERYTHING, Message};

use crate::{
    Error, Journal, Result,
    commit::Commit,
    feed::may_hold,
    layout::{ANY_AUDIENCE, Names, escape},
    sync::READ_COMMITS,
};

/// This many retries take about half a minute, which outlasts an election.
const MOST_FAILURES: u32 = 64;

/// Reads the matching messages after one sequence and up to another, a batch at a time.
pub(crate) struct Scan<'a> {
    pub journal: &'a Journal,
    pub log: String,
    pub filter: String,
    pub after: Sequence,
    pub until: Sequence,
}

impl Scan<'_> {
    pub async fn next(&mut self) -> Result<Option<Vec<Message>>> {
        if self.after >= self.until {
            return Ok(None);
        }
        let mut messages = retry_briefly(|| self.read()).await?;
        self.after = messages.last().map_or(self.until, |last| last.sequence);
        messages.retain(|message| message.sequence <= self.until);
        Ok(Some(messages))
    }

    /// Reads the next batch. A replica may lack the end, so only the leader can say that nothing is left.
    async fn read(&self) -> Result<Vec<Message>> {
        let broker = self.journal.broker();
        let messages = broker.read(&self.log, &self.filter, self.after.next(), READ_COMMITS).await?;
        // A purge never takes a shard's last commit, so there not even a deposed leader can cut it short.
        let is_whole_shard = self.filter == EVERYTHING;
        let is_later = |last: Message| last.sequence > self.after;
        if messages.is_empty()
            && (is_whole_shard || broker.last(&self.log, &self.filter).await?.is_some_and(is_later))
        {
            return Err(Error::Unavailable("the broker's replicas are behind".to_owned()));
        }
        Ok(messages)
    }
}

/// Repeats a call through a short absence of the broker.
pub(crate) async fn retry_briefly<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    let mut retries = Backoff::BROKER.start();
    loop {
        match call().await {
            Err(Error::Unavailable(_)) if retries.failures() < MOST_FAILURES => retries.pause().await,
            done => return done,
        }
    }
}

impl Journal {
    /// Returns each shard's last sequence. It waits through a short absence of the broker.
    pub async fn shard_heads(&self) -> Result<Vec<Sequence>> {
        retry_briefly(|| self.try_shard_heads()).await
    }

    /// Returns each shard's last sequence, or the first error.
    pub async fn try_shard_heads(&self) -> Result<Vec<Sequence>> {
        futures::future::try_join_all((0..self.layout().shards).map(|shard| self.shard_head(shard))).await
    }

    pub(crate) fn scan_shard(
        &self,
        shard: usize,
        addresses: &str,
        after: Sequence,
        until: Sequence,
    ) -> Scan<'_> {
        let filter = match addresses {
            EVERYTHING => EVERYTHING.to_owned(),
            _ => self.names().commits(ANY_AUDIENCE, addresses),
        };
        Scan { journal: self, log: self.names().shard(shard as u32), filter, after, until }
    }

    /// Returns a project's streams of a kind that hold a wanted event, each with the latest incarnation that does.
    /// That may be one which is removed and not yet purged. It reads all their commits, and passes over those that were
    /// written after `until`.
    pub async fn streams_holding<E: EventSet>(
        &self,
        project: &str,
        kind: &str,
        until: Timestamp,
        is_wanted: impl Fn(&E) -> bool,
    ) -> Result<BTreeMap<StreamId, u64>> {
        let addresses = format!("*.{}.*.{}.*", escape(kind), escape(project));
        let mut found = BTreeMap::new();
        for (shard, head) in self.shard_heads().await?.into_iter().enumerate() {
            let mut scan = self.scan_shard(shard, &addresses, Sequence::ZERO, head);
            while let Some(messages) = scan.next().await? {
                for message in messages.iter().filter(|message| may_hold(message, E::contains)) {
                    let Some(id) = self.layout().stream_at(Names::rest(&message.subject)) else { continue };
                    let read = async {
                        let commit = Commit::parse(&message.payload)?;
                        Ok((self.stored_events(&id, &commit).await?, commit))
                    };
                    let (events, commit) = match read.await {
                        Err(error @ Error::Damaged(_)) => {
                            tracing::warn!(stream = %id, %error, "a search passed over a commit");
                            continue;
                        }
                        read => read?,
                    };
                    let in_time = events.iter().filter(|event| event.time <= until);
                    if in_time.filter_map(|event| E::decode(event)?.ok()).any(|event| is_wanted(&event)) {
                        found.insert(id, commit.incarnation);
                    }
                }
            }
        }
        Ok(found)
    }

    /// Returns the events of a commit of any incarnation. There are none if a purge has taken its blob.
    pub(crate) async fn stored_events(&self, id: &StreamId, commit: &Commit) -> Result<crate::Events> {
        match &commit.spilled {
            None => commit.events(&commit.body),
            Some(blob) => {
                self.stream(id).blob(blob).await?.map_or(Ok(Vec::new()), |body| commit.events(&body))
            }
        }
    }
}
