//! Taking a message, and answering with its turn.

use axum::{
    Json,
    http::{HeaderMap, StatusCode},
};
use everturn_base::{Author, Invalid};
use everturn_contracts::{conversation::Message, turns::Turn};
use everturn_conversation::{binding::Speaker, output::Turns};
use everturn_descriptor::api::{KEY_HEADER, idempotency_key, references};
use everturn_journal::{Append, NewEvent, Outcome, Stream};
use everturn_tool_calls::schema;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{
    ConversationPath,
    attachments::{self, Attached, Attachment, Upload},
    birth, not_found, overview,
    submission::Submission,
};
use crate::http::{
    caller::Caller,
    input::{At, Body, Query, aside_if_large},
    problem::{Code, Problem, Result},
    store::{Store, gateway},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Wait {
    /// Answer 200 once the turn has ended, or has asked the user a question. Hanging up does not cancel it.
    #[serde(default)]
    pub wait: bool,
}

/// A message with its attachments. The two are parsed separately, because a flattened struct would let unknown fields
/// pass.
#[derive(ToSchema)]
pub(crate) struct NewMessage {
    #[serde(flatten)]
    message: Message,
    #[schema(required = false)]
    attachments: Vec<Attachment>,
}

impl NewMessage {
    fn parse(body: &Body) -> std::result::Result<Self, Invalid> {
        let message = body.parse_ignoring(&["attachments"])?;
        refuse_files(&message)?;
        Ok(Self { message, attachments: body.parse_member("attachments")?.unwrap_or_default() })
    }
}

/// Refuses a message that names blobs, in `files` or in `client`. Only the gateway, which stores the blobs, may name
/// them.
pub(crate) fn refuse_files(message: &Message) -> std::result::Result<(), Invalid> {
    if message.client.is_some() {
        return Err(Invalid::new("client", "is set only through the OpenAI-compatible API"));
    }
    if message.result_of.is_some() {
        return Err(Invalid::new("result_of", "is set only by the agent domain"));
    }
    if message.files.is_empty() {
        Ok(())
    } else {
        Err(Invalid::new("files", "is not for clients to set; send `attachments` with a message"))
    }
}

pub(crate) fn check(message: &Message) -> std::result::Result<(), Invalid> {
    message.check()?;
    message.response_schema.as_ref().map_or(Ok(()), |given| schema::check("response_schema", given))
}

/// Send a message
///
/// The first message creates the conversation, and the first with a `principal` binds it to that principal.
#[utoipa::path(post, path = "/v1/projects/{project}/conversations/{id}/messages", operation_id = "send_message",
    params(ConversationPath, Wait, ("Idempotency-Key" = Option<String>, Header,
        description = "The same key and body give the same turn, for as long as the conversation exists")),
    request_body = NewMessage,
    responses((status = 202, description = "The message is stored", body = Turn), (status = 200, description = "The turn has ended, or asks a question", body = Turn)))]
pub(crate) async fn send(
    store: Store,
    caller: Caller,
    At(at): At<ConversationPath>,
    Query(Wait { wait }): Query<Wait>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Turn>)> {
    let stream = store.conversation(&at.project, &at.id)?;
    let NewMessage { message, attachments } = aside_if_large(body.bytes(), || NewMessage::parse(&body))?;
    let mut message = caller.restrict(message)?;
    let mut incarnation = caller.incarnation();
    let mut uploads = Vec::new();
    if !attachments.is_empty() {
        let gathering = async {
            let current = stream.refresh().await?.incarnation;
            attachments::gather(&caller, &stream, attachments, *incarnation.get_or_insert(current)).await
        };
        Attached { files: message.files, uploads } = store.with_deadline(gathering).await?;
    }
    check(&message)?;
    let key = idempotency_key(&headers)?;
    let event = match caller.pin() {
        // A browser's keys are kept apart, so that it cannot take one that the backend will need.
        Some(_) => {
            NewEvent { key: key.map(|key| format!("chat/{key}")), ..NewEvent::new(gateway(), &message)? }
        }
        None => NewEvent { key: key.map(str::to_owned), ..NewEvent::new(Author::Client, &message)? },
    };
    let turn = store.with_deadline(submit(&caller, &stream, &message, event, incarnation, uploads)).await?;
    // The caller may wait long for the turn, and must not hold the message's memory meanwhile.
    drop((body, message));
    answer(&store, caller, stream, turn, wait).await
}

/// Stores a message with its files, and returns its turn's id.
pub(crate) async fn submit(
    caller: &Caller,
    stream: &Stream,
    message: &Message,
    event: NewEvent,
    incarnation: Option<u64>,
    uploads: Vec<Upload>,
) -> Result<u64> {
    // Once subscribed, this gateway learns of the agent's commits, so the next append needs no read.
    stream.subscribe().await?;
    let append = Append { incarnation, ..Append::of([birth()?, event]) };
    let checked = match &message.agent {
        Some(agent) => {
            references::check_agent(stream.journal(), stream.id().project(), agent, message.revision).await
        }
        None => Ok(()),
    };
    let checked = match (checked, &message.answers) {
        (Ok(()), Some(question)) => Box::pin(check_answer(stream, question, &message.text)).await,
        (checked, _) => checked.map_err(Problem::from),
    };
    let speakers = Vec::from_iter(Speaker::of(message));
    let submission = Submission { append, speakers, uploads, bytes: message.text.len() };
    match submission.write(caller, stream, checked).await? {
        Outcome::Committed(offsets) | Outcome::Duplicate(offsets) => {
            offsets.last().copied().ok_or_else(not_found)
        }
        Outcome::Conflict { winner, .. } => {
            let detail = format!("turn {} has this key, and another body", winner.offset);
            Err(Problem::new(Code::IDEMPOTENCY_CONFLICT, detail).field(KEY_HEADER).offset(winner.offset))
        }
        Outcome::Removed | Outcome::Moved { .. } | Outcome::Fenced => Err(not_found()),
    }
}

async fn check_answer(stream: &Stream, question: &str, text: &str) -> Result<()> {
    let overview = overview(stream).await?.state;
    let asked =
        overview.calls.questions().find(|(_, id, _)| id.to_string() == question).map(|(_, _, asked)| asked);
    let Some(asked) = asked.filter(|asked| stream.journal().host().now() < asked.expires_at) else {
        let detail =
            "this question is not open: it was answered or cancelled, has expired, or was never asked";
        return Err(Problem::new(Code::QUESTION_CLOSED, detail).field("answers"));
    };
    match asked.schema.as_ref().map(|wanted| schema::read_answer(wanted, text)) {
        Some(Err(mistake)) => {
            Err(Invalid::new("text", format!("does not fit the question's schema: {mistake}")).into())
        }
        _ => Ok(()),
    }
}

pub(crate) async fn answer(
    store: &Store,
    caller: Caller,
    stream: Stream,
    turn: u64,
    wait: bool,
) -> Result<(StatusCode, Json<Turn>)> {
    let turns = Turns(stream);
    let (status, turn) = if wait {
        tokio::select! {
            ended = turns.ended_or_asking(turn) => (StatusCode::OK, ended?),
            problem = caller.clone().lapsed() => return Err(problem),
        }
    } else {
        (StatusCode::ACCEPTED, store.with_deadline(async { Ok(turns.get(turn).await?) }).await?)
    };
    Ok((status, Json(caller.shown(turn.ok_or_else(not_found)?))))
}
