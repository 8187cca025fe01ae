//! Finds and reads the skills of one folder.

use std::collections::BTreeMap;

use everturn_journal::Stream;
use everturn_workspace_contract::{
    files::{self, File, Workspace},
    workspace::{FilePath, folder_name},
};
use futures::future::try_join_all;

use super::{
    Problem, Skill, Skills,
    front_matter::{self, FrontMatter},
};
use crate::limits;

/// The names that a skill's file may have. The first is preferred, and sorts first.
const FILE_NAMES: [&str; 2] = ["SKILL.md", "skill.md"];
const READ_TOGETHER: usize = 8;

/// Returns a folder's skills, and the offset at which it had them.
pub(super) async fn read(stream: &Stream) -> everturn_journal::Result<(u64, Skills)> {
    read_files(stream).await.map_err(|error| match error {
        files::Error::Journal(error) => error,
        // The folder was deleted while it was read, which the next try will see.
        other => everturn_journal::Error::Unavailable(other.to_string()),
    })
}

async fn read_files(stream: &Stream) -> files::Result<(u64, Skills)> {
    let (workspace, folder) = (Workspace::open(stream).await?, folder_name(stream.id()));
    let mut by_directory = BTreeMap::new();
    for (path, file) in workspace.tree().await? {
        let (directory, name) = path.as_str().rsplit_once('/').unwrap_or(("", path.as_str()));
        if FILE_NAMES.contains(&name) && !file.is_directory() {
            by_directory.entry(directory.to_owned()).or_insert_with(|| (path.clone(), file));
        }
    }
    let found = Vec::from_iter(by_directory);
    let (within_limit, beyond) = found.split_at(found.len().min(limits::FOLDER_SKILLS));
    let mut skills = Skills::default();
    for some in within_limit.chunks(READ_TOGETHER) {
        let mut reads = Vec::new();
        for (directory, (path, file)) in some {
            reads.push(read_one(directory, path, file));
        }
        let outcomes = try_join_all(reads).await?;
        for ((directory, (path, _)), outcome) in some.iter().zip(outcomes) {
            let (folder, directory, path) = (folder.clone(), directory.clone(), path.to_string());
            match outcome {
                Ok(FrontMatter { name, description, .. }) => {
                    skills.skills.push(Skill { name, description, folder, directory, path });
                }
                Err(reason) => skills.problems.push(Problem { folder, path, reason }),
            }
        }
    }
    if let Some((_, (path, _))) = beyond.first() {
        let (most, all) = (limits::FOLDER_SKILLS, found.len());
        let reason = format!("the folder has {all} skills, and only the {most} before this one are read");
        skills.problems.push(Problem { folder: folder.clone(), path: path.to_string(), reason });
    }
    skills.missing.extend((!workspace.exists()).then_some(folder));
    Ok((workspace.offset(), skills))
}

/// Returns a skill's front matter, or the reason why the skill is not valid.
async fn read_one(
    directory: &str,
    path: &FilePath,
    file: &File,
) -> files::Result<Result<FrontMatter, String>> {
    let bytes = file.entry.blob.bytes;
    if bytes > limits::SKILL_BYTES as u64 {
        return Ok(Err(format!("it has {bytes} bytes, and the limit is {}", limits::SKILL_BYTES)));
    }
    match file.content(path).await {
        Ok(bytes) => Ok(front_matter::parse(&bytes, directory)),
        Err(files::Error::Conflict(_)) => Ok(Err("it is a link, and links are not followed".to_owned())),
        Err(files::Error::Outdated) => Ok(Err("its content is no longer stored".to_owned())),
        Err(error) => Err(error),
    }
}
