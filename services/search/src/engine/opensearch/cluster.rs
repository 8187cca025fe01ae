//! Names, creates and opens the index.
//!
//! Whoever opens the index gives it a new alias in place of the last, and then uses only that. So OpenSearch refuses
//! the late requests of a former owner, and never creates a deleted index again with a mapping that it has guessed.

use anyhow::{Result, ensure};
use everturn_sdk::{Host, Timestamp, http::Method};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{OpenSearch, server::Server};

/// Changes whenever the definition of the index does.
const VERSION: u64 = 1;
const NAME_BYTES: usize = 100;
/// This is BM25 without the rarity of a term. A query gives that as a boost, as it is among the selected documents.
const SCORE: &str = "double average = (double) field.sumTotalTermFreq / field.docCount; \
    return query.boost * doc.freq / (doc.freq + 1.2 * (0.25 + 0.75 * doc.length / average));";

/// The OpenSearch that the settings name.
pub(crate) struct Cluster {
    pub(super) server: Server,
    chosen_name: Option<String>,
    /// The alias under which this process last opened the index.
    alias: Mutex<Option<String>>,
}

/// Tells one installation from another.
#[derive(Clone, Copy)]
pub(crate) struct Installation {
    /// The time when it first used OpenSearch. A restore keeps it.
    pub declared_at: Timestamp,
    /// A restore begins a later era.
    pub era: u64,
}

impl Installation {
    fn prefix(self) -> String {
        format!("everturn-{}-", self.declared_at.as_micros())
    }
}

impl Cluster {
    pub fn new(url: &str, chosen_name: Option<String>) -> Result<Self> {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_usable = |name: &String| {
            name.len() <= NAME_BYTES
                && name.starts_with(is_plain)
                && name.chars().all(|c| is_plain(c) || matches!(c, '-' | '_'))
        };
        ensure!(
            chosen_name.as_ref().is_none_or(is_usable),
            "EVERTURN_OPENSEARCH_INDEX must be at most {NAME_BYTES} lower-case letters, digits, `-` and `_`, \
             and begin with a letter or a digit"
        );
        Ok(Self { server: Server::new(url)?, chosen_name, alias: Mutex::default() })
    }

    pub async fn open(&self, host: &Host, installation: Installation, is_lost: bool) -> Result<OpenSearch> {
        let name =
            self.chosen_name.clone().unwrap_or(format!("{}{}", installation.prefix(), installation.era));
        if !self.keep_or_delete(&name, is_lost).await? {
            if self.chosen_name.is_none() {
                self.delete_earlier_eras(installation).await?;
            }
            self.server.ask(Method::PUT, &name, definition()).await?;
        }
        let alias = format!("{name}.owner-{}", hex::encode(host.random::<8>()));
        let actions = json!({"actions": [
            {"remove": {"index": name, "alias": format!("{name}.owner-*")}},
            {"add": {"index": name, "alias": alias}},
        ]});
        self.server.ask(Method::POST, "_aliases", actions).await?;
        *self.alias.lock() = Some(alias.clone());
        // The pattern is expanded before the change is made, so two replicas that do this at once may both succeed.
        let found =
            self.server.ask(Method::GET, &format!("{name}/_alias/{name}.owner-*"), Value::Null).await?;
        let owners = found[&name]["aliases"].as_object();
        ensure!(owners.is_some_and(|it| it.keys().eq([&alias])), "another replica is opening the index too");
        tracing::info!(index = name, "this replica has opened the index in OpenSearch");
        OpenSearch::new(self.server.clone(), alias).await
    }

    /// Returns whether there is an index that can be used, and deletes one of Everturn's that cannot.
    async fn keep_or_delete(&self, name: &str, is_lost: bool) -> Result<bool> {
        let found =
            self.server.ask(Method::GET, &format!("{name}?ignore_unavailable=true"), Value::Null).await?;
        if found == json!({}) {
            return Ok(false);
        }
        let (version, aliases) = (&found[name]["mappings"]["_meta"]["everturn"], &found[name]["aliases"]);
        ensure!(
            version.is_u64(),
            "OpenSearch has an index or an alias named {name} that Everturn did not make; \
             set EVERTURN_OPENSEARCH_INDEX to another name"
        );
        // To a former owner the index only seems lost, so it must not delete what its successor has.
        let is_own = self.alias.lock().as_ref().is_some_and(|alias| aliases.get(alias).is_some());
        let is_kept = *version == VERSION && !(is_lost && is_own);
        if !is_kept {
            self.server.ask(Method::DELETE, name, Value::Null).await?;
        }
        Ok(is_kept)
    }

    /// Deletes the indexes from before a restore, because no erasure would ever reach them.
    async fn delete_earlier_eras(&self, installation: Installation) -> Result<()> {
        let prefix = installation.prefix();
        let found = self.server.ask(Method::GET, &format!("{prefix}*/_alias"), Value::Null).await?;
        for name in found.as_object().into_iter().flat_map(|indexes| indexes.keys()) {
            let era = name.strip_prefix(&prefix).and_then(|era| era.parse::<u64>().ok());
            if era.is_some_and(|era| era < installation.era) {
                tracing::warn!(index = name, "deleting the index from before the restore");
                self.server.ask(Method::DELETE, name, Value::Null).await?;
            }
        }
        Ok(())
    }
}

/// The numbers of shards and replicas are left to the cluster's defaults and templates.
fn definition() -> Value {
    json!({
        "settings": {
            "refresh_interval": "-1",
            // By default a purge would leave every segment of which less than a tenth is deleted.
            "merge.policy.expunge_deletes_allowed": 0,
            // A purge rewrites whole segments.
            "merge.policy.max_merged_segment": "256mb",
            // Deleted documents are kept for a replica that is down, by default for twelve hours.
            "soft_deletes.retention_lease.period": "5m",
            "analysis": {
                // By default a term is split after 255 characters. With this many, it still fits Lucene's limit.
                "tokenizer": {"terms": {"type": "whitespace", "max_token_length": 8000}},
                "analyzer": {"terms": {"tokenizer": "terms"}},
            },
            "similarity": {"boosted": {"type": "scripted", "script": {"source": SCORE}}},
        },
        "mappings": {
            "_meta": {"everturn": VERSION},
            "dynamic": "strict",
            "properties": {
                "tags": {"type": "keyword", "doc_values": false},
                "order": {"type": "long"},
                "terms": {"type": "text", "analyzer": "terms", "similarity": "boosted", "index_options": "freqs"},
                "body": {"type": "keyword", "index": false, "doc_values": false},
            },
        },
    })
}
