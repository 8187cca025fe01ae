//! Single model calls that other domains ask for, so that only this domain needs the models' keys.

use std::time::Duration;

use everturn_base::limits;
use everturn_capabilities::schema;
use everturn_contracts::{
    DEFAULT,
    agent::Agent,
    judgement::{Judged, Judgement, Question},
    model::Finish,
};
use everturn_processor::{
    Attempt, Failure, Nothing, Performs, Processor, Recorded, Reducer, Skip, Streams, Terms,
};
use serde::{Deserialize, Serialize};

use super::{Quiet, prompt::said_by_user};
use crate::{
    Answerer,
    model::{ModelError, Prompt},
};

/// It shares the answerer's models and their limits.
pub(crate) struct Judge(pub Answerer);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct NoState;

impl Reducer for NoState {
    type Consumes = Nothing;

    fn reduce(&mut self, _: &Recorded<Nothing>) -> Result<(), Skip> {
        Ok(())
    }
}

impl Processor for Judge {
    const NAME: &'static str = "judge";
    const STREAMS: Streams = Streams::All;

    type State = NoState;
    type Emits = Nothing;
    type Performs = (Judgement,);
}

impl Performs<Judgement> for Judge {
    fn terms(&self, request: &Judgement) -> Terms {
        Terms {
            expires_in: Duration::from_secs(request.deadline_seconds),
            max_failures: 1,
            ..Terms::default()
        }
    }

    async fn perform(&self, attempt: &Attempt<Self, Judgement>) -> Result<Judged, Failure> {
        let Judgement { agent: name, question, deadline_seconds, .. } = &attempt.request;
        let agent = match attempt.latest::<Agent>(name).await? {
            Some(revision) => revision.definition,
            None if name == DEFAULT => Agent::default(),
            None => {
                return Err(Failure::permanent("agent_not_found", format!("there is no agent named {name}")));
            }
        };
        let question = attempt.blob(question).await?.and_then(|json| serde_json::from_slice(&json).ok());
        let Question { mut instructions, input, schema } =
            question.ok_or_else(|| Failure::permanent("question_missing", "the question is gone"))?;
        if let Some(own) = &agent.instructions {
            instructions += &format!("\n\nAs background only, the assistant's own instructions are:\n{own}");
        }
        let prompt = Prompt {
            model: agent.model.unwrap_or_else(|| self.0.default_model.clone()),
            instructions: Some(instructions),
            messages: vec![said_by_user(input.into())],
            functions: Vec::new(),
            must_call: false,
            hosted_tools: Vec::new(),
            response_schema: Some(schema.clone()),
            thinking_tokens: None,
            temperature: None,
            max_output_tokens: None,
            stall_timeout: Duration::from_secs(*deadline_seconds),
        };
        let mut reply = Quiet::keeping(limits::EXCERPT_BYTES);
        let completion = self.0.send(attempt, &prompt, &mut reply).await.map_err(without_text)?;
        let answer = serde_json::from_str(&reply.text).ok();
        match answer
            .filter(|answer| completion.finish == Finish::Stop && schema::validate(&schema, answer).is_ok())
        {
            Some(answer) => Ok(Judged { answer, usage: completion.usage.unwrap_or_default() }),
            None => Err(Failure::permanent("reply_invalid", "the reply does not match the schema")),
        }
    }
}

/// A provider's message may quote the question, and the asker's stream may never be erased.
fn without_text(error: ModelError) -> Failure {
    let code = match error {
        ModelError::Transient { code, .. } | ModelError::Permanent { code, .. } => code,
        ModelError::Overflow { .. } => everturn_contracts::conversation::TOO_LARGE,
    };
    Failure::permanent(code, "the model call failed")
}
