//! A stream's commits lie under one subject for each audience. This module chooses a commit's subject, and reads
//! them back in order.

use std::{collections::BTreeMap, sync::Arc};

use everturn_base::{
    Offset, Sequence, StoredEvent,
    routing::{Audience, Destination, destination},
};
use everturn_broker::Message;
use futures::future::try_join_all;

use crate::{
    Result, Stream,
    commit::Commit,
    layout::{EVERYONE, audience_token},
};

/// A reader makes one request for each audience, so commits for any further audience go to everyone.
const MOST_AUDIENCES: usize = 16;
/// A longer name is no domain's, and might not fit in a subject.
const DOMAIN_NAME_BYTES: usize = 64;

/// The last offset that was written for each audience. A stream that has only written for everyone has none.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Audiences {
    #[prost(btree_map = "string, uint64", tag = "1")]
    last_offsets: BTreeMap<String, u64>,
}

impl Audiences {
    /// Notes `commit` among a stream's audiences, and returns the token of the subject that it must go to.
    pub fn assign(commit: &mut Commit, audience: &Audience) -> String {
        if commit.audiences.is_none() && *audience == Audience::Everyone {
            return EVERYONE.to_owned();
        }
        let (before, last) = (commit.first_offset().previous().get(), commit.last_offset().get());
        let first_routed = || Self { last_offsets: [(EVERYONE.to_owned(), before)].into() };
        let last_offsets = &mut commit.audiences.get_or_insert_with(first_routed).last_offsets;
        let token = Some(audience_token(audience))
            .filter(|token| last_offsets.len() < MOST_AUDIENCES || last_offsets.contains_key(token))
            .unwrap_or_else(|| EVERYONE.to_owned());
        last_offsets.insert(token.clone(), last);
        token
    }
}

impl Stream {
    /// Returns the audience of a commit that holds these events.
    pub(crate) async fn audience_of(&self, commit: &Commit, events: &[Arc<StoredEvent>]) -> Result<Audience> {
        let mut audience = Audience::Observers;
        for event in events {
            audience = audience.union(match destination(&event.event_type, &event.payload) {
                Destination::To(Audience::Domain(name)) if name.len() > DOMAIN_NAME_BYTES => {
                    Audience::Everyone
                }
                Destination::To(audience) => audience,
                Destination::SameAs(offset) => self.audience_since(Offset::new(offset), commit).await?,
            });
            if audience == Audience::Everyone {
                break;
            }
        }
        Ok(audience)
    }

    /// Returns the audience of the event at `offset`, unless another domain has been sent that event or a later
    /// one. Such a domain may be waiting for the outcome, so then everyone is told.
    async fn audience_since(&self, offset: Offset, commit: &Commit) -> Result<Audience> {
        let (Some(audiences), Some(earlier)) = (&commit.audiences, self.event_at(offset.get()).await?) else {
            return Ok(Audience::Everyone);
        };
        let Destination::To(audience) = destination(&earlier.event_type, &earlier.payload) else {
            return Ok(Audience::Everyone);
        };
        let own = [audience_token(&audience), audience_token(&Audience::Observers)];
        let is_private = audiences
            .last_offsets
            .iter()
            .all(|(token, last)| Offset::new(*last) < offset || own.contains(token));
        Ok(if is_private { audience } else { Audience::Everyone })
    }

    /// Returns at least one commit from a sequence on. The caller expects the first to hold `offset`.
    ///
    /// The broker finds a subject that is named in full a hundred times sooner than one under a wildcard. So
    /// this reads each subject by name, and keeps the commits that follow one another with no gap. Only when
    /// there are none, as after a removal or on a replica that is behind, does it use the wildcard.
    pub(crate) async fn read_commits(
        &self,
        audiences: Option<&Audiences>,
        sequence: Sequence,
        mut offset: Offset,
        limit: usize,
    ) -> Result<Vec<Message>> {
        let tokens = match audiences {
            Some(Audiences { last_offsets }) => last_offsets
                .iter()
                .filter(|(_, last)| Offset::new(**last) >= offset)
                .map(|(token, _)| &**token)
                .collect(),
            None => vec![EVERYONE],
        };
        let read = async |token| self.broker().read(&self.log(), &self.subject(token), sequence, limit).await;
        let mut messages = try_join_all(tokens.into_iter().map(read)).await?.concat();
        messages.sort_by_key(|message| message.sequence);
        let mut unbroken = Vec::new();
        for message in messages {
            match Commit::parse(&message.payload) {
                Ok(commit) if commit.last_offset() < offset && unbroken.is_empty() => {}
                Ok(commit) if commit.first_offset() <= offset && unbroken.len() < limit => {
                    offset = commit.last_offset().next();
                    // A commit that is in a blob comes alone, so that no batch is held while that is loaded.
                    if commit.spilled.is_none() || unbroken.is_empty() {
                        unbroken.push(message);
                    }
                    if commit.spilled.is_some() {
                        break;
                    }
                }
                _ => break,
            }
        }
        if unbroken.is_empty() { self.read_any_audience(sequence, limit).await } else { Ok(unbroken) }
    }

    /// Returns at least one commit from a sequence on, with the slower kind of request.
    pub(crate) async fn read_any_audience(&self, sequence: Sequence, limit: usize) -> Result<Vec<Message>> {
        self.journal().read_known(&self.log(), &self.any_subject(), sequence, limit).await
    }
}
