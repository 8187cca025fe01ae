//! Builds a prompt from a conversation's state.

use std::{borrow::Cow, collections::BTreeMap};

use bytes::Bytes;
use everturn_contracts::{
    agent::Agent,
    conversation::{self, ModelCall},
};
use everturn_sdk::{Attempt, Blob, Definition, EventSet, Failure, Fault, Store, StreamId};
use sha2::{Digest, Sha256};

use super::{
    files::{self, FILE_BYTES, Loaded},
    memory::RequestSize,
    recall,
    tools::{Offered, offered},
};
use crate::{
    AgentProcessor, Conversation, client,
    model::{File, Message, Prompt, not_shown},
    state::{HistoryEntry, with_file_names},
};

/// Gives access to everything that a prompt is made from, so that one can be rebuilt long after its attempt.
pub(super) trait PromptSource {
    fn stream(&self) -> &StreamId;
    fn store(&self) -> &Store;
    fn state(&self) -> &Conversation;
    fn request(&self) -> &ModelCall;
    async fn definition<D: Definition>(&self, name: &str, revision: u64) -> Result<D, Failure>;
    async fn event<E: EventSet>(&self, offset: u64) -> Result<Option<E>, Failure>;
    async fn blob(&self, blob: &Blob) -> Result<Option<Bytes>, Failure>;
}

impl PromptSource for Attempt<AgentProcessor, ModelCall> {
    fn stream(&self) -> &StreamId {
        Attempt::stream(self)
    }

    fn store(&self) -> &Store {
        Attempt::store(self)
    }

    fn state(&self) -> &Conversation {
        &self.state
    }

    fn request(&self) -> &ModelCall {
        &self.request
    }

    async fn definition<D: Definition>(&self, name: &str, revision: u64) -> Result<D, Failure> {
        Ok(Attempt::definition(self, name, revision).await?.definition)
    }

    async fn event<E: EventSet>(&self, offset: u64) -> Result<Option<E>, Failure> {
        Attempt::event(self, offset).await
    }

    async fn blob(&self, blob: &Blob) -> Result<Option<Bytes>, Failure> {
        Attempt::blob(self, blob).await
    }
}

/// A prompt whose model is filled in for each model that is tried.
pub(super) struct PromptDraft {
    pub prompt: Prompt,
    /// The range of the turn's own messages, which no model has accepted yet.
    pub asked: std::ops::Range<usize>,
    /// Says which of the newest files the model cannot be shown.
    pub warnings: Vec<Fault>,
}

/// Returns the agent at the revision that the request names, with a fork's changes applied.
pub(super) async fn agent_of(attempt: &impl PromptSource) -> Result<Agent, Failure> {
    let ModelCall { agent: name, revision, .. } = attempt.request();
    let agent = match revision {
        0 => Agent::default(),
        number => attempt.definition(name, *number).await?,
    };
    Ok(attempt.state().variant.of(name, Cow::Owned(agent)).into_owned())
}

/// Returns the entries of the turn's own messages, which are not in the history yet.
fn asked_entries(state: &Conversation) -> impl Iterator<Item = &HistoryEntry> {
    let asked = state.run.iter().flat_map(|run| run.unanswered.iter().chain(&run.asked));
    asked.flat_map(|asked| &asked.entries)
}

/// Returns how large a conversation's next request is at most. It loads no file.
pub(super) fn request_size(state: &Conversation, agent: &Agent, offered: &Offered) -> RequestSize {
    let file_bytes = |entry: &HistoryEntry| -> u64 {
        match entry {
            HistoryEntry::User { files, .. } => files.iter().map(|file| file.blob.bytes).sum(),
            HistoryEntry::Assistant(said) => {
                said.exchanges.iter().flat_map(|exchange| &exchange.files).map(|file| file.blob.bytes).sum()
            }
        }
    };
    let asked = asked_entries(state).map(HistoryEntry::bytes).sum::<usize>() + recall::most_bytes(state);
    let instructions = agent.instructions.as_ref().map_or(0, String::len) + state.trusted.instruction_bytes();
    RequestSize {
        text: (instructions + state.history.bytes() + asked) as u64,
        tools: offered.bytes(),
        files: state
            .history
            .entries()
            .chain(asked_entries(state))
            .map(file_bytes)
            .sum::<u64>()
            .min(FILE_BYTES),
    }
}

