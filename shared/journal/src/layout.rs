//! Where everything lives on the broker. Changing any of this changes the storage format.

use std::{fmt::Write, sync::Arc, time::Duration};

use everturn_base::{StreamId, Timestamp};
use everturn_broker::{Broker, Bucket, Keeping, LogSpec};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The newest storage format that this build reads.
pub(crate) const FORMAT: u32 = 1;

const LIVE_AGE: Duration = Duration::from_secs(15 * 60);
const LIVE_BYTES: u64 = 256 << 20;
/// Stands for "no channel". Escaping never yields it.
const NO_CHANNEL: &str = "=";

/// Fixed when an installation first starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub format: u32,
    /// Epochs of a later era outrank all those of an earlier one.
    pub era: u64,
    pub partitions: u32,
    pub shards: u32,
}

impl Layout {
    /// A restore names its era after its own time, so that two restores of one backup differ.
    pub fn restored_at(self) -> Timestamp {
        Timestamp::from_micros(i64::try_from(self.era).unwrap_or(i64::MAX))
    }

    pub fn partition_of(self, id: &StreamId) -> u32 {
        let digest =
            Sha256::new().chain_update(id.project()).chain_update([0]).chain_update(id.path()).finalize();
        u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]) % self.partitions
    }

    pub fn shard_of(self, partition: u32) -> u32 {
        partition % self.shards
    }

    pub fn partitions_in(self, shard: u32) -> impl Iterator<Item = u32> {
        (0..self.partitions).filter(move |partition| self.shard_of(*partition) == shard)
    }

    /// A stream's five tokens in any subject or key: partition, kind, channel, project and the rest.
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

pub(crate) fn unescape(token: &str) -> Option<String> {
    let mut parts = token.split('=');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (code, plain) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(code, 16).ok()?);
        bytes.extend(plain.bytes());
    }
    String::from_utf8(bytes).ok()
}

/// The second token of every subject.
#[derive(Clone, Copy)]
pub(crate) enum Space {
    Journal,
    Announced,
    Catalogue,
    Blobs,
    Checkpoints,
    Live,
    LiveAnnounced,
    Questions,
}

pub(crate) struct Names {
    pub namespace: String,
}

impl Names {
    pub fn subject(&self, space: Space, rest: &str) -> String {
        let token = match space {
            Space::Journal => "j",
            Space::Announced => "ja",
            Space::Catalogue => "c",
            Space::Blobs => "b",
            Space::Checkpoints => "k",
            Space::Live => "l",
            Space::LiveAnnounced => "la",
            Space::Questions => "q",
        };
        [&self.namespace, token, rest].join(".")
    }

    /// What follows the namespace and the space.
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

    pub fn secrets_bytes(storage_bytes: u64) -> u64 {
        storage_bytes / 100
    }

    pub fn bucket_bytes(storage_bytes: u64) -> u64 {
        storage_bytes / 100 * 4
    }

    /// The storage that a bucket of this size is a share of.
    pub fn storage_bytes(bucket_bytes: u64) -> u64 {
        (bucket_bytes / 4).saturating_mul(100)
    }

    /// Every log but the buckets. With them, those on disk add up to `storage_bytes`.
    pub fn logs(&self, layout: Layout, storage_bytes: u64) -> Vec<LogSpec> {
        let percent = |share: u64| storage_bytes / 100 * share;
        let log = |name, subjects, max_bytes, keeping| LogSpec {
            name,
            subjects,
            max_bytes,
            keeping,
            last_only: matches!(keeping, Keeping::Derived | Keeping::Cache),
            republish: None,
        };
        let whole = |space| vec![self.subject(space, ">")];
        let announce = |from, to| Some((self.subject(from, ""), self.subject(to, "")));
        let live_bytes = percent(6).min(LIVE_BYTES);
        let mut logs = vec![
            LogSpec {
                last_only: true,
                ..log(self.blobs(), whole(Space::Blobs), percent(18), Keeping::Durable)
            },
            log(self.checkpoints(), whole(Space::Checkpoints), percent(7), Keeping::Cache),
            LogSpec {
                republish: announce(Space::Live, Space::LiveAnnounced),
                ..log(self.live(), whole(Space::Live), live_bytes, Keeping::Fleeting(LIVE_AGE))
            },
        ];
        for shard in 0..layout.shards {
            let subjects = |space| {
                layout.partitions_in(shard).map(|at| self.subject(space, &format!("{at}.>"))).collect()
            };
            let part = |share| percent(share) / u64::from(layout.shards);
            logs.push(log(self.catalogue(shard), subjects(Space::Catalogue), part(8), Keeping::Derived));
            logs.push(LogSpec {
                republish: announce(Space::Journal, Space::Announced),
                ..log(self.shard(shard), subjects(Space::Journal), part(62), Keeping::Durable)
            });
        }
        logs
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const LAYOUT: Layout = Layout { format: 1, era: 1, partitions: 64, shards: 4 };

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
