//! The tool `read_skill`. It reads only from the folders that the turn's record names.

use everturn_agent_contract::skills::{self, READ, Skill};
use everturn_contracts::overview::Overview;
use everturn_sdk::{
    Failure,
    host::{Content, ToolAttempt, arguments, file_piece, text_piece},
    retry_while_unavailable, text,
};
use everturn_workspace_contract::{
    files::{Error, Workspace},
    workspace::{self, FilePath},
};
use serde::Deserialize;
use serde_json::json;

use super::OwnTools;

/// How many of a skill's other files are named after its instructions.
const FILES_LISTED: usize = 100;
/// A file is in memory as it is stored, and once more when it is decoded.
const FILE_COPIES: u64 = 2;

#[derive(Deserialize)]
struct Arguments {
    name: String,
    #[serde(default)]
    path: String,
    #[serde(default)]
    from: usize,
}

pub(super) async fn call(attempt: &ToolAttempt<OwnTools>) -> Result<Content, Failure> {
    let Arguments { name, path, from } = arguments(&attempt.request)?;
    let skill = find(attempt, &name).await?;
    let invalid = |error| Failure::permanent("invalid_arguments", error);
    let own = FilePath::parse(&skill.path).map_err(invalid)?;
    // A parsed path holds no `..`, so it stays in the skill's directory.
    let path = match (FilePath::parse_or_top(&path).map_err(invalid)?, own.parents().last()) {
        (None, _) => own.clone(),
        (Some(path), Some(directory)) => directory.join(&path),
        (Some(path), None) => path,
    };
    let folder = attempt.store().raw().stream(&workspace::folder(attempt.stream().project(), &skill.folder)?);
    let reading = async {
        let workspace = Workspace::open(&folder).await?;
        let file = workspace.file(&path).await?;
        attempt.reserve_memory(file.entry.blob.bytes * FILE_COPIES).await;
        Ok::<_, Error>((file.content(&path).await?, workspace.tree().await?))
    };
    let (bytes, tree) = reading.await.map_err(|error| match error {
        Error::Journal(error) => Failure::from(error).before_effect(),
        other => Failure::permanent(other.code(), other),
    })?;
    if path == own
        && let Ok(text) = text::decode(&bytes, "")
    {
        let files = tree.iter().filter(|(path, file)| **path != own && !file.is_directory());
        let others = files.filter_map(|(path, _)| match own.parents().last() {
            Some(directory) => path.below(&directory),
            None => Some(path.clone()),
        });
        return text_piece(&format!("{text}{}", note_on_files(&skill, &Vec::from_iter(others))), from, READ);
    }
    file_piece(path.as_str(), bytes, from, READ)
}

async fn find(attempt: &ToolAttempt<OwnTools>, name: &str) -> Result<Skill, Failure> {
    let overview = attempt.own_stream().view::<Overview>("overview").await?;
    let (journal, project) = (attempt.store().raw(), attempt.stream().project());
    let found =
        retry_while_unavailable(|| skills::list(journal, project, &overview.state.sources.skills)).await?;
    let skill = found.skills.into_iter().find(|skill| skill.name == name);
    skill.ok_or_else(|| Failure::permanent("skill_not_found", "there is no skill of that name in your list"))
}

fn note_on_files(Skill { folder, directory, .. }: &Skill, others: &[FilePath]) -> String {
    if others.is_empty() {
        return String::new();
    }
    let (listed, rest) = others.split_at(others.len().min(FILES_LISTED));
    let more = if rest.is_empty() { String::new() } else { format!(", and {} more", rest.len()) };
    let place = json!(format!("{folder}/{directory}").trim_end_matches('/'));
    format!(
        "\n[The skill's other files are {}{more}. To read one, call {READ} with its \"path\". In the workspace, they \
         are under {place}.]",
        json!(listed)
    )
}
