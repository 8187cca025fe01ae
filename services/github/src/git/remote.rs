//! This module lists, fetches and pushes branches on GitHub.

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_http::{Reach, SendError, Url};
use everturn_sdk::Failure;

use super::{
    Oid, TempRepository,
    process::{Finished, Run},
};
use crate::api::codes;

/// Each git process gets its own access, so that its token is always fresh.
pub(crate) struct Access {
    url: String,
    token: String,
    /// The settings that keep git within the project's reach.
    settings: Vec<(&'static str, String)>,
}

impl Access {
    /// Fails if the host is out of reach. Otherwise git is given the very addresses that were checked.
    pub async fn within(reach: Reach, url: String, token: String) -> Result<Self, SendError> {
        if reach == Reach::Any {
            return Ok(Self { url, token, settings: Vec::new() });
        }
        // Git gets the parsed form, so that the host which is checked is the one which it calls.
        let url = Url::parse(&url).map_err(|error| SendError::NotSent(error.to_string()))?;
        reach.check_url(&url)?;
        // A proxy would resolve the name itself.
        let mut settings = vec![("http.proxy", String::new())];
        if let Some((name, port)) = url.domain().zip(url.port_or_known_default()) {
            let found = reach.resolve(name, port).await?;
            let found = found.iter().map(ToString::to_string).collect::<Vec<_>>();
            let hosts = found.iter().filter_map(|address| Some(address.rsplit_once(':')?.0));
            settings
                .push(("http.curloptResolve", format!("{name}:{port}:{}", Vec::from_iter(hosts).join(","))));
        }
        Ok(Self { url: url.into(), token, settings })
    }
}

impl TempRepository {
    /// Returns each branch's name and commit.
    pub async fn branches(&self, access: Access) -> Result<Vec<(String, Oid)>, Failure> {
        let listed = self.run_remote(&access, &["ls-remote", "--heads"], None).await?;
        let branch = |line: &str| {
            let (commit, name) = line.split_once("\trefs/heads/")?;
            Some((name.to_owned(), Oid::parse(commit)?))
        };
        Ok(String::from_utf8_lossy(&succeeded(listed)?.output).lines().filter_map(branch).collect())
    }

    /// Fetches one commit with its files, but without its history.
    pub async fn fetch(&self, access: Access, commit: &Oid) -> Result<(), Failure> {
        let fetch = ["fetch", "--quiet", "--depth=1", "--no-tags"];
        succeeded(self.run_remote(&access, &fetch, Some(commit.to_string())).await?).map(drop)
    }

    /// Pushes a commit, never with force. `branch` must be a name that the caller has generated.
    pub async fn push(&self, access: Access, commit: &Oid, branch: &str) -> Result<(), Failure> {
        let refspec = format!("{commit}:refs/heads/{branch}");
        let pushed =
            self.run_remote(&access, &["push", "--porcelain"], Some(refspec)).await.map_err(as_unknown)?;
        let report = String::from_utf8_lossy(&pushed.output);
        match report.split_once("[remote rejected]") {
            Some((_, reason)) => {
                let reason = reason.lines().next().unwrap_or_default();
                Err(Failure::permanent(codes::REFUSED, format!("GitHub refused the push{reason}")))
            }
            None => succeeded(pushed).map(drop).map_err(as_unknown),
        }
    }

    async fn run_remote(
        &self,
        access: &Access,
        command: &[&str],
        refspec: Option<String>,
    ) -> Result<Finished, Failure> {
        let arguments = command.iter().copied().chain(["--", &access.url]).chain(refspec.as_deref());
        let credentials = BASE64_STANDARD.encode(format!("x-access-token:{}", access.token));
        let run = Run::of(arguments).header(format!("Authorization: Basic {credentials}"));
        let finished = run.settings(access.settings.clone()).run_in(self.0.clone()).await?;
        Ok(Finished { stderr: finished.stderr.replace(&access.token, "[token]"), ..finished })
    }
}

/// Turns a failed run into a failure. Git's exit status is the same for every cause, so only its message
/// tells them apart.
fn succeeded(finished: Finished) -> Result<Finished, Failure> {
    let (mentions, message) = (|words| finished.stderr.contains(words), format!("git: {}", finished.stderr));
    if finished.has_succeeded {
        Ok(finished)
    } else if mentions("could not read Username") || mentions("Authentication failed") {
        Err(Failure::transient(codes::UNAUTHORIZED, "GitHub did not accept the token from git"))
    } else if mentions("returned error: 403") {
        Err(Failure::permanent(codes::FORBIDDEN, message))
    } else if mentions("' not found") {
        Err(Failure::permanent(codes::NOT_FOUND, message))
    } else {
        Err(Failure::transient("git_failed", message))
    }
}

fn as_unknown(failure: Failure) -> Failure {
    match failure {
        Failure::Transient { fault, .. } if fault.code != codes::UNAUTHORIZED => Failure::Unknown(fault),
        known => known,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No git is run, so nothing is sent to these addresses.
    #[tokio::test]
    async fn git_gets_no_access_to_a_private_address_and_no_proxy_around_the_check() {
        let access =
            |reach, host: &str| Access::within(reach, format!("https://{host}/acme/shop.git"), String::new());
        for host in ["127.0.0.1", "2130706433", "[::1]", "localhost", "github.com@localhost:8443"] {
            assert!(matches!(access(Reach::PublicOnly, host).await, Err(SendError::Forbidden)), "{host}");
            assert!(access(Reach::Any, host).await.unwrap().settings.is_empty());
        }
        let public = access(Reach::PublicOnly, "0xb.0.0.1").await.unwrap();
        assert_eq!(public.url, "https://11.0.0.1/acme/shop.git");
        assert_eq!(public.settings, [("http.proxy", String::new())]);
    }
}
