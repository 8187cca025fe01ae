//! The turns that an app answers with a loop of its own.

use axum::Json;
use everturn_base::{
    Event, Invalid, check_id, limits,
    obligation::{Fault, Outcome},
};
use everturn_contracts::{
    external::{ATTEMPT, Ended, Heard, NOTED_AFTER},
    turns::{OpenTurn, OpenTurns, Status, Turn, TurnError},
};
use everturn_journal::{Append, NewEvent, Stream};
use everturn_output::{Pushed, Turns, stored_text};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    input::{At, Body, check_size},
    problem::{Code, Problem, Result},
    store::{Store, append, gateway},
    turns::{self, TurnPath},
};

#[derive(Deserialize, ToSchema)]
pub(crate) struct Delta {
    /// 0 at first, and then the `at` of the answer before: the UTF-8 bytes that come before this text.
    at: u64,
    /// It may be empty, to say that the app is still at work.
    text: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = DeltaTaken)]
pub(crate) struct Taken {
    /// For the next delta.
    at: u64,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = TurnEnding)]
pub(crate) struct Ending {
    /// The whole reply. Only this is kept.
    text: String,
    /// With one, the turn fails.
    error: Option<TurnError>,
}

/// The turn while it is open, with its conversation's incarnation.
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
    Problem::new(Code::TurnNotRunning, "this turn has ended or was cancelled; stop answering it")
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
        match everturn_output::push(&stream.live(turn, ATTEMPT), delta.at, &delta.text).await? {
            Pushed::Through(at) => Ok(Json(Taken { at })),
            Pushed::Gap(held) => {
                let detail = format!("the broker holds {held} bytes of this turn's text; go on from there");
                Err(Problem::new(Code::OffsetConflict, detail).field("at").offset(held))
            }
        }
    };
    store.promptly(pushing).await
}

/// End a turn that the app answers
///
/// Repeats are harmless.
#[utoipa::path(post, path = "/v1/projects/{project}/conversations/{id}/turns/{turn}/end", operation_id = "end_turn",
    params(TurnPath), request_body = Ending, responses((status = 200, description = "The turn", body = Turn)))]
pub(crate) async fn end(store: Store, At(at): At<TurnPath>, body: Body) -> Result<Json<Turn>> {
    let ((stream, turn), Ending { text, error }) = (at.locate(&store)?, body.parse()?);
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
            record(&stream, incarnation, &ended, format!("ended#{turn}")).await?;
        }
        Turns(stream.clone()).get(turn).await?.ok_or_else(turns::not_found)
    };
    let found = store.promptly(ending).await?;
    let status = if error.is_some() { Status::Failed } else { Status::Succeeded };
    let is_as_asked = (found.status, &found.text, &found.error) == (status, &text, &error);
    is_as_asked.then_some(Json(found)).ok_or_else(is_over)
}
