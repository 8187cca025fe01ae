//! Projects. They are declared like a project's own resources, but in the installation's registry.

use axum::{Json, http::StatusCode};
use everturn_agent_contract::limits::DEFAULT_MONTHLY_BUDGET_USD;
use everturn_base::Invalid;
use everturn_contracts::{
    DEFAULT,
    audit::Act,
    project::{self, Limits, Project, REGISTRY, Registration},
};
use everturn_descriptor::{
    api::{self, Level, Page, Paging},
    resource::{About, Declared, Resource, Revised, parse_declaration},
};
use everturn_journal::Stream;
use everturn_projects_contract::erasure_record::{Subject, record};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::http::{
    audit,
    caller::Caller,
    input::{At, Body, ProjectPath, Query},
    problem::{Code, Result},
    project::registration,
    routes::{Access, Routes},
    store::Store,
};

pub(crate) fn routes() -> Routes {
    Routes::default()
        .with(Level::Root, [routes!(list), routes!(get, delete)])
        .with(Access::from(Level::Root).audited_by_handler(), [routes!(put)])
        .with(Level::Admin, [routes!(limits)])
}

struct Projects;

impl Declared for Projects {
    const ABOUT: About = About {
        not_found: Code::PROJECT_NOT_FOUND,
        ..About::new("projects", "project", "The tenants of an installation.")
    };
    type Definition = Project;

    fn validate(project: &Project) -> std::result::Result<(), Invalid> {
        project.check()
    }

    fn validate_name(_: &str, name: &str) -> std::result::Result<(), Invalid> {
        project::check_name(name)
    }

    fn undeclared(name: &str) -> Option<Project> {
        (name == DEFAULT).then(Project::default)
    }

    async fn admit(stream: &Stream, _: &Project) -> api::Result<()> {
        match registration(stream).await? {
            Registration::Absent | Registration::Active { .. } => Ok(()),
            Registration::Deleted | Registration::BeingRemoved => Err(api::Problem::new(
                Code::PROJECT_BEING_REMOVED,
                "the projects domain has not yet removed all that the deleted project of this name held",
            )),
        }
    }
}

/// List projects: `default`, then the latest changed first
#[utoipa::path(get, path = "/v1/projects", operation_id = "list_projects",
    params(Paging), responses((status = 200, description = "A page", body = Page<Revised<Project>>)))]
pub(crate) async fn list(store: Store, Query(paging): Query<Paging>) -> Result<Json<Page<Revised<Project>>>> {
    Ok(Json(Projects::list(&store.context(REGISTRY), paging).await?))
}

/// Read a project
#[utoipa::path(get, path = "/v1/projects/{project}", operation_id = "get_project",
    params(ProjectPath), responses((status = 200, description = "The project", body = Revised<Project>)))]
pub(crate) async fn get(store: Store, At(at): At<ProjectPath>) -> Result<Json<Revised<Project>>> {
    store.resource::<Projects>(REGISTRY, &at.project).await.map(Json)
}

#[derive(Serialize, ToSchema)]
#[schema(as = LimitsInForce)]
pub(crate) struct InForce {
    #[serde(flatten)]
    #[schema(inline)]
    limits: Limits,
    /// What a project with no `monthly_budget_usd` may spend on the operator's providers in a month, in US dollars.
    #[serde(skip_serializing_if = "Option::is_none")]
    default_monthly_budget_usd: Option<u32>,
}

/// Read the limits in force
///
/// They are those that the root token has set, with the defaults filled in. Without `storage_mib` and `secrets`, a
/// project has a share of the room that is free. Any other limit that is absent does not bind.
#[utoipa::path(get, path = "/v1/projects/{project}/limits", operation_id = "get_limits",
    params(ProjectPath), responses((status = 200, description = "The limits", body = InForce)))]
pub(crate) async fn limits(store: Store, At(at): At<ProjectPath>) -> Result<Json<InForce>> {
    let set = store.resource::<Projects>(REGISTRY, &at.project).await?.definition.limits;
    let has_default_budget = at.project != DEFAULT && set.monthly_budget_usd.is_none();
    let limits = Limits {
        models: Some(set.model_patterns(&at.project)),
        private_addresses: Some(set.allows_private_addresses(&at.project)),
        ..everturn_descriptor::admission::with_defaults(&at.project, set)
    };
    Ok(Json(InForce {
        limits,
        default_monthly_budget_usd: has_default_budget.then_some(DEFAULT_MONTHLY_BUDGET_USD),
    }))
}

/// Create or change a project
///
/// A body without `limits` keeps the project's limits. Otherwise a limit that it leaves out goes back to its default.
#[utoipa::path(put, path = "/v1/projects/{project}", operation_id = "put_project",
    params(ProjectPath), request_body = Project, responses((status = 200, description = "The project", body = Revised<Project>)))]
pub(crate) async fn put(
    store: Store,
    caller: Caller,
    At(at): At<ProjectPath>,
    body: Body,
) -> Result<Json<Revised<Project>>> {
    project::check_name(&at.project)?;
    let (registry, mut project) =
        (store.context(REGISTRY), parse_declaration::<Projects>(&at.project, &body)?);
    // Changing a title must not lift a suspension.
    if body.member("limits").is_none()
        && let Some(current) = registry.with_deadline(Projects::read(&registry, &at.project)).await?
    {
        project.limits = current.definition.limits;
    }
    let act = Act::new("put_project", format!("projects/{}", at.project), audit::actor(&caller));
    let act = Act { limits: Some(project.limits.clone()), ..act };
    let putting = async { Ok(registry.with_deadline(Projects::put(&registry, &at.project, project)).await?) };
    audit::recorded_remedy(&store, &at.project, act, putting).await.map(Json)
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
    let registry = store.context(REGISTRY);
    let recording = async {
        if registry.with_deadline(Projects::read(&registry, &at.project)).await?.is_some() {
            record(&store.0, &at.project, Subject::Project).await?;
        }
        Ok(())
    };
    store.with_deadline(recording).await?;
    registry.with_deadline(Projects::delete(&registry, &at.project)).await?;
    Ok(StatusCode::NO_CONTENT)
}
