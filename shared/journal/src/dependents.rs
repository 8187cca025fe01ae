//! Carries a removal over to other streams. It removes the dependents, and tells the referrers.

use std::collections::BTreeSet;

use everturn_base::{
    Author, EventSet, Offset, Sequence, StreamId, events,
    system::{DependentAdded, ReferentRemoved, ReferrerAdded},
};

use crate::{
    Append, Error, NewEvent, Result, Stream, commit::Commit, feed::may_hold, layout::EVERYONE,
    sync::READ_COMMITS,
};

const AUTHOR: &str = "purger";

events! {
    enum Tie { Dependent(DependentAdded), Referrer(ReferrerAdded) }
}

#[derive(Default)]
struct Ties {
    dependents: BTreeSet<StreamId>,
    referrers: BTreeSet<StreamId>,
}

impl Stream {
    /// Removes the dependents and tells the referrers. `offset` and `sequence` are those of the tombstone.
    pub(crate) async fn follow_ties(
        &self,
        offset: Offset,
        sequence: Sequence,
        owners: &[StreamId],
    ) -> Result<()> {
        let Ties { dependents, referrers } = self.ties_before(sequence).await?;
        let owners = [owners, &[self.id().clone()]].concat();
        let is_followed =
            |other: &&StreamId| other.project() == self.id().project() && !owners.contains(other);
        let key = format!("{AUTHOR}@{}#{offset}", self.id());

        for dependent in dependents.iter().filter(is_followed) {
            let dependent = self.journal().stream(dependent);
            dependent.remove_once(&key).await?;
            Box::pin(dependent.purge_within(&owners)).await?;
        }
        let notice = ReferentRemoved { stream: self.id().clone(), offset: offset.get() };
        let notice = NewEvent::new(Author::Service(AUTHOR.to_owned()), &notice)?.with_key(key);
        for referrer in referrers.iter().filter(is_followed) {
            let referrer = self.journal().stream(referrer);
            let head = referrer.refresh().await?;
            if !head.is_empty() {
                let append = Append { incarnation: Some(head.incarnation), ..Append::of([notice.clone()]) };
                let _told_or_gone = referrer.append(append).await?;
            }
        }
        Ok(())
    }

    /// Removes a dependent. The key spares a stream that was born again after an earlier try had removed it.
    async fn remove_once(&self, key: &str) -> Result<()> {
        loop {
            let incarnation = self.refresh().await?.incarnation;
            let tombstone = self.event_at(incarnation).await?;
            let is_done = tombstone.is_some_and(|tombstone| tombstone.key.as_deref() == Some(key));
            let terms = Append { incarnation: Some(incarnation), ..Append::default() };
            if is_done || self.append_tombstone(AUTHOR, Some(key.to_owned()), terms).await? {
                return Ok(());
            }
        }
    }

    async fn ties_before(&self, tombstone: Sequence) -> Result<Ties> {
        // Neither a tie nor a tombstone has a route, so they all lie under one subject.
        let (log, subject) = (self.log(), self.subject(EVERYONE));
        let (mut ties, mut position) = (Ties::default(), Sequence::ZERO);
        while position < tombstone {
            for message in self.journal().read_known(&log, &subject, position.next(), READ_COMMITS).await? {
                position = message.sequence;
                if position >= tombstone || !may_hold(&message, Tie::contains) {
                    continue;
                }
                let reading = async {
                    self.journal().stored_events(self.id(), &Commit::parse(&message.payload)?).await
                };
                let events = match reading.await {
                    Ok(events) => events,
                    // A damaged stream must still be removable.
                    Err(Error::Damaged(_)) => continue,
                    Err(error) => return Err(error),
                };
                for tie in events.iter().filter_map(|event| Tie::decode(event)?.ok()) {
                    match tie {
                        Tie::Dependent(added) => ties.dependents.insert(added.stream),
                        Tie::Referrer(added) => ties.referrers.insert(added.stream),
                    };
                }
            }
        }
        Ok(ties)
    }
}
