//! Decides where a backup ends. Shards cannot be read at one instant, and it must hold no effect without its
//! cause.
//!
//! The heads are read twice. Every commit up to the first reading is taken. Its causes were committed before that
//! reading ended, so they lie before the second: in the *margin*, which is as short as one request. From the
//! margin a backup takes what a taken cross-post came from, and the inputs, such as definitions, which others
//! refer to and which have no cause of their own.

use std::collections::BTreeMap;

use everturn_base::{Author, Sequence, StoredEvent, StreamId};
use everturn_broker::Message;

use crate::{Error, Events, Journal, Result, commit::Commit, layout::Names, scan::retry_briefly};

struct Late {
    shard: usize,
    message: Message,
    events: Events,
}

#[derive(Default)]
struct Tail {
    commits: Vec<Late>,
    /// The backup takes this many of the commits, from the first on.
    taken: usize,
}

pub(super) struct Margin(BTreeMap<StreamId, Tail>);

impl Margin {
    pub async fn read(journal: &Journal, first: &[Sequence], second: &[Sequence]) -> Result<Self> {
        let mut tails = BTreeMap::<StreamId, Tail>::new();
        for (shard, (after, until)) in first.iter().zip(second).enumerate() {
            let mut scan = journal.scan_shard(shard, ">", *after, *until);
            while let Some(messages) = scan.next().await? {
                for message in messages {
                    if let Some((id, events)) = decode(journal, &message).await? {
                        tails.entry(id).or_default().commits.push(Late { shard, message, events });
                    }
                }
            }
        }
        let is_input = |event: &StoredEvent| {
            event.chain.is_empty() && matches!(event.author, Author::Client | Author::Service(_))
        };
        for tail in tails.values_mut() {
            tail.taken = tail
                .commits
                .iter()
                .take_while(|late| late.events.iter().all(|event| is_input(event)))
                .count();
        }
        Ok(Self(tails))
    }

    /// Takes whatever a commit that is in the backup came from.
    pub async fn take_causes_of(&mut self, journal: &Journal, message: &Message) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let mut effects = decode(journal, message).await?.map(|(_, events)| events).unwrap_or_default();
        while let Some(effect) = effects.pop() {
            for hop in &effect.chain {
                let Some(tail) = self.0.get_mut(&hop.stream) else { continue };
                while let Some(late) = tail.commits.get(tail.taken)
                    && late.events.first().is_none_or(|first| first.offset <= hop.offset)
                {
                    effects.extend(late.events.iter().cloned());
                    tail.taken += 1;
                }
            }
        }
        Ok(())
    }

    /// Returns the commits that the backup takes, keyed by shard and sequence.
    pub fn into_taken(self) -> BTreeMap<(usize, Sequence), Message> {
        let taken = self.0.into_values().flat_map(|tail| tail.commits.into_iter().take(tail.taken));
        taken.map(|late| ((late.shard, late.message.sequence), late.message)).collect()
    }
}

/// Returns a commit's stream and events. A damaged commit has no events, and is copied as it is.
async fn decode(journal: &Journal, message: &Message) -> Result<Option<(StreamId, Events)>> {
    let Some(id) = journal.layout().stream_at(Names::rest(&message.subject)) else { return Ok(None) };
    match retry_briefly(async || journal.stored_events(&id, &Commit::parse(&message.payload)?).await).await {
        Err(Error::Damaged(_)) => Ok(Some((id, Vec::new()))),
        events => Ok(Some((id, events?))),
    }
}
