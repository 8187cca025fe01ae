//! An offer's branch and pull request. Each step looks first at what is there, so the whole is safe to repeat.

use everturn_processor::Failure;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{failure_of, offer::Offer};
use crate::{
    api::{Api, Call, Found, codes},
    git::{Draft, Git, Oid, Scratch},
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

/// Returns what the model is told.
pub(super) async fn open(api: &Api<'_>, git: &Git, offer: &Offer) -> Result<Value, Failure> {
    let (found, title) = (api.find_linked(&offer.linked).await?, title(&offer.title));
    let commit = push(api, git, &found, offer, &title).await?;
    let body = markdown::reply(&offer.body, &[], |text| text.chars().count());
    let wanted = json!({"title": title, "body": body, "head": offer.branch, "base": found.default_branch});
    let finding = || find(api, &found, &offer.branch, &commit);
    let opening = async {
        if let Some(known) = finding().await? {
            return Ok(known);
        }
        match api.json(&Call::repository(&found.full_name, "/pulls").post(wanted)).await {
            // A branch has one open at most, and an earlier attempt's may have been on its way.
            Err(Failure::Permanent(fault)) if fault.code == codes::REFUSED => {
                finding().await?.ok_or(Failure::Permanent(fault))
            }
            opened => opened,
        }
    };
    let PullRequest { number, html_url, state, .. } = opening.await.map_err(|mut failure| {
        if let Failure::Permanent(fault) | Failure::Transient { fault, .. } | Failure::Unknown(fault) =
            &mut failure
        {
            fault.message = format!("the branch {} is pushed, but: {}", offer.branch, fault.message);
        }
        failure
    })?;
    let (branch, commit, files) = (&offer.branch, commit.to_string(), offer.files.len());
    Ok(
        json!({"number": number, "url": html_url, "state": state, "branch": branch, "commit": commit, "files": files}),
    )
}

/// Returns the branch's commit, whose files are the base's with the offer's changes.
async fn push(api: &Api<'_>, git: &Git, found: &Found, offer: &Offer, title: &str) -> Result<Oid, Failure> {
    let (bot, mut scratch) = (api.signature().await?, git.scratch().await?);
    let tip = tip_of(api, &scratch, found, &offer.branch).await?;
    for commit in [&offer.base].into_iter().chain(&tip) {
        api.with_git(found, |access| scratch.fetch(access, commit)).await?;
    }
    let parent = tip.as_ref().unwrap_or(&offer.base);
    let draft = scratch.draft(&offer.base, parent, (&bot, api.now()), &format!("{title}\n")).await?;
    let commit = commit(draft, offer).await?;
    if let Some(tip) = &tip {
        if scratch.tree_of(tip).await? == scratch.tree_of(&commit).await? {
            return Ok(tip.clone());
        }
        if !scratch.is_committed_by(tip, &bot).await? {
            let message = format!("somebody else has committed to {}; choose another branch", offer.branch);
            return Err(Failure::permanent("branch_changed", message));
        }
    }
    // On top of merged commits, a tree with just this offer's changes would undo theirs.
    if let Some(merged) = list(api, found, &offer.branch).await?.iter().find(|it| it.merged_at.is_some()) {
        let message = format!("{} was merged as #{}; choose another branch", offer.branch, merged.number);
        return Err(Failure::permanent("branch_merged", message));
    }
    match api.with_git(found, |access| scratch.push(access, &commit, &offer.branch)).await {
        // Git sends a request again if its connection dies, and is then refused because the first one landed.
        Err(Failure::Permanent(fault)) if fault.code == codes::REFUSED => {
            let is_unmoved = tip_of(api, &scratch, found, &offer.branch).await.is_ok_and(|now| now == tip);
            Err(if is_unmoved { Failure::Permanent(fault) } else { Failure::Unknown(fault) })
        }
        pushed => pushed.map(|()| commit),
    }
}

async fn tip_of(
    api: &Api<'_>,
    scratch: &Scratch,
    found: &Found,
    branch: &str,
) -> Result<Option<Oid>, Failure> {
    let branches = api.with_git(found, |access| scratch.branches(access)).await?;
    Ok(branches.into_iter().find(|(name, _)| name == branch).map(|(_, tip)| tip))
}

async fn commit(mut draft: Draft<'_>, offer: &Offer) -> Result<Oid, Failure> {
    // Deletions come first, since a directory may take a file's place.
    for (path, _) in offer.files.iter().filter(|(_, file)| file.is_none()) {
        draft.delete(path).await?;
    }
    for (path, file) in &offer.files {
        if let Some(file) = file {
            draft.put(path, file.entry.kind, file.bytes().await.map_err(failure_of)?).await?;
        }
    }
    draft.commit().await
}

/// The branch's open one. Or else one that people have closed at this very commit, which is not opened again.
async fn find(
    api: &Api<'_>,
    found: &Found,
    branch: &str,
    commit: &Oid,
) -> Result<Option<PullRequest>, Failure> {
    let mut all = list(api, found, branch).await?;
    all.retain(|it| it.state == "open" || it.head.sha == commit.to_string());
    Ok(all.into_iter().max_by_key(|it| it.state == "open"))
}

async fn list(api: &Api<'_>, found: &Found, branch: &str) -> Result<Vec<PullRequest>, Failure> {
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

/// One line, which notifies nobody.
fn title(given: &str) -> String {
    let words: Vec<_> =
        given.split(|c: char| c.is_whitespace() || c.is_control()).filter(|it| !it.is_empty()).collect();
    words.join(" ").replace('@', "@\u{200b}").chars().take(TITLE_CHARS).collect()
}
