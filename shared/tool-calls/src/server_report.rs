//! Asks a worker of the tools domain for an MCP server's status. Only that domain can reach the server.

use std::time::Duration;

use everturn_contracts::{tool::Tool, turns::TurnError};
use everturn_journal::Journal;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

pub const TOPIC: &str = "mcp-server";
/// How long to wait for a worker's answer. A worker gives up on a silent server sooner than this.
const PATIENCE: Duration = Duration::from_secs(25);

#[derive(Serialize, Deserialize)]
pub struct Question {
    pub project: String,
    pub name: String,
    pub tool: Tool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ServerStatus {
    /// The server has just listed its functions.
    Up,
    Down,
    /// No worker of the tools domain could be asked.
    #[default]
    Unknown,
}

/// An MCP server's health and functions, as they are now.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ServerReport {
    pub status: ServerStatus,
    /// Why the server is not up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<TurnError>,
    /// The revision of MCP that the server agreed to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    pub functions: Vec<ServedFunction>,
    /// For each function that cannot be offered, a sentence that says why.
    pub left_out: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ServedFunction {
    /// The name that agents use, `SERVER__FUNCTION`.
    pub name: String,
    pub description: String,
    #[schema(value_type = Object)]
    pub parameters: Value,
    /// Whether the server says that this function changes nothing.
    pub read_only: bool,
}

/// Has a worker list the server's functions, in a session that nobody else uses.
pub async fn ask(journal: &Journal, question: &Question) -> ServerReport {
    let asking = journal.ask(TOPIC, json!(question).to_string().into_bytes());
    let message = match tokio::time::timeout(PATIENCE, asking).await {
        Ok(Ok(Some(answer))) => match serde_json::from_slice(&answer) {
            Ok(report) => return report,
            Err(error) => format!("a worker's answer is unreadable: {error}"),
        },
        Ok(Ok(None)) => "no worker of the domain tools is running".to_owned(),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "no worker of the domain tools answered in time".to_owned(),
    };
    let error = TurnError { code: "processor_unavailable".to_owned(), message };
    ServerReport { error: Some(error), ..ServerReport::default() }
}
