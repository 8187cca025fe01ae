//! Writes changes in few requests.
//!
//! OpenSearch deletes by a query only what a *refresh* has shown to searches, and a refresh is slow. So the deletions
//! of a call are made together and first, after a refresh only if an earlier call has written what they cover.

use std::collections::HashSet;

use anyhow::Result;
use everturn_sdk::{http::Method, limits::MIB};
use serde_json::{Value, json};

use super::{OpenSearch, fields};
use crate::{
    engine::{Change, Document, Id},
    key::Key,
};

/// A request ends before it would pass this size. A larger document has one to itself.
const BULK_BYTES: usize = 4 * MIB;
/// OpenSearch accepts 65,536 tags in one query.
const DELETED_TOGETHER: usize = 16_384;
/// The index is refreshed when this many tags are remembered, which take about 2 MiB.
const MOST_UNREFRESHED: usize = 100_000;

/// A change to one document.
enum Write {
    Store(Document),
    Delete(Id),
}

/// Returns the tags to delete first, and the writes that then have the same effect as the changes.
fn deletions_first(changes: Vec<Change>) -> (Vec<Key>, Vec<Write>) {
    let (mut deleted_later, mut writes) = (HashSet::new(), Vec::new());
    for change in changes.into_iter().rev() {
        match change {
            Change::Delete(tag) => {
                deleted_later.insert(tag);
            }
            Change::Add(document) | Change::Replace(document) => {
                // The document that it replaces may have other tags, and must go all the same.
                let is_deleted = document.tags.iter().any(|tag| deleted_later.contains(tag));
                writes.push(if is_deleted { Write::Delete(document.id) } else { Write::Store(document) });
            }
        }
    }
    writes.reverse();
    (Vec::from_iter(deleted_later), writes)
}

impl OpenSearch {
    pub(super) async fn apply(&self, changes: Vec<Change>) -> Result<()> {
        let (deleted, writes) = deletions_first(changes);
        self.refresh_if(|unrefreshed| deleted.iter().any(|tag| unrefreshed.contains(tag))).await?;
        for tags in deleted.chunks(DELETED_TOGETHER) {
            // A conflict is a document that has since been deleted, or replaced by one without these tags.
            let path = self.path("_delete_by_query?conflicts=proceed&preference=_primary");
            self.server.work(&path, json!({"query": fields::tagged(tags)})).await?;
        }
        let (mut lines, mut tags) = (String::new(), HashSet::new());
        for write in writes {
            let next = match write {
                Write::Delete(id) => format!("{}\n", json!({"delete": {"_id": fields::id_text(id)}})),
                Write::Store(document) => {
                    tags.extend(document.tags.iter().copied());
                    storing(&fields::id_text(document.id), &fields::encode(&document))
                }
            };
            if lines.len() + next.len() > BULK_BYTES {
                self.bulk(std::mem::take(&mut lines)).await?;
            }
            lines.push_str(&next);
        }
        self.bulk(lines).await?;
        self.unrefreshed.lock().await.extend(tags);
        self.refresh_if(|unrefreshed| unrefreshed.len() > MOST_UNREFRESHED).await
    }

    pub(super) async fn bulk(&self, lines: String) -> Result<()> {
        if !lines.is_empty() {
            let path = self.path("_bulk?require_alias=true&filter_path=error,items.*.error");
            self.server.post_lines(&path, lines).await?;
        }
        Ok(())
    }

    pub(super) async fn refresh(&self) -> Result<()> {
        self.refresh_if(|_| true).await
    }

    async fn refresh_if(&self, is_needed: impl FnOnce(&HashSet<Key>) -> bool + Send) -> Result<()> {
        // The lock is held throughout, so a write that ends meanwhile is remembered for the next refresh.
        let mut unrefreshed = self.unrefreshed.lock().await;
        if is_needed(&unrefreshed) {
            self.server.ask(Method::POST, &self.path("_refresh"), Value::Null).await?;
            unrefreshed.clear();
        }
        Ok(())
    }
}

/// Returns the lines of a bulk request that store a document.
pub(super) fn storing(id: &str, source: &Value) -> String {
    format!("{}\n{source}\n", json!({"index": {"_id": id}}))
}
