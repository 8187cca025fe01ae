//! Check runs.

use serde_json::{Value, json};

use super::{Answer, BOT, FakeGitHub, ParsedRequest, State, auth::Caller};

const SUMMARY_BYTES: usize = 65_535;
const CONCLUSIONS: [&str; 7] =
    ["action_required", "cancelled", "failure", "neutral", "success", "skipped", "timed_out"];

/// A check run's fields, as the API shows them.
pub type CheckRun = Value;

pub(super) fn route(state: &mut State, asked: &ParsedRequest) -> Option<Answer> {
    let (_, parts) = asked.in_repository()?;
    if parts.get(1) == Some(&"check-runs")
        && let Some(refusal) = refusal(asked)
    {
        return Some(refusal);
    }
    Some(match parts[..] {
        ["POST", "check-runs"] if asked.body["head_sha"].is_string() && asked.body["name"].is_string() => {
            let mut run = asked.body.clone();
            (run["id"], run["app"]) = (state.next_id().into(), json!({"slug": BOT}));
            state.check_runs.push(run.clone());
            Answer::json(201, run)
        }
        ["PATCH", "check-runs", id] => {
            let id: u64 = id.parse().ok()?;
            let run = state.check_runs.iter_mut().find(|run| run["id"] == id)?;
            run.as_object_mut()?.extend(asked.body.as_object()?.clone());
            Answer::json(200, run.clone())
        }
        ["GET", "commits", commit, "check-runs"] => {
            let runs = state.check_runs.iter().rev().filter(|run| run["head_sha"] == commit);
            let shown = if asked.parameter("filter") == Some("all") { usize::MAX } else { 1 };
            asked.page("page", runs.take(shown).cloned().collect(), |page| json!({"check_runs": page}))
        }
        _ => return None,
    })
}

fn refusal(ParsedRequest { caller, body, .. }: &ParsedRequest) -> Option<Answer> {
    if *caller != Caller::Installation {
        return Some(Answer::error(403, "You must authenticate via a GitHub App."));
    }
    let is_concluded = CONCLUSIONS.iter().any(|conclusion| body["conclusion"] == *conclusion);
    let fits = body["output"]["summary"].as_str().is_some_and(|summary| summary.len() <= SUMMARY_BYTES);
    (!fits || is_concluded != (body["status"] == "completed"))
        .then(|| Answer::error(422, "Validation Failed"))
}

impl FakeGitHub {
    /// Returns the check runs as they are now, oldest first.
    pub fn check_runs(&self) -> Vec<CheckRun> {
        self.hub.state.lock().check_runs.clone()
    }
}
