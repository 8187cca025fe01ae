//! Questions, people, background calls and guards, through the API and real services.

mod guards;
mod people;
mod questions;

use reqwest::Method;
use serde_json::json;

use crate::{api::desk::holding, support::api::Api};

const MESSAGES: &str = "conversations/c/messages";

/// Returns a client with a chat token for the conversation `c`.
async fn browser(api: &Api) -> Api {
    holding(api, &api.done(Method::POST, "tokens", json!({"scope": "chat", "conversation": "c"})).await)
}
