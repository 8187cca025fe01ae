//! Makes the index show a folder's files as they are now. Only the files that have changed are read.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use everturn_sdk::{Store, StreamId, Timestamp, retry_while_unavailable};
use everturn_search_contract::{FolderIndex, Hit, Location, UnreadableFile, limits};
use everturn_workspace_contract::{
    files::{self, File, Tree, Workspace},
    workspace::FileKind,
};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{
    engine::{Change, Id},
    index::{Draft, Index},
    key::{Key, Tag},
    passages::{self, Passage},
};

/// After this long, a folder lets others have a turn, and what it has so far is committed.
const TURN: Duration = Duration::from_secs(5);
/// This many of a folder's files are read at once.
const READ_TOGETHER: usize = 4;
const PASSAGES_A_WRITE: usize = 512;
const DIGEST_CHARS: usize = 32;

/// The record of a folder.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    incarnation: u64,
    files: BTreeMap<String, Indexed>,
}

#[derive(Serialize, Deserialize)]
struct Indexed {
    /// It is empty while the file's passages are being replaced, so that a crash cannot leave any unaccounted for.
    digest: String,
    /// The number of its passages, or why it has none.
    passages: Result<u64, String>,
}

impl Manifest {
    pub fn report(&self, current: bool) -> FolderIndex {
        let mut report = FolderIndex { current, ..FolderIndex::default() };
        for (path, file) in self.files.iter().filter(|(_, file)| !file.digest.is_empty()) {
            match &file.passages {
                Ok(passages) => {
                    (report.files, report.passages) = (report.files + 1, report.passages + passages)
                }
                Err(reason) => {
                    report.unreadable_files += 1;
                    if report.unreadable.len() < limits::REPORTED_FILES {
                        report.unreadable.push(UnreadableFile { path: path.clone(), reason: reason.clone() });
                    }
                }
            }
        }
        report
    }

    fn change(&self, id: &StreamId) -> Result<Change<Draft>> {
        Draft::record(id, &[], Timestamp::default(), String::new(), self).map(Change::Replace)
    }
}

/// Gives a folder one turn, and returns whether that was enough. The index must be committed before the folder gets another.
pub(super) async fn index(store: &Store, index: &Index, id: &StreamId) -> Result<bool> {
    let mut manifest: Manifest =
        index.records(std::slice::from_ref(id)).await?.pop().flatten().unwrap_or_default();
    let (incarnation, tree) = match read_tree(store, id).await {
        Ok(found) => found,
        Err(error) => {
            tracing::warn!(stream = %id, %error, "a folder cannot be indexed");
            return Ok(true);
        }
    };
    if incarnation != manifest.incarnation {
        index.write(vec![Change::Delete(Key::of(id))]).await?;
        manifest = Manifest { incarnation, files: BTreeMap::new() };
    }
    if tree.is_empty() && manifest.files.is_empty() {
        return Ok(true);
    }
    let is_current =
        |path: &str, indexed: &Indexed| tree.get(path).is_some_and(|file| digest(file) == indexed.digest);
    let outdated = manifest.files.extract_if(.., |path, indexed| !is_current(path, indexed));
    let outdated = Vec::from_iter(outdated.map(|(path, _)| path));
    let unread = tree.iter().filter(|(path, _)| !manifest.files.contains_key(path.as_str()));
    let unread = Vec::from_iter(unread.map(|(path, file)| (path.to_string(), file.clone())));

    let unknown = |path: &String| (path.clone(), Indexed { digest: String::new(), passages: Ok(0) });
    manifest.files.extend(outdated.iter().chain(unread.iter().map(|(path, _)| path)).map(unknown));
    index.write(vec![manifest.change(id)?]).await?;
    index
        .write(outdated.iter().map(|path| Change::Delete(Tag::File(id, path).key(id.project()))).collect())
        .await?;
    manifest.files.retain(|_, indexed| !indexed.digest.is_empty());

    let (began, folder) = (Instant::now(), &Folder { store, index, id, incarnation });
    let reads = Vec::from_iter(unread.iter().map(|(path, file)| async move {
        (path, if began.elapsed() < TURN { Some(folder.add_file(path, file).await) } else { None })
    }));
    let (mut reads, mut is_finished) = (futures::stream::iter(reads).buffer_unordered(READ_TOGETHER), true);
    while let Some((path, indexed)) = reads.next().await {
        is_finished &= indexed.is_some();
        manifest.files.extend(indexed.transpose()?.map(|indexed| (path.clone(), indexed)));
    }
    index.write(vec![manifest.change(id)?]).await?;
    Ok(is_finished)
}

