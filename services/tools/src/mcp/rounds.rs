//! The rounds of a call in the revision 2026-07-28, where a server that needs input ends its request and says what it needs.
//!
//! The call is then parked with no attempt. All that the next round needs is stored with the question, so it survives a crash.

use std::collections::VecDeque;

use everturn_contracts::{calls::ToolCall, question::Asked};
use everturn_sdk::{Failure, Payload};
use everturn_tools_contract::limits;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::questions::{cancelled, response_of};
use crate::dispatch::Dispatch;

/// What the next request of a call must carry.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Round {
    /// The server's own state, which it must get back unchanged.
    request_state: Option<String>,
    /// The requests that have no response yet, each with its key. The first is the one that is being asked.
    wanted: VecDeque<(String, Value)>,
    responses: Map<String, Value>,
}

fn refused(why: impl std::fmt::Display) -> Failure {
    Failure::permanent("tool_refused", format!("the server asked for input that cannot be given: {why}"))
}

impl Round {
    /// Returns the round that the call's last question belongs to, with its answer, or else the first round.
    pub fn resumed(dispatch: &Dispatch<ToolCall>) -> Self {
        let resume = || {
            let answered = dispatch.attempt.state.calls.open.get(&dispatch.attempt.id)?.answered.last()?;
            let mut round: Self = answered.asked.state.as_ref()?.decode().ok()?;
            let (key, _) = round.wanted.pop_front()?;
            round.responses.insert(key, response_of(answered));
            Some(round)
        };
        resume().unwrap_or_default()
    }

    /// Returns the round that a result asks for, or `None` if the result is the call's last.
    pub fn after(dispatch: &Dispatch<ToolCall>, result: &Value) -> Result<Option<Self>, Failure> {
        if result["resultType"] != "input_required" {
            return Ok(None);
        }
        let (scrubber, mut wanted) = (&dispatch.access.scrubber, VecDeque::new());
        for (key, request) in result["inputRequests"].as_object().into_iter().flatten() {
            if request["method"] != "elicitation/create" {
                return Err(refused(format!("{} is not supported", request["method"])));
            }
            wanted.push_back((key.clone(), scrubber.scrub_json(request["params"].clone())));
        }
        let request_state = result["requestState"].as_str().map(str::to_owned);
        if request_state.as_ref().is_some_and(|state| scrubber.scrub(state) != *state) {
            return Err(refused("its state holds a secret, which must not be stored"));
        }
        if request_state.is_none() && wanted.is_empty() {
            // The next request would be the first one again.
            return Err(refused("it names nothing"));
        }
        Ok(Some(Self { request_state, wanted, responses: Map::new() }))
    }

    /// Returns the members that the round adds to the request. If the user must answer first, it parks the call, and fails
    /// in a way that leads to another attempt.
    pub async fn params_or_park(
        mut self,
        dispatch: &Dispatch<'_, ToolCall>,
    ) -> Result<Map<String, Value>, Failure> {
        while let Some((key, request)) = self.wanted.front().cloned() {
            let overview = dispatch.overview().await.map_err(Failure::before_effect)?.state;
            let question = match overview.calls.open.get(&dispatch.attempt.id) {
                Some(call) if !call.is_abandoned => dispatch.question_for(call, &request).map_err(refused)?,
                _ => {
                    return Err(Failure::permanent(
                        "cancelled",
                        "the call was cancelled while it needed input",
                    ));
                }
            };
            if let Some(asked) = question {
                let state = Payload::new(&self).map_err(refused)?;
                if state.json().len() > limits::MCP_ROUND_BYTES {
                    return Err(refused(format!("it takes more than {} bytes", limits::MCP_ROUND_BYTES)));
                }
                // In one commit with the attempt's ending, the question can never be open for a call that is in doubt.
                dispatch.attempt.record_at_end(move |_| vec![Asked { state: Some(state), ..asked }]);
                return Err(Failure::transient(Failure::PARKED, "the server waits for the user's answer"));
            }
            self.wanted.pop_front();
            self.responses.insert(key, cancelled());
        }
        let responses =
            (!self.responses.is_empty()).then(|| ("inputResponses".to_owned(), json!(self.responses)));
        let state = self.request_state.map(|state| ("requestState".to_owned(), state.into()));
        Ok(responses.into_iter().chain(state).collect())
    }
}
