//! What the holder of a chat token may say and see.

use everturn_base::Payload;
use everturn_contracts::{
    account,
    calls::{Approval, Call},
    conversation::{Message, Policy},
    turns::{Turn, TurnError, Wait},
};

use crate::http::{
    caller::Caller,
    problem::{Result, forbidden},
};

impl Caller {
    /// Restricts a chat token's message. It must go to the token's agent, and may set no field that is reserved for the
    /// backend. The principal of a tenant's token is put under that tenant.
    pub fn restrict(&self, mut message: Message) -> Result<Message> {
        message.principal = self.own_principal(message.principal)?;
        if self.only_runs() && message.policy == Policy::External {
            return Err(forbidden("a token with the scope `run` cannot answer a turn itself").field("policy"));
        }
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
            answers: _,
            result_of: _,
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

    /// Returns a call as this caller may see it. A chat token sees that a tool is at work, but sees the arguments only
    /// of calls that its user may approve, and only the results that are marked for the user.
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
            original_arguments: None,
            background: call.background,
            progress: call.progress,
            question: call.question,
            abandoned: call.abandoned,
            show_result: call.show_result,
            guard: call.guard,
            result: call.result.filter(|_| call.show_result),
            result_bytes: call.result_bytes.filter(|_| call.show_result),
            files: if call.show_result { call.files } else { Vec::new() },
            error: None,
            approval: call.approval.map(|approval| Approval {
                decided_by: None,
                comment: None,
                note: None,
                ..approval
            }),
            account: call.account.map(account::Request::for_readers),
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
        let shown_wait = |wait| match wait {
            Wait::Worker { name, error } => Wait::Worker { name, error: error.map(without_cause) },
            other => other,
        };
        // Every field is named, so that a new one is not shown until somebody adds it here.
        Turn {
            warnings: Vec::new(),
            id: turn.id,
            status: turn.status,
            text: turn.text,
            output: turn.output,
            waiting_for: turn.waiting_for.into_iter().map(shown_wait).collect(),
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
