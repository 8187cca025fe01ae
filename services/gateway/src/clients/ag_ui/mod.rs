//! AG-UI, the Agent-User Interaction Protocol, in its version 1.0. A thread is a conversation, and a run follows one turn
//! until that ends or needs something of the user.

mod events;
mod input;
mod snapshot;

use std::pin::pin;

use axum::response::Response;
use everturn_base::Invalid;
use futures::TryStreamExt;
use serde_json::json;

use self::events::{Known, Writer};
use super::{
    PATIENCE,
    chat::{AgentPath, Chat, ChatBody, turn_to_resume},
    data,
    fields::Fields,
    follow::{Pace, follow},
};
use crate::http::{
    caller::Caller,
    input::At,
    problem::{Code, Problem, Result},
    sse::event_stream_ending_with,
    store::Store,
};

/// What a run does, once its input is stored.
enum Plan {
    Follow(u64, Known),
    /// No turn is open, so the page only gets the messages.
    Show,
    Cancelled,
}

/// Run an agent over AG-UI
///
/// `threadId` is the conversation's id. The run answers `resume` if there is one, and otherwise sends the last of
/// `messages` if that is a user's. With neither, it sends the messages so far and follows the open turn.
#[utoipa::path(post, path = "/v1/projects/{project}/ag-ui/{agent}", operation_id = "run_ag_ui",
    params(AgentPath), request_body = Object,
    responses((status = 200, description = "AG-UI's events", content_type = "text/event-stream", body = String)))]
pub(crate) async fn run(
    store: Store,
    caller: Caller,
    At(at): At<AgentPath>,
    ChatBody(body): ChatBody,
) -> Result<Response> {
    let mut body = Fields::of_body(&body)?;
    let (thread, run): (String, String) = (body.require("threadId")?, body.require("runId")?);
    everturn_base::check_id("threadId", &thread)?;
    everturn_base::check_id("runId", &run)?;
    body.peek("messages").ok_or_else(|| Invalid::new("messages", "is required"))?;
    let is_users = |message: &Fields| message.peek("role").is_some_and(|role| role == "user");
    let (said, resume) = (body.objects("messages")?.pop().filter(is_users), body.objects("resume")?);
    let chat = Chat::new(store, caller, at, &thread, &mut body.object_or_nothing("forwardedProps")?)?;

    let planning = async {
        let is_message = resume.is_empty() && said.is_some();
        match chat.caller.enter_conversation(&chat.stream, is_message).await {
            // A page connects to its thread before the first message has made that.
            Err(problem)
                if problem.code() == Code::CONVERSATION_NOT_FOUND && resume.is_empty() && !is_message =>
            {
                return Ok(None);
            }
            entered => entered?,
        }
        chat.stream.refresh().await?;
        Ok(Some(match said {
            _ if !resume.is_empty() => input::resume(&chat, resume).await?,
            Some(said) => Plan::Follow(chat.say(input::said(said)?).await?, Known::Nothing),
            None => turn_to_resume(&chat.stream)
                .await?
                .map_or(Plan::Show, |turn| Plan::Follow(turn, Known::Unsure)),
        }))
    };
    let plan = chat.store.in_time(PATIENCE, planning).await?;

    let caller = chat.caller.clone();
    let events = async_stream::try_stream! {
        let ids = json!({"threadId": thread, "runId": run});
        yield data(&events::started(&ids));
        let (turn, known) = match plan {
            Some(Plan::Follow(turn, known)) => (turn, known),
            Some(Plan::Cancelled) => {
                yield data(&events::finished(&ids, json!({"type": "cancelled"})));
                return;
            }
            Some(Plan::Show) | None => {
                let messages = if plan.is_some() { snapshot::messages(&chat, None).await? } else { Vec::new() };
                yield data(&events::snapshot(messages));
                yield data(&events::finished(&ids, json!({"type": "success"})));
                return;
            }
        };
        let since = chat.stream.head().await?.offset + 1;
        let mut writer = Writer::new(&chat, ids, snapshot::Followed { turn, since }, known);
        let mut pieces = pin!(follow(chat.stream.clone(), turn, Pace::Live, 0));
        while !writer.is_done {
            let Some(piece) = pieces.try_next().await? else { break };
            for event in writer.write(piece).await? {
                yield data(&event);
            }
        }
    };
    let failed = |problem: Problem| {
        let problem = json!(problem.document());
        data(&json!({"type": "RUN_ERROR", "code": problem["code"], "message": problem["detail"]}))
    };
    Ok(event_stream_ending_with(failed, caller, events))
}
