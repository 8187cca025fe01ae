//! Keeps the operator's providers from other projects: their dearer models, their addresses and their keys.

use std::sync::Arc;

use everturn_contracts::{
    DEFAULT,
    conversation::TOO_LARGE,
    model::ModelName,
    project::{Project, REGISTRY},
};
use everturn_http::Url;
use everturn_sdk::Store;

use super::{Endpoint, Providers, Unusable};
use crate::model::{ABORTED, ModelError, REJECTED};

const SERVER: &str = "the operator's provider";
/// With these codes the fault lies in the project's request or in the reply, so the project needs the details.
const OF_THE_REQUEST: [&str; 5] =
    [REJECTED, TOO_LARGE, ABORTED, "hosted_tools_unsupported", "output_too_long"];

impl Providers {
    /// Works like [`Providers::find`], and refuses a model of the operator's that the project may not use.
    pub(crate) async fn find_allowed(
        &self,
        store: &Store,
        project: &str,
        model: &ModelName,
        default_model: &ModelName,
    ) -> Result<Option<Arc<Endpoint>>, ModelError> {
        let endpoint = self.find(store, project, model).await?;
        if model == default_model || endpoint.as_deref().and_then(Endpoint::operators_base).is_none() {
            return Ok(endpoint);
        }
        let declared = store.cached::<Project>(REGISTRY, project).await;
        let declared = declared.map_err(|failure| Unusable::from(failure).into_error(&model.to_string()))?;
        if declared.map(|it| it.definition.limits).unwrap_or_default().allows_model(project, model) {
            return Ok(endpoint);
        }
        let message = format!(
            "this project may use the default model and its own providers, but not {model}; the operator can \
             change `limits.models`"
        );
        Err(ModelError::permanent("model_not_allowed", message))
    }
}

impl ModelError {
    /// Returns the error as a project may see it.
    ///
    /// What a provider says about a key, an account or a connection can hold a part of the key, an account's id or a
    /// host's name in any form. So outside `default` only the code of such an error is kept.
    pub(crate) fn shown_to(mut self, project: &str, endpoint: Option<&Endpoint>) -> Self {
        let Some(base) = endpoint.and_then(Endpoint::operators_base).filter(|_| project != DEFAULT) else {
            return self;
        };
        let code = self.code();
        let (Self::Transient { message, .. } | Self::Overflow { message } | Self::Permanent { message, .. }) =
            &mut self;
        *message = if OF_THE_REQUEST.contains(&code) {
            without_address(message, base)
        } else {
            format!("the call to {SERVER} failed with {code}")
        };
        self
    }
}

fn without_address(message: &str, base: &Url) -> String {
    let (host, path) = (base.host_str().unwrap_or_default(), base.path().trim_end_matches('/'));
    let with_port = format!("{host}:{}", base.port_or_known_default().unwrap_or_default());
    let mut message = message.replace(&base.origin().ascii_serialization(), SERVER);
    let own_path = path.strip_suffix("/v1").unwrap_or(path);
    for part in
        [&with_port, host, own_path, base.query().unwrap_or_default(), base.password().unwrap_or_default()]
    {
        if !part.is_empty() {
            message = message.replace(part, "[address]");
        }
    }
    message
}
