//! Finds the provider of a model, among the operator's providers and those that projects declare.

mod cloud;
mod endpoint;
mod operators;
mod redact;
mod settings;
mod table;

use std::{collections::HashMap, sync::Arc};

use everturn_contracts::{
    egress::{self, Egress},
    model::{Api, ModelName},
    profile::Profile,
    provider::{self, Provider},
};
use everturn_http::Reach;
use everturn_sdk::{
    Failure, JournalError, Revision, Store, addresses, retry::Backoff, retry_while_unavailable,
};
use everturn_secrets::{Credentials, Keyring, Vault};
use parking_lot::Mutex;

use self::table::Table;
pub use self::{
    endpoint::Endpoint,
    settings::{CallLimits, ProviderSettings},
};
use crate::model::ModelError;

/// Past this many, the projects' endpoints that are not in use are forgotten.
const MAX_CACHED: usize = 4096;

/// The endpoints by project and provider name.
type Cache = HashMap<(String, String), (Version, Arc<Endpoint>)>;
/// An endpoint is current for as long as its provider's revision and its project's reach stay the same.
type Version = (Revision<Provider>, Reach);

/// Finds the endpoint that serves a model.
pub struct Providers {
    table: Arc<Table>,
    operators: Vec<Arc<Endpoint>>,
    keyring: Keyring,
    /// The projects that may use the operator's identity at a cloud.
    trusted: Vec<String>,
    projects: Mutex<Cache>,
}

impl Providers {
    /// Reads the operator's settings, and fails on a malformed URL, key or table. A missing key only fails
    /// the calls that need it.
    pub fn new(settings: &ProviderSettings, limits: &CallLimits, keyring: Keyring) -> anyhow::Result<Self> {
        let table = Arc::new(Table::load(settings.model_table.as_deref())?);
        let operators = Endpoint::for_operator(settings, limits, &table)?.map(Arc::new).into();
        let listed = limits.cloud_identity_projects.as_deref().unwrap_or_default();
        let trusted = listed.split(',').map(|project| project.trim().to_owned()).collect();
        Ok(Self { table, operators, keyring, trusted, projects: Mutex::default() })
    }

    /// Returns the operator's provider of this name.
    pub fn operators(&self, provider: &str) -> Option<Arc<Endpoint>> {
        self.operators.iter().find(|endpoint| Some(endpoint.api) == Api::named(provider)).cloned()
    }

    /// Returns what is known about a model without opening its provider's credentials.
    pub(crate) fn profile(&self, model: &str, declared: Option<&Provider>) -> Profile {
        self.table.profile(model, declared)
    }

    /// Returns a model's endpoint, or `None` for the demo model. A project's own provider takes the place of
    /// the operator's of the same name, and shares nothing with it.
    pub async fn find(
        &self,
        store: &Store,
        project: &str,
        model: &ModelName,
    ) -> Result<Option<Arc<Endpoint>>, ModelError> {
        let ModelName::Hosted { provider: name, .. } = model else { return Ok(None) };
        let mut retries = Backoff::BROKER.start();
        let mut revision = store.cached::<Provider>(project, name).await;
        let declared = loop {
            match self.declared(store, project, name, revision).await {
                Err(Unusable::Retry) => retries.pause().await,
                found => break found.map_err(|cause| cause.into_error(name))?,
            }
            revision = uncached(store, project, name).await;
        };
        let missing =
            || ModelError::permanent("provider_not_found", format!("there is no provider named {name}"));
        declared.or_else(|| self.operators(name)).map(Some).ok_or_else(missing)
    }

    async fn declared(
        &self,
        store: &Store,
        project: &str,
        name: &str,
        revision: Result<Option<Revision<Provider>>, Failure>,
    ) -> Result<Option<Arc<Endpoint>>, Unusable> {
        let key = (project.to_owned(), name.to_owned());
        let Some(revision) = revision? else {
            self.projects.lock().remove(&key);
            return Ok(None);
        };
        let reach = retry_while_unavailable(|| addresses::reach_of(store.raw(), project)).await?;
        let version = (revision, reach);
        let cached =
            self.projects.lock().get(&key).filter(|(known, _)| *known == version).map(|it| it.1.clone());
        let endpoint = match cached {
            Some(endpoint) => endpoint,
            None => {
                let declared = &version.0.definition;
                self.check_identity(project, declared)?;
                let credentials = self.credentials(store, project, name, declared).await?;
                let endpoint = Endpoint::for_project(name, declared, &credentials, reach, &self.table)?;
                self.remember(key, version, endpoint)
            }
        };
        let rules = store.cached::<Egress>(project, egress::NAME).await?;
        endpoint.set_egress_rules(rules.map(|rules| rules.definition).unwrap_or_default());
        Ok(Some(endpoint))
    }

