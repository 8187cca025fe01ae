//! The commits of a set of partitions, in order: what wakes a worker.

use std::{collections::BTreeSet, ops::RangeInclusive, sync::Arc};

use everturn_base::{StreamId, Timestamp};
use everturn_broker::{Fed, FeedSpec, Message};
use futures::{StreamExt, stream::BoxStream};

use crate::{
    Events, Journal, Layout, Result, Stream,
    commit::Commit,
    layout::{Names, Space, escape},
};

/// A commit with more types than fit here has no label, and is looked at by everyone.
const LABEL_BYTES: usize = 2048;

/// Which streams, in every project.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Streams {
    All,
    /// Paths that begin with this segment.
    Kind(&'static str),
    /// Paths that begin with these two segments, and have more.
    Under(&'static str, &'static str),
}

impl Streams {
    pub fn contains(self, id: &StreamId) -> bool {
        match self {
            Self::All => true,
            Self::Kind(kind) => id.kind() == kind,
            Self::Under(kind, channel) => id.kind() == kind && id.channel() == Some(channel),
        }
    }

    fn is_within(self, other: Self) -> bool {
        self != other
            && (other == Self::All || matches!(self, Self::Under(kind, _) if other == Self::Kind(kind)))
    }

    /// Names this set in [`Journal::count_after`].
    pub fn filter(self) -> String {
        match self {
            Self::All => ">".to_owned(),
            Self::Kind(kind) => format!("{}.>", escape(kind)),
            Self::Under(kind, channel) => format!("{}.{}.>", escape(kind), escape(channel)),
        }
    }
}

/// One commit, not yet decoded.
pub struct Delivery {
    pub stream: StreamId,
    pub partition: u32,
    message: Message,
}

impl Delivery {
    fn of(layout: Layout, message: Message) -> Option<Self> {
        let address = Names::rest(&message.subject);
        let partition = address.split_once('.').and_then(|(number, _)| number.parse().ok());
        let Some((stream, partition)) = layout.stream_at(address).zip(partition) else {
            tracing::warn!(subject = message.subject, "skipped a message that belongs to no stream");
            return None;
        };
        Some(Self { partition, stream, message })
    }

    /// Its place in its shard.
    pub fn sequence(&self) -> u64 {
        self.message.sequence
    }

    /// `None` when this build cannot read the commit.
    pub fn offsets(&self) -> Option<RangeInclusive<u64>> {
        Commit::parse(&self.message.payload).ok().map(|commit| commit.first_offset..=commit.last_offset())
    }

    /// By its writer's clock. `None` when this build cannot read the commit.
    pub fn time(&self) -> Option<Timestamp> {
        Commit::parse(&self.message.payload).ok().map(|commit| Timestamp::from_micros(commit.time_micros))
    }

    pub fn may_hold(&self, wanted: impl Fn(&str) -> bool) -> bool {
        may_hold(&self.message, wanted)
    }
}

pub(crate) fn may_hold(message: &Message, wanted: impl Fn(&str) -> bool) -> bool {
    let Some(label) = &message.label else { return true };
    label.split(',').any(|token| match token.contains('=') {
        true => crate::layout::unescape(token).is_none_or(|event_type| wanted(&event_type)),
        false => wanted(token),
    })
}

/// Most domains see every conversation's commits and want few, so this reads only the subject and the label.
fn awaited_on<F: Fn(Streams, &str) -> bool>(
    streams: &[Streams],
    is_awaited: F,
) -> impl Fn(&Message) -> bool + use<F> {
    let prefixes = Vec::from_iter(streams.iter().map(|it| (*it, it.filter().replace('>', ""))));
    move |message| {
        let (_partition, place) = Names::rest(&message.subject).split_once('.').unwrap_or_default();
        prefixes.iter().any(|(streams, prefix)| {
            place.starts_with(prefix) && may_hold(message, |event_type| is_awaited(*streams, event_type))
        })
    }
}

/// The distinct event types of a commit.
pub(crate) fn label<'a>(types: impl Iterator<Item = &'a str>) -> Option<String> {
    let tokens: Vec<_> =
        types.collect::<BTreeSet<_>>().into_iter().map(|name| escape(name).replace("=2F", "/")).collect();
    Some(tokens.join(",")).filter(|label| label.len() <= LABEL_BYTES)
}

