//! Translates activations, which say where the shards stood when a processor was first deployed. Its hooks must see the
//! same events as before.

use std::collections::BTreeMap;

use everturn_base::Sequence;
use serde::{Deserialize, Serialize};

/// The fleet's record.
#[derive(Serialize, Deserialize)]
struct Activation {
    heads: Vec<Sequence>,
    #[serde(flatten)]
    rest: serde_json::Map<String, serde_json::Value>,
}

impl Activation {
    fn precedes(&self, shard: u32, sequence: Sequence) -> bool {
        self.heads.get(shard as usize).is_none_or(|head| *head < sequence)
    }
}

/// Each activation is paired with its heads in the new shards.
#[derive(Default)]
pub(super) struct Activations(BTreeMap<String, (Activation, Vec<Sequence>)>);

impl Activations {
    pub fn add(&mut self, key: String, record: &[u8], new_shards: u32) {
        if let Ok(activation) = serde_json::from_slice(record) {
            self.0.insert(key, (activation, vec![Sequence::ZERO; new_shards as usize]));
        }
    }

    /// Counts the activations that came before a commit of the backup.
    pub fn count_before(&self, shard: u32, sequence: Sequence) -> u32 {
        self.0.values().filter(|(activation, _)| activation.precedes(shard, sequence)).count() as u32
    }

    /// Notes that a commit has moved from one shard and sequence to another.
    pub fn note_move(&mut self, from: (u32, Sequence), (shard, sequence): (u32, Sequence)) {
        for (activation, heads) in self.0.values_mut() {
            // A head stops at the first later commit, so that the hooks miss none.
            let head = &mut heads[shard as usize];
            if head.next() == sequence && !activation.precedes(from.0, from.1) {
                *head = sequence;
            }
        }
    }

    /// Returns the keys and values for the fleet's bucket.
    pub fn into_records(self) -> Vec<(String, Vec<u8>)> {
        let record = |(key, (before, heads)): (String, (Activation, Vec<Sequence>))| {
            (key, serde_json::json!(Activation { heads, ..before }).to_string().into_bytes())
        };
        self.0.into_iter().map(record).collect()
    }
}
