//! Checks that a model's name means a provider which exists, and that the project may use the model.

use std::time::Duration;

use everturn_base::Invalid;
use everturn_contracts::{
    agent::Agent,
    model::{Api, ModelName},
    provider::Provider,
};
use everturn_descriptor::{
    api::{Code, Problem, RaisedBy, Result},
    project_limits,
};
use everturn_journal::Journal;

/// On this topic a worker of the agent domain answers with its default model, which only it knows.
pub const DEFAULT_MODEL_TOPIC: &str = "default-model";
const ANSWER_TIME: Duration = Duration::from_secs(2);

pub(crate) async fn check_agent(journal: &Journal, project: &str, agent: &Agent) -> Result<()> {
    let mut models = Vec::from_iter(agent.model.iter().map(|model| ("model".to_owned(), model)));
    for (index, model) in agent.fallback_models.iter().enumerate() {
        models.push((format!("fallback_models[{index}]"), model));
    }
    check_models(journal, project, models).await
}

/// Checks that the model in `field` names a provider that the project has declared, or is one of the operator's
/// that the project may use.
pub async fn check_model(journal: &Journal, project: &str, field: &str, model: &ModelName) -> Result<()> {
    check_models(journal, project, vec![(field.to_owned(), model)]).await
}

async fn check_models(journal: &Journal, project: &str, models: Vec<(String, &ModelName)>) -> Result<()> {
    let (limits, mut unlisted) = (project_limits(journal, project).await?, Vec::new());
    for (field, model) in models {
        let ModelName::Hosted { provider, .. } = model else { continue };
        let is_operators = Api::named(provider).is_some();
        if (is_operators && limits.allows_model(project, model))
            || is_declared(journal, project, provider).await?
        {
            continue;
        }
        if !is_operators {
            let reason = format!(
                "names the provider {provider}, which this project has not declared; declare it first, or use \
                 `openai`, `openai-responses`, `anthropic` or `gemini`"
            );
            return Err(Invalid::new(field, reason).into());
        }
        unlisted.push((field, model));
    }
    if unlisted.is_empty() {
        return Ok(());
    }
    // If no worker answers, the declaration is taken. The worker checks again before each call.
    let Some(default) = default_model(journal).await else { return Ok(()) };
    let Some((field, model)) = unlisted.into_iter().find(|(_, model)| **model != default) else {
        return Ok(());
    };
    let met = format!("this project may use the default model and its own providers, but not {model}");
    Err(Problem::over_limit(Code::NOT_ALLOWED, "limits.models", RaisedBy::Root, met).field(field))
}

async fn is_declared(journal: &Journal, project: &str, provider: &str) -> Result<bool> {
    let stream = journal.definition::<Provider>(project, provider)?;
    stream.refresh().await?;
    if stream.latest_revision::<Provider>().await?.is_some() {
        return Ok(true);
    }
    stream.release().await;
    Ok(false)
}

async fn default_model(journal: &Journal) -> Option<ModelName> {
    let answer = tokio::time::timeout(ANSWER_TIME, journal.ask(DEFAULT_MODEL_TOPIC, Vec::new())).await;
    str::from_utf8(&answer.ok()?.ok()??).ok()?.parse().ok()
}
