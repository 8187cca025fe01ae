//! Chat Completions.

use std::pin::pin;

use axum::{
    Json,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use everturn_contracts::{
    model::Finish,
    turns::{STEP_SEPARATOR, Status},
};
use futures::TryStreamExt;
use serde_json::{Value, json};

use super::{
    asked::Asked,
    errors,
    request::{self, Api, Request, Thread},
    seconds,
    submit::submit,
    transcript::Transcript,
    while_allowed,
};
use crate::{
    access::Caller,
    clients::{
        data, done,
        fields::{Fields, Parsed},
        follow::{Ending, Piece, follow},
        id_in,
    },
    conversations::{ProjectPath, messages::KEY_HEADER},
    input::{At, Body},
    problem::{Code, Problem, Result},
    store::Store,
    turns::{self, event_stream_ending_with},
};

const CONVERSATION_HEADER: &str = "Everturn-Conversation";

/// The request, and whether its stream ends with the usage.
fn parse(body: &Body, headers: &HeaderMap) -> Parsed<(Request, bool)> {
    let mut body = Fields::of_body(body)?;
    let transcript = Transcript::of_messages(&mut body)?;
    let mut request = Request::parse(Api::Chat, &mut body, transcript)?;
    request.thread = id_in(headers, CONVERSATION_HEADER)?.map_or(Thread::Own, Thread::ResentTo);
    request.response_schema = request::response_schema(Api::Chat, body.object("response_format")?)?;
    // The two APIs spell it differently, and only Responses repeats it.
    request.shown.shift_remove("tool_choice");
    let (system, options) = (&request.transcript.system, &mut request.options);
    options.instructions = (!system.is_empty()).then(|| system.join("\n\n"));
    options.thinking_tokens = request::thinking_tokens(&mut body, "reasoning_effort")?;
    let limits = [
        request::token_limit(&mut body, "max_completion_tokens")?,
        request::token_limit(&mut body, "max_tokens")?,
    ];
    options.max_output_tokens = limits.into_iter().flatten().min();
    for (member, neutral) in [
        ("n", json!(1)),
        ("frequency_penalty", json!(0)),
        ("presence_penalty", json!(0)),
        ("logprobs", json!(false)),
        ("logit_bias", json!({})),
        ("stop", json!([])),
        ("modalities", json!(["text"])),
        ("verbosity", json!("medium")),
    ] {
        body.allow_only(member, &[neutral])?;
    }
    let mut streaming = body.object("stream_options")?;
    let shows_usage = streaming.take("include_usage")?.unwrap_or(false);
    streaming.allow_only("include_obfuscation", &[json!(false)])?;
    streaming.end()?;
    body.end().map(|()| (request, shows_usage))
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
    /// What the client lacks, or `None` if what it has is wrong.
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
                // A model that falls silent has taken its words back, but nothing else stands in their place.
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
        json!({"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens, "total_tokens": usage.total()})
    })
}

async fn completion(asked: &Asked) -> Result<Value> {
    let (mut pieces, mut text) =
        (pin!(follow(asked.stream.clone(), asked.id.turn, asked.pace(false))), Text::default());
    let ending = loop {
        match pieces.try_next().await?.ok_or_else(turns::not_found)? {
            Piece::Ended(ending) => break ending,
            piece => drop(text.follow(&piece)),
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
    Problem::new(Code::ReplyRestarted, detail)
}

fn stream(caller: Caller, asked: Asked, shows_usage: bool) -> Response {
    let events = async_stream::try_stream! {
        yield data(&chunk(&asked, json!({"role": "assistant", "content": ""}), None));
        let (mut pieces, mut text) = (pin!(follow(asked.stream.clone(), asked.id.turn, asked.pace(true))), Text::default());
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
/// `docs/clients.md` lists the parameters, and says which conversation the messages go to.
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
    let is_streamed = request.is_streamed;
    let asked = submit(&store, &at.project, id_in(&headers, KEY_HEADER)?, request).await?;
    Ok(match is_streamed {
        true => stream(caller, asked, shows_usage),
        false => Json(while_allowed(caller, completion(&asked)).await?).into_response(),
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
