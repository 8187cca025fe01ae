//! The three things that git asks of GitHub.

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_processor::Failure;

use super::{
    Oid, Scratch,
    process::{Ended, Run},
};
use crate::api::codes;

/// For one run of git, so that a token is always fresh.
pub(crate) struct Access {
    pub url: String,
    pub token: String,
}

impl Scratch {
    /// Each branch's name and commit.
    pub async fn branches(&self, access: Access) -> Result<Vec<(String, Oid)>, Failure> {
        let listed = self.ask(&access, &["ls-remote", "--heads"], None).await?;
        let branch = |line: &str| {
            let (commit, name) = line.split_once("\trefs/heads/")?;
            Some((name.to_owned(), Oid::parse(commit)?))
        };
        Ok(String::from_utf8_lossy(&succeeded(listed)?.output).lines().filter_map(branch).collect())
    }

    /// One commit with its files, and none of its history.
    pub async fn fetch(&self, access: Access, commit: &Oid) -> Result<(), Failure> {
        let fetch = ["fetch", "--quiet", "--depth=1", "--no-tags"];
        succeeded(self.ask(&access, &fetch, Some(commit.to_string())).await?).map(drop)
    }

    /// It is never forced. `branch` must be a name that the caller has made.
    pub async fn push(&self, access: Access, commit: &Oid, branch: &str) -> Result<(), Failure> {
        let wish = format!("{commit}:refs/heads/{branch}");
        let pushed = self.ask(&access, &["push", "--porcelain"], Some(wish)).await.map_err(in_doubt)?;
        let verdicts = String::from_utf8_lossy(&pushed.output);
        match verdicts.split_once("[remote rejected]") {
            Some((_, reason)) => {
                let reason = reason.lines().next().unwrap_or_default();
                Err(Failure::permanent(codes::REFUSED, format!("GitHub refused the push{reason}")))
            }
            None => succeeded(pushed).map(drop).map_err(in_doubt),
        }
    }

    async fn ask(&self, access: &Access, command: &[&str], wish: Option<String>) -> Result<Ended, Failure> {
        let arguments = command.iter().copied().chain(["--", &access.url]).chain(wish.as_deref());
        let credentials = BASE64_STANDARD.encode(format!("x-access-token:{}", access.token));
        let run = Run::of(arguments).header(format!("Authorization: Basic {credentials}"));
        let ended = run.within(self.0.clone()).await?;
        Ok(Ended { complaint: ended.complaint.replace(&access.token, "[token]"), ..ended })
    }
}

/// Git's status is the same for every cause, so only its words tell them apart.
fn succeeded(ended: Ended) -> Result<Ended, Failure> {
    let (says, message) = (|words| ended.complaint.contains(words), format!("git: {}", ended.complaint));
    if ended.has_succeeded {
        Ok(ended)
    } else if says("could not read Username") || says("Authentication failed") {
        Err(Failure::transient(codes::UNAUTHORIZED, "GitHub did not accept the token from git"))
    } else if says("returned error: 403") {
        Err(Failure::permanent(codes::FORBIDDEN, message))
    } else if says("' not found") {
        Err(Failure::permanent(codes::NOT_FOUND, message))
    } else {
        Err(Failure::transient("git_failed", message))
    }
}

fn in_doubt(failure: Failure) -> Failure {
    match failure {
        Failure::Transient { fault, .. } if fault.code != codes::UNAUTHORIZED => Failure::Unknown(fault),
        known => known,
    }
}
