//! What the AI SDK's transport and AG-UI share. In both, a page sends its whole history with each request, and is
//! answered with a stream that ends once the turn has ended or needs something of the page's user.

mod body;
mod waits;

use everturn_base::check_id;
use everturn_contracts::{
    conversation::{Message, Policy, Principal},
    limits,
    turns::Status,
};
use everturn_journal::{NewEvent, Stream};
use serde::Deserialize;
use utoipa::IntoParams;

pub(super) use self::{
    body::ChatBody,
    waits::{Need, Waits, failure_of, files_of, input_of, is_only_a_question, question_text},
};
use super::fields::{Fields, Parsed};
use crate::{
    admission::AI_SDK_BACKEND_KEY,
    calls::approvals::{self, ApprovalPath, Decision},
    conversations::{attachments::Upload, messages, overview},
    http::{
        caller::Caller,
        input::check_size,
        problem::{Code, Problem, Result},
        store::{Store, gateway},
    },
};

/// A browser's keys are kept apart from the backend's.
const BROWSER_KEY: &str = "ai-sdk/chat/";

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct AgentPath {
    pub project: String,
    pub agent: String,
}

/// One request of a chat.
pub(super) struct Chat {
    pub store: Store,
    pub caller: Caller,
    pub at: AgentPath,
    pub stream: Stream,
    policy: Policy,
    principal: Option<Principal>,
}

/// A user's message.
pub(super) struct Said {
    /// The page's id for it.
    pub id: String,
    /// The field of the request that holds the id.
    pub field: String,
    pub text: String,
    pub uploads: Vec<Upload>,
    pub answers: Option<String>,
}

impl Said {
    /// Makes a message from the texts and the files in its `member`.
    pub fn new(mut message: Fields, member: &str, texts: &[String], uploads: Vec<Upload>) -> Parsed<Self> {
        let text = texts.join("\n");
        check_size(&message.name(member), Some(&text), limits::REQUEST_BYTES)?;
        Ok(Self { id: message.require("id")?, field: message.name("id"), text, uploads, answers: None })
    }
}

impl Chat {
    /// Begins a request to a conversation. Of `settings` it reads `policy` and `principal`. Any other member is one that
    /// the page adds for a backend of its own.
    pub fn new(store: Store, caller: Caller, at: AgentPath, id: &str, settings: &mut Fields) -> Result<Self> {
        let policy = match settings.take("policy")?.unwrap_or_default() {
            policy @ (Policy::Queue | Policy::Steer | Policy::Interrupt) => policy,
            _ => return Err(settings.invalid("policy", "must be `queue`, `steer` or `interrupt`").into()),
        };
        let principal = settings.take("principal")?;
        Ok(Self { stream: store.conversation(&at.project, id)?, store, caller, at, policy, principal })
    }

    /// Sends a user's message, and returns its turn. The message's id is its idempotency key, so sending it again gives
    /// the same turn.
    pub async fn say(&self, Said { id, field, text, uploads, answers }: Said) -> Result<u64> {
        check_id(&field, &id)?;
        let incarnation = match self.caller.incarnation() {
            Some(incarnation) => incarnation,
            None => self.stream.head().await?.incarnation,
        };
        let uploads = Vec::from_iter(uploads.iter().map(|upload| upload.in_incarnation(incarnation)));
        let message = self.caller.restrict(Message {
            files: uploads.iter().map(|upload| upload.file.clone()).collect(),
            agent: Some(self.at.agent.clone()),
            policy: if answers.is_some() { Policy::Queue } else { self.policy },
            principal: self.principal.clone(),
            answers,
            ..Message::new(text)
        })?;
        messages::check(&message)?;
        let event = NewEvent::new(gateway(), &message)?.with_key(format!("{}{id}", self.key_prefix()));
        let submitted =
            messages::submit(&self.caller, &self.stream, &message, event, Some(incarnation), uploads).await;
        submitted.map_err(|problem| match problem.code() {
            Code::IDEMPOTENCY_CONFLICT => {
                let detail =
                    "a message that was sent cannot be edited; send a new one, or fork the conversation";
                Problem::new(Code::IDEMPOTENCY_CONFLICT, detail).field(field)
            }
            _ => problem,
        })
    }

    fn key_prefix(&self) -> &'static str {
        if self.caller.pin().is_some() { BROWSER_KEY } else { AI_SDK_BACKEND_KEY }
    }

    /// Returns the id under which a page has sent the message at this offset.
    pub async fn id_of_message(&self, offset: u64) -> Result<Option<String>> {
        let event = self.stream.event_at(offset).await?;
        Ok(event.and_then(|event| Some(event.key.as_ref()?.strip_prefix(self.key_prefix())?.to_owned())))
    }

    /// Records a verdict. It is no error if another came first, because the stream shows what became of the call.
    pub async fn decide(&self, approval: String, decision: Decision) -> Result<()> {
        let path = ApprovalPath { project: self.at.project.clone(), approval };
        match approvals::record(&self.store, &self.caller, &path, decision).await {
            Err(problem) if problem.code() != Code::APPROVAL_CLOSED => Err(problem),
            _ => Ok(()),
        }
    }
}

/// Returns the turn that a page follows after a reload: the one that is waiting, or else the newest open one.
pub(super) async fn turn_to_resume(stream: &Stream) -> Result<Option<u64>> {
    let folded = overview(stream).await?;
    let open = &folded.state.turns.0;
    // Later turns are queued behind it, so a page that followed one of them would never be asked for its verdict.
    let waiting = open.iter().rfind(|(_, it)| it.turn.status == Status::Waiting);
    Ok(waiting.or(open.last_key_value()).map(|(turn, _)| *turn))
}
