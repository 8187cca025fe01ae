//! What became of one trial. It is stored in the trial's own conversation, because it quotes what was said there.

use everturn_base::{Payload, event};
use everturn_contracts::{is_false, turns::TurnError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::run::Score;

/// The key under which a trial's conversation holds its report.
pub const REPORT_KEY: &str = "evaluation/report";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Graded {
    pub score: Score,
    pub report: Report,
}
event!(Graded = "evaluation/graded");

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[schema(as = TrialReport)]
pub struct Report {
    pub turn: String,
    /// The reply, or the beginning of a long one.
    pub text: String,
    pub checks: Vec<Check>,
    pub calls: Vec<MadeCall>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[schema(as = TrialCheck)]
pub struct Check {
    /// The member of `expect`, or `turn` for the check that the turn did not fail.
    pub name: String,
    pub passed: bool,
    /// Why it failed, or what its judge said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// A model gave this verdict, and may be wrong.
    #[serde(default, skip_serializing_if = "is_false")]
    pub model_judged: bool,
}

impl Check {
    /// Makes a check that passes unless there is a `failure`.
    pub fn unless(name: &str, failure: Option<String>) -> Self {
        Self { name: name.to_owned(), passed: failure.is_none(), detail: failure, model_judged: false }
    }

    pub fn of_error(name: &str, error: &TurnError) -> Self {
        Self::unless(name, Some(format!("{}: {}", error.code, error.message)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[schema(as = TrialCall)]
pub struct MadeCall {
    pub tool: String,
    /// They are null if they are very large.
    #[schema(value_type = Value)]
    pub arguments: Payload,
    pub answered_by: Answerer,
}

/// Where a call's result came from. All but `recording` and `everturn` are divergences.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Answerer {
    Recording,
    /// The call acts only on the trial's own conversation, as a handoff does.
    Everturn,
    Stub,
    /// The tool is read-only, and was called.
    Tool,
    /// The call got an error.
    Nobody,
}

impl MadeCall {
    pub fn has_diverged(&self) -> bool {
        !matches!(self.answered_by, Answerer::Recording | Answerer::Everturn)
    }
}
