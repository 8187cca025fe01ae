//! Chat Completions.

use axum::{
    Json,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use everturn_contracts::{
    limits,
    model::Finish,
    turns::{STEP_SEPARATOR, Status},
};
use everturn_descriptor::api::KEY_HEADER;
use futures::TryStreamExt;
use serde_json::{Value, json};

use super::{
    asked::Asked,
    errors, hints, input_details, output_details,
    request::{self, Api, Request, Thread},
    seconds,
    submit::submit,
    transcript::Transcript,
    while_allowed,
};
use crate::{
    clients::{
        data, done,
        fields::{Fields, Parsed},
        follow::{Ending, Piece},
        id_in,
    },
    conversations::turns,
    http::{
        caller::Caller,
        input::{At, Body, ProjectPath},
        problem::{Code, Problem, Result},
        sse::event_stream_ending_with,
        store::Store,
    },
};

const CONVERSATION_HEADER: &str = "Everturn-Conversation";

/// Parses a request. It also returns whether the stream should end with the usage.
fn parse(body: &Body, headers: &HeaderMap) -> Parsed<(Request, bool)> {
    let mut body = Fields::of_body(body)?;
    let transcript = Transcript::of_messages(&mut body)?;
    let mut request = Request::parse(Api::Chat, &mut body, transcript)?;
    request.thread = id_in(headers, CONVERSATION_HEADER)?.map_or(Thread::Own, Thread::ResentTo);
    request.response_schema = request::response_schema(Api::Chat, body.object("response_format")?)?;
    // The two APIs spell `tool_choice` differently, and only Responses repeats it in its answer.
    request.shown.shift_remove("tool_choice");
    let (system, options) = (&request.transcript.system, &mut request.options);
    options.instructions = (!system.is_empty()).then(|| system.join("\n\n"));
    options.effort = body.take("reasoning_effort")?;
    options.seed = body.take("seed")?;
    options.stop = stop_texts(&mut body)?;
    let limits = [
        request::token_limit(&mut body, "max_completion_tokens")?,
        request::token_limit(&mut body, "max_tokens")?,
    ];
    options.max_output_tokens = limits.into_iter().flatten().min();
    for (member, neutral) in [
        ("n", json!(1)),
        ("logprobs", json!(false)),
        ("logit_bias", json!({})),
        ("modalities", json!(["text"])),
    ] {
        body.allow_only(member, &[neutral])?;
    }
    let mut streaming = body.object("stream_options")?;
    let shows_usage = streaming.take("include_usage")?.unwrap_or(false);
    streaming.end_with(&hints::OF_STREAM_OPTIONS)?;
    body.end_with(&hints::OF_CHAT).map(|()| (request, shows_usage))
}

fn stop_texts(body: &mut Fields) -> Parsed<Vec<String>> {
    let mut texts = Vec::from_iter(body.take_if_text("stop"));
    texts.extend(body.take::<Vec<String>>("stop")?.unwrap_or_default());
    texts.retain(|text| !text.is_empty());
    if texts.len() > limits::STOP_TEXTS || texts.iter().any(|text| text.len() > limits::ID_BYTES) {
        let reason = format!("may be {} texts of {} bytes at most", limits::STOP_TEXTS, limits::ID_BYTES);
        return Err(body.invalid("stop", reason));
    }
    Ok(texts)
}

/// The turn's text, and how much of it the client has. A chunk cannot be taken back, so after a failed attempt
/// the stream goes on only while the next one says the same.
#[derive(Default)]
struct Text {
    sent: String,
    kept_bytes: usize,
    bytes: usize,
}

impl Text {
    /// Returns the text that the client does not have yet, or `None` if text that it was sent has turned out wrong.
    fn follow(&mut self, piece: &Piece) -> Option<String> {
        match piece {
            Piece::Text(more) => {
                let begins_step = self.bytes > 0 && self.bytes == self.kept_bytes;
                let more = format!("{}{more}", if begins_step { STEP_SEPARATOR } else { "" });
                let ahead = &self.sent[self.bytes..];
                let new = if ahead.starts_with(&more) { "" } else { more.strip_prefix(ahead)? };
                self.bytes += more.len();
                self.sent.push_str(new);
                return Some(new.to_owned());
            }
            Piece::Kept => self.kept_bytes = self.bytes,
            Piece::Dropped => self.bytes = self.kept_bytes,
            Piece::Ended(ending)
                if ending.turn.status == Status::Succeeded && self.bytes < self.sent.len() =>
            {
                // A model that chose to stay silent has withdrawn its text, but no other text replaces it, so that is
                // no error.
                (ending.turn.finish == Some(Finish::Silent)).then_some(())?;
            }
            _ => {}
        }
        Some(String::new())
    }
}

fn envelope(asked: &Asked, object: &str, choices: Value) -> Value {
    let (id, created) = (asked.id.with_prefix("chatcmpl-"), seconds(asked.time));
    json!({"id": id, "object": object, "created": created, "model": asked.message.agent, "choices": choices})
}

fn chunk(asked: &Asked, delta: Value, finish_reason: Option<&str>) -> Value {
    let choice = json!({"index": 0, "delta": delta, "logprobs": null, "finish_reason": finish_reason});
    envelope(asked, "chat.completion.chunk", json!([choice]))
}

fn tool_calls(asked: &Asked, ending: &Ending) -> Vec<Value> {
    let calls = ending.calls.iter().enumerate().map(|(index, call)| {
        let function = json!({"name": call.name, "arguments": call.arguments});
        json!({"id": asked.id.call(index), "type": "function", "function": function})
    });
    calls.collect()
}

fn finish_reason(Ending { turn, .. }: &Ending) -> Result<&'static str> {
    match turn.finish {
        _ if turn.status != Status::Succeeded => Err(errors::of_turn(turn)),
        Some(Finish::Length) => Ok("length"),
        Some(Finish::Refusal) => Ok("content_filter"),
        Some(Finish::Calls) => Ok("tool_calls"),
        _ => Ok("stop"),
    }
}

