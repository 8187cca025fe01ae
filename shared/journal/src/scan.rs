//! Reading a whole log, for work that must miss nothing.

use std::collections::BTreeMap;

use everturn_base::{EventSet, StreamId, retry::Backoff};
use everturn_broker::Message;

use crate::{
    Error, Journal, Result,
    commit::Commit,
    feed::may_hold,
    layout::{Names, Space, escape},
    sync::READ_COMMITS,
};

/// About half a minute, which outlasts an election.
const MOST_FAILURES: u32 = 64;

/// The matching messages after one sequence and up to another, a batch at a time.
pub(crate) struct Scan<'a> {
    pub journal: &'a Journal,
    pub log: String,
    pub filter: String,
    pub after: u64,
    pub until: u64,
}

impl Scan<'_> {
    pub async fn next(&mut self) -> Result<Option<Vec<Message>>> {
        if self.after >= self.until {
            return Ok(None);
        }
        let mut messages = outlasting(|| self.read()).await?;
        self.after = messages.last().map_or(self.until, |last| last.sequence);
        messages.retain(|message| message.sequence <= self.until);
        Ok(Some(messages))
    }

    /// A replica may lack the end, so only the leader can say that nothing is left.
    async fn read(&self) -> Result<Vec<Message>> {
        let broker = self.journal.broker();
        let messages = broker.read(&self.log, &self.filter, self.after + 1, READ_COMMITS).await?;
        // A purge never takes a shard's last commit, so there not even a deposed leader can cut it short.
        let is_whole_shard = self.filter == self.journal.names().subject(Space::Journal, ">");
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
pub(crate) async fn outlasting<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    let mut retries = Backoff::BROKER.start();
    loop {
        match call().await {
            Err(Error::Unavailable(_)) if retries.failures() < MOST_FAILURES => retries.pause().await,
            done => return done,
        }
    }
}

impl Journal {
    pub async fn shard_heads(&self) -> Result<Vec<u64>> {
        let head = |shard| outlasting(move || self.shard_head(shard));
        futures::future::try_join_all((0..self.layout().shards).map(head)).await
    }

    pub(crate) fn scan_shard(&self, shard: usize, addresses: &str, after: u64, until: u64) -> Scan<'_> {
        let (log, filter) =
            (self.names().shard(shard as u32), self.names().subject(Space::Journal, addresses));
        Scan { journal: self, log, filter, after, until }
    }

    /// A project's streams of a kind that hold a wanted event, each with the latest incarnation that does.
    /// That may be one which is removed and not yet purged. It reads all their commits.
    pub async fn streams_holding<E: EventSet>(
        &self,
        project: &str,
        kind: &str,
        is_wanted: impl Fn(&E) -> bool,
    ) -> Result<BTreeMap<StreamId, u64>> {
        let addresses = format!("*.{}.*.{}.*", escape(kind), escape(project));
        let mut found = BTreeMap::new();
        for (shard, head) in self.shard_heads().await?.into_iter().enumerate() {
            let mut scan = self.scan_shard(shard, &addresses, 0, head);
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
                    if events.iter().filter_map(|event| E::decode(event)?.ok()).any(|event| is_wanted(&event))
                    {
                        found.insert(id, commit.incarnation);
                    }
                }
            }
        }
        Ok(found)
    }

    /// The events of a commit of any incarnation: none if a purge has taken its blob.
    pub(crate) async fn stored_events(&self, id: &StreamId, commit: &Commit) -> Result<crate::Events> {
        match &commit.spilled {
            None => commit.events(&commit.body),
            Some(blob) => {
                self.stream(id).blob(blob).await?.map_or(Ok(Vec::new()), |body| commit.events(&body))
            }
        }
    }
}
