//! This module pushes a proposal's branch and opens its pull request. Each step first looks at what exists,
//! so the whole is safe to repeat.

use everturn_sdk::Failure;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{failure_of, tool::Proposal};
use crate::{
    api::{Api, Call, RemoteRepository, codes},
    git::{Draft, GitSlot, Oid, TempRepository},
    markdown,
};

const TITLE_CHARS: usize = 256;

#[derive(Deserialize)]
struct PullRequest {
    number: u64,
    html_url: String,
    state: String,
    merged_at: Option<String>,
    head: Tip,
}

#[derive(Deserialize)]
struct Tip {
    sha: String,
}

/// Opens or updates the pull request, and returns the tool's result.
pub(super) async fn open(api: &Api<'_>, git: GitSlot, proposal: &Proposal) -> Result<Value, Failure> {
    let (found, title) = (api.find_linked(&proposal.linked).await?, title(&proposal.title));
    let commit = push(api, git, &found, proposal, &title).await?;
    let body = markdown::reply(&proposal.body, &[], |text| text.chars().count());
    let wanted = json!({"title": title, "body": body, "head": proposal.branch, "base": found.default_branch});
    let finding = || find(api, &found, &proposal.branch, &commit);
    let opening = async {
        if let Some(known) = finding().await? {
            return Ok(known);
        }
        match api.json(&Call::repository(&found.full_name, "/pulls").post(wanted)).await {
            // A branch has at most one open pull request, and an earlier attempt's request may have been in
            // flight.
            Err(Failure::Permanent(fault)) if fault.code == codes::REFUSED => {
                finding().await?.ok_or(Failure::Permanent(fault))
            }
            opened => opened,
        }
    };
    let PullRequest { number, html_url, state, .. } = opening.await.map_err(|mut failure| {
        if let Some(fault) = failure.fault_mut() {
            fault.message = format!("the branch {} is pushed, but: {}", proposal.branch, fault.message);
        }
        failure
    })?;
    let (branch, commit, files) = (&proposal.branch, commit.to_string(), proposal.files.len());
    Ok(
        json!({"number": number, "url": html_url, "state": state, "branch": branch, "commit": commit, "files": files}),
    )
}

/// Pushes the branch and returns its commit, which has the base's files with the proposal's changes.
async fn push(
    api: &Api<'_>,
    git: GitSlot,
    found: &RemoteRepository,
    proposal: &Proposal,
    title: &str,
) -> Result<Oid, Failure> {
    let (bot, mut local) = (api.signature().await?, git.temp_repository().await?);
    let tip = tip_of(api, &local, found, &proposal.branch).await?;
    for commit in [&proposal.base].into_iter().chain(&tip) {
        api.with_git(found, |access| local.fetch(access, commit)).await?;
    }
    let parent = tip.as_ref().unwrap_or(&proposal.base);
    let draft = local.draft(&proposal.base, parent, (&bot, api.now()), &format!("{title}\n")).await?;
    let commit = commit(draft, proposal).await?;
    if let Some(tip) = &tip {
        if local.tree_of(tip).await? == local.tree_of(&commit).await? {
            return Ok(tip.clone());
        }
        if !local.is_committed_by(tip, &bot).await? {
            let message =
                format!("somebody else has committed to {}; choose another branch", proposal.branch);
            return Err(Failure::permanent("branch_changed", message));
        }
    }
    // On top of merged commits, a tree with only this proposal's changes would undo theirs.
    if let Some(merged) = list(api, found, &proposal.branch).await?.iter().find(|it| it.merged_at.is_some()) {
        let message = format!("{} was merged as #{}; choose another branch", proposal.branch, merged.number);
        return Err(Failure::permanent("branch_merged", message));
    }
    match api.with_git(found, |access| local.push(access, &commit, &proposal.branch)).await {
        // Git sends a request again if its connection dies, and is then refused because the first one
        // succeeded.
        Err(Failure::Permanent(fault)) if fault.code == codes::REFUSED => {
            let is_unmoved = tip_of(api, &local, found, &proposal.branch).await.is_ok_and(|now| now == tip);
            Err(if is_unmoved { Failure::Permanent(fault) } else { Failure::Unknown(fault) })
        }
        pushed => pushed.map(|()| commit),
    }
}

async fn tip_of(
    api: &Api<'_>,
    local: &TempRepository,
    found: &RemoteRepository,
    branch: &str,
) -> Result<Option<Oid>, Failure> {
    let branches = api.with_git(found, |access| local.branches(access)).await?;
    Ok(branches.into_iter().find(|(name, _)| name == branch).map(|(_, tip)| tip))
}

async fn commit(mut draft: Draft<'_>, proposal: &Proposal) -> Result<Oid, Failure> {
    // Deletions come first, since a directory may take a file's place.
    for (path, _) in proposal.files.iter().filter(|(_, file)| file.is_none()) {
        draft.delete(path).await?;
    }
    for (path, file) in &proposal.files {
        if let Some(file) = file {
            draft.put(path, file.entry.kind, file.bytes().await.map_err(failure_of)?).await?;
        }
    }
    draft.commit().await
}

/// Returns the branch's open pull request, or else one that people closed at this very commit, which must not
/// be opened again.
async fn find(
    api: &Api<'_>,
    found: &RemoteRepository,
    branch: &str,
    commit: &Oid,
) -> Result<Option<PullRequest>, Failure> {
    let mut all = list(api, found, branch).await?;
    all.retain(|it| it.state == "open" || it.head.sha == commit.to_string());
    Ok(all.into_iter().max_by_key(|it| it.state == "open"))
}

async fn list(api: &Api<'_>, found: &RemoteRepository, branch: &str) -> Result<Vec<PullRequest>, Failure> {
    let (owner, mut all) = (found.full_name.split('/').next().unwrap_or_default(), Vec::new());
    let listing =
        Call::repository(&found.full_name, "/pulls").query(&format!("state=all&head={owner}:{branch}"));
    let take = |page: Vec<PullRequest>| {
        all.extend(page);
        true
    };
    api.pages(listing, take).await?;
    Ok(all)
}

/// Makes the title one line that notifies nobody.
fn title(given: &str) -> String {
    let words: Vec<_> =
        given.split(|c: char| c.is_whitespace() || c.is_control()).filter(|it| !it.is_empty()).collect();
    words.join(" ").replace('@', "@\u{200b}").chars().take(TITLE_CHARS).collect()
}
