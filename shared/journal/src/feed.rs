//! A feed delivers the commits of a set of partitions in order, which is how a worker is woken.

use std::{collections::BTreeSet, ops::RangeInclusive};

use everturn_base::{Offset, Sequence, StreamId, Timestamp, routing::Audience};
use everturn_broker::{EVERYTHING, Fed, FeedSpec, Message};
use futures::{StreamExt, stream::BoxStream};
use serde::{Deserialize, Serialize};

use crate::{
    Events, Journal, Layout, Result, Stream,
    commit::Commit,
    layout::{ANY_AUDIENCE, EVERYONE, Names, audience_token, escape},
    scan::Scan,
};

/// A commit with more types than fit here has no label, and is looked at by everyone.
const LABEL_BYTES: usize = 2048;

/// Selects streams by their paths, in every project.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Streams {
    All,
    /// Selects the paths that begin with this segment.
    Kind(&'static str),
    /// Selects the paths that begin with these two segments, and have more.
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

    /// Returns the filter that matches these streams' addresses, after the partition.
    pub fn filter(self) -> String {
        match self {
            Self::All => ">".to_owned(),
            Self::Kind(kind) => format!("{}.>", escape(kind)),
            Self::Under(kind, channel) => format!("{}.{}.>", escape(kind), escape(channel)),
        }
    }
}

/// A set of commits that the broker can pick out by their subjects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    /// This selects the streams, as [`Streams::filter`] writes them.
    pub streams: String,
    /// With a domain's name here, only the commits that go to everyone or to that domain are selected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub addressed_to: Option<String>,
}

impl Selection {
    /// Selects every commit of these streams.
    pub fn all_of(streams: Streams) -> Self {
        Self { streams: streams.filter(), addressed_to: None }
    }

    /// Returns whether every commit that `other` selects is selected here too.
    pub fn covers(&self, other: &Self) -> bool {
        (self.addressed_to.is_none() || self.addressed_to == other.addressed_to)
            && other.streams.starts_with(self.streams.trim_end_matches('>'))
    }

    /// Returns whether this selects a commit.
    pub fn contains(&self, delivery: &Delivery) -> bool {
        let subject = &delivery.message.subject;
        let is_addressed = |domain: &String| match Names::audience(subject) {
            EVERYONE => true,
            audience => audience.strip_prefix("j-") == Some(domain),
        };
        self.contains_address(Names::rest(subject)) && self.addressed_to.as_ref().is_none_or(is_addressed)
    }

    /// Returns whether this selects any of a stream's commits.
    pub fn touches(&self, stream: &Stream) -> bool {
        self.contains_address(&stream.0.address)
    }

    fn contains_address(&self, address: &str) -> bool {
        address.split_once('.').is_some_and(|(_, rest)| rest.starts_with(self.streams.trim_end_matches('>')))
    }

    fn filters(&self, names: &Names, partition: &str) -> Vec<String> {
        let filter = |audience: &str| names.commits(audience, &format!("{partition}.{}", self.streams));
        match &self.addressed_to {
            Some(domain) => {
                vec![filter(EVERYONE), filter(&audience_token(&Audience::Domain(domain.clone())))]
            }
            None => vec![filter(ANY_AUDIENCE)],
        }
    }
}

/// What a feed brings.
pub enum FeedItem {
    /// This is the next selected commit.
    Commit(Delivery),
    /// No selected commit up to this sequence is still to come.
    Passed(Sequence),
}

/// One commit, not yet decoded.
#[derive(Clone)]
pub struct Delivery {
    pub stream: StreamId,
    pub partition: u32,
    pub(crate) message: Message,
    pub(crate) division: crate::layout::Division,
}

impl Delivery {
    pub(crate) fn of(layout: Layout, message: Message) -> Option<Self> {
        let address = Names::rest(&message.subject);
        let partition = address.split_once('.').and_then(|(number, _)| number.parse().ok());
        let Some((stream, partition)) = layout.stream_at(address).zip(partition) else {
            tracing::warn!(subject = message.subject, "skipped a message that belongs to no stream");
            return None;
        };
        Some(Self { partition, stream, message, division: layout.division() })
    }

