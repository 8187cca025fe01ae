//! `everturn stream export`

use std::{collections::BTreeSet, io::Write, path::PathBuf};

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_base::{Event, StoredEvent, StreamId, limits, system::Removed};
use everturn_conversation::copying::blobs_in;
use everturn_journal::Stream;
use serde::Serialize;

use super::{
    Site,
    lines::{BlobLine, EventLine},
    write_whole,
};
use crate::terminal;

#[derive(clap::Args)]
pub struct Export {
    /// Such as conversations/chat or app/orders/17
    path: String,
    /// Write this file, in place of standard output
    #[arg(long, short)]
    output: Option<PathBuf>,
    #[arg(long, env = "EVERTURN_PROJECT", default_value = everturn_contracts::DEFAULT)]
    project: String,
    #[command(flatten)]
    site: Site,
}

impl Export {
    pub async fn run(self) -> Result<()> {
        let id = StreamId::parse(&self.project, &self.path)?;
        let stream = self.site.open().await?.stream(&id);
        match self.output {
            Some(path) => {
                write_whole(&path, async |out| export(&stream, |line| Ok(writeln!(out, "{line}")?)).await)
                    .await
            }
            None => export(&stream, terminal::line).await,
        }
    }
}

async fn export(stream: &Stream, mut write: impl FnMut(String) -> Result<()>) -> Result<()> {
    let (id, head) = (stream.id(), stream.refresh().await?);
    ensure!(!head.is_empty(), "there is no stream {id}");
    ensure!(!stream.is_partly_imported(), "{id} is only partly imported");
    let (mut after, mut written) = (0, BTreeSet::new());
    while after < head.offset {
        for event in stream.read(after, limits::PAGE_ITEMS).await? {
            ensure!(
                event.event_type != Removed::TYPE || event.offset == head.incarnation,
                "{id} was removed meanwhile"
            );
            for blob in blobs_in(&event).into_iter().filter(|blob| blob.incarnation == head.incarnation) {
                if written.insert(blob.digest.clone())
                    && let Some(bytes) = stream.blob(&blob).await?
                {
                    write(one_line(&BlobLine { blob, base64: BASE64_STANDARD.encode(bytes) })?)?;
                }
            }
            let StoredEvent { offset, time, event_type, payload, key, author, chain, trace, .. } =
                (*event).clone();
            let (project, stream) = (id.project().to_owned(), id.path());
            let (r#type, idempotency_key) = (event_type, key);
            write(one_line(&EventLine {
                project,
                stream,
                offset,
                time,
                r#type,
                payload,
                idempotency_key,
                author,
                chain,
                trace,
            })?)?;
            after = offset;
        }
    }
    // Removing a stream also removes its blobs, and a missing blob is not an error by itself, so check for a removal.
    ensure!(stream.refresh().await?.incarnation == head.incarnation, "{id} was removed meanwhile");
    Ok(())
}

/// Returns JSON on one line. A payload keeps its writer's white space, and its line breaks are safe to replace because
/// they are never inside a string.
fn one_line(line: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(line)?.replace(['\n', '\r'], " "))
}
