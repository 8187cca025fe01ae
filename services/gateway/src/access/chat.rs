//! What the holder of a chat token may say and see.

use everturn_base::Payload;
use everturn_contracts::{
    calls::{Approval, Call},
    conversation::{Message, Policy},
    turns::{Turn, TurnError},
};

use super::{Caller, forbidden};
use crate::problem::Result;

impl Caller {
    /// A chat token's message goes to its agent, and sets nothing that is the backend's to set.
    pub fn restrict(&self, message: Message) -> Result<Message> {
        let Some(pin) = self.pin() else { return Ok(message) };
        // Every field is named, so that a new one does not compile until it is judged here.
        let Message {
            agent,
            revision,
            principal,
            response_schema,
            retry_of,
            client,
            text: _,
            files: _,
            policy,
            debounce_ms: _,
        } = &message;
        let chosen = [
            ("agent", agent.as_ref().is_some_and(|agent| *agent != pin.agent)),
            ("revision", revision.is_some()),
            ("principal", principal.is_some()),
            ("response_schema", response_schema.is_some()),
            ("retry_of", retry_of.is_some()),
            ("client", client.is_some()),
            ("policy", *policy == Policy::External),
        ];
        match chosen.into_iter().find(|(_, is_chosen)| *is_chosen) {
            Some((field, _)) => Err(forbidden(format!("a chat token cannot choose `{field}`")).field(field)),
            None => Ok(Message { agent: Some(pin.agent.clone()), ..message }),
        }
    }

    /// A chat token sees that a tool is at work, and the arguments only of what its user is asked to approve.
    pub fn shown_call(&self, call: Call) -> Call {
        if self.pin().is_none() {
            return call;
        }
        let is_asked = call.approval.as_ref().is_some_and(|approval| approval.user_may_approve);
        Call {
            id: call.id,
            tool: call.tool,
            status: call.status,
            turns: call.turns,
            arguments: if is_asked { call.arguments } else { Payload::default() },
            result: None,
            result_bytes: None,
            error: None,
            approval: call.approval.map(|approval| Approval { decided_by: None, comment: None, ..approval }),
            resolved_by: None,
            principal: None,
            script: call.script,
            hosted: call.hosted,
            created_at: call.created_at,
            ended_at: call.ended_at,
        }
    }

    pub fn shown(&self, turn: Turn) -> Turn {
        if self.pin().is_none() {
            return turn;
        }
        let without_cause = |error: TurnError| TurnError {
            code: error.code,
            message: "the agent could not answer".to_owned(),
        };
        // Likewise, a new field is not shown until it is named here.
        Turn {
            id: turn.id,
            status: turn.status,
            text: turn.text,
            output: turn.output,
            waiting_for: turn.waiting_for,
            error: turn.error.map(without_cause),
            last_error: turn.last_error.map(without_cause),
            agent: turn.agent,
            revision: None,
            model: None,
            attempts: turn.attempts,
            finish: turn.finish,
            usage: None,
            created_at: turn.created_at,
            ended_at: turn.ended_at,
        }
    }
}
