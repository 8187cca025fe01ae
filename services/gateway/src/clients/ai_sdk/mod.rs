//! The Vercel AI SDK's chat transport. A chat is a conversation, and an assistant's message is a turn.

mod chunks;

use std::{collections::BTreeSet, pin::pin};

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use everturn_base::Invalid;
use everturn_contracts::{approval::Verdict, turns::Status};
use everturn_conversation::output::Turns;
use everturn_journal::Stream;
use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;

use self::chunks::Writer;
use super::{
    PATIENCE,
    chat::{AgentPath, Chat, ChatBody, Said, turn_to_resume},
    data, done,
    fields::{Fields, Parsed},
    follow::{Pace, follow},
};
use crate::{
    calls::approvals::Decision,
    conversations::{
        attachments::Upload,
        messages::Wait,
        turns::{self, TurnPath},
    },
    http::{
        caller::Caller,
        input::{At, Query, offset_id},
        problem::{Code, Problem, Result},
        sse::event_stream_ending_with,
        store::Store,
    },
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct ChatPath {
    project: String,
    /// It is part of the transport's address, and plays no part here.
    #[expect(dead_code, reason = "it documents the path")]
    agent: String,
    /// The chat's id, which is its conversation's.
    id: String,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Trigger {
    #[default]
    SubmitMessage,
    RegenerateMessage,
}

fn said(mut message: Fields) -> Parsed<Said> {
    let (mut texts, mut uploads) = (Vec::<String>::new(), Vec::new());
    for mut part in message.objects("parts")? {
        match part.require::<String>("type")?.as_str() {
            "text" => texts.push(part.require("text")?),
            "file" => {
                let url: String = part.require("url")?;
                let upload = Upload::of_data_url(&part.name("url"), part.take("filename")?, &url)?;
                uploads.push(upload.with_stated_type(part.take::<String>("mediaType")?.as_deref()));
            }
            // `data-` parts belong to the web page, and the SDK itself shows them to no model.
            kind if kind.starts_with("data-") => {}
            _ => return Err(part.invalid("type", "is not supported: a user's part is `text` or `file`")),
        }
    }
    Said::new(message, "parts", &texts, uploads)
}

/// Follows a failed turn's retries to one that is open, or else starts a new retry. `head` is the stream's last
/// offset before this request.
async fn regenerate(chat: &Chat, mut turn: u64, head: u64) -> Result<u64> {
    while turn <= head {
        match Turns(chat.stream.clone()).get(turn).await?.ok_or_else(turns::not_found)?.status {
            Status::Failed => {}
            status if status.is_open() => break,
            _ => {
                let detail = "only a reply that failed can be regenerated; send a new message, or fork";
                return Err(Problem::new(Code::TURN_NOT_FAILED, detail).field("trigger"));
            }
        }
        let (store, path) = (
            Store(chat.store.0.clone(), None),
            TurnPath::new(&chat.at.project, chat.stream.id().name(), turn),
        );
        let (_, Json(retry)) =
            turns::retry(store, chat.caller.clone(), At(path), Query(Wait { wait: false })).await?;
        turn = offset_id(&retry.id).ok_or_else(turns::not_found)?;
    }
    Ok(turn)
}

/// Records the verdicts in a reply that the client has sent back. Returns its turn, and the calls that it has.
async fn decide(chat: &Chat, mut reply: Fields) -> Result<(u64, BTreeSet<String>)> {
    let turn = offset_id(&reply.require::<String>("id")?).ok_or_else(turns::not_found)?;
    let (mut known, mut has_verdict) = (BTreeSet::new(), false);
    for mut part in reply.objects("parts")? {
        known.extend(part.take::<String>("toolCallId")?);
        if part.take::<String>("state")?.as_deref() != Some("approval-responded") {
            continue;
        }
        let mut answer = part.object("approval")?;
        let verdict = if answer.require("approved")? { Verdict::Approve } else { Verdict::Reject };
        let decision = Decision { verdict, comment: answer.take("reason")?, by: None, arguments: None };
        chat.decide(answer.require("id")?, decision).await?;
        has_verdict = true;
    }
    if has_verdict {
        Ok((turn, known))
    } else {
        Err(Invalid::new("messages", "must end with a user's message, or a reply with a verdict").into())
    }
}

fn reply(caller: Caller, stream: Stream, turn: u64, known: BTreeSet<String>) -> Response {
    let mut writer = Writer::new(caller.clone(), stream.id().clone(), turn, known);
    let events = async_stream::try_stream! {
        let mut pieces = pin!(follow(stream, turn, Pace::Live, 0));
        while !writer.is_done {
            let Some(piece) = pieces.try_next().await? else { break };
            writer.write(piece);
            for chunk in writer.take_chunks() {
                yield data(&chunk);
            }
        }
        yield done();
    };
    let failed =
        |problem: Problem| data(&json!({"type": "error", "errorText": json!(problem.document())["detail"]}));
    ([("x-vercel-ai-ui-message-stream", "v1")], event_stream_ending_with(failed, caller, events))
        .into_response()
}

/// Send a message from the AI SDK
///
/// The chat's `id` is the conversation's. Only the last of `messages` is read, and unknown members are ignored.
#[utoipa::path(post, path = "/v1/projects/{project}/ai-sdk/{agent}", operation_id = "send_ui_message",
    params(AgentPath), request_body = Object,
    responses((status = 200, description = "A UI message stream", content_type = "text/event-stream", body = String)))]
