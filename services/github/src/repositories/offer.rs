//! The host of `open_pull_request`: which changes a call means, and whether it may start.

use std::{collections::BTreeMap, time::Duration};

use everturn_capabilities::host;
use everturn_contracts::{
    calls::{Target, ToolCall, ToolResult},
    conversation,
    repository::{self, DOMAIN, Linked, OPEN_PULL_REQUEST},
    workspace::{self, FilePath},
};
use everturn_files::{Error, File, Workspace};
use everturn_processor::{Attempt, Failure, Nothing, Performs, Plan, Processor, Streams, Terms};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{approval, failure_of, pull_request, tracked};
use crate::{
    api::GitHub,
    git::{Git, Oid, is_gits_own},
};

const BRANCH_BYTES: usize = 50;

pub(crate) struct Offers(pub GitHub, pub Git);

/// A declaration may replace the tool's schema, so nothing here is trusted.
#[derive(Deserialize)]
struct Arguments {
    paths: Vec<String>,
    branch: String,
    title: String,
    #[serde(default)]
    body: String,
}

pub(super) struct Offer {
    pub linked: Linked,
    /// The commit that the changes were made to.
    pub base: Oid,
    /// By path within the repository. `None` deletes.
    pub files: BTreeMap<FilePath, Option<File>>,
    pub branch: String,
    pub title: String,
    pub body: String,
}

fn is_hosted_by(call: &ToolCall, host: &str) -> bool {
    matches!(&call.target, Target::Function { domain, .. } if domain == host)
}

impl Processor for Offers {
    const NAME: &'static str = "offers";
    const STREAMS: Streams = Streams::Kind(conversation::KIND);

    type State = host::State;
    type Emits = Nothing;
    type Performs = (ToolCall,);

    /// A call waits for those before it that may change the files or the branch.
    fn reconcile(&self, state: &host::State, plan: &mut Plan<Self>) {
        state.reconcile(plan);
        let matters = |call: &ToolCall| is_hosted_by(call, DOMAIN) || is_hosted_by(call, workspace::DOMAIN);
        let queue = state.calls.open.iter().filter(|(_, call)| matters(&call.request) && call.may_start());
        queue.skip(1).for_each(|(id, _)| plan.hold(*id));
    }
}

impl Performs<ToolCall> for Offers {
    fn claims(&self, call: &ToolCall) -> bool {
        is_hosted_by(call, DOMAIN)
    }

    fn terms(&self, call: &ToolCall) -> Terms {
        host::terms(call)
    }

    async fn perform(&self, attempt: &Attempt<Self, ToolCall>) -> Result<ToolResult, Failure> {
        let call = &attempt.request;
        if let Some(tool) = call.target.tool() {
            host::definition(attempt, &attempt.state, tool).await?;
        }
        if call.tool != OPEN_PULL_REQUEST {
            return Err(Failure::permanent(
                "tool_not_found",
                format!("GitHub has no tool named {}", call.tool),
            ));
        }
        let offering = async {
            let offer = Offer::of(attempt).await?;
            let api = self.0.open(attempt, &offer.linked.connection).await?;
            host::may_act(attempt).await?;
            pull_request::open(&api, &self.1, &offer).await
        };
        let work = async {
            let answer = host::within(Duration::from_secs(call.timeout_seconds), Box::pin(offering)).await;
            Ok(host::keep(attempt, answer.map_err(host::bounded)?.to_string()).await)
        };
        host::traced(attempt.id, call, work).await
    }
}

impl Offer {
    async fn of(attempt: &Attempt<Offers, ToolCall>) -> Result<Self, Failure> {
        let Arguments { paths, branch, title, body } = attempt.request.arguments.decode().map_err(invalid)?;
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        if !(1..=BRANCH_BYTES).contains(&branch.len()) || !branch.bytes().all(is_plain) {
            return Err(invalid(format!("branch: must be up to {BRANCH_BYTES} of a-z, 0-9 and `-`")));
        }
        let paths: Result<Vec<_>, _> = paths.iter().map(|path| FilePath::parse(path)).collect();
        let (paths, journal) = (paths.map_err(invalid)?, attempt.journal());
        let workspace = Workspace::open(&journal.stream(attempt.stream())).await.map_err(failure_of)?;
        if workspace.incarnation() != attempt.incarnation() {
            return Err(failure_of(Error::Outdated));
        }
        if attempt.request.approval.is_some() {
            let conversation = journal.stream(attempt.stream());
            approval::check_unchanged(&conversation, attempt.id, workspace.offset(), &paths).await?;
        }
        let (point, name) = repository_at(&workspace, &paths)?;
        let stream = repository::stream(attempt.stream().project(), name).map_err(failure_of)?;
        let unlinked =
            || Failure::permanent("repository_not_linked", format!("{name} is not linked to GitHub"));
        let linked = tracked(&journal.stream(&stream)).await?.state.linked.clone().ok_or_else(unlinked)?;

        let differences = workspace.differences(point).await.map_err(failure_of)?;
        let mut files = differences.files;
        let is_named = |file: &FilePath| paths.iter().any(|path| file.is_within(path.as_str()));
        files.retain(|path, _| is_named(&point.join(path)) && !is_gits_own(path));
        if files.is_empty() {
            return Err(Failure::permanent(
                "no_changes",
                "nothing at these paths differs from the repository",
            ));
        }
        let base = differences.version.as_deref().and_then(Oid::parse).ok_or_else(|| {
            Failure::permanent("repository_empty", format!("{name} had no commit when it was changed"))
        })?;
        // No call can name a branch of people's, or one of another conversation.
        let owner = Sha256::digest(format!("{}#{}/{point}@{base}", attempt.stream(), attempt.incarnation()));
        let branch = format!("everturn/{branch}-{}", hex::encode(&owner[..6]));
        Ok(Self { linked, base, files, branch, title, body })
    }
}

/// The mount that holds all the paths, and the name of its repository.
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
