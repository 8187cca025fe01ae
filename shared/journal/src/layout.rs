//! Defines where everything lives on the broker. Changing any of this changes the storage format.

use std::{fmt::Write, sync::Arc, time::Duration};

use everturn_base::{Era, StreamId, Timestamp, routing::Audience};
use everturn_broker::{Broker, Bucket, Keeping, LogSpec};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The storage format that this build writes, and the newest that it reads.
pub const FORMAT: u32 = 2;

pub(crate) const LIVE_AGE: Duration = Duration::from_secs(15 * 60);
const LIVE_BYTES: u64 = 256 << 20;
const CHECKPOINTS_PERCENT: u64 = 7;
/// Stands for "no channel". Escaping never yields it.
const NO_CHANNEL: &str = "=";

/// Describes how a journal is divided. Only a restore can change the counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub format: u32,
    /// Epochs of a later era outrank all those of an earlier one.
    pub era: Era,
    pub partitions: u32,
    pub shards: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resharded: Option<Resharded>,
}

/// Says that a restore has changed the numbers of partitions or shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resharded {
    /// The last such restore began this era.
    pub era: Era,
    /// The installation began with this many partitions.
    pub first_partitions: u32,
}

/// One choice of the numbers of partitions and shards. It lasts until a restore makes another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Division {
    pub since: Era,
    pub partitions: u32,
    pub shards: u32,
}

impl Division {
    pub fn partition_of(self, id: &StreamId) -> u32 {
        let digest =
            Sha256::new().chain_update(id.project()).chain_update([0]).chain_update(id.path()).finalize();
        u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]) % self.partitions
    }

    pub fn shard_of(self, id: &StreamId) -> u32 {
        self.partition_of(id) % self.shards
    }
}

impl Layout {
    /// Returns the era that a restore, or an accepted loss, begins at `now`. It is named after that time, so that two
    /// restores of one backup differ, and it outranks this one even if the clock is behind.
    pub(crate) fn next_era(self, now: Timestamp) -> Era {
        Era::new(self.era.get().saturating_add(1).max(now.as_micros().unsigned_abs()))
    }

    /// Returns the time of the last restore, after which its era is named.
    pub fn restored_at(self) -> Timestamp {
        Timestamp::from_micros(i64::try_from(self.era.get()).unwrap_or(i64::MAX))
    }

    /// Fails unless this build may write to the journal. An older format can be read as it is.
    pub(crate) fn require_current_format(self) -> crate::Result<()> {
        if self.format == FORMAT {
            return Ok(());
        }
        Err(crate::Error::Unavailable(format!(
            "the journal is in storage format {}: stop the older services, and run `everturn upgrade`",
            self.format
        )))
    }

    /// Returns the era since which the journal has had these numbers of partitions and shards.
    pub fn divided_in(self) -> Era {
        self.resharded.map_or(Era::FIRST, |resharded| resharded.era)
    }

    pub(crate) fn division(self) -> Division {
        Division { since: self.divided_in(), partitions: self.partitions, shards: self.shards }
    }

    /// Returns the address that a stream had, or would have had, when the installation began. No restore changes it.
    pub fn first_address(self, id: &StreamId) -> String {
        let partitions = self.resharded.map_or(self.partitions, |resharded| resharded.first_partitions);
        Self { partitions: partitions.max(1), ..self }.address(id)
    }

    pub fn partition_of(self, id: &StreamId) -> u32 {
        self.division().partition_of(id)
    }

    pub fn shard_of(self, partition: u32) -> u32 {
        partition % self.shards
    }

    pub fn partitions_in(self, shard: u32) -> impl Iterator<Item = u32> {
        (0..self.partitions).filter(move |partition| self.shard_of(*partition) == shard)
    }

    /// Returns a stream's five tokens in any subject or key: partition, kind, channel, project and the rest.
    pub fn address(self, id: &StreamId) -> String {
        let mut address = String::with_capacity(128);
        let _infallible = write!(address, "{}.", self.partition_of(id));
        push_escaped(&mut address, id.kind());
        address.push('.');
        match id.channel() {
            Some(channel) => push_escaped(&mut address, channel),
            None => address.push_str(NO_CHANNEL),
        }
        address.push('.');
        push_escaped(&mut address, id.project());
        for (index, segment) in id.rest().iter().enumerate() {
            address.push(if index == 0 { '.' } else { '/' });
            push_escaped(&mut address, segment);
        }
        address
    }

