use axum::{Json, http::StatusCode};
use everturn_base::Invalid;
use everturn_contracts::{
    DEFAULT,
    project::{self, Project, REGISTRY, Registration},
};
use everturn_journal::Stream;

use super::{Declared, Revised};
use crate::{
    conversations::ProjectPath,
    input::{At, Body, Query},
    page::{Page, Paging},
    problem::{Code, Problem, Result},
    store::Store,
};

impl Declared for Project {
    const NOUN: &str = "project";
    const NOT_FOUND: Code = Code::ProjectNotFound;

    fn validate(&self) -> std::result::Result<(), Invalid> {
        self.check()
    }

    fn check_name(name: &str) -> std::result::Result<(), Invalid> {
        project::check_name(name)
    }

    fn undeclared(name: &str) -> Option<Self> {
        (name == DEFAULT).then(Self::default)
    }

    async fn may_revise(stream: &Stream) -> Result<()> {
        match registration(stream).await? {
            Registration::Absent | Registration::Active { .. } => Ok(()),
            Registration::Deleted | Registration::BeingRemoved => Err(Problem::new(
                Code::ProjectBeingRemoved,
                "the projects domain has not yet removed all that the deleted project of this name held",
            )),
        }
    }
}

async fn registration(stream: &Stream) -> Result<Registration> {
    Ok(*stream.view("registration").await?.state)
}

/// The offset at which a project was created. It fails if there is no such project.
pub(crate) async fn project_since(store: &Store, name: &str) -> Result<u64> {
    if name == DEFAULT {
        return Ok(0);
    }
    let missing = || Problem::new(Code::ProjectNotFound, "there is no such project").field("project");
    let stream = store.0.stream(&project::stream(name).map_err(|_| missing())?);
    stream.refresh().await?;
    match registration(&stream).await? {
        Registration::Active { since } => Ok(since),
        _ => {
            // Anybody may ask for a project's keys, and their guesses must not fill the memory with handles.
            stream.release().await;
            Err(missing())
        }
    }
}

/// List projects: `default`, then the latest changed first
#[utoipa::path(get, path = "/v1/projects", operation_id = "list_projects",
    params(Paging), responses((status = 200, description = "A page", body = Page<Revised<Project>>)))]
pub(crate) async fn list(store: Store, Query(paging): Query<Paging>) -> Result<Json<Page<Revised<Project>>>> {
    store.definitions(REGISTRY).list(paging).await.map(Json)
}

/// Read a project
#[utoipa::path(get, path = "/v1/projects/{project}", operation_id = "get_project",
    params(ProjectPath), responses((status = 200, description = "The project", body = Revised<Project>)))]
pub(crate) async fn get(store: Store, At(at): At<ProjectPath>) -> Result<Json<Revised<Project>>> {
    store.definitions(REGISTRY).get(&at.project).await.map(Json)
}

/// Create or change a project
#[utoipa::path(put, path = "/v1/projects/{project}", operation_id = "put_project",
    params(ProjectPath), request_body = Project, responses((status = 200, description = "The project", body = Revised<Project>)))]
pub(crate) async fn put(store: Store, At(at): At<ProjectPath>, body: Body) -> Result<Json<Revised<Project>>> {
    store.definitions(REGISTRY).put(&at.project, &body).await.map(Json)
}

/// Delete a project
///
/// Its tokens stop at once. Then all its streams and secrets are removed, after which its name is free.
#[utoipa::path(delete, path = "/v1/projects/{project}", operation_id = "delete_project",
    params(ProjectPath), responses((status = 204, description = "It is gone, or never was")))]
pub(crate) async fn delete(store: Store, At(at): At<ProjectPath>) -> Result<StatusCode> {
    if at.project == DEFAULT {
        return Err(Invalid::new("project", "`default` cannot be deleted").into());
    }
    store.definitions::<Project>(REGISTRY).delete(&at.project, None).await
}
