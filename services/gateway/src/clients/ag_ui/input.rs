//! Reads what a run brings: a user's message, or the answers to interrupts.

use std::collections::BTreeSet;

use everturn_base::{Invalid, Payload};
use everturn_contracts::approval::{self, Verdict};
use serde::Deserialize;
use serde_json::Value;

use super::{Plan, events::Known};
use crate::{
    calls::approvals::Decision,
    clients::{
        chat::{Chat, Said},
        fields::{Fields, Parsed},
    },
    conversations::{
        attachments::Upload,
        overview,
        turns::{self, TurnPath},
    },
    http::{
        input::{At, offset_id},
        problem::{Code, Problem, Result},
        store::Store,
    },
};

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Resolved,
    Cancelled,
}

/// Returns the id of an interrupt. It names its turn, so that the run which answers it knows what to follow.
pub(super) fn interrupt_id(turn: u64, approval_or_question: &str) -> String {
    format!("{turn}/{approval_or_question}")
}

pub(super) fn said(mut message: Fields) -> Parsed<Said> {
    let (mut texts, mut uploads) = (Vec::from_iter(message.take_if_text("content")), Vec::new());
    for mut part in message.objects("content")? {
        match part.require::<String>("type")?.as_str() {
            "text" => texts.push(part.require("text")?),
            "image" | "audio" | "video" | "document" => uploads.push(upload(part)?),
            _ => return Err(part.invalid("type", "must be `text`, `image`, `audio`, `video` or `document`")),
        }
    }
    Said::new(message, "content", &texts, uploads)
}

fn upload(mut part: Fields) -> Parsed<Upload> {
    let name = part.object_or_nothing("metadata")?.take_if_text("filename");
    let mut source = part.object("source")?;
    let value: String = source.require("value")?;
    let url = match source.require::<String>("type")?.as_str() {
        "data" => format!("data:{};base64,{value}", source.require::<String>("mimeType")?),
        "url" => value,
        _ => return Err(source.invalid("type", "must be `data`, or `url` with a `data:` URL")),
    };
    Ok(Upload::of_data_url(&source.name("value"), name, &url)?
        .with_stated_type(source.take::<String>("mimeType")?.as_deref()))
}

/// Records the answers to a run's interrupts, which are either approvals or one question.
pub(super) async fn resume(chat: &Chat, entries: Vec<Fields>) -> Result<Plan> {
    let (mut turn, mut verdicts, count) = (0, Vec::new(), entries.len());
    for mut entry in entries {
        let (id, status): (String, Status) = (entry.require("interruptId")?, entry.require("status")?);
        let unknown = entry.invalid("interruptId", "is not the id of one of this thread's interrupts");
        let (of_turn, id) =
            id.split_once('/').and_then(|(turn, id)| Some((offset_id(turn)?, id))).ok_or(unknown.clone())?;
        turn = of_turn;
        match approval::parse_id(&chat.at.project, id) {
            Some((stream, call)) if stream == *chat.stream.id() => {
                verdicts.push((id.to_owned(), call, decision(entry, status)?))
            }
            None if offset_id(id).is_some() && count == 1 => {
                return answer(chat, turn, id, status, entry).await;
            }
            _ => return Err(unknown.into()),
        }
    }
    let mut calls = BTreeSet::new();
    for (approval, call, decision) in verdicts {
        chat.decide(approval, decision).await?;
        calls.insert(call.to_string());
    }
    Ok(Plan::Follow(turn, Known::UntilVerdictOn(calls)))
}

fn decision(mut entry: Fields, status: Status) -> Parsed<Decision> {
    let mut payload = entry.object("payload")?;
    let is_approved = status == Status::Resolved && payload.require("approved")?;
    let arguments =
        payload.take::<Value>("editedArgs")?.filter(|_| is_approved).map(|edited| Payload::new(&edited));
    Ok(Decision {
        verdict: if is_approved { Verdict::Approve } else { Verdict::Reject },
        comment: payload.take("reason")?,
        by: None,
        arguments: arguments.transpose().map_err(|error| payload.invalid("editedArgs", error.to_string()))?,
    })
}

async fn answer(chat: &Chat, turn: u64, question: &str, status: Status, mut entry: Fields) -> Result<Plan> {
    if status == Status::Cancelled {
        let overview = overview(&chat.stream).await?.state;
        // A turn that has gone on since must not be stopped by a late refusal to answer.
        if overview
            .turns
            .0
            .get(&turn)
            .is_some_and(|open| open.turn.question().is_none_or(|open| open.id != question))
        {
            return Err(Problem::new(Code::QUESTION_CLOSED, "this question is not open")
                .field(entry.name("interruptId")));
        }
        let path = TurnPath::new(&chat.at.project, chat.stream.id().name(), turn);
        let _turn = turns::cancel(Store(chat.store.0.clone(), None), chat.caller.clone(), At(path)).await?;
        return Ok(Plan::Cancelled);
    }
    let text = entry
        .take_if_text("payload")
        .map_or_else(|| entry.require::<Value>("payload").map(|value| value.to_string()), Ok::<_, Invalid>)?;
    let (id, answers) = (format!("answer-{question}"), Some(question.to_owned()));
    let said = Said { id, field: entry.name("interruptId"), text, uploads: Vec::new(), answers };
    match chat.say(said).await {
        Err(problem) if problem.code() == Code::IDEMPOTENCY_CONFLICT => {
            let detail = "this question has another answer already";
            Err(Problem::new(Code::QUESTION_CLOSED, detail).field(entry.name("interruptId")))
        }
        // The page has no message for its answer, so it is sent all the messages.
        turn => Ok(Plan::Follow(turn?, Known::Unsure)),
    }
}