    pub fn stream_at(self, address: &str) -> Option<StreamId> {
        let mut tokens = address.splitn(5, '.').skip(1);
        let (kind, channel, project, rest) = (tokens.next()?, tokens.next()?, tokens.next()?, tokens.next()?);
        let channel = (channel != NO_CHANNEL).then_some(channel);
        let parts = [project, kind].into_iter().chain(channel).chain(rest.split('/'));
        let id = StreamId::try_from(parts.map(unescape).collect::<Option<Vec<_>>>()?).ok()?;
        (self.address(&id) == address).then_some(id)
    }
}

/// Keeps letters, digits, `-` and `_`, and writes every other byte as `=XX`.
pub fn escape(text: &str) -> String {
    let mut token = String::with_capacity(text.len());
    push_escaped(&mut token, text);
    token
}

fn push_escaped(token: &mut String, text: &str) {
    for byte in text.bytes() {
        if byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_') {
            token.push(char::from(byte));
        } else {
            let _infallible = write!(token, "={byte:02X}");
        }
    }
}

/// Undoes [`escape`].
pub fn unescape(token: &str) -> Option<String> {
    let mut parts = token.split('=');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (code, plain) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(code, 16).ok()?);
        bytes.extend(plain.bytes());
    }
    String::from_utf8(bytes).ok()
}

/// The second token of the commits that go to every domain. Format 1 wrote no others.
pub(crate) const EVERYONE: &str = "j";
/// The second token of a filter that matches the commits for any audience.
pub(crate) const ANY_AUDIENCE: &str = "*";

/// Returns the second token of the commits for an audience.
pub(crate) fn audience_token(audience: &Audience) -> String {
    match audience {
        Audience::Everyone => EVERYONE.to_owned(),
        Audience::Observers => "jo".to_owned(),
        Audience::Domain(name) => format!("j-{}", escape(name)),
    }
}

/// The second token of every subject that is not a stored commit's.
#[derive(Clone, Copy)]
pub(crate) enum Space {
    /// Commits are sent here, and the broker stores them without this token. Format 1 sent them to their stored
    /// subjects, which nothing listens on any more, so its writers cannot append.
    Intake,
    Announced,
    Catalogue,
    Blobs,
    Checkpoints,
    Live,
    LiveAnnounced,
    Questions,
    Witness,
}

#[derive(Clone)]
pub(crate) struct Names {
    pub namespace: String,
}

impl Names {
    pub fn subject(&self, space: Space, rest: &str) -> String {
        let token = match space {
            Space::Intake => "w",
            Space::Announced => "ja",
            Space::Catalogue => "c",
            Space::Blobs => "b",
            Space::Checkpoints => "k",
            Space::Live => "l",
            Space::LiveAnnounced => "la",
            Space::Questions => "q",
            Space::Witness => "v",
        };
        [&self.namespace, token, rest].join(".")
    }

    /// Returns the subject or filter of stored commits.
    pub fn commits(&self, audience: &str, address: &str) -> String {
        [&self.namespace, audience, address].join(".")
    }

    /// Returns the subject to which a commit is sent.
    pub fn intake(&self, audience: &str, address: &str) -> String {
        self.subject(Space::Intake, &[audience, address].join("."))
    }

    /// Returns the audience's token in a stored commit's subject.
    pub fn audience(subject: &str) -> &str {
        subject.split('.').nth(1).unwrap_or_default()
    }

    /// Returns what follows the namespace and the space or audience.
    pub fn rest(subject: &str) -> &str {
        subject.splitn(3, '.').nth(2).unwrap_or_default()
    }

    pub fn shard(&self, shard: u32) -> String {
        format!("{}_journal_{shard}", self.namespace)
    }

    pub fn catalogue(&self, shard: u32) -> String {
        format!("{}_catalogue_{shard}", self.namespace)
    }

    pub fn blobs(&self) -> String {
        format!("{}_blobs", self.namespace)
    }

    pub fn checkpoints(&self) -> String {
        format!("{}_checkpoints", self.namespace)
    }

    pub fn live(&self) -> String {
        format!("{}_live", self.namespace)
    }

    pub fn bucket(&self, broker: Arc<dyn Broker>) -> Bucket {
        Bucket::new(broker, &format!("{}_fleet", self.namespace))
    }

    pub fn secrets(&self, broker: Arc<dyn Broker>) -> Bucket {
        Bucket::new(broker, &format!("{}_secrets", self.namespace))
    }

    /// The witness has a subject of its own there, so that it is not one of the keys.
    pub fn secrets_log(&self, broker: Arc<dyn Broker>, storage_bytes: u64) -> LogSpec {
        let mut log = self.secrets(broker).spec(storage_bytes / 100);
        log.subjects.push(self.subject(Space::Witness, "secrets"));
        log
    }