/// Builds the prompt. `tools` are those that it offers, if the caller has them already.
pub(super) async fn draft(
    attempt: &impl PromptSource,
    agent: &Agent,
    tools: Option<Offered>,
) -> Result<PromptDraft, Failure> {
    let state = attempt.state();
    let run = state.run.as_ref();
    let options = run.and_then(|run| run.options.as_deref());
    let entries: Vec<_> = state.history.entries().chain(asked_entries(state)).collect();
    let opening = match (&state.history.summary, entries.first()) {
        (Some(summary), _) => {
            Some(format!("[Runtime note] A summary of the conversation so far:\n\n{summary}"))
        }
        (None, Some(HistoryEntry::Assistant(_))) => {
            Some("[Runtime note] Earlier messages are not shown.".to_owned())
        }
        (None, _) => None,
    };
    let mistake = run.and_then(|run| run.mistakes.last());
    let mistake =
        mistake.map(|mistake| format!("[Runtime note] Your last try was discarded: {mistake}").into());

    let mut messages = Vec::from_iter(opening.map(|text| user_message(text.into())));
    let first_asked = messages.len() + state.history.entries().len();
    let WithFiles { messages: history, result_files, result_notes, warnings } =
        WithFiles::load(attempt, entries).await?;
    messages.extend(history);
    let mut asked = first_asked..messages.len();
    recall::add_notes(attempt, &mut messages, &mut asked).await?;
    // Notes come last, so that all before them is what the provider has cached.
    messages.extend(state.notes.iter().cloned().chain(mistake).map(user_message));

    let Offered { functions, instructions, .. } = match tools {
        Some(tools) => tools,
        None => offered(attempt, agent).await?,
    };
    let instructions: Vec<_> = agent
        .instructions
        .iter()
        .chain(&state.trusted.instructions)
        .filter(|text| !text.trim().is_empty())
        .cloned()
        .chain(instructions)
        .collect();
    let mut prompt = Prompt {
        project: attempt.stream().project().to_owned(),
        instructions: (!instructions.is_empty()).then(|| instructions.join("\n\n")),
        messages,
        timezone: state.trusted.zone(),
        result_files,
        result_notes,
        functions,
        hosted_tools: agent.hosted_tools.clone(),
        response_schema: run
            .and_then(|run| run.response_schema.clone())
            .or_else(|| agent.response_schema.clone()),
        effort: agent.effort,
        thinking_tokens: agent.thinking_tokens,
        temperature: agent.temperature,
        max_output_tokens: agent.max_output_tokens,
        cache_key: Some(hex::encode(&Sha256::digest(attempt.stream().to_string())[..16])),
        stall_timeout: agent.stall_timeout(),
        ..Prompt::default()
    };
    if let Some(options) = options {
        client::adjust(&mut prompt, options);
    }
    Ok(PromptDraft { prompt, asked, warnings })
}

pub(super) fn user_message(text: std::sync::Arc<str>) -> Message {
    Message::User { text, files: Vec::new(), time: None }
}

/// The messages of a history, with their files.
#[derive(Default)]
struct WithFiles {
    messages: Vec<Message>,
    result_files: BTreeMap<String, Bytes>,
    result_notes: BTreeMap<String, String>,
    warnings: Vec<Fault>,
}

impl WithFiles {
    /// Loads the files of messages and results, from the newest back, for as long as there is room.
    async fn load(attempt: &impl PromptSource, entries: Vec<&HistoryEntry>) -> Result<Self, Failure> {
        let (mut loaded, mut room) = (Self::default(), FILE_BYTES);
        // The last reply's results and the messages after it are new to the model. Only their files give warnings.
        let mut is_new = true;
        for entry in entries.into_iter().rev() {
            let message = match entry {
                HistoryEntry::Assistant(said) => {
                    for file in said.exchanges.iter().flat_map(|exchange| &exchange.files) {
                        let digest = file.blob.digest.clone();
                        match files::load(attempt, file, &mut room).await? {
                            Loaded::Shown(bytes) => {
                                loaded.result_files.insert(digest, bytes);
                            }
                            Loaded::Unfit(cause) => {
                                let note = loaded.note_for(file, &cause, is_new);
                                loaded.result_notes.insert(digest, note);
                            }
                            Loaded::LeftOut => {}
                        }
                    }
                    is_new = false;
                    Message::Assistant(said.clone())
                }
                HistoryEntry::User { text, files, time } => {
                    let (mut text, mut shown, mut missing) = (text.clone(), Vec::new(), Vec::new());
                    for file in files {
                        match files::load(attempt, file, &mut room).await? {
                            Loaded::Shown(bytes) => shown.push(File {
                                name: file.name.clone(),
                                media_type: file.media_type.clone(),
                                bytes,
                            }),
                            Loaded::Unfit(cause) => {
                                text = format!("{text}\n{}", loaded.note_for(file, &cause, is_new)).into();
                            }
                            Loaded::LeftOut => missing.push(file.clone()),
                        }
                    }
                    if !missing.is_empty() {
                        text = with_file_names(&text, &missing).into();
                    }
                    if is_new {
                        loaded.warnings.extend(shown.iter().filter_map(|file| {
                            Some(unreadable(&file.name, &format!(" as text: it {}", file.undecodable()?)))
                        }));
                    }
                    Message::User { text, files: shown, time: *time }
                }
            };
            loaded.messages.push(message);
        }
        loaded.messages.reverse();
        Ok(loaded)
    }

    /// Returns what the model reads in place of a file, and warns of a new one, because its sender should know.
    fn note_for(&mut self, file: &conversation::File, cause: &str, is_new: bool) -> String {
        let why = format!(": it {cause}");
        self.warnings.extend(is_new.then(|| unreadable(&file.name, &why)));
        not_shown(&file.name, &file.media_type, file.blob.bytes, &why)
    }
}

fn unreadable(name: &str, why: &str) -> Fault {
    Fault::new("file_unreadable", format!("The file {name:?} was not shown{why}"))
}
