//! What the domain needs of a search engine. An engine stores, filters and counts. It is given terms and never text,
//! so stemming and ranking are the same on each.

mod embedded;
mod opensearch;
#[cfg(test)]
mod tests;

use std::{fmt, ops::Range, path::PathBuf, sync::Arc};

use anyhow::{Result, ensure};
use everturn_sdk::Store;

use crate::{key::Key, owner};

#[derive(Clone, clap::Args)]
pub struct EngineSettings {
    /// The folder of the embedded index [default: a temporary one, so the index is built again at each start]
    #[arg(long, env = "EVERTURN_SEARCH_DIR")]
    pub search_dir: Option<PathBuf>,
    /// Keeps the index in this OpenSearch, in place of that folder; it may hold `user:password@`
    #[arg(long, env = "EVERTURN_OPENSEARCH_URL", hide_env_values = true)]
    pub opensearch_url: Option<String>,
    /// The name of the index in OpenSearch [default: one that no other installation has]
    #[arg(long, env = "EVERTURN_OPENSEARCH_INDEX")]
    pub opensearch_index: Option<String>,
}

/// Where the index is kept.
pub(crate) enum Location {
    Embedded(embedded::Folder),
    OpenSearch(opensearch::Cluster),
}

impl Location {
    pub fn new(settings: &EngineSettings) -> Result<Self> {
        let (folder, name) = (settings.search_dir.as_deref(), settings.opensearch_index.clone());
        let Some(url) = &settings.opensearch_url else {
            ensure!(name.is_none(), "EVERTURN_OPENSEARCH_INDEX needs EVERTURN_OPENSEARCH_URL");
            return Ok(Self::Embedded(embedded::Folder::claim(folder)?));
        };
        let cluster = opensearch::Cluster::new(url, name)?;
        folder.map_or(Ok(()), embedded::Folder::discard)?;
        Ok(Self::OpenSearch(cluster))
    }

    /// Returns whether all replicas have the same index, so that only one of them may write to it.
    pub fn is_shared(&self) -> bool {
        !matches!(self, Self::Embedded(_))
    }

    /// Opens the index, or an empty one if there is none or `is_lost` is set. All that it holds can be read.
    pub async fn open(&self, store: &Store, is_lost: bool) -> Result<Arc<dyn Engine>> {
        match self {
            Self::Embedded(folder) => {
                Ok(Arc::new(embedded::Embedded::open(folder, store.host().budget().total(), is_lost).await?))
            }
            Self::OpenSearch(cluster) => {
                let (declared_at, era) = (owner::declared_at(store).await?, store.commits().era());
                let installation = opensearch::Installation { declared_at, era };
                Ok(Arc::new(cluster.open(store.host(), installation, is_lost).await?))
            }
        }
    }
}

/// The index is gone or damaged, so it must be built again. After any other error it is only opened again.
#[derive(Debug)]
pub(crate) struct Lost(pub String);

impl fmt::Display for Lost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the index is lost: {}", self.0)
    }
}

impl std::error::Error for Lost {}

/// Names a document. The passages of one file or conversation have one source, and count their positions from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Id {
    pub source: Key,
    pub position: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Document {
    pub id: Id,
    pub tags: Vec<Key>,
    /// Lists are sorted by it. It is never negative.
    pub order: i64,
    /// None of them is empty, or holds white space.
    pub terms: Vec<String>,
    /// It comes back as it is.
    pub body: String,
}

#[derive(Clone, Debug)]
pub(crate) enum Change<D = Document> {
    /// The document is new. Only a write that was never committed can have stored its id, and is replaced if so.
    Add(D),
    Replace(D),
    /// Deletes every document that has this tag, including those that are not committed yet.
    Delete(Key),
}

/// Selects documents.
#[derive(Clone, Debug, Default)]
pub(crate) struct Selector {
    /// A document must have at least one tag of each group, so an empty group selects nothing. There is always a group.
    pub groups: Vec<Vec<Key>>,
    pub excluded: Vec<Key>,
    /// A document must have all of these terms.
    pub terms: Vec<String>,
    pub order: Option<Range<i64>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Found {
    pub order: i64,
    pub body: String,
}

/// The selected documents that hold any of some terms. The counts cover the selected documents only, so what others
/// have stored does not change how rare a term is.
#[derive(Clone, Debug, Default)]
pub(crate) struct Matches {
    pub documents: u64,
    /// For each term, how many documents hold it.
    pub holders: Vec<u64>,
    /// The best by BM25 with those counts, in any order.
    pub candidates: Vec<Candidate>,
}

#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub id: Id,
    /// How many terms it has. The number may be rounded.
    pub length: u32,
    /// For each term, how often it holds it.
    pub counts: Vec<u32>,
}

#[async_trait::async_trait]
pub(crate) trait Engine: Send + Sync {
    /// Returns what the last commit recorded.
    async fn progress(&self) -> Result<Option<String>>;

    /// Makes changes in their order. A read may or may not show them until the next commit. A crash may keep any part
    /// of what was not committed, but never a call's changes without all those of the calls before it.
    async fn write(&self, changes: Vec<Change>) -> Result<()>;

    /// Makes all changes last, shows them to reads, and then records `progress`.
    async fn commit(&self, progress: String) -> Result<()>;

    /// Waits until the deletions that have been committed can be purged. Waiting is no work, so it is apart from the
    /// purge, whose length decides how long the indexer rests before the next.
    async fn prepare_purge(&self) -> Result<()> {
        Ok(())
    }

    /// Removes from the disk the documents with these tags whose deletion was committed before `prepare_purge`.
    async fn purge(&self, tags: Vec<Key>) -> Result<()>;

    /// Returns each document, if it exists.
    async fn get(&self, ids: Vec<Id>) -> Result<Vec<Option<Found>>>;

    /// Returns the selected documents, highest `order` first.
    async fn latest(&self, selector: Selector, limit: usize) -> Result<Vec<Found>>;

    async fn matches(&self, selector: Selector, terms: Vec<String>, limit: usize) -> Result<Matches>;
}
