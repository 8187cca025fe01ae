//! Removes a stream in two steps. A tombstone is appended at once, and what preceded it is purged later.

use everturn_base::{Author, Incarnation, Offset, Sequence, StreamId, TraceContext, system::Removed};

use crate::{
    Append, Journal, NewEvent, Outcome, Result, Stream, capacity::Log, commit::Commit, layout::Space,
};

impl Stream {
    /// Appends a tombstone, unless the stream is empty. Returns whether it did.
    ///
    /// The tombstone stays, since an empty subject would accept a stale writer's "expect nothing".
    pub async fn remove(&self, service: &str, trace: Option<TraceContext>) -> Result<bool> {
        self.append_tombstone(service, None, Append { trace, ..Append::default() }).await
    }

    /// Works like [`Stream::remove`], but it appends a tombstone to an empty stream too.
    pub async fn remove_again(&self, service: &str, trace: Option<TraceContext>) -> Result<bool> {
        self.append_tombstone(service, Some(service.to_owned()), Append { trace, ..Append::default() }).await
    }

    /// Works like [`Stream::remove`], but only while `offset` is the stream's last.
    pub async fn remove_at(&self, service: &str, offset: u64) -> Result<bool> {
        self.append_tombstone(service, None, Append { expect_offset: Some(offset), ..Append::default() })
            .await
    }

    /// Works like [`Stream::remove`], unless that incarnation is gone already.
    pub async fn remove_incarnation(&self, service: &str, incarnation: u64) -> Result<bool> {
        let (incarnation, trace) = (Some(incarnation), everturn_telemetry::current_trace());
        self.append_tombstone(service, None, Append { incarnation, trace, ..Append::default() }).await
    }

    pub(crate) async fn append_tombstone(
        &self,
        service: &str,
        key: Option<String>,
        terms: Append,
    ) -> Result<bool> {
        if crate::write_ahead::is_awaited() && !self.refresh().await?.is_empty() {
            crate::about_to_write().await?;
        }
        let tombstone = NewEvent { key, ..NewEvent::new(Author::Service(service.to_owned()), &Removed {})? };
        let append = Append { events: vec![tombstone], ..terms };
        Ok(matches!(self.enqueue(append, vec![None], true).await?, Outcome::Committed(_)))
    }

    /// Deletes the commits, blobs, checkpoints and live output of earlier incarnations, and the streams that
    /// depended on them. It is safe to repeat.
    pub async fn purge_removed(&self) -> Result<()> {
        self.purge_within(&[]).await
    }

    /// Purges this stream. `owners` are the streams whose removal led here.
    pub(crate) async fn purge_within(&self, owners: &[StreamId]) -> Result<()> {
        let incarnation = self.head().await?.incarnation();
        if incarnation == Incarnation::FIRST {
            return Ok(());
        }
        let tombstone = self.sequence_of(incarnation.tombstone()).await?;
        // This comes first, since the commits that are about to go are the only record of the ties.
        self.follow_ties(incarnation.tombstone(), tombstone, owners).await?;
        self.pass_purge_guards(tombstone).await?;
        self.purge_derived(incarnation).await?;
        self.purge_counted(Log::Shard(self.0.shard), self.any_subject(), tombstone).await
    }

    /// Deletes the blobs, checkpoints and live output of earlier incarnations, and leaves their commits to the purge.
    pub async fn purge_leftovers(&self) -> Result<()> {
        self.purge_if_removed_since(Incarnation::FIRST).await
    }

    async fn purge_derived(&self, incarnation: Incarnation) -> Result<()> {
        self.purge_blobs_before(incarnation).await?;
        self.purge_checkpoints().await?;
        let live = self.subject_under(Space::Live, ">");
        let log = self.names().live();
        // Frames of the new incarnation stay: its requests have higher offsets.
        let is_old = |subject: &str| {
            subject.rsplit('.').nth(1).and_then(|token| token.parse().ok()) < Some(incarnation.tombstone())
        };
        while let Some(frame) = self
            .broker()
            .read(&log, &live, Sequence::FIRST, 1)
            .await?
            .pop()
            .filter(|frame| is_old(&frame.subject))
        {
            self.broker().purge(&log, &frame.subject, None).await?;
        }
        Ok(())
    }

    /// Purges again if the incarnation has been removed. Whoever stored something for an incarnation calls this
    /// afterwards, in case its purge came first.
    pub(crate) async fn purge_if_removed_since(&self, incarnation: Incarnation) -> Result<()> {
        match self.stored_incarnation().await? {
            current if current > incarnation => self.purge_derived(current).await,
            _ => Ok(()),
        }
    }

    /// Returns whether the event at `offset` of `source` was written before the tombstone that began this
    /// stream's `incarnation`. The order is that of the broker's sequences, since writers' clocks may disagree.
    pub async fn was_removed_after(&self, incarnation: u64, source: &Stream, offset: u64) -> Result<bool> {
        let incarnation = Incarnation::new(incarnation);
        if incarnation == Incarnation::FIRST {
            return Ok(false);
        }
        let (Some((_, tombstone)), Some((sequence, cause))) = futures::try_join!(
            self.commit_holding(incarnation.tombstone()),
            source.commit_holding(Offset::new(offset))
        )?
        else {
            // One of the two has been purged, which takes a removal that came later than both.
            return Ok(true);
        };
        Ok(cause.precedes(&tombstone, source.id(), sequence, self.journal().layout().division()))
    }

    /// Returns the commit that holds an offset, with its sequence, unless it has been purged.
    pub(crate) async fn commit_holding(&self, offset: Offset) -> Result<Option<(Sequence, Commit)>> {
        let (sequence, audiences) = (self.sequence_of(offset).await?, self.tip().audiences);
        let message = &self.read_commits(audiences.as_ref(), sequence, offset, 1).await?[0];
        let commit = Commit::parse(&message.payload)?;
        Ok((commit.first_offset()..=commit.last_offset())
            .contains(&offset)
            .then_some((message.sequence, commit)))
    }

    pub(crate) async fn is_removed_since(&self, incarnation: Incarnation) -> Result<bool> {
        Ok(self.stored_incarnation().await? > incarnation)
    }

    async fn stored_incarnation(&self) -> Result<Incarnation> {
        let last = self.broker().last(&self.log(), &self.any_subject()).await?;
        last.map_or(Ok(Incarnation::FIRST), |message| Ok(Commit::parse(&message.payload)?.incarnation()))
    }
}

impl Journal {
    /// Returns a stream's incarnation. It costs one request, however long the stream is.
    pub async fn current_incarnation(&self, id: &StreamId) -> Result<u64> {
        Ok(self.stream(id).stored_incarnation().await?.get())
    }
}
