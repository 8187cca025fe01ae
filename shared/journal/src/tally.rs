//! A *tally* holds sums that are taken from commits, and that outlive those commits.
//!
//! Its sums change all the time and must be erasable in part, so they are kept in *documents* and not in events.
//! Documents lie among the blobs of a stream of the kind `tallies`, so they are removed with it.

use std::{any::TypeId, sync::Arc};

use bytes::Bytes;
use everturn_base::{Incarnation, Sequence, StreamId};
use everturn_broker::{Error as BrokerError, Expect, Write};
use futures::future::BoxFuture;

use crate::{
    Append, Delivery, Events, Journal, Marks, Result, Stream,
    capacity::{LASTING, Log, weight},
    commit::Commit,
    fold::AnyView,
    layout::{Space, escape, unescape},
    scan::Scan,
};

/// The first segment of the paths of tallies.
pub(crate) const KIND: &str = "tallies";

/// Makes every purge in the program wait until a tally has what it needs of the commits that are about to go.
/// Register one with `inventory::submit!`. It is given the stream, and the sequence of its tombstone.
pub struct PurgeGuard(pub fn(Stream, Sequence) -> BoxFuture<'static, Result<()>>);

inventory::collect!(PurgeGuard);

/// The documents of one incarnation of a tally. Each has a name and a part, and those with one name are discarded
/// together.
#[derive(Clone)]
pub struct Documents {
    stream: Stream,
    incarnation: Incarnation,
}

impl Journal {
    /// Returns the stream of one of a project's tallies.
    pub fn tally(&self, project: &str, name: &str) -> Result<Stream> {
        Ok(self.stream(&StreamId::new(project, [KIND, name])?))
    }

    /// Returns a commit's events, even if its stream has been removed since.
    pub async fn events_until_purged(&self, delivery: &Delivery) -> Result<Events> {
        self.stored_events(&delivery.stream, &Commit::parse(&delivery.message.payload)?).await
    }
}

impl Stream {
    /// Returns the documents of an incarnation. It does no I/O.
    pub fn documents(&self, incarnation: u64) -> Documents {
        Documents { stream: self.clone(), incarnation: Incarnation::new(incarnation) }
    }

    /// Removes and purges a tally. It gets a tombstone even if it is empty, since that tells which commits it must
    /// no longer count.
    pub async fn remove_tally(&self, service: &str) -> Result<()> {
        let key = hex::encode(self.host().random::<16>());
        self.append_tombstone(service, Some(key), Append::default()).await?;
        self.purge_removed().await
    }

    /// Returns a value that this process keeps for as long as the stream is in its memory. The value must not hold
    /// the stream, or that would never leave.
    pub fn attached<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let new = || Arc::new(Attached(Arc::<T>::default())) as Arc<dyn AnyView>;
        let view: Arc<dyn std::any::Any + Send + Sync> =
            self.0.views.lock().entry(TypeId::of::<Attached<T>>()).or_insert_with(new).clone();
        view.downcast_ref::<Attached<T>>().map(|attached| attached.0.clone()).unwrap_or_default()
    }

    /// Returns a sequence up to which `marks` cover every commit of the stream's partition.
    pub fn sequence_at(&self, marks: &Marks) -> Sequence {
        let layout = self.journal().layout();
        marks.sequence_of(layout.division(), layout.partition_of(self.id()), layout.era)
    }

    /// Returns the next few commits of any incarnation that lie between two sequences. The list is empty only when
    /// there are none.
    pub async fn commits_between(&self, after: Sequence, before: Sequence) -> Result<Vec<Delivery>> {
        self.deliveries(&self.0.address, after, before).await
    }

    /// Works like [`Stream::commits_between`], for all the streams of this project in this partition.
    pub async fn partition_commits_between(
        &self,
        after: Sequence,
        before: Sequence,
    ) -> Result<Vec<Delivery>> {
        let partition = self.journal().layout().partition_of(self.id());
        self.deliveries(&format!("{partition}.*.*.{}.*", escape(self.id().project())), after, before).await
    }

    async fn deliveries(&self, addresses: &str, after: Sequence, before: Sequence) -> Result<Vec<Delivery>> {
        let journal = self.journal();
        let mut scan = journal.scan_shard(self.0.shard as usize, addresses, after, before.previous());
        let messages = scan.next().await?.unwrap_or_default();
        Ok(messages.into_iter().filter_map(|message| Delivery::of(journal.layout(), message)).collect())
    }

    pub(crate) async fn pass_purge_guards(&self, tombstone: Sequence) -> Result<()> {
        let guards = Vec::from_iter(inventory::iter::<PurgeGuard>);
        for PurgeGuard(guard) in guards {
            guard(self.clone(), tombstone).await?;
        }
        Ok(())
    }
}

