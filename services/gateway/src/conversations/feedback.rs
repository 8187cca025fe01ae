//! Ratings of a turn.

use axum::{Json, http::StatusCode};
use everturn_base::{Recorded, Timestamp, check_id};
use everturn_contracts::{
    approval::Decider, conversation::ConversationEvent, feedback::Feedback, limits::RATINGS,
};
use everturn_conversation::output::Turns;
use everturn_descriptor::api::Page;
use everturn_journal::{Append, Folded, NewEvent, Outcome, Stream};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    overview,
    turns::{TurnPath, not_found},
};
use crate::http::{
    caller::Caller,
    input::{At, Body, Query},
    problem::{Code, Problem, Result, forbidden},
    store::{Store, append_work, gateway},
};

#[derive(Deserialize, ToSchema)]
pub(crate) struct NewRating {
    /// From 0 for bad to 1 for good.
    score: f64,
    comment: Option<String>,
    /// Whose rating it is. A chat token always rates as its conversation's user.
    user: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Rater {
    /// The `user` that the rating named.
    user: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Rating {
    score: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    comment: Option<String>,
    by: Decider,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
}

async fn read(stream: &Stream, offset: u64) -> Result<Rating> {
    let event = stream.event_at(offset).await?.ok_or_else(not_found)?;
    match Recorded::decode(&event) {
        Some(Ok(Recorded {
            event: ConversationEvent::Feedback(Feedback { score: Some(score), comment, by, .. }),
            ..
        })) => Ok(Rating { score, comment, by, created_at: event.time }),
        _ => Err(not_found()),
    }
}

/// Checks that the turn exists, and returns who is rating it.
async fn rater(caller: &Caller, stream: &Stream, turn: u64, named: Option<String>) -> Result<Decider> {
    named.as_ref().map_or(Ok(()), |user| check_id("user", user))?;
    let principal = overview(stream).await?.state.principal.clone();
    Turns(stream.clone()).get(turn).await?.ok_or_else(not_found)?;
    if caller.pin().is_none() {
        return Ok(caller.decider(named));
    }
    if named.is_some() {
        return Err(forbidden("a chat token cannot rate as another user"));
    }
    Ok(caller.decider(principal.map(|principal| principal.user)))
}

/// Makes this the rater's rating of its turn, and returns the rating that then stands.
async fn record(stream: &Stream, feedback: Feedback) -> Result<Option<Rating>> {
    feedback.check()?;
    loop {
        let Folded { offset, incarnation, state } = overview(stream).await?;
        if feedback.turn <= incarnation {
            return Err(not_found());
        }
        let standing = match state.ratings.of_rater(feedback.turn, &feedback.by) {
            Some(offset) => Some(read(stream, offset).await?),
            None => None,
        };
        if standing.as_ref().map(|rating| (rating.score, &rating.comment))
            == feedback.score.map(|score| (score, &feedback.comment))
        {
            return Ok(standing);
        }
        if feedback.score.is_some() && state.ratings.given >= RATINGS {
            return Err(Problem::new(
                Code::QUOTA_EXCEEDED,
                format!("a conversation takes {RATINGS} ratings at most"),
            ));
        }
        let event = NewEvent::new(gateway(), &feedback)?;
        let bytes = event.payload.json().len();
        let _read_again: Outcome =
            append_work(stream, Append { expect_offset: Some(offset), ..Append::of([event]) }, bytes, Ok(()))
                .await?;
    }
}

/// Rate a turn
///
/// It replaces the same person's earlier rating of that turn.
#[utoipa::path(post, path = "/v1/projects/{project}/conversations/{id}/turns/{turn}/feedback", operation_id = "give_feedback",
    params(TurnPath), request_body = NewRating, responses((status = 200, description = "The rating", body = Rating)))]
pub(crate) async fn give(
    store: Store,
    caller: Caller,
    At(at): At<TurnPath>,
    body: Body,
) -> Result<Json<Rating>> {
    let ((stream, turn), NewRating { score, comment, user }) = (at.locate(&store)?, body.parse()?);
    let giving = async {
        let by = rater(&caller, &stream, turn, user).await?;
        record(&stream, Feedback { turn, score: Some(score), comment, by }).await?.ok_or_else(not_found)
    };
    Ok(Json(store.with_deadline(giving).await?))
}

/// Take back a rating of a turn
#[utoipa::path(delete, path = "/v1/projects/{project}/conversations/{id}/turns/{turn}/feedback", operation_id = "take_back_feedback",
    params(TurnPath, Rater), responses((status = 204, description = "The rating is gone, or never was")))]
pub(crate) async fn take_back(
    store: Store,
    caller: Caller,
    At(at): At<TurnPath>,
    Query(Rater { user }): Query<Rater>,
) -> Result<StatusCode> {
    let (stream, turn) = at.locate(&store)?;
    let taking = async {
        let by = rater(&caller, &stream, turn, user).await?;
        record(&stream, Feedback { turn, score: None, comment: None, by }).await
    };
    store.with_deadline(taking).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List a turn's ratings, oldest first
///
/// A chat token gets only its user's own.
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}/turns/{turn}/feedback", operation_id = "list_feedback",
    params(TurnPath), responses((status = 200, description = "All of them", body = Page<Rating>)))]
pub(crate) async fn list(store: Store, caller: Caller, At(at): At<TurnPath>) -> Result<Json<Page<Rating>>> {
    let (stream, turn) = at.locate(&store)?;
    let listing = async {
        let (by, state) = (rater(&caller, &stream, turn, None).await?, overview(&stream).await?.state);
        let offsets = match caller.pin() {
            None => state.ratings.of_turn(turn),
            Some(_) => Vec::from_iter(state.ratings.of_rater(turn, &by)),
        };
        let mut items = Vec::new();
        for offset in offsets {
            items.push(read(&stream, offset).await?);
        }
        Ok(Page { items, next: None })
    };
    Ok(Json(store.with_deadline(listing).await?))
}
