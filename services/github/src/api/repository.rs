//! This module looks up repositories, and gives git what it needs to reach them.

use everturn_github_contract::{is_repository_name, repository::Linked};
use everturn_sdk::Failure;
use serde::Deserialize;

use super::{Api, Call, DEFAULT_URL, GITHUB, call::Scope, codes};
use crate::git::{Access, Signature};

#[derive(Deserialize)]
pub(crate) struct RemoteRepository {
    pub id: u64,
    pub full_name: String,
    pub default_branch: String,
}

impl Api<'_> {
    pub fn check_allowed(&self, name: &str) -> Result<(), Failure> {
        if is_repository_name(name) && self.settings.allows(name) {
            return Ok(());
        }
        let message = format!("{name} is not among the `allowed_repositories` of {}", self.connected.name);
        Err(Failure::permanent("repository_not_allowed", message))
    }

    /// Looks up a repository. One that was renamed is returned under its new name.
    pub async fn find(&self, name: &str) -> Result<RemoteRepository, Failure> {
        let found: RemoteRepository = self.json(&Call::repository(name, "")).await?;
        self.check_allowed(&found.full_name).map(|()| found)
    }

    /// Looks up a linked repository and checks its id, because anybody may take a name that has been given
    /// up.
    pub async fn find_linked(&self, linked: &Linked) -> Result<RemoteRepository, Failure> {
        let found = self.find(&linked.remote).await?;
        if found.id != linked.id {
            let message =
                format!("{} is now another repository; declare it anew to link that", linked.remote);
            return Err(Failure::permanent("repository_replaced", message));
        }
        Ok(found)
    }

    /// Runs git once against the repository, after the same checks as an API call.
    pub async fn with_git<T, F>(
        &self,
        found: &RemoteRepository,
        run: impl FnOnce(Access) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let scope = Scope::Repository(found.full_name.clone());
        let token = self.token(&scope).await?;
        self.check_connection().await?;
        self.caller.check().await?;
        let reach = everturn_channel::reach_of(self.caller.store(), &self.connected).await?;
        let url = format!("{}/{}.git", self.site(), found.full_name);
        let access = Access::within(reach, url, token).await.map_err(|error| error.into_failure(&GITHUB))?;
        let ended = run(access).await;
        if ended.as_ref().is_err_and(|failure| codes::of(failure) == codes::UNAUTHORIZED) {
            self.forget_token(&scope);
        }
        ended
    }

    /// Returns the signature for the bot's commits.
    pub async fn signature(&self) -> Result<Signature, Failure> {
        let (name, site) = (self.login().await?, self.site());
        let host = site.split(['/', ':']).nth(3).unwrap_or_default();
        Ok(Signature { email: format!("{name}@users.noreply.{host}"), name })
    }

    fn site(&self) -> String {
        site_of(self.connected.api_url(DEFAULT_URL))
    }
}

/// Derives the git host from the connection and never from a response, because the token is sent there.
fn site_of(api: &str) -> String {
    api.strip_suffix("/api/v3").map_or_else(|| api.replacen("://api.", "://", 1), str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn git_goes_to_the_site_of_the_api() {
        assert_eq!(site_of(DEFAULT_URL), "https://github.com");
        assert_eq!(site_of("https://api.acme.ghe.com"), "https://acme.ghe.com");
        assert_eq!(site_of("https://api.acme.example/api/v3"), "https://api.acme.example");
    }
}