    /// Returns the commit's sequence in its shard, as the plain number that a reader keeps for its cursor.
    pub fn sequence(&self) -> u64 {
        self.position().get()
    }

    /// Returns the commit's sequence in its shard.
    pub fn position(&self) -> Sequence {
        self.message.sequence
    }

    /// Returns the offsets of the commit's events, or `None` when this build cannot read the commit.
    pub fn offsets(&self) -> Option<RangeInclusive<u64>> {
        self.offset_range().map(|range| range.start().get()..=range.end().get())
    }

    /// Returns [`Delivery::offsets`] as the runtime's own type.
    pub fn offset_range(&self) -> Option<RangeInclusive<Offset>> {
        Commit::parse(&self.message.payload).ok().map(|commit| commit.first_offset()..=commit.last_offset())
    }

    /// Returns the commit's time by its writer's clock, or `None` when this build cannot read the commit.
    pub fn time(&self) -> Option<Timestamp> {
        Commit::parse(&self.message.payload).ok().map(|commit| Timestamp::from_micros(commit.time_micros))
    }

    /// Returns the commit's events, if they are in the delivery itself and this build can read them.
    pub fn inline_events(&self) -> Option<Events> {
        let commit = Commit::parse(&self.message.payload).ok().filter(|commit| commit.spilled.is_none())?;
        commit.events(&commit.body).ok()
    }

    /// Returns false only if the commit surely holds no event of a wanted type. It decodes nothing.
    pub fn may_hold(&self, wanted: impl Fn(&str) -> bool) -> bool {
        may_hold(&self.message, wanted)
    }
}

pub(crate) fn may_hold(message: &Message, wanted: impl Fn(&str) -> bool) -> bool {
    let Some(label) = &message.label else { return true };
    label.split(',').any(|token| {
        if token.contains('=') {
            crate::layout::unescape(token).is_none_or(|event_type| wanted(&event_type))
        } else {
            wanted(token)
        }
    })
}

/// Returns the distinct event types of a commit.
pub(crate) fn label<'a>(types: impl Iterator<Item = &'a str>) -> Option<String> {
    let tokens: Vec<_> =
        types.collect::<BTreeSet<_>>().into_iter().map(|name| escape(name).replace("=2F", "/")).collect();
    Some(tokens.join(",")).filter(|label| label.len() <= LABEL_BYTES)
}