fn usage(ending: &Ending) -> Option<Value> {
    ending.turn.usage.map(|usage| {
        json!({
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.total(),
            "prompt_tokens_details": input_details(usage),
            "completion_tokens_details": output_details(usage),
        })
    })
}

async fn completion(asked: &Asked) -> Result<Value> {
    let (mut pieces, mut text) = (asked.pieces(false), Text::default());
    let ending = loop {
        match pieces.try_next().await?.ok_or_else(turns::not_found)? {
            Piece::Ended(ending) => break ending,
            piece => {
                text.follow(&piece);
            }
        }
    };
    let (calls, text) = (tool_calls(asked, &ending), text.sent);
    let content = (calls.is_empty() || !text.is_empty()).then_some(text);
    let mut message = json!({"role": "assistant", "content": content, "refusal": null});
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    let choice =
        json!({"index": 0, "message": message, "logprobs": null, "finish_reason": finish_reason(&ending)?});
    let mut completion = envelope(asked, "chat.completion", json!([choice]));
    completion["usage"] = json!(usage(&ending));
    Ok(completion)
}

fn restarted(asked: &Asked) -> Problem {
    let detail = format!(
        "the reply was begun again after a failure, and differs from what was sent; it goes on as the response {}",
        asked.id.response()
    );
    Problem::new(Code::REPLY_RESTARTED, detail)
}

fn stream(caller: Caller, asked: Asked, shows_usage: bool) -> Response {
    let (mut pieces, mut text) = (asked.pieces(true), Text::default());
    let events = async_stream::try_stream! {
        yield data(&chunk(&asked, json!({"role": "assistant", "content": ""}), None));
        while let Some(piece) = pieces.try_next().await? {
            let new = text.follow(&piece).ok_or_else(|| restarted(&asked))?;
            if !new.is_empty() {
                yield data(&chunk(&asked, json!({"content": new}), None));
            }
            let Piece::Ended(ending) = piece else { continue };
            for (index, mut call) in tool_calls(&asked, &ending).into_iter().enumerate() {
                call["index"] = index.into();
                yield data(&chunk(&asked, json!({"tool_calls": [call]}), None));
            }
            let reason = finish_reason(&ending)?;
            yield data(&chunk(&asked, json!({}), Some(reason)));
            if let Some(usage) = usage(&ending).filter(|_| shows_usage) {
                let mut last = envelope(&asked, "chat.completion.chunk", json!([]));
                last["usage"] = usage;
                yield data(&last);
            }
            yield done();
        }
    };
    event_stream_ending_with(errors::last_event, caller, events)
}

/// Create an OpenAI chat completion
///
/// `docs/guides/clients.md` lists the parameters, and says which conversation the messages go to.
#[utoipa::path(post, path = "/v1/projects/{project}/openai/chat/completions", operation_id = "create_openai_completion",
    params(ProjectPath,
        ("Idempotency-Key" = Option<String>, Header, description = "The same key and body give the same completion"),
        ("Everturn-Conversation" = Option<String>, Header, description = "The conversation that keeps the history")),
    request_body = Object, responses((status = 200, description = "The completion, or with `stream` its chunks", body = Object)))]
pub(crate) async fn create(
    store: Store,
    caller: Caller,
    At(at): At<ProjectPath>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let (request, shows_usage) = parse(&body, &headers)?;
    drop(body);
    let is_streamed = request.is_streamed;
    let asked = submit(&store, &caller, &at.project, id_in(&headers, KEY_HEADER)?, request).await?;
    Ok(if is_streamed {
        stream(caller, asked, shows_usage)
    } else {
        Json(while_allowed(caller, completion(&asked)).await?).into_response()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_failed_attempt_only_the_same_words_let_the_stream_go_on() {
        let (mut text, said) = (Text::default(), |text: &str| Piece::Text(text.to_owned()));
        let pieces = [said("one"), Piece::Kept, said("twé"), Piece::Dropped, said("t"), said("wé more")];
        assert_eq!(pieces.map(|piece| text.follow(&piece).unwrap()), ["one", "", "\n\ntwé", "", "", " more"]);
        text.follow(&Piece::Dropped);
        assert_eq!(text.follow(&said("twè")), None);
    }
}