    /// Returns every log, including the buckets.
    pub fn every_log(&self, broker: Arc<dyn Broker>, layout: Layout, storage_bytes: u64) -> Vec<LogSpec> {
        let mut logs = self.logs(layout, storage_bytes);
        logs.push(self.bucket(broker.clone()).spec(Self::bucket_bytes(storage_bytes)));
        logs.push(self.secrets_log(broker, storage_bytes));
        logs
    }

    pub fn bucket_bytes(storage_bytes: u64) -> u64 {
        storage_bytes / 100 * 4
    }

    /// Returns the storage that a bucket of this size is a share of.
    pub fn storage_bytes(bucket_bytes: u64) -> u64 {
        (bucket_bytes / 4).saturating_mul(100)
    }

    /// Returns the storage that a checkpoints' log of this size is a share of.
    pub fn storage_bytes_by_checkpoints(checkpoints_bytes: u64) -> u64 {
        (checkpoints_bytes / CHECKPOINTS_PERCENT).saturating_mul(100)
    }

    /// Returns every log but the buckets. With them, those on disk add up to `storage_bytes`.
    pub fn logs(&self, layout: Layout, storage_bytes: u64) -> Vec<LogSpec> {
        let percent = |share: u64| storage_bytes / 100 * share;
        let log = |name, subjects, max_bytes, keeping| LogSpec {
            name,
            subjects,
            max_bytes,
            keeping,
            last_only: matches!(keeping, Keeping::Derived | Keeping::Cache),
            rename: None,
            republish: None,
        };
        let whole = |space| vec![self.subject(space, ">")];

        let live_bytes = percent(6).min(LIVE_BYTES);
        let blobs = vec![self.subject(Space::Blobs, ">"), self.subject(Space::Witness, "blobs")];
        let mut logs = vec![
            LogSpec { last_only: true, ..log(self.blobs(), blobs, percent(18), Keeping::Durable) },
            log(self.checkpoints(), whole(Space::Checkpoints), percent(CHECKPOINTS_PERCENT), Keeping::Cache),
            LogSpec {
                republish: Some((self.subject(Space::Live, ""), self.subject(Space::LiveAnnounced, ""))),
                ..log(self.live(), whole(Space::Live), live_bytes, Keeping::Fleeting(LIVE_AGE))
            },
        ];
        for shard in 0..layout.shards {
            let each = |subject: &dyn Fn(&str) -> String| {
                layout.partitions_in(shard).map(|partition| subject(&format!("{partition}.>"))).collect()
            };
            let entries = each(&|addresses| self.subject(Space::Catalogue, addresses));
            let commits = each(&|addresses| self.intake(ANY_AUDIENCE, addresses));
            let part = |share| percent(share) / u64::from(layout.shards);
            logs.push(log(self.catalogue(shard), entries, part(8), Keeping::Derived));
            logs.push(LogSpec {
                rename: Some((self.subject(Space::Intake, ""), format!("{}.", self.namespace))),
                republish: Some((self.commits(ANY_AUDIENCE, ""), self.subject(Space::Announced, ""))),
                ..log(self.shard(shard), commits, part(62), Keeping::Durable)
            });
        }
        logs
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const LAYOUT: Layout = Layout { format: 1, era: Era::FIRST, partitions: 64, shards: 4, resharded: None };

    #[test]
    fn addresses_match_their_golden_vectors() {
        for (project, path, address) in [
            ("default", "conversations/hello", "20.conversations.=.default.hello"),
            ("default", "conversations/slack/C1/17.5", "53.conversations.slack.default.C1/17=2E5"),
            ("a b", "app/*.>%2F=日", "12.app.=.a=20b.=2A=2E=3E=2F=3D=E6=97=A5"),
        ] {
            assert_eq!(LAYOUT.address(&StreamId::parse(project, path).unwrap()), address);
        }
    }

    #[test]
    fn an_address_that_no_stream_would_be_given_names_none() {
        for address in [
            "21.conversations.=.default.hello",
            "20.conversations.=.default.hello.more",
            "20.conversations.=.default.hell=6F",
            "20.conversations.=.default",
        ] {
            assert_eq!(LAYOUT.stream_at(address), None, "{address}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_printable_name_makes_five_plain_tokens_and_reads_back(
            project in r"\PC{1,8}",
            path in prop::collection::vec(r"[.*>=/% $]{1,4}|\PC{1,12}", 2..5),
        ) {
            let id = StreamId::new(&project, path).unwrap();
            let address = LAYOUT.address(&id);
            prop_assert_eq!(address.split('.').filter(|token| !token.is_empty()).count(), 5);
            prop_assert!(address.chars().all(|c| c.is_ascii_alphanumeric() || "-_=/.".contains(c)));
            prop_assert_eq!(LAYOUT.stream_at(&address), Some(id));
        }
    }
}
