//! Makes single model calls for other domains, so that only this domain needs the models' keys.

use std::time::Duration;

use everturn_contracts::limits;
use everturn_contracts::{
    DEFAULT,
    agent::Agent,
    conversation::Principal,
    judgement::{Judged, Judgement, Question},
    model::Finish,
    recording,
    usage::{Attribution, Spent},
};
use everturn_descriptor::suspension;
use everturn_sdk::{
    Attempt, Failure, Nothing, Performs, Processor, Recorded, Reducer, Skip, Streams, Terms,
    retry_while_unavailable,
};
use everturn_tool_calls::schema;
use serde::{Deserialize, Serialize};

use super::{Meter, TextCollector, prompt::user_message};
use crate::{
    AgentProcessor,
    model::{ModelError, Prompt},
};

/// The processor for those calls. It shares the agent processor's models and their limits.
pub(crate) struct Judge(pub AgentProcessor);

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
    type Emits = Spent;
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
        // A question is of use only at once, so it fails and does not wait for the suspension to be lifted.
        let (journal, project) = (attempt.store().raw(), attempt.stream().project());
        if retry_while_unavailable(|| suspension::is_suspended(journal, project)).await? {
            return Err(Failure::permanent("project_suspended", "the project is suspended"));
        }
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
            project: attempt.stream().project().to_owned(),
            model: agent.model.unwrap_or_else(|| self.0.default_model.clone()),
            instructions: Some(instructions),
            messages: vec![user_message(input.into())],
            response_schema: Some(schema.clone()),
            stall_timeout: Duration::from_secs(*deadline_seconds),
            ..Prompt::default()
        };
        let principal = recording::is_trial(attempt.stream()).then(Principal::of_evaluations);
        let meter = Meter::start(
            attempt,
            Attribution { agent: Some(name.clone()), principal, ..Attribution::default() },
        );
        let mut reply = TextCollector::keeping(limits::EXCERPT_BYTES);
        let completion = self.0.send(attempt, &meter, &prompt, &mut reply).await.map_err(without_text)?;
        let (attribution, usage) = (meter.put_in_result(), completion.usage.unwrap_or_default());
        let answer = serde_json::from_str(&reply.text).ok();
        match answer
            .filter(|answer| completion.finish == Finish::Stop && schema::validate(&schema, answer).is_ok())
        {
            Some(answer) => Ok(Judged { answer, usage, model: Some(prompt.model), attribution }),
            None => Err(Failure::permanent("reply_invalid", "the reply does not match the schema")),
        }
    }
}

/// Drops the provider's message, because it may quote the question and the asker's stream may never be
/// erased.
fn without_text(error: ModelError) -> Failure {
    Failure::permanent(error.code(), "the model call failed")
}
