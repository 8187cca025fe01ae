//! What agents remember of one principal, as a few text files in a stream of that principal's own.
//!
//! A writer plans its change on the fold [`Memory`], and appends it only while the stream is at that offset. So two
//! writers never undo each other's work.

mod change;
mod events;
mod prompt;
pub mod rewrite;
mod timeline;
pub mod tools;

use std::{collections::BTreeMap, sync::Arc};

use everturn_base::{Invalid, Recorded, Reducer, Skip, StreamId};
use everturn_contracts::conversation::Principal;
use everturn_journal::{Folded, Journal, Result, Stream};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::timeline::{Mark, Timeline};
pub use self::{
    change::{Operation, Stamp, file_path, text_bytes},
    events::{
        Changed, Consolidation, Files, Joined, Line, MemoryEvent, Place, Restored, Source, Splice, WrittenBy,
    },
    prompt::{NOTE_START, note, prompt_lines},
};
use crate::limits;

pub const KIND: &str = "memories";
/// The name under which the fold [`Memory`] is cached.
pub const VIEW: &str = "memory";
/// The file whose newest lines are in every prompt.
pub const NOTES: &str = "notes.md";
/// The file to which a consolidation moves the lines that it replaces.
pub const ARCHIVE: &str = "archive.md";

/// Returns a principal's memory. A stream's name outlasts its erasure, so the name is a digest.
pub fn stream(
    project: &str,
    Principal { tenant, user }: &Principal,
) -> std::result::Result<StreamId, Invalid> {
    let digest = Sha256::digest(serde_json::json!([tenant, user]).to_string());
    StreamId::new(project, [KIND, &hex::encode(&digest[..16])])
}

/// Folds a memory with every change that was acknowledged before this call. It usually costs one request.
pub async fn open(stream: &Stream) -> Result<Folded<Memory>> {
    let mut completed = None;
    stream.refresh().await?;
    loop {
        let folded = stream.view::<Memory>(VIEW).await?;
        let is_new_and_empty = folded.offset == folded.incarnation && completed != Some(folded.incarnation);
        if !is_new_and_empty || !rewrite::began(stream, folded.incarnation).await? {
            return Ok(folded);
        }
        rewrite::write_back(stream, folded.incarnation).await?;
        stream.refresh().await?;
        completed = Some(folded.incarnation);
    }
}

/// Returns a principal's memory as it is now.
pub async fn read(journal: &Journal, project: &str, principal: &Principal) -> Result<Arc<Memory>> {
    Ok(open(&journal.stream(&stream(project, principal)?)).await?.state)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// No file is empty, because a file goes with its last line.
    pub files: Files,
    /// The offset of the consolidation that has been requested and has not ended.
    pub consolidating: Option<u64>,
    /// The bytes that agents have written to the notes since a consolidation was last requested.
    unconsolidated_bytes: usize,
    /// The lines of the notes, and the names of the other files, as prompts have shown them over time.
    notes: Timeline,
    names: Timeline,
}

impl Reducer for Memory {
    const VERSION: u32 = 2;

    type Consumes = MemoryEvent;

    fn reduce(
        &mut self,
        Recorded { offset, time, event, .. }: &Recorded<MemoryEvent>,
    ) -> std::result::Result<(), Skip> {
        match event {
            MemoryEvent::Changed(Changed { by, conversation, splices }) => {
                let fits = |(path, splice): (&String, &Splice)| {
                    splice.at.checked_add(splice.removed).is_some_and(|end| end <= self.lines(path).len())
                };
                if !splices.iter().all(fits) {
                    return Err(Skip::because("it changes lines that the file does not have"));
                }
                let mark = Mark { time: *time, conversation: conversation.clone() };
                for (path, splice) in splices {
                    self.splice(path, splice, &mark);
                }
                if *by == WrittenBy::Person {
                    self.forget_the_past();
                }
            }
            MemoryEvent::Restored(Restored { files }) => {
                self.files = files.clone();
                self.forget_the_past();
            }
            MemoryEvent::Requested(_) => (self.consolidating, self.unconsolidated_bytes) = (Some(*offset), 0),
            MemoryEvent::Settled(settled) => {
                self.consolidating = self.consolidating.filter(|open| *open != settled.request)
            }
        }
        Ok(())
    }
}

impl Memory {
    /// Returns a file's lines. A file that does not exist has none.
    pub fn lines(&self, path: &str) -> &[Line] {
        self.files.get(path).map_or(&[], Vec::as_slice)
    }

    /// Returns whether an agent's change should request a consolidation. Only new text earns one, so a consolidation
    /// that fails or does not help is not repeated for the same notes.
    pub fn needs_consolidation_after(&self, splices: &BTreeMap<String, Splice>) -> bool {
        let (Some(splice), None) = (splices.get(NOTES), self.consolidating) else { return false };
        let notes = splice.applied_to(self.lines(NOTES));
        self.unconsolidated_bytes + text_bytes(&splice.lines) >= limits::MEMORY_CONSOLIDATION_STEP_BYTES
            && text_bytes(notes) > limits::MEMORY_PROMPT_BYTES
    }

    fn splice(&mut self, path: &str, Splice { at, removed, lines }: &Splice, mark: &Mark) {
        let name_index = self.other_files().position(|name| name.as_str() >= path);
        let name_index = name_index.unwrap_or_else(|| self.other_files().count());
        let file = self.files.entry(path.to_owned()).or_default();
        let existed = !file.is_empty();
        file.splice(*at..at + removed, lines.iter().cloned());
        let exists = !file.is_empty();
        if !exists {
            self.files.remove(path);
        }
        if path == NOTES {
            self.notes.splice(*at, *removed, lines.iter().map(|line| line.text.clone()), mark);
            if mark.conversation.is_some() {
                self.unconsolidated_bytes += text_bytes(lines);
            }
        } else if existed != exists {
            self.names.splice(name_index, usize::from(existed), exists.then(|| path.to_owned()), mark);
        }
    }

    fn other_files(&self) -> impl Iterator<Item = &String> {
        self.files.keys().filter(|path| *path != NOTES)
    }

    /// Makes every conversation see the memory as it is now, at the price of its provider's cache.
    fn forget_the_past(&mut self) {
        self.notes = Timeline::of(self.lines(NOTES).iter().map(|line| line.text.clone()));
        self.names = Timeline::of(self.other_files().cloned());
    }
}
