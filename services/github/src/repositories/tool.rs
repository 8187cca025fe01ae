//! This is the `open_pull_request` tool. It works out which changes a call means, and when the call may
//! start.

use std::{collections::BTreeMap, time::Duration};

use everturn_contracts::calls::ToolCall;
use everturn_github_contract::repository::{self, DOMAIN, Linked};
use everturn_sdk::{
    Failure, Nothing, Plan,
    host::{self, Reply, ToolAttempt, ToolHost, Tools, is_hosted_by},
};
use everturn_workspace_contract::{
    files::{Error, File, Workspace},
    workspace::{self, FilePath},
};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{approval, failure_of, pull_request, tracked};
use crate::{
    api::GitHub,
    git::{Git, Oid, is_in_git_folder},
};

const BRANCH_BYTES: usize = 50;
/// An attempt waits this long for its turn at git, which is well within the time after which a call is overdue.
const WAIT_FOR_GIT: Duration = Duration::from_secs(5 * 60);

pub(crate) struct PullRequestTool(pub GitHub, pub Git);

/// A declaration may replace the tool's schema, so nothing here is trusted.
#[derive(Deserialize)]
struct Arguments {
    paths: Vec<String>,
    branch: String,
    title: String,
    #[serde(default)]
    body: String,
}

pub(super) struct Proposal {
    pub linked: Linked,
    /// The changes were made on top of this commit.
    pub base: Oid,
    /// The key is the path within the repository, and `None` deletes the file.
    pub files: BTreeMap<FilePath, Option<File>>,
    pub branch: String,
    pub title: String,
    pub body: String,
}

impl Tools for PullRequestTool {
    /// This name is stored in the journal, so it must not follow the name of the type.
    const NAME: &'static str = "offers";

    type State = host::State;
    type Emits = Nothing;
    type Performs = (ToolCall,);

    fn domain(&self) -> &str {
        DOMAIN
    }

    /// Makes a call wait for earlier calls that may change the files or the branch.
    fn reconcile(&self, state: &host::State, plan: &mut Plan<ToolHost<Self>>) {
        let matters = |call: &ToolCall| is_hosted_by(call, DOMAIN) || is_hosted_by(call, workspace::DOMAIN);
        let queue = state.calls.open.iter().filter(|(_, call)| matters(&call.request) && call.may_start());
        for (id, _) in queue.skip(1) {
            plan.hold(*id);
        }
    }

    async fn call(&self, attempt: &ToolAttempt<Self>) -> Result<Reply, Failure> {
        let busy = |_| Failure::transient("tool_busy", "the worker is busy with other repositories");
        let git = tokio::time::timeout(WAIT_FOR_GIT, self.1.slot(attempt)).await.map_err(busy)?;
        let proposing = async {
            let proposal = Proposal::of(attempt).await.map_err(Failure::before_effect)?;
            let api = self.0.open(attempt, &proposal.linked.connection).await?;
            host::may_act(attempt).await?;
            pull_request::open(&api, git, &proposal).await
        };
        let timeout = Duration::from_secs(attempt.request.timeout_seconds);
        Ok(host::within(timeout, Box::pin(proposing)).await?.to_string().into())
    }
}

impl Proposal {
    async fn of(attempt: &ToolAttempt<PullRequestTool>) -> Result<Self, Failure> {
        let Arguments { paths, branch, title, body } = host::arguments(&attempt.request)?;
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        if !(1..=BRANCH_BYTES).contains(&branch.len()) || !branch.bytes().all(is_plain) {
            return Err(invalid(format!("branch: must be up to {BRANCH_BYTES} of a-z, 0-9 and `-`")));
        }
        let paths: Result<Vec<_>, _> = paths.iter().map(|path| FilePath::parse(path)).collect();
        let (paths, conversation) = (paths.map_err(invalid)?, attempt.own_stream());
        let workspace = Workspace::open(conversation.raw()).await.map_err(failure_of)?;
        if workspace.incarnation() != attempt.incarnation() {
            return Err(failure_of(Error::Outdated));
        }
        if attempt.request.approval.is_some() {
            approval::check_unchanged(conversation, attempt.id, workspace.offset(), &paths).await?;
        }
        let (point, name) = repository_at(&workspace, &paths)?;
        let stream = repository::stream(attempt.stream().project(), name).map_err(failure_of)?;
        let unlinked =
            || Failure::permanent("repository_not_linked", format!("{name} is not linked to GitHub"));
        let linked =
            tracked(&attempt.store().open(&stream).await?).await?.linked.clone().ok_or_else(unlinked)?;

        let differences = workspace.differences(point).await.map_err(failure_of)?;
        let mut files = differences.files;
        let is_named = |file: &FilePath| paths.iter().any(|path| file.is_within(path.as_str()));
        files.retain(|path, _| is_named(&point.join(path)) && !is_in_git_folder(path));
        if files.is_empty() {
            return Err(Failure::permanent(
                "no_changes",
                "nothing at these paths differs from the repository",
            ));
        }
        let base = differences.version.as_deref().and_then(Oid::parse).ok_or_else(|| {
            Failure::permanent("repository_empty", format!("{name} had no commit when it was changed"))
        })?;
        // The suffix ensures that no call can name a person's branch or another conversation's.
        let owner = Sha256::digest(format!("{}#{}/{point}@{base}", attempt.stream(), attempt.incarnation()));
        let branch = format!("everturn/{branch}-{}", hex::encode(&owner[..6]));
        Ok(Self { linked, base, files, branch, title, body })
    }
}

/// Returns the mount that holds all the paths, and the name of its repository.
fn repository_at<'a>(
    workspace: &'a Workspace,
    paths: &[FilePath],
) -> Result<(&'a FilePath, &'a str), Failure> {
    let mounts = workspace.contents().mounts.iter();
    let mounts = mounts.filter_map(|(point, it)| Some((point, repository::of_folder(&it.mount.folder)?)));
    let holds_all = |point: &FilePath| paths.iter().all(|path| path.is_within(point.as_str()));
    mounts.clone().find(|(point, _)| holds_all(point)).ok_or_else(|| {
        match &mounts.map(|(point, _)| point.as_str()).collect::<Vec<_>>()[..] {
            [] => invalid("paths: no repository is mounted in this workspace"),
            points => {
                invalid(format!("paths: must all be in one of these repositories: {}", points.join(", ")))
            }
        }
    })
}

fn invalid(reason: impl ToString) -> Failure {
    Failure::permanent("invalid_arguments", reason)
}
