//! The skills in a folder.

use axum::Json;
use everturn_agent_contract::skills;
use serde::Serialize;
use utoipa::ToSchema;

use super::folders;
use crate::http::{
    input::{At, NamePath},
    problem::Result,
    store::Store,
};

#[derive(Serialize, ToSchema)]
pub(super) struct FolderSkills {
    skills: Vec<Skill>,
    /// The skills that are left out.
    problems: Vec<SkillProblem>,
}

#[derive(Serialize, ToSchema)]
struct Skill {
    name: String,
    description: String,
    /// The path of its `SKILL.md` in the folder.
    path: String,
}

#[derive(Serialize, ToSchema)]
struct SkillProblem {
    /// The path of the `SKILL.md` in the folder.
    path: String,
    reason: String,
}

/// List the skills in a folder, and say what is wrong with those that are left out
#[utoipa::path(get, path = "/v1/projects/{project}/folders/{name}/skills", operation_id = "list_folder_skills",
    params(NamePath), responses((status = 200, description = "The skills, by path", body = FolderSkills)))]
pub(super) async fn list(store: Store, At(at): At<NamePath>) -> Result<Json<FolderSkills>> {
    let names = [at.name];
    let found = store.with_deadline(async { Ok(skills::list(&store.0, &at.project, &names).await?) }).await?;
    if !found.missing.is_empty() {
        return Err(folders::not_found());
    }
    let skill = |skills::Skill { name, description, path, .. }| Skill { name, description, path };
    let problem = |skills::Problem { path, reason, .. }| SkillProblem { path, reason };
    Ok(Json(FolderSkills {
        skills: found.skills.into_iter().map(skill).collect(),
        problems: found.problems.into_iter().map(problem).collect(),
    }))
}