impl Journal {
    /// Returns the selected commits after a sequence, of partitions that are all in `shard`.
    pub fn feed(
        &self,
        shard: u32,
        partitions: &[u32],
        selections: &[Selection],
        after: Sequence,
    ) -> BoxStream<'static, FeedItem> {
        let layout = self.layout();
        let partitions = if partitions.len() == layout.partitions_in(shard).count() {
            vec!["*".to_owned()]
        } else {
            partitions.iter().map(u32::to_string).collect()
        };
        // The broker refuses a filter that lies within another.
        let is_widest = |one: &&Selection| !selections.iter().any(|other| other != *one && other.covers(one));
        let mut filters = BTreeSet::new();
        for selection in selections.iter().filter(is_widest) {
            filters
                .extend(partitions.iter().flat_map(|partition| selection.filters(self.names(), partition)));
        }
        let spec = FeedSpec::new(&self.names().shard(shard), filters.into_iter().collect(), after);
        let items = self.broker().feed(spec).filter_map(move |fed| {
            std::future::ready(match fed {
                Fed::Message(message) => Delivery::of(layout, message).map(FeedItem::Commit),
                Fed::AtEnd(sequence) => Some(FeedItem::Passed(sequence)),
            })
        });
        items.boxed()
    }

    /// Returns the next few commits of one project in a shard, after one sequence and up to another. It is empty
    /// only when there are none. Unlike a feed, it leaves nothing on the broker.
    pub async fn commits_of(
        &self,
        project: &str,
        shard: usize,
        after: Sequence,
        until: Sequence,
    ) -> Result<Vec<Delivery>> {
        self.next_commits(self.scan_shard(shard, &format!("*.*.*.{}.*", escape(project)), after, until)).await
    }

    /// Works like [`Journal::commits_of`], for all projects.
    pub async fn commits_in(&self, shard: usize, after: Sequence, until: Sequence) -> Result<Vec<Delivery>> {
        self.next_commits(self.scan_shard(shard, EVERYTHING, after, until)).await
    }

    async fn next_commits(&self, mut scan: Scan<'_>) -> Result<Vec<Delivery>> {
        while let Some(messages) = scan.next().await? {
            let commits =
                Vec::from_iter(messages.into_iter().filter_map(|it| Delivery::of(self.layout(), it)));
            if !commits.is_empty() {
                return Ok(commits);
            }
        }
        Ok(Vec::new())
    }

    /// Returns a commit's events, without loading its stream. There are none if that has been removed since.
    pub async fn events_in(&self, delivery: &Delivery) -> Result<Events> {
        let commit = Commit::parse(&delivery.message.payload)?;
        if self.stream(&delivery.stream).is_removed_since(commit.incarnation()).await? {
            return Ok(Vec::new());
        }
        self.stored_events(&delivery.stream, &commit).await
    }

    /// Returns how many selected commits of a partition follow a sequence, counted up to `most`.
    pub async fn count_after(
        &self,
        partition: u32,
        selection: &Selection,
        sequence: Sequence,
        most: usize,
    ) -> Result<usize> {
        let (log, mut count) = (self.names().shard(self.layout().shard_of(partition)), 0);
        for filter in selection.filters(self.names(), &partition.to_string()) {
            count += self.broker().read(&log, &filter, sequence.next(), most).await?.len();
        }
        Ok(count.min(most))
    }

    /// Returns the sequence of a shard's last commit.
    pub async fn shard_head(&self, shard: u32) -> Result<Sequence> {
        Ok(self.broker().state(&self.names().shard(shard)).await?.last_sequence)
    }
}

impl Stream {
    /// Gives this handle a delivered commit, so that it need not read it from the broker.
    pub fn take_in(&self, delivery: &Delivery) {
        self.observe_commit(&delivery.message);
    }

    /// Returns the stream's last offset when its shard was at `sequence`.
    pub async fn offset_at(&self, sequence: Sequence) -> Result<Offset> {
        self.head().await?;
        let tip = self.tip();
        if tip.sequence <= sequence {
            return Ok(tip.offset);
        }
        Ok(Commit::parse(&self.read_any_audience(sequence.next(), 1).await?[0].payload)?
            .first_offset()
            .previous())
    }
}

#[cfg(test)]
mod tests {
    use everturn_base::Era;

    use super::*;

    #[test]
    fn a_selection_holds_the_commits_of_its_streams_and_its_audiences() {
        let layout = Layout { format: 2, era: Era::FIRST, partitions: 64, shards: 4, resharded: None };
        for path in ["app/x", "app/a.b", "app/a.b/x", "app/a.bc/x", "apple/a.b/x", "other/app/x"] {
            let id = StreamId::parse("app", path).unwrap();
            for (audience, is_for_mail) in [("j", true), ("j-mail", true), ("jo", false), ("j-mailer", false)]
            {
                let subject = format!("ns.{audience}.{}", layout.address(&id));
                let message =
                    Message { subject, sequence: Sequence::FIRST, label: None, payload: Default::default() };
                let delivery = Delivery::of(layout, message).unwrap();
                for streams in [Streams::All, Streams::Kind("app"), Streams::Under("app", "a.b")] {
                    let all = Selection::all_of(streams);
                    let addressed = Selection { addressed_to: Some("mail".to_owned()), ..all.clone() };
                    assert_eq!(all.contains(&delivery), streams.contains(&id), "{streams:?} {path}");
                    assert_eq!(addressed.contains(&delivery), streams.contains(&id) && is_for_mail);
                    assert!(all.covers(&addressed) && !addressed.covers(&all));
                }
            }
        }
    }
}