    fn check_identity(&self, project: &str, declared: &Provider) -> anyhow::Result<()> {
        let wants_operators = declared.cloud.as_ref().is_some_and(|cloud| cloud.operator_identity);
        anyhow::ensure!(
            !wants_operators || self.trusted.iter().any(|trusted| trusted == project || trusted == "*"),
            "it asks for the operator's identity, and EVERTURN_CLOUD_IDENTITY_PROJECTS does not list this project"
        );
        Ok(())
    }

    async fn credentials(
        &self,
        store: &Store,
        project: &str,
        name: &str,
        declared: &Provider,
    ) -> Result<Credentials, Unusable> {
        let Some(seal) = &declared.seal else { return Ok(Credentials::new()) };
        match Vault::new(store.raw(), &self.keyring)
            .open_credentials(project, &provider::holder(name), seal)
            .await
        {
            Ok(Some(credentials)) => Ok(credentials),
            Ok(None) => match uncached(store, project, name).await? {
                Some(now) if now.definition.seal == declared.seal => {
                    Err(anyhow::anyhow!("its credentials are not stored here, so declare it again").into())
                }
                _ => Err(Unusable::Retry),
            },
            Err(everturn_secrets::Error::Journal(JournalError::Unavailable(_))) => Err(Unusable::Retry),
            Err(error) => Err(anyhow::Error::from(error).into()),
        }
    }

    /// Caches an endpoint. If two calls opened one revision at once, both get the first endpoint, so that its
    /// limit holds.
    fn remember(&self, key: (String, String), version: Version, endpoint: Endpoint) -> Arc<Endpoint> {
        let mut projects = self.projects.lock();
        if let Some((_, first)) = projects.get(&key).filter(|(known, _)| *known == version) {
            return first.clone();
        }
        if projects.len() >= MAX_CACHED {
            projects.retain(|_, (_, endpoint)| Arc::strong_count(endpoint) > 1);
        }
        let endpoint = Arc::new(endpoint);
        projects.insert(key, (version, endpoint.clone()));
        endpoint
    }
}

/// Reads a provider's definition from its stream, since the cache may not yet show that it has changed.
async fn uncached(store: &Store, project: &str, name: &str) -> Result<Option<Revision<Provider>>, Failure> {
    store.open_definition::<Provider>(project, name).await?.latest_revision().await
}

/// Why a project's provider cannot be called.
#[derive(Debug, thiserror::Error)]
enum Unusable {
    #[error(transparent)]
    Store(#[from] Failure),
    #[error("{0:#}")]
    Misconfigured(#[from] anyhow::Error),
    /// The credentials have just been replaced, or the broker is away.
    #[error("its credentials cannot be read at the moment")]
    Retry,
}

impl Unusable {
    fn into_error(self, provider: &str) -> ModelError {
        let message = format!("the provider {provider} cannot be used: {self}");
        match self {
            Self::Store(failure) if failure.has_code(Failure::NEWER_BUILD_NEEDED) => {
                ModelError::Transient { code: Failure::NEWER_BUILD_NEEDED, message, retry_after: None }
            }
            _ => ModelError::permanent("provider_unusable", message),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_project_that_the_operator_lists_may_use_the_operators_identity() {
        let cloud = json!({"kind": "bedrock", "operator_identity": true});
        let declared = json!({"api": "anthropic", "base_url": "http://127.0.0.1:1", "cloud": cloud});
        let declared: Provider = serde_json::from_value(declared).unwrap();
        for (listed, is_allowed) in [("", false), ("shop-2,other", false), ("other, shop", true), ("*", true)]
        {
            let cloud_identity_projects = Some(listed.into());
            let limits = CallLimits { cloud_identity_projects, ..CallLimits::default() };
            let providers =
                Providers::new(&ProviderSettings::default(), &limits, Keyring::default()).unwrap();
            assert_eq!(providers.check_identity("shop", &declared).is_ok(), is_allowed, "{listed}");
        }
    }
}
