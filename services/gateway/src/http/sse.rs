//! Answering with server-sent events.

use std::{convert::Infallible, pin::pin};

use axum::response::{
    IntoResponse, Response, Sse,
    sse::{Event, KeepAlive},
};
use futures::StreamExt;
use serde::Serialize;

use crate::http::{
    caller::Caller,
    problem::{Problem, Result},
};

/// Answers with server-sent events. A failure after the headers have gone out, such as the expiry of the caller's
/// token, becomes a last event, `error`, that holds the problem.
pub(crate) fn event_stream(
    caller: Caller,
    events: impl futures::Stream<Item = Result<Event>> + Send + 'static,
) -> Response {
    let failed = |problem: Problem| with_json(Event::default().event("error"), problem.document());
    event_stream_ending_with(failed, caller, events)
}

/// Works like `event_stream`, but `failed` makes the last event from the problem.
pub(crate) fn event_stream_ending_with(
    failed: fn(Problem) -> Event,
    caller: Caller,
    events: impl futures::Stream<Item = Result<Event>> + Send + 'static,
) -> Response {
    let events = async_stream::stream! {
        let (mut events, mut lapsed) = (pin!(events), pin!(caller.clone().lapsed()));
        loop {
            let next = tokio::select! {
                biased;
                problem = &mut lapsed => Some(Err(problem)),
                next = events.next() => next,
            };
            let Some(mut event) = next else { break };
            // A user's token outlasts its conversations, and the next one of an id may be somebody else's.
            if caller.user().is_some() && event.is_ok() {
                event = caller.confirm_conversation().await.and(event);
            }
            let is_last = event.is_err();
            yield Ok::<_, Infallible>(event.unwrap_or_else(failed));
            if is_last {
                break;
            }
        }
    };
    ([("X-Accel-Buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())).into_response()
}

pub(crate) fn with_json(event: Event, data: &impl Serialize) -> Event {
    #[expect(clippy::expect_used, reason = "what the API answers with is plain data")]
    event.json_data(data).expect("an answer serialises")
}
