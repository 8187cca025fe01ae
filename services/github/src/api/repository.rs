//! Finding a repository, and what git needs to reach it.

use everturn_contracts::repository::Linked;
use everturn_hooks::github::is_repository_name;
use everturn_processor::Failure;
use serde::Deserialize;

use super::{Api, Call, DEFAULT_URL, call::Scope, codes};
use crate::git::{Access, Signature};

#[derive(Deserialize)]
pub(crate) struct Found {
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

    /// It may have been renamed, and is then found under its new name.
    pub async fn find(&self, name: &str) -> Result<Found, Failure> {
        let found: Found = self.json(&Call::repository(name, "")).await?;
        self.check_allowed(&found.full_name).map(|()| found)
    }

    /// Anybody may take a name that has been given up.
    pub async fn find_linked(&self, linked: &Linked) -> Result<Found, Failure> {
        let found = self.find(&linked.remote).await?;
        if found.id != linked.id {
            let message =
                format!("{} is now another repository; declare it anew to link that", linked.remote);
            return Err(Failure::permanent("repository_replaced", message));
        }
        Ok(found)
    }

    /// Runs git once against the repository, under the same checks as a call.
    pub async fn with_git<T, F>(&self, found: &Found, run: impl FnOnce(Access) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let scope = Scope::Repository(found.full_name.clone());
        let token = self.token(&scope).await?;
        self.check_connection().await?;
        self.warrant.check().await?;
        let ended = run(Access { url: format!("{}/{}.git", self.site(), found.full_name), token }).await;
        if ended.as_ref().is_err_and(|failure| codes::of(failure) == codes::UNAUTHORIZED) {
            self.forget_token(&scope);
        }
        ended
    }

    /// Of the bot's commits.
    pub async fn signature(&self) -> Result<Signature, Failure> {
        let (name, site) = (self.login().await?, self.site());
        let host = site.split(['/', ':']).nth(3).unwrap_or_default();
        Ok(Signature { email: format!("{name}@users.noreply.{host}"), name })
    }

    fn site(&self) -> String {
        site_of(self.connected.api_url(DEFAULT_URL))
    }
}

/// It follows from the connection and not from an answer, since the token goes there.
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
