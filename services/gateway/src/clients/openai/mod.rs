//! OpenAI's Responses, Chat Completions and models. An agent is a model, and a response is a turn.

mod asked;
pub(super) mod chat;
mod draft;
pub(super) mod errors;
mod events;
mod hints;
mod ids;
pub(super) mod models;
mod questions;
mod references;
mod request;
pub(super) mod responses;
mod submit;
mod transcript;
mod unstored;

use everturn_base::Timestamp;
use everturn_contracts::model::Usage;
use serde_json::{Value, json};

use crate::http::{caller::Caller, problem::Result};

fn seconds(time: Timestamp) -> i64 {
    time.as_micros() / 1_000_000
}

fn input_details(usage: Usage) -> Value {
    json!({"cached_tokens": usage.cached_input_tokens, "cache_write_tokens": usage.cache_write_tokens})
}

fn output_details(usage: Usage) -> Value {
    json!({"reasoning_tokens": usage.reasoning_tokens})
}

/// Waits for `work`, but fails as soon as the caller's token stops being valid.
async fn while_allowed<T>(caller: Caller, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        done = work => done,
        problem = caller.lapsed() => Err(problem),
    }
}