impl Journal {
    /// The commits after a sequence, of partitions that are all in `shard`. While none holds an event
    /// type that is awaited on one of `streams` that has it, they come in batches.
    pub fn feed(
        &self,
        shard: u32,
        partitions: &[u32],
        streams: &[Streams],
        after: u64,
        is_awaited: impl Fn(Streams, &str) -> bool + Send + Sync + 'static,
    ) -> BoxStream<'static, Delivery> {
        let layout = self.layout();
        let partitions = if partitions.len() == layout.partitions_in(shard).count() {
            vec!["*".to_owned()]
        } else {
            partitions.iter().map(u32::to_string).collect()
        };
        // The broker refuses filters that overlap.
        let widest: BTreeSet<_> =
            streams.iter().filter(|one| !streams.iter().any(|other| one.is_within(*other))).collect();
        let filter = |partition, streams: &Streams| {
            self.names().subject(Space::Journal, &format!("{partition}.{}", streams.filter()))
        };
        let filters = partitions
            .iter()
            .flat_map(|partition| widest.iter().map(move |streams| filter(partition, streams)));
        let is_awaited = Arc::new(awaited_on(streams, is_awaited));
        let spec = FeedSpec { log: self.names().shard(shard), filters: filters.collect(), after, is_awaited };
        let deliveries = self.broker().feed(spec).filter_map(move |fed| {
            let Fed::Message(message) = fed else { return std::future::ready(None) };
            std::future::ready(Delivery::of(layout, message))
        });
        deliveries.boxed()
    }

    /// The next few commits of one project in a shard, after one sequence and up to another. It is
    /// empty only when there are none. Unlike a feed, it leaves nothing on the broker.
    pub async fn commits_of(
        &self,
        project: &str,
        shard: usize,
        after: u64,
        until: u64,
    ) -> Result<Vec<Delivery>> {
        let mut scan = self.scan_shard(shard, &format!("*.*.*.{}.*", escape(project)), after, until);
        while let Some(messages) = scan.next().await? {
            let commits =
                Vec::from_iter(messages.into_iter().filter_map(|it| Delivery::of(self.layout(), it)));
            if !commits.is_empty() {
                return Ok(commits);
            }
        }
        Ok(Vec::new())
    }

    /// A commit's events, without loading its stream. There are none if that has been removed since.
    pub async fn events_in(&self, delivery: &Delivery) -> Result<Events> {
        let commit = Commit::parse(&delivery.message.payload)?;
        if self.stream(&delivery.stream).is_removed_since(commit.incarnation).await? {
            return Ok(Vec::new());
        }
        self.stored_events(&delivery.stream, &commit).await
    }

    /// How many commits of a partition follow a sequence, counted up to `most`.
    pub async fn count_after(
        &self,
        partition: u32,
        streams: &str,
        sequence: u64,
        most: usize,
    ) -> Result<usize> {
        let log = self.names().shard(self.layout().shard_of(partition));
        let filter = self.names().subject(Space::Journal, &format!("{partition}.{streams}"));
        Ok(self.broker().read(&log, &filter, sequence + 1, most).await?.len())
    }

    /// The sequence of a shard's last commit.
    pub async fn shard_head(&self, shard: u32) -> Result<u64> {
        Ok(self.broker().state(&self.names().shard(shard)).await?.last_sequence)
    }
}

impl Stream {
    /// Spares this handle from reading a delivered commit.
    pub fn take_in(&self, delivery: &Delivery) {
        self.hear(&delivery.message);
    }

    /// The stream's last offset when its shard was at `sequence`.
    pub async fn offset_at(&self, sequence: u64) -> Result<u64> {
        self.head().await?;
        let tip = self.tip();
        if tip.sequence <= sequence {
            return Ok(tip.offset);
        }
        Ok(Commit::parse(&self.read_from(sequence + 1, 1).await?[0].payload)?.first_offset - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_is_awaited_only_on_the_streams_that_await_one_of_its_types() {
        let layout = Layout { format: 1, era: 1, partitions: 64, shards: 4 };
        let sets = [Streams::All, Streams::Kind("app"), Streams::Under("app", "a.b")];
        for path in ["app/x", "app/a.b", "app/a.b/x", "app/a.bc/x", "apple/a.b/x", "other/app/x"] {
            let id = StreamId::parse("app", path).unwrap();
            let commit = |event_type| Message {
                subject: format!("ns.j.{}", layout.address(&id)),
                sequence: 1,
                label: label(["other", event_type].into_iter()),
                payload: Default::default(),
            };
            for set in sets {
                let is_awaited = awaited_on(&sets, |on, event_type| on == set && event_type == "wanted");
                assert_eq!(is_awaited(&commit("wanted")), set.contains(&id), "{set:?} {path}");
                assert!(!is_awaited(&commit("unwanted")));
            }
        }
    }
}
