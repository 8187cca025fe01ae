//! The turns that an app answers with a loop of its own.

use axum::Json;
use everturn_base::{
    Event, EventSet, Invalid, check_id,
    obligation::{Fault, Outcome},
};
use everturn_contracts::{
    conversation::Message,
    external::{ATTEMPT, Ended, Heard, NOTED_AFTER},
    limits,
    model::{ModelName, Usage},
    turns::{OpenTurn, OpenTurns, Status, Turn, TurnError},
    usage::{Attribution, Spent},
};
use everturn_conversation::{
    binding::Binding,
    output::{Pushed, Turns},
};
use everturn_journal::{Append, Live, NewEvent, Stream, stored_text};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    conversations::turns::{self, TurnPath},
    http::{
        caller::Caller,
        input::{At, Body, check_size},
        problem::{Code, Problem, Result},
        store::{Store, append, gateway},
    },
};

#[derive(Deserialize, ToSchema)]
pub(crate) struct Delta {
    /// The number of UTF-8 bytes that come before this text. It is 0 at first, and then the `at` of the previous
    /// answer.
    at: u64,
    /// The text to add. It may be empty, to say that the app is still at work.
    text: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = DeltaTaken)]
pub(crate) struct Taken {
    /// The `at` to send with the next delta.
    at: u64,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = TurnEnding)]
pub(crate) struct Ending {
    /// The whole reply. Only this is kept.
    text: String,
    /// If an error is given, the turn fails.
    error: Option<TurnError>,
    /// What the app's own model calls used. It joins the project's usage, and its `cost_usd` counts against budgets.
    usage: Option<Usage>,
    /// The model that `usage` is of, as `PROVIDER/NAME`.
    #[schema(value_type = Option<String>)]
    model: Option<ModelName>,
}

fn check_usage(usage: Option<Usage>, model: Option<ModelName>) -> Result<Option<(Usage, ModelName)>> {
    let is_sound = |usd: f64| (0.0..=1e6).contains(&usd);
    match (usage, model) {
        (None, None) => Ok(None),
        (Some(usage), Some(model)) if usage.cost_usd.is_none_or(is_sound) => Ok(Some((usage, model))),
        (Some(_), Some(_)) => Err(Invalid::new("usage.cost_usd", "must be from 0 to 1,000,000").into()),
        (Some(_), None) => Err(Invalid::new("usage", "needs `model` beside it").into()),
        (None, Some(_)) => Err(Invalid::new("model", "needs `usage` beside it").into()),
    }
}

/// Returns the event that charges a turn's principal for what the app has used.
async fn charge(stream: &Stream, turn: u64, (usage, model): (Usage, ModelName)) -> Result<NewEvent> {
    let sender = stream.event_at(turn).await?.and_then(|event| Message::decode(&event)?.ok()?.principal);
    let principal = Binding::of(stream).await?.state.principal().cloned().or(sender);
    let attribution = Attribution { principal, ..Attribution::default() };
    let spent = Spent { request: turn, attempt: ATTEMPT, model, usage, attribution, discarded_reply: None };
    Ok(NewEvent::new(gateway(), &spent)?.with_key(format!("spent#{turn}")))
}

/// Returns the conversation's incarnation and the turn, if the turn is still open.
async fn open_turn(stream: &Stream, id: u64) -> Result<Option<(u64, OpenTurn)>> {
    stream.refresh().await?;
    let view = stream.view::<OpenTurns>("open-turns").await?;
    match view.state.0.get(&id) {
        Some(open) if open.external.is_none() => {
            Err(Invalid::new("turn", "is an agent's; an app answers a message with the policy `external`")
                .into())
        }
        open => Ok(open.map(|open| (view.incarnation, open.clone()))),
    }
}

async fn record(stream: &Stream, incarnation: u64, event: &impl Event, key: String) -> Result<()> {
    let event = NewEvent::new(gateway(), event)?.with_key(key);
    append(stream, Append { incarnation: Some(incarnation), ..Append::of([event]) }).await.map(drop)
}

fn is_over() -> Problem {
    Problem::new(Code::TURN_NOT_RUNNING, "this turn has ended or was cancelled; stop answering it")
}

