//! The messages for asking what a model was sent. Prompts are not stored, and only the agent domain can rebuild one.

use everturn_base::{Payload, StreamId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub const TOPIC: &str = "model-request";

#[derive(Serialize, Deserialize)]
pub struct Question {
    pub stream: StreamId,
    /// The offset of the attempt's `agent/model-call-started`.
    pub started: u64,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Sent(ModelRequest),
    NoSuchAttempt,
    Failed(String),
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ModelRequest {
    /// The model that answered, or else the first that the attempt tried.
    pub model: String,
    pub agent: String,
    pub revision: u64,
    pub attempt: u32,
    /// The request body in the provider's format. The model `demo` is sent nothing, so its body is shown in the Chat
    /// Completions format.
    #[schema(value_type = Object)]
    pub body: Payload,
}
