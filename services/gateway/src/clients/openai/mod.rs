//! OpenAI's Responses, Chat Completions and models. An agent is a model, and a response is a turn.

mod asked;
pub(super) mod chat;
mod draft;
pub(super) mod errors;
mod events;
mod ids;
pub(super) mod models;
mod request;
pub(super) mod responses;
mod submit;
mod transcript;

use everturn_base::Timestamp;

use crate::{access::Caller, problem::Result};

fn seconds(time: Timestamp) -> i64 {
    time.as_micros() / 1_000_000
}

/// Waits for as long as the caller's token holds.
async fn while_allowed<T>(caller: Caller, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        done = work => done,
        problem = caller.lapsed() => Err(problem),
    }
}