/// Shows readers a piece of text that follows `at` bytes.
pub(crate) async fn push_text(stream: &Stream, live: &Live, at: u64, text: &str) -> Result<Json<Taken>> {
    stream.check_room_to_push(text.len()).await?;
    match everturn_conversation::output::push(live, at, text).await? {
        Pushed::Through(at) => Ok(Json(Taken { at })),
        Pushed::Gap(held) => {
            let detail = format!("the broker holds {held} bytes of this turn's text; go on from there");
            Err(Problem::new(Code::OFFSET_CONFLICT, detail).field("at").offset(held))
        }
    }
}

/// Add to the text of a turn that the app answers
///
/// Any gateway takes it, and repeats are harmless. A turn that gets none for a minute fails.
#[utoipa::path(post, path = "/v1/projects/{project}/conversations/{id}/turns/{turn}/deltas", operation_id = "push_delta",
    params(TurnPath), request_body = Delta, responses((status = 200, description = "Readers can have it", body = Taken)))]
pub(crate) async fn push(store: Store, At(at): At<TurnPath>, body: Body) -> Result<Json<Taken>> {
    let ((stream, turn), delta) = (at.locate(&store)?, body.parse::<Delta>()?);
    let pushing = async {
        let Some((incarnation, open)) = open_turn(&stream, turn).await? else {
            return Err(Turns(stream.clone()).get(turn).await?.map_or_else(turns::not_found, |_| is_over()));
        };
        let external = open.external.as_ref().filter(|it| it.cutoff.is_none() && !open.is_cancelled());
        let heard_at = external.ok_or_else(is_over)?.heard_at;
        if store.0.host().now().since(heard_at) >= NOTED_AFTER {
            record(&stream, incarnation, &Heard { turn }, format!("heard@{heard_at}#{turn}")).await?;
        }
        push_text(&stream, &stream.live(turn, ATTEMPT), delta.at, &delta.text).await
    };
    store.with_deadline(pushing).await
}

/// End a turn that the app answers
///
/// Repeats are harmless.
#[utoipa::path(post, path = "/v1/projects/{project}/conversations/{id}/turns/{turn}/end", operation_id = "end_turn",
    params(TurnPath), request_body = Ending, responses((status = 200, description = "The turn", body = Turn)))]
pub(crate) async fn end(
    store: Store,
    caller: Caller,
    At(at): At<TurnPath>,
    body: Body,
) -> Result<Json<Turn>> {
    let ((stream, turn), Ending { text, error, usage, model }) = (at.locate(&store)?, body.parse()?);
    let used = check_usage(usage, model)?;
    // One tenant could otherwise use up the project's budget with a number.
    if caller.tenant().is_some() && usage.is_some_and(|usage| usage.cost_usd.is_some()) {
        let detail = "a token for one tenant may report tokens, and no cost";
        return Err(Problem::new(Code::FORBIDDEN, detail).field("usage.cost_usd"));
    }
    check_size("text", Some(&text), limits::OUTPUT_BYTES)?;
    if let Some(TurnError { code, message }) = &error {
        check_id("error.code", code)?;
        check_size("error.message", Some(message), limits::TOOL_ERROR_BYTES)?;
    }
    let ending = async {
        if let Some((incarnation, _)) =
            open_turn(&stream, turn).await?.filter(|(_, open)| !open.is_cancelled())
        {
            let is_rewritten =
                !stored_text(&stream.live(turn, ATTEMPT)).await.is_ok_and(|pushed| pushed == text);
            let fail = |error: &TurnError| Outcome::Failed(Fault::new(&error.code, &error.message));
            let outcome = error.as_ref().map_or(Outcome::Succeeded(()), fail);
            let ended = Ended { turn, text: text.clone(), outcome, is_rewritten };
            let mut events = vec![NewEvent::new(gateway(), &ended)?.with_key(format!("ended#{turn}"))];
            if let Some(used) = used {
                // The usage comes first, since a turn that has ended takes no more.
                events.insert(0, charge(&stream, turn, used).await?);
            }
            let _first_or_not =
                append(&stream, Append { incarnation: Some(incarnation), ..Append::of(events) }).await?;
        }
        Turns(stream.clone()).get(turn).await?.ok_or_else(turns::not_found)
    };
    let found = store.with_deadline(ending).await?;
    let status = if error.is_some() { Status::Failed } else { Status::Succeeded };
    let is_as_asked = (found.status, &found.text, &found.error) == (status, &text, &error);
    is_as_asked.then_some(Json(found)).ok_or_else(is_over)
}
