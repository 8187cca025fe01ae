//! Saving what a command changed, and telling its caller.

use std::fmt::Display;

use everturn_contracts::workspace::{FileKind, FilePath};
use everturn_files::{Changes, Content, Tree, Workspace};
use everturn_processor::Failure;
use serde::Serialize;
use serde_json::json;

use crate::{
    calls::{Attempt, patiently, writer},
    sandbox::{End, Found, Ran},
};

/// Of each list of paths. The rest are counted.
const PATHS_SHOWN: usize = 20;

/// The output comes last, since a model is shown the beginning of a long result.
#[derive(Default, Serialize)]
pub(super) struct Report {
    /// `null` if it was stopped.
    exit_code: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stopped: Option<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    saved: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    deleted: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    not_saved: Vec<String>,
    output: String,
}

impl Report {
    pub fn new(Ran { end, output }: Ran) -> Self {
        let (exit_code, stopped) = match end {
            End::Exited(code) => (Some(code), None),
            End::Time => (None, Some("time_limit")),
            End::Memory => (None, Some("memory_limit")),
            End::Output => (None, Some("output_limit")),
            End::Interrupted => (None, Some("cancelled")),
        };
        Self { exit_code, stopped, output: String::from_utf8_lossy(&output).into_owned(), ..Self::default() }
    }

    /// `tree` is what the command began with.
    pub async fn save(
        &mut self,
        attempt: &Attempt,
        workspace: &Workspace,
        tree: &Tree,
        Found { mut changes, copies, skipped }: Found,
    ) -> Result<(), Failure> {
        let mut has_lost_content = !skipped.is_empty();
        self.not_saved = skipped;
        for (path, original) in copies {
            if let Some(file) = tree.get(&original) {
                changes.insert(path, Some(Content::new(file.entry.kind, patiently(|| file.bytes()).await?)));
            }
        }
        let is_directory = |path: &FilePath, content: &Option<Content>| match content {
            Some(content) => content.kind() == FileKind::Directory,
            None => tree.get(path).is_some_and(|file| file.is_directory()),
        };
        let mut allowed = Changes::new();
        for (path, content) in changes {
            match workspace.check_writable(&path) {
                Err(_) if is_directory(&path, &content) => {}
                Err(refusal) => {
                    has_lost_content |= content.is_some();
                    self.not_saved.push(refusal.to_string());
                }
                Ok(()) => drop(allowed.insert(path, content)),
            }
        }
        if allowed.is_empty() {
            return Ok(());
        }
        // What it deleted may be the only other copy, as after `mv` or `gunzip`.
        let deletes_files =
            allowed.iter().any(|(path, content)| content.is_none() && !is_directory(path, content));
        if has_lost_content && deletes_files {
            let causes = std::mem::take(&mut self.not_saved);
            self.nothing_saved("it deleted files, and these that it wrote cannot be stored");
            self.not_saved.extend(causes);
            return Ok(());
        }
        let writer = writer(attempt).await?;
        if let Err(Failure::Permanent(fault)) = patiently(|| workspace.save(allowed.clone(), &writer)).await {
            self.nothing_saved(fault.message);
            return Ok(());
        }
        for (path, content) in allowed.iter().filter(|(path, content)| !is_directory(path, content)) {
            let list = if content.is_some() { &mut self.saved } else { &mut self.deleted };
            list.push(path.to_string());
        }
        Ok(())
    }

    pub fn nothing_saved(&mut self, reason: impl Display) {
        self.not_saved = vec![format!("the command's changes were not saved: {reason}")];
    }

    pub fn into_text(mut self) -> String {
        for list in [&mut self.saved, &mut self.deleted, &mut self.not_saved] {
            if list.len() > PATHS_SHOWN {
                let more = list.split_off(PATHS_SHOWN).len();
                list.push(format!("… and {more} more"));
            }
        }
        json!(self).to_string()
    }
}
