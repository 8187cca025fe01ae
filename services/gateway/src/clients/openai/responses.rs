//! The Responses API.

use axum::{
    Json,
    extract::RawQuery,
    http::HeaderMap,
    response::{IntoResponse, Response, sse::Event},
};
use everturn_base::{Invalid, check_id};
use everturn_contracts::turns::{Status, Turn};
use everturn_descriptor::api::{KEY_HEADER, strictly};
use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::IntoParams;

use super::{
    asked::Asked,
    errors,
    events::Narrator,
    hints,
    ids::TurnId,
    references,
    request::{self, Api, Request, Thread},
    submit::submit,
    transcript::Transcript,
    while_allowed,
};
use crate::{
    clients::{
        fields::{Fields, Parsed},
        follow::Piece,
        id_in,
    },
    conversations::turns::{self, TurnPath},
    http::{
        caller::Caller,
        input::{At, Body, ProjectPath},
        problem::Result,
        sse::{event_stream_ending_with, with_json},
        store::Store,
    },
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct ResponsePath {
    project: String,
    response: String,
}

impl ResponsePath {
    fn id(&self) -> Result<TurnId> {
        TurnId::of_response(&self.response).ok_or_else(turns::not_found)
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Reading {
    /// Answer with its events.
    #[serde(default)]
    stream: bool,
    /// Sends only the events whose `sequence_number` is higher than this.
    starting_after: Option<i64>,
}

impl Reading {
    fn parse(query: &str) -> Parsed<Self> {
        let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
        strictly(pairs, "query", &["include", "include[]", "include_obfuscation"])
    }
}

fn parse(mut body: Fields) -> Result<Request> {
    let transcript = Transcript::of_input(&mut body)?;
    let mut request = Request::parse(Api::Responses, &mut body, transcript)?;
    request.thread = thread(&mut body, &mut request)?;
    let (system, options) = (&request.transcript.system, &mut request.options);
    let says_all = matches!(request.thread, Thread::Own);
    options.standing_instructions = (says_all || !system.is_empty()).then(|| system.join("\n\n"));
    options.instructions = body.take("instructions")?;
    options.max_output_tokens = request::token_limit(&mut body, "max_output_tokens")?;

    let (mut text, mut reasoning, streaming) =
        (body.object("text")?, body.object("reasoning")?, body.object("stream_options")?);
    request.response_schema = request::response_schema(Api::Responses, text.object("format")?)?;
    options.effort = reasoning.take("effort")?;
    // The other values of `include` affect only kinds of item that Everturn's responses never have.
    let included: Vec<String> = body.take("include")?.unwrap_or_default();
    if included.iter().any(|name| name == "message.output_text.logprobs") {
        return Err(body.invalid("include", "cannot ask for log probabilities: none are kept").into());
    }
    body.allow_only("truncation", &[json!("auto"), json!("disabled")])?;
    request.is_background = body.take("background")?.unwrap_or(false);
    request.shown.extend(request.is_background.then(|| ("background".to_owned(), true.into())));
    text.end_with(&hints::OF_TEXT)?;
    reasoning.end_with(&hints::OF_REASONING)?;
    streaming.end_with(&hints::OF_STREAM_OPTIONS)?;
    body.end_with(&hints::OF_RESPONSES)?;
    Ok(request)
}

fn thread(body: &mut Fields, request: &mut Request) -> Result<Thread> {
    const PREVIOUS: &str = "previous_response_id";
    match (body.take::<String>(PREVIOUS)?, conversation(body)?) {
        (Some(_), Some(_)) => Err(Invalid::new(PREVIOUS, "cannot be given beside `conversation`").into()),
        (Some(previous), None) => {
            let id = TurnId::of_response(&previous).ok_or_else(|| turns::not_found().field(PREVIOUS))?;
            request.shown.insert(PREVIOUS.to_owned(), previous.into());
            Ok(Thread::After(id))
        }
        (None, Some(id)) => {
            check_id("conversation", &id)?;
            request.shown.insert("conversation".to_owned(), json!({"id": id}));
            Ok(Thread::In(id))
        }
        (None, None) => Ok(Thread::Own),
    }
}

fn conversation(body: &mut Fields) -> Parsed<Option<String>> {
    if body.peek("conversation").is_none_or(Value::is_string) {
        return body.take("conversation");
    }
    let mut conversation = body.object("conversation")?;
    let id = conversation.require("id")?;
    conversation.end().map(|()| Some(id))
}

/// Returns the response as it is now or, with `waits`, once it has ended. It also returns the turn if that has ended.
pub(super) async fn read(asked: &Asked, waits: bool) -> Result<(Value, Option<Turn>)> {
    let mut narrator = Narrator::new(asked, false);
    let mut pieces = asked.pieces(false);
    while let Some(piece) = pieces.try_next().await? {
        narrator.tell(&piece);
        match piece {
            Piece::Ended(ending) => return Ok((narrator.response, Some(ending.turn))),
            Piece::CaughtUp(status) if !waits => {
                narrator.response["status"] =
                    if status == Status::Queued { "queued" } else { "in_progress" }.into();
                break;
            }
            _ => {}
        }
    }
    Ok((narrator.response, None))
}

fn stream(caller: Caller, asked: Asked, after: Option<i64>) -> Response {
    let mut pieces = asked.pieces(true);
    let events = async_stream::try_stream! {
        let mut narrator = Narrator::new(&asked, true);
        while let Some(piece) = pieces.try_next().await? {
            narrator.tell(&piece);
            for event in narrator.take_events() {
                if event["sequence_number"].as_i64() > after {
                    yield with_json(Event::default().event(event["type"].as_str().unwrap_or_default()), &event);
                }
            }
        }
    };
    event_stream_ending_with(errors::last_event, caller, events)
}

/// Create an OpenAI response
///
/// `docs/guides/clients.md` lists the parameters. Any other is refused.
#[utoipa::path(post, path = "/v1/projects/{project}/openai/responses", operation_id = "create_openai_response",
    params(ProjectPath, ("Idempotency-Key" = Option<String>, Header, description = "The same key and body give the same response")),
    request_body = Object, responses((status = 200, description = "The response, or with `stream` its events", body = Object)))]
pub(crate) async fn create(
    store: Store,
    caller: Caller,
    At(at): At<ProjectPath>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let mut fields = Fields::of_body(&body)?;
    drop(body);
    references::resolve(&store, &caller, &at.project, fields.items_mut("input")).await?;
    let request = parse(fields)?;
    let Request { is_streamed, is_background, .. } = request;
    let asked = submit(&store, &caller, &at.project, id_in(&headers, KEY_HEADER)?, request).await?;
    if is_streamed {
        return Ok(stream(caller, asked, None));
    }
    match while_allowed(caller, read(&asked, !is_background)).await? {
        (_, Some(turn)) if turn.status == Status::Failed && !is_background => Err(errors::of_turn(&turn)),
        (response, _) => Ok(Json(response).into_response()),
    }
}

/// Read or follow an OpenAI response
#[utoipa::path(get, path = "/v1/projects/{project}/openai/responses/{response}", operation_id = "get_openai_response",
    params(ResponsePath, Reading), responses((status = 200, description = "The response, or with `stream` its events", body = Object)))]
