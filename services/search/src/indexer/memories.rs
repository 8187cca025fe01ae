//! Indexes a user's memory. It is small, so any change replaces all of it.

use anyhow::Result;
use everturn_agent_contract::memory::{Memory, VIEW};
use everturn_sdk::{Failure, Store, StreamId};
use everturn_search_contract::{Hit, Location};

use crate::{
    engine::{Change, Id},
    index::{Draft, Index},
    key::{Key, Tag},
};

pub(super) async fn index(store: &Store, index: &Index, id: &StreamId) -> Result<()> {
    let drafts = drafts(store, id).await.unwrap_or_else(|failure| {
        tracing::warn!(stream = %id, ?failure, "a memory cannot be indexed");
        Vec::new()
    });
    index
        .write([Change::Delete(Key::of(id))].into_iter().chain(drafts.into_iter().map(Change::Add)).collect())
        .await
}

async fn drafts(store: &Store, id: &StreamId) -> Result<Vec<Draft>, Failure> {
    let stream = store.open(id).await?;
    let (memory, incarnation) = (stream.view::<Memory>(VIEW).await?.state, stream.incarnation());
    stream.close().await;
    let tags = [Tag::Text(id).key(id.project())];
    let lines = memory.files.iter().flat_map(|(path, lines)| lines.iter().map(move |line| (path, line)));
    let drafts =
        lines.filter(|(_, line)| !line.text.trim().is_empty()).enumerate().map(|(number, (path, line))| {
            let location = Location::Memory { path: path.to_string(), time: line.written_at };
            let hit = Hit { stream: id.clone(), incarnation, location, text: line.text.clone(), score: 0.0 };
            // Each line is a source of its own, because the lines around it are about other things.
            Draft::passage(Id { source: Tag::Line(id, number).key(id.project()), position: 1 }, &tags, hit)
        });
    Ok(drafts.collect())
}
