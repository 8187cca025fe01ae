//! Takes lines out of a memory together with their bytes, which means writing its stream anew.
//!
//! 1. The lines that are kept are copied to the project's [`copies`] stream. That holds one copy at a time.
//! 2. The memory is removed, if it is still at the offset that was copied.
//! 3. The copy is written back.
//! 4. The copy is erased.
//!
//! The copy says all that is left to do, so anybody can finish a rewrite that a crash has cut short. Whoever opens the
//! memory between the second and the third step does the third, and so never sees it empty.

use everturn_base::{Author, EventSet, Invalid, StreamId, event};
use everturn_journal::{Append, Journal, NewEvent, Outcome, Result, Stream};
use everturn_telemetry::current_trace;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Files, Line, Restored, open};

/// The author of a rewrite's tombstone, which tells it from a deletion.
const REWRITER: &str = "memory-rewrite";

/// An erasure is rewriting a memory, and these are the lines that it keeps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Copied {
    pub memory: StreamId,
    /// The memory's last offset when it was copied.
    pub offset: u64,
    pub files: Files,
}
event!(Copied = "memory/copied");

/// Returns the stream that holds the copy while one of a project's memories is rewritten.
pub fn copies(project: &str) -> std::result::Result<StreamId, Invalid> {
    StreamId::new(project, ["memory-copies", "current"])
}

fn author() -> Author {
    Author::Service(REWRITER.to_owned())
}

/// Returns whether a rewrite, and not a deletion, began this incarnation of a memory.
pub async fn began(memory: &Stream, incarnation: u64) -> Result<bool> {
    Ok(incarnation > 0 && memory.event_at(incarnation).await?.is_some_and(|it| it.author == author()))
}

/// Tries once to rewrite a memory without the lines that `is_erased` picks, and returns their number. It changes
/// nothing if another write or rewrite comes first, so look again afterwards.
pub async fn without(memory: &Stream, is_erased: impl Fn(&Line) -> bool) -> Result<usize> {
    let (journal, project) = (memory.journal(), memory.id().project());
    let idle_at = finish(journal, project).await?;
    let folded = open(memory).await?;
    let (mut files, mut erased) = (folded.state.files.clone(), 0);
    files.retain(|_, lines| {
        erased += lines.extract_if(.., |line| is_erased(line)).count();
        !lines.is_empty()
    });
    if folded.offset > folded.incarnation {
        let copy =
            NewEvent::new(author(), &Copied { memory: memory.id().clone(), offset: folded.offset, files })?;
        let append = Append { expect_offset: Some(idle_at), ..Append::of([copy]) };
        if !matches!(journal.stream(&copies(project)?).append(append).await?, Outcome::Committed(_)) {
            return Ok(0);
        }
        finish(journal, project).await?;
    }
    let is_rewritten = memory.refresh().await?.incarnation > folded.offset;
    memory.purge_removed().await?;
    Ok(if is_rewritten { erased } else { 0 })
}

/// Finishes the project's rewrite, if one is under way, and purges its copy. It returns the offset of the empty
/// [`copies`] stream, which stays the same until another rewrite begins.
pub async fn finish(journal: &Journal, project: &str) -> Result<u64> {
    let copies = journal.stream(&copies(project)?);
    loop {
        let head = copies.refresh().await?;
        if head.is_empty() {
            copies.purge_removed().await?;
            return Ok(head.offset);
        }
        if let Some(copy) = copy_at(&copies, head.offset).await? {
            let memory = journal.stream(&copy.memory);
            memory.remove_at(REWRITER, copy.offset).await?;
            open(&memory).await?;
        }
        copies.remove_at(REWRITER, head.offset).await?;
    }
}

/// Writes the copy to the incarnation that its rewrite began, unless that has been done.
pub(super) async fn write_back(memory: &Stream, incarnation: u64) -> Result<()> {
    let copies = memory.journal().stream(&copies(memory.id().project())?);
    let copy = copy_at(&copies, copies.refresh().await?.offset).await?;
    let is_its_own = |copy: &Copied| copy.memory == *memory.id() && copy.offset + 1 == incarnation;
    if let Some(Copied { files, .. }) = copy.filter(is_its_own) {
        let restored = NewEvent::birth(author(), &Restored { files })?;
        let _restored_or_deleted =
            memory.append(Append { incarnation: Some(incarnation), ..Append::of([restored]) }).await?;
    }
    Ok(())
}

async fn copy_at(copies: &Stream, offset: u64) -> Result<Option<Copied>> {
    Ok(copies.event_at(offset).await?.and_then(|event| Copied::decode(&event)?.ok()))
}

/// Removes a whole memory, so that no rewrite that is under way brings it back.
pub async fn remove(memory: &Stream, service: &str) -> Result<()> {
    loop {
        let head = memory.refresh().await?;
        let is_done = if !head.is_empty() {
            memory.remove_incarnation(service, head.incarnation).await?
        } else if began(memory, head.incarnation).await? {
            memory.remove_again(service, current_trace()).await?
        } else {
            true
        };
        if is_done {
            return Ok(());
        }
    }
}