pub(crate) async fn send(
    store: Store,
    caller: Caller,
    At(at): At<AgentPath>,
    ChatBody(body): ChatBody,
) -> Result<Response> {
    let mut body = Fields::of_body(&body)?;
    let id: String = body.require("id")?;
    let chat = Chat::new(store, caller, at, &id, &mut body)?;
    let trigger: Trigger = body.take("trigger")?.unwrap_or_default();
    let mut last =
        body.objects("messages")?.pop().ok_or_else(|| Invalid::new("messages", "must not be empty"))?;
    let answering = async {
        let role: String = last.require("role")?;
        chat.caller.enter_conversation(&chat.stream, role == "user").await?;
        let head = chat.stream.refresh().await?.offset;
        match (role.as_str(), trigger) {
            ("user", Trigger::SubmitMessage) => Ok((chat.say(said(last)?).await?, BTreeSet::new())),
            ("user", Trigger::RegenerateMessage) => {
                Ok((regenerate(&chat, chat.say(said(last)?).await?, head).await?, BTreeSet::new()))
            }
            ("assistant", _) => decide(&chat, last).await,
            _ => Err(last.invalid("role", "must be `user` or `assistant`").into()),
        }
    };
    let (turn, known) = chat.store.in_time(PATIENCE, answering).await?;
    Ok(reply(chat.caller, chat.stream, turn, known))
}

/// Resume the AI SDK's stream
///
/// The turn that is waiting, or else the newest open one, is sent from its start.
#[utoipa::path(get, path = "/v1/projects/{project}/ai-sdk/{agent}/{id}/stream", operation_id = "resume_ui_message",
    params(ChatPath), responses((status = 204, description = "No turn is open"),
        (status = 200, description = "A UI message stream", content_type = "text/event-stream", body = String)))]
pub(crate) async fn resume(store: Store, caller: Caller, At(at): At<ChatPath>) -> Result<Response> {
    let stream = store.conversation(&at.project, &at.id)?;
    // A page resumes its chat before the first message has made that the caller's.
    let finding =
        async { if caller.owns(&stream).await? { turn_to_resume(&stream).await } else { Ok(None) } };
    Ok(match store.with_deadline(finding).await? {
        Some(turn) => reply(caller, stream, turn, BTreeSet::new()),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}
