//! Removing a stream: a tombstone at once, and then a purge of what preceded it.

use everturn_base::{Author, StreamId, TraceContext, system::Removed};

use crate::{Append, NewEvent, Outcome, Result, Stream, commit::Commit, layout::Space};

impl Stream {
    /// Appends a tombstone, unless the stream is empty. Returns whether it did.
    ///
    /// The tombstone stays, since an empty subject would accept a stale writer's "expect nothing".
    pub async fn remove(&self, service: &str, trace: Option<TraceContext>) -> Result<bool> {
        self.bury(service, None, Append { trace, ..Append::default() }).await
    }

    /// Like [`Stream::remove`], but only while `offset` is the stream's last.
    pub async fn remove_at(&self, service: &str, offset: u64) -> Result<bool> {
        self.bury(service, None, Append { expect_offset: Some(offset), ..Append::default() }).await
    }

    /// Like [`Stream::remove`], unless that incarnation is gone already.
    pub async fn remove_incarnation(&self, service: &str, incarnation: u64) -> Result<bool> {
        self.bury(service, None, Append { incarnation: Some(incarnation), ..Append::default() }).await
    }

    pub(crate) async fn bury(&self, service: &str, key: Option<String>, terms: Append) -> Result<bool> {
        let tombstone = NewEvent { key, ..NewEvent::new(Author::Service(service.to_owned()), &Removed {})? };
        let append = Append { events: vec![tombstone], ..terms };
        Ok(matches!(self.enqueue(append, vec![None], true).await?, Outcome::Committed(_)))
    }

    /// Deletes the commits, blobs, checkpoints and live output of earlier incarnations, and the streams
    /// that depended on them. Safe to repeat.
    pub async fn purge_removed(&self) -> Result<()> {
        self.purge_within(&[]).await
    }

    /// `owners` are the streams whose removal led here.
    pub(crate) async fn purge_within(&self, owners: &[StreamId]) -> Result<()> {
        let incarnation = self.head().await?.incarnation;
        if incarnation == 0 {
            return Ok(());
        }
        let tombstone = self.sequence_of(incarnation).await?;
        // First, since the commits that are about to go are the only record of them.
        self.follow_ties(incarnation, tombstone, owners).await?;
        self.purge_derived(incarnation).await?;
        Ok(self.broker().purge(&self.log(), &self.subject(), Some(tombstone)).await?)
    }

    async fn purge_derived(&self, incarnation: u64) -> Result<()> {
        self.purge_blobs_before(incarnation).await?;
        self.purge_checkpoints().await?;
        let live = self.subject_under(Space::Live, ">");
        let log = self.names().live();
        // Frames of the new incarnation stay: its requests have higher offsets.
        let is_old = |subject: &str| {
            subject.rsplit('.').nth(1).and_then(|token| token.parse().ok()) < Some(incarnation)
        };
        while let Some(frame) =
            self.broker().read(&log, &live, 1, 1).await?.pop().filter(|frame| is_old(&frame.subject))
        {
            self.broker().purge(&log, &frame.subject, None).await?;
        }
        Ok(())
    }

    /// Whoever stored something for an incarnation calls this afterwards, in case its purge came first.
    pub(crate) async fn purge_if_removed_since(&self, incarnation: u64) -> Result<()> {
        match self.stored_incarnation().await? {
            current if current > incarnation => self.purge_derived(current).await,
            _ => Ok(()),
        }
    }

    pub(crate) async fn is_removed_since(&self, incarnation: u64) -> Result<bool> {
        Ok(self.stored_incarnation().await? > incarnation)
    }

    async fn stored_incarnation(&self) -> Result<u64> {
        let last = self.broker().last(&self.log(), &self.subject()).await?;
        last.map_or(Ok(0), |message| Ok(Commit::parse(&message.payload)?.incarnation))
    }
}