pub(crate) async fn get(
    store: Store,
    caller: Caller,
    At(at): At<ResponsePath>,
    RawQuery(query): RawQuery,
) -> Result<Response> {
    let reading = Reading::parse(&query.unwrap_or_default())?;
    if reading.starting_after.is_some() && !reading.stream {
        return Err(Invalid::new("starting_after", "needs `stream=true` beside it").into());
    }
    let asked = Asked::find(&store, &caller, &at.project, at.id()?).await?;
    Ok(if reading.stream {
        stream(caller, asked, reading.starting_after)
    } else {
        Json(store.with_deadline(read(&asked, false)).await?.0).into_response()
    })
}

/// Cancel an OpenAI response
///
/// Repeats are harmless, and one that has ended stays as it is.
#[utoipa::path(post, path = "/v1/projects/{project}/openai/responses/{response}/cancel", operation_id = "cancel_openai_response",
    params(ResponsePath), responses((status = 200, description = "The response", body = Object)))]
pub(crate) async fn cancel(store: Store, caller: Caller, At(at): At<ResponsePath>) -> Result<Json<Value>> {
    let asked = Asked::find(&store, &caller, &at.project, at.id()?).await?;
    let path = TurnPath::new(&at.project, &asked.id.conversation, asked.id.turn);
    let _turn = turns::cancel(Store(store.0.clone(), None), caller, At(path)).await?;
    Ok(Json(store.with_deadline(read(&asked, false)).await?.0))
}
