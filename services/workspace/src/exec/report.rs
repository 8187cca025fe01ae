//! Saves the files that a command changed, and reports the result to its caller.

use std::fmt::Display;

use everturn_sdk::Failure;
use everturn_workspace_contract::{
    files::{Changes, Content, Tree, Workspace},
    workspace::{FileKind, FilePath},
};
use serde::Serialize;
use serde_json::json;

use crate::{
    calls::{Attempt, retry_while_unavailable, writer},
    sandbox::{Differences, ExitReason, Finished},
};

/// Each list shows this many paths, and counts the rest.
const PATHS_SHOWN: usize = 20;

/// The result of `exec`. The output comes last, since a model is shown only the beginning of a long result.
#[derive(Default, Serialize)]
pub(super) struct Report {
    /// The exit code, or `null` if the command was stopped.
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
    pub fn new(Finished { exit, output }: Finished) -> Self {
        let (exit_code, stopped) = match exit {
            ExitReason::Exited(code) => (Some(code), None),
            ExitReason::TimeLimit => (None, Some("time_limit")),
            ExitReason::MemoryLimit => (None, Some("memory_limit")),
            ExitReason::OutputLimit => (None, Some("output_limit")),
            ExitReason::Interrupted => (None, Some("cancelled")),
        };
        Self { exit_code, stopped, output: String::from_utf8_lossy(&output).into_owned(), ..Self::default() }
    }

    /// Saves the command's changes, and records what was and was not saved. `tree` holds the files that the command
    /// began with.
    pub async fn save(
        &mut self,
        attempt: &Attempt,
        workspace: &Workspace,
        tree: &Tree,
        Differences { mut changes, copies, skipped }: Differences,
    ) -> Result<(), Failure> {
        let mut has_lost_content = !skipped.is_empty();
        self.not_saved = skipped;
        for (path, original) in copies {
            if let Some(file) = tree.get(&original) {
                changes.insert(
                    path,
                    Some(Content::new(file.entry.kind, retry_while_unavailable(|| file.bytes()).await?)),
                );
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
                Ok(()) => {
                    allowed.insert(path, content);
                }
            }
        }
        if allowed.is_empty() {
            return Ok(());
        }
        // A file that the command deleted may be the only other copy of the lost content, as after `mv` or `gunzip`.
        let deletes_files =
            allowed.iter().any(|(path, content)| content.is_none() && !is_directory(path, content));
        if has_lost_content && deletes_files {
            let causes = std::mem::take(&mut self.not_saved);
            self.nothing_saved("it deleted files, and these that it wrote cannot be stored");
            self.not_saved.extend(causes);
            return Ok(());
        }
        let writer = writer(attempt);
        if let Err(Failure::Permanent(fault)) =
            retry_while_unavailable(|| workspace.save(allowed.clone(), &writer)).await
        {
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