struct Attached<T>(Arc<T>);

impl<T: Send + Sync + 'static> AnyView for Attached<T> {
    fn name(&self) -> &str {
        ""
    }

    fn save_before_sleep<'a>(&'a self, _: &'a Stream) -> BoxFuture<'a, ()> {
        Box::pin(async {})
    }
}

impl Documents {
    /// Returns the marks that cover the commits which came before this incarnation.
    pub async fn began_after(&self) -> Result<Marks> {
        if self.incarnation == Incarnation::FIRST {
            return Ok(Marks::default());
        }
        let division = self.stream.journal().layout().division();
        let tombstone = self.stream.commit_holding(self.incarnation.tombstone()).await?;
        Ok(tombstone.map(|(_, tombstone)| Marks::before(&tombstone, division)).unwrap_or_default())
    }

    /// Returns a document with its revision.
    pub async fn get(&self, name: &str, part: &str) -> Result<Option<(Sequence, Bytes)>> {
        let found =
            self.stream.broker().last(&self.log(), &self.subject(&escape(name), &escape(part))).await?;
        Ok(found.map(|message| (message.sequence, message.payload)))
    }

    /// Stores a document that never changes. It counts as the project's storage, but no limit refuses it.
    pub async fn put(&self, name: &str, part: &str, content: Vec<u8>) -> Result<()> {
        let bytes = weight(&self.subject(&escape(name), &escape(part)), content.len());
        self.write(name, part, content, Expect::Anything, Some(LASTING)).await?;
        self.stream.note_written(Log::Blobs, bytes);
        Ok(())
    }

    /// Stores a document if it is still at `revision`, which is zero for a new one. Returns the new revision, or
    /// `None` if nothing was stored.
    pub async fn replace(
        &self,
        name: &str,
        part: &str,
        content: Vec<u8>,
        revision: Sequence,
    ) -> Result<Option<Sequence>> {
        let written = match self.write(name, part, content, Expect::Subject(revision), None).await {
            Err(BrokerError::Conflict) => return Ok(None),
            written => written?,
        };
        // A purge makes any other revision fail, but it may have come before a new document.
        if revision == Sequence::ZERO && self.stream.is_removed_since(self.incarnation).await? {
            self.stream.purge_if_removed_since(self.incarnation).await?;
            return Ok(None);
        }
        Ok(Some(written))
    }

    /// Deletes every part of a name. It is safe to repeat.
    pub async fn discard(&self, name: &str) -> Result<()> {
        self.stream.purge_blobs(&format!("{}.{}.*", self.incarnation, escape(name))).await
    }

    /// Returns the names that have this part.
    pub async fn names_with(&self, part: &str) -> Result<Vec<String>> {
        let (journal, filter) = (self.stream.journal(), self.subject("*", &escape(part)));
        let mut scan = Scan { journal, log: self.log(), filter, after: Sequence::ZERO, until: Sequence::MAX };
        let mut names = Vec::new();
        while let Some(messages) = scan.next().await? {
            names.extend(messages.iter().filter_map(|message| unescape(message.subject.rsplit('.').nth(1)?)));
        }
        Ok(names)
    }

    async fn write(
        &self,
        name: &str,
        part: &str,
        content: Vec<u8>,
        expect: Expect,
        label: Option<&str>,
    ) -> everturn_broker::Result<Sequence> {
        let (subject, label) = (self.subject(&escape(name), &escape(part)), label.map(str::to_owned));
        let write = Write { subject, payload: content.into(), expect, label, ..Write::default() };
        // Erasing a user rewrites documents, and must work in a full storage.
        let log = self.log();
        self.stream.journal().write_even_if_full(&log, || self.stream.broker().write(write.clone())).await
    }

    fn log(&self) -> String {
        self.stream.names().blobs()
    }

    fn subject(&self, name: &str, part: &str) -> String {
        self.stream.subject_under(Space::Blobs, &format!("{}.{name}.{part}", self.incarnation))
    }
}
