//! From a conversation's state to what its model is sent.

use std::borrow::Cow;

use bytes::Bytes;
use everturn_base::{Blob, Definition, EventSet, limits};
use everturn_capabilities::{Toolbox, read_result};
use everturn_contracts::{
    agent::Agent,
    built_in,
    conversation::ModelCall,
    model::ModelName,
    mounts::{Function, Mounted},
    tool::{STAY_SILENT, Tool},
};
use everturn_processor::{Attempt, Failure};
use serde_json::json;

use crate::{
    Answerer, Conversation, client,
    model::{File, Message, Prompt},
    state::{Entry, with_file_names},
};

/// All that a prompt is made from, so that one can be made again long after its attempt.
pub(super) trait Past {
    fn state(&self) -> &Conversation;
    fn request(&self) -> &ModelCall;
    async fn definition<D: Definition>(&self, name: &str, revision: u64) -> Result<D, Failure>;
    async fn event<E: EventSet>(&self, offset: u64) -> Result<Option<E>, Failure>;
    async fn blob(&self, blob: &Blob) -> Result<Option<Bytes>, Failure>;
}

impl Past for Attempt<Answerer, ModelCall> {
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

/// Providers refuse a request much larger than this, so the oldest files are left out.
const FILE_BYTES: u64 = 12 << 20;

/// Its model is set for each try.
pub(super) struct Draft {
    pub prompt: Prompt,
    /// Where the turn's own messages are, before any model has taken them.
    pub asked: std::ops::Range<usize>,
}

/// The revision that the request names, with what a fork changes.
pub(super) async fn agent_of(attempt: &impl Past) -> Result<Agent, Failure> {
    let ModelCall { agent: name, revision, .. } = attempt.request();
    let agent = match revision {
        0 => Agent::default(),
        number => attempt.definition(name, *number).await?,
    };
    Ok(attempt.state().variant.of(name, Cow::Owned(agent)).into_owned())
}

pub(super) async fn draft(attempt: &impl Past, agent: &Agent) -> Result<Draft, Failure> {
    let (state, tools) = (attempt.state(), toolbox(attempt).await?);
    let run = state.run.as_ref();
    let options = run.and_then(|run| run.options.as_deref());
    let asked = run.iter().flat_map(|run| &run.asked).flat_map(|asked| &asked.entries);
    let entries: Vec<_> = state.history.entries().chain(asked).collect();
    let opening = match (&state.history.summary, entries.first()) {
        (Some(summary), _) => {
            Some(format!("[Runtime note] A summary of the conversation so far:\n\n{summary}"))
        }
        (None, Some(Entry::Assistant(_))) => {
            Some("[Runtime note] Earlier messages are not shown.".to_owned())
        }
        (None, _) => None,
    };
    let mistake = run.and_then(|run| run.mistakes.last());
    let mistake =
        mistake.map(|mistake| format!("[Runtime note] Your last try was discarded: {mistake}").into());

    let mut messages = Vec::from_iter(opening.map(|text| said_by_user(text.into())));
    let first_asked = messages.len() + state.history.entries().len();
    messages.extend(with_files(attempt, entries).await?);
    let asked = first_asked..messages.len();
    messages.extend(state.notes.iter().cloned().chain(mistake).map(said_by_user));

    let missing = tools
        .unavailable(&state.mounts)
        .map(|(name, why)| format!("The tools of {name} are unavailable: {why}"));
    let instructions: Vec<_> =
        agent.instructions.iter().filter(|text| !text.trim().is_empty()).cloned().chain(missing).collect();
    let may_stay_silent = agent.may_stay_silent && options.is_none_or(|options| !options.must_call);
    let built_in = [state.history.has_cut_results.then(read_result), may_stay_silent.then(stay_silent)];
    // A client's function takes the place of the agent's tool of that name.
    let own = tools.offers(&state.mounts).into_iter().map(|offer| offer.function);
    let own = own.filter(|own| options.is_none_or(|options| options.function(&own.name).is_none()));
    let offered = options.iter().flat_map(|options| options.functions.clone()).chain(own);
    let room = limits::TOOLS - built_in.iter().flatten().count();
    let mut prompt = Prompt {
        model: ModelName::Demo,
        instructions: (!instructions.is_empty()).then(|| instructions.join("\n\n")),
        messages,
        functions: offered.take(room).chain(built_in.into_iter().flatten()).collect(),
        must_call: false,
        hosted_tools: agent.hosted_tools.clone(),
        response_schema: run
            .and_then(|run| run.response_schema.clone())
            .or_else(|| agent.response_schema.clone()),
        thinking_tokens: agent.thinking_tokens,
        temperature: agent.temperature,
        max_output_tokens: agent.max_output_tokens,
        stall_timeout: agent.stall_timeout(),
    };
    if let Some(options) = options {
        client::adjust(&mut prompt, options);
    }
    Ok(Draft { prompt, asked })
}

pub(super) fn said_by_user(text: std::sync::Arc<str>) -> Message {
    Message::User { text, files: Vec::new() }
}

/// For a server whose template refuses two messages of the user's in a row.
pub(super) fn with_alternating_roles(prompt: &Prompt) -> Prompt {
    let mut messages = prompt.messages.clone();
    messages.dedup_by(|later, earlier| match (later, earlier) {
        (Message::User { text: more, files: more_files }, Message::User { text, files }) => {
            *text = format!("{text}\n\n{more}").into();
            files.append(more_files);
            true
        }
        _ => false,
    });
    Prompt { messages, ..prompt.clone() }
}

async fn toolbox(attempt: &impl Past) -> Result<Toolbox, Failure> {
    let mut tools = Vec::new();
    for source in &attempt.request().tools {
        let tool = match source.is_mounted {
            true => attempt.event::<Mounted>(source.revision).await?.map(|mounted| mounted.tool),
            false if source.revision == built_in::REVISION => built_in::tool(&source.name),
            false => Some(attempt.definition::<Tool>(&source.name, source.revision).await?),
        };
        tools.extend(tool.map(|tool| (source.clone(), built_in::completed(&source.name, tool))));
    }
    Ok(Toolbox(tools))
}

async fn with_files(attempt: &impl Past, entries: Vec<&Entry>) -> Result<Vec<Message>, Failure> {
    let (mut messages, mut room) = (Vec::with_capacity(entries.len()), FILE_BYTES);
    for entry in entries.into_iter().rev() {
        messages.push(match entry {
            Entry::Assistant(said) => Message::Assistant(said.clone()),
            Entry::User { text, files } => {
                let (mut shown, mut missing) = (Vec::new(), Vec::new());
                for file in files {
                    let bytes = if file.blob.bytes <= room { attempt.blob(&file.blob).await? } else { None };
                    room = room.saturating_sub(file.blob.bytes);
                    match bytes {
                        Some(bytes) => shown.push(File {
                            name: file.name.clone(),
                            media_type: file.media_type.clone(),
                            bytes,
                        }),
                        None => missing.push(file.clone()),
                    }
                }
                let text =
                    if missing.is_empty() { text.clone() } else { with_file_names(text, &missing).into() };
                Message::User { text, files: shown }
            }
        });
    }
    messages.reverse();
    Ok(messages)
}

fn stay_silent() -> Function {
    Function {
        name: STAY_SILENT.to_owned(),
        description: "Ends your turn with no reply. Call it alone, when nothing needs saying.".to_owned(),
        parameters: json!({"type": "object", "properties": {}}),
    }
}
