//! Checks that the model's provider can be reached, and accepts the key.

use anyhow::Context;
use everturn_agent::{
    model::{Client, ModelError},
    provider::{ProviderSettings, Providers},
};
use everturn_contracts::model::{Api, ModelName};

use super::{Finding, Status};

const CHECK: &str = "model";
const MEND: &str = "mend the provider's BASE_URL or API_KEY variable, here and for the agent";

pub(super) async fn examine(model: Option<&ModelName>, settings: &ProviderSettings) -> Finding {
    let (model, provider) = match model {
        Some(ModelName::Hosted { provider, .. }) if Api::named(provider).is_none() => {
            let detail =
                format!("{provider} is not one of the operator's providers, and only those are tried");
            let action = "correct the name or, if a project declares it, send a message with `everturn chat`";
            return Finding::new(CHECK, Status::Unknown, detail, action);
        }
        Some(model @ ModelName::Hosted { provider, .. }) => (model, provider),
        Some(ModelName::Demo) => return Finding::ok(CHECK, "demo needs no provider"),
        None => {
            let action = "run doctor where the agent's variables are set, or pass --model";
            return Finding::new(CHECK, Status::Unknown, "EVERTURN_MODEL is not set here", action);
        }
    };
    let prepare = || {
        let endpoint = Providers::new(settings, &Default::default(), Default::default())?.operators(provider);
        let endpoint =
            endpoint.with_context(|| format!("{provider} is not one of the operator's providers"))?;
        anyhow::Ok((Client::new()?, endpoint))
    };
    let (client, endpoint) = match prepare() {
        Ok(prepared) => prepared,
        Err(error) => return Finding::new(CHECK, Status::Failed, format!("{error:#}"), MEND),
    };
    match client.probe(&endpoint).await {
        Ok(true) => Finding::ok(CHECK, format!("the provider of {model} answers, and lists its models")),
        Ok(false) => Finding::new(
            CHECK,
            Status::Unknown,
            format!("the server of {model} answers, but has no list of models to try the key on"),
            "check the base URL's path, or send a message with `everturn chat`",
        ),
        Err(ModelError::Transient { message, .. }) => Finding::new(
            CHECK,
            Status::Failed,
            message,
            "check the base URL, the network's rules and the provider's status",
        ),
        Err(error) => Finding::new(CHECK, Status::Failed, error.to_string(), MEND),
    }
}
