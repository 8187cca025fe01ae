//! The engine that keeps the index in OpenSearch. It sends no request that it was not asked for.

mod cluster;
mod fields;
mod matching;
mod purge;
mod server;
#[cfg(test)]
mod tests;
mod writing;

use std::collections::HashSet;

use anyhow::{Result, ensure};
use everturn_sdk::http::Method;
use serde_json::{Value, json};
use tokio::sync::Mutex;

pub(crate) use self::cluster::{Cluster, Installation};
use self::server::{Server, take_list};
use super::{Change, Engine, Found, Id, Matches, Selector};
use crate::key::Key;

/// The id of the document that holds the progress. It has no tag, so no selector finds it.
const PROGRESS: &str = "progress";
const READ_TOGETHER: usize = 256;

/// Every read goes to the primary shards, because a replica may lag where a cluster copies whole segments.
pub(crate) struct OpenSearch {
    server: Server,
    alias: String,
    /// The tags of the documents that searches cannot see yet.
    unrefreshed: Mutex<HashSet<Key>>,
}

impl OpenSearch {
    async fn new(server: Server, alias: String) -> Result<Self> {
        let engine = Self { server, alias, unrefreshed: Mutex::default() };
        engine.refresh().await?;
        Ok(engine)
    }

    fn path(&self, operation: &str) -> String {
        format!("{}/{operation}", self.alias)
    }

    async fn search(&self, mut body: Value) -> Result<Vec<Value>> {
        body["track_total_hits"] = false.into();
        let path = self.path("_search?preference=_primary&allow_partial_search_results=false");
        take_list(&mut self.server.ask(Method::POST, &path, body).await?["hits"]["hits"])
    }

    /// Returns documents by their ids. With `is_realtime`, it also sees those that are not refreshed.
    async fn read(&self, ids: &[String], is_realtime: bool) -> Result<Vec<Option<Found>>> {
        let path = self.path(&format!("_mget?preference=_primary&realtime={is_realtime}&_source=order,body"));
        let mut answer = self.server.ask(Method::POST, &path, json!({"ids": ids})).await?;
        let documents = take_list(&mut answer["docs"])?;
        ensure!(documents.len() == ids.len(), "OpenSearch gave too few documents");
        Ok(documents.into_iter().map(fields::decode).collect())
    }
}

#[async_trait::async_trait]
impl Engine for OpenSearch {
    async fn progress(&self) -> Result<Option<String>> {
        Ok(self.read(&[PROGRESS.to_owned()], true).await?.pop().flatten().map(|found| found.body))
    }

    async fn write(&self, changes: Vec<Change>) -> Result<()> {
        self.apply(changes).await
    }

    async fn commit(&self, progress: String) -> Result<()> {
        // OpenSearch has synced each write before it answered.
        self.refresh().await?;
        self.bulk(writing::storing(PROGRESS, &json!({"order": 0, "body": progress}))).await
    }

    async fn prepare_purge(&self) -> Result<()> {
        self.await_release().await
    }

    /// OpenSearch cannot tell which segments hold these tags, so all deleted documents go.
    async fn purge(&self, _: Vec<Key>) -> Result<()> {
        self.expunge().await
    }

    async fn get(&self, ids: Vec<Id>) -> Result<Vec<Option<Found>>> {
        let (ids, mut found) = (Vec::from_iter(ids.into_iter().map(fields::id_text)), Vec::new());
        for ids in ids.chunks(READ_TOGETHER) {
            found.extend(self.read(ids, false).await?);
        }
        Ok(found)
    }

    async fn latest(&self, selector: Selector, limit: usize) -> Result<Vec<Found>> {
        let query = fields::query(&selector);
        let body =
            json!({"query": query, "size": limit, "sort": {"order": "desc"}, "_source": ["order", "body"]});
        Ok(self.search(body).await?.into_iter().filter_map(fields::decode).collect())
    }

    async fn matches(&self, selector: Selector, terms: Vec<String>, limit: usize) -> Result<Matches> {
        self.find_matches(&selector, &terms, limit).await
    }
}