fn digest(file: &File) -> &str {
    let whole = &file.entry.blob.digest;
    whole.get(..DIGEST_CHARS).unwrap_or(whole)
}

/// Repeats a read for as long as the broker is away.
async fn retry_while_away<T, F: Future<Output = files::Result<T>>>(read: impl Fn() -> F) -> Result<T> {
    let sorted = || async {
        match read().await {
            Err(files::Error::Journal(error)) => Err(error),
            ended => Ok(ended),
        }
    };
    Ok(retry_while_unavailable(sorted).await.map_err(super::journal_error)??)
}

async fn read_tree(store: &Store, id: &StreamId) -> Result<(u64, Tree)> {
    let stream = store.raw().stream(id);
    let (incarnation, mut tree) = retry_while_away(|| async {
        let workspace = Workspace::open(&stream).await?;
        Ok((workspace.incarnation(), workspace.tree().await?))
    })
    .await?;
    // A folder is often a copy of a checkout, whose `.env` and `.git` hold secrets and no knowledge.
    let is_hidden = |path: &str| path.split('/').any(|name| name.starts_with('.'));
    tree.retain(|path, file| {
        matches!(file.entry.kind, FileKind::File | FileKind::Executable) && !is_hidden(path.as_str())
    });
    Ok((incarnation, tree))
}

struct Folder<'a> {
    store: &'a Store,
    index: &'a Index,
    id: &'a StreamId,
    incarnation: u64,
}

impl Folder<'_> {
    async fn add_file(&self, path: &str, file: &File) -> Result<Indexed> {
        let (host, project) = (self.store.host(), self.id.project());
        let _memory = host.budget().reserve(project, file.entry.blob.bytes * passages::MEMORY_FACTOR).await;
        let read = match retry_while_away(|| file.bytes()).await {
            Ok(bytes) => passages::read_file(host, path, bytes).await,
            Err(error) => Err(format!("Its content cannot be loaded: {error}.")),
        };
        let passages = match read {
            Ok(passages) => Ok(self.add_passages(path, passages).await?),
            Err(reason) => {
                metrics::counter!("everturn_search_unreadable_files_total").increment(1);
                Err(reason)
            }
        };
        Ok(Indexed { digest: digest(file).to_owned(), passages })
    }

    async fn add_passages(&self, path: &str, passages: Vec<Passage>) -> Result<u64> {
        let (source, count) = (Tag::File(self.id, path).key(self.id.project()), passages.len() as u64);
        let tags = [source, Tag::Text(self.id).key(self.id.project())];
        let mut passages = passages.into_iter().zip(1..).peekable();
        while passages.peek().is_some() {
            let mut changes = Vec::new();
            for (Passage { text, heading, page }, position) in passages.by_ref().take(PASSAGES_A_WRITE) {
                let location = Location::File { path: path.to_owned(), heading, page };
                let hit = Hit {
                    stream: self.id.clone(),
                    incarnation: self.incarnation,
                    location,
                    text,
                    score: 0.0,
                };
                changes.push(Change::Add(Draft::passage(Id { source, position }, &tags, hit)));
            }
            self.index.write(changes).await?;
        }
        Ok(count)
    }
}
