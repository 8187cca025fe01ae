//! Reading the audit trail.

use axum::Json;
use everturn_base::{EventSet, Timestamp};
use everturn_contracts::{
    audit::{self, Act},
    limits,
    project::REGISTRY,
};
use everturn_descriptor::api::{Level, Page, limit};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::http::{
    input::{At, ProjectPath, Query},
    problem::Result,
    routes::Routes,
    store::{FILLING_TIME, Store},
};

pub(crate) fn routes() -> Routes {
    Routes::default().with(Level::Admin, [routes!(of_project)]).with(Level::Root, [routes!(of_installation)])
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Filter {
    /// Only the acts of the token or person with this `id` or `name`.
    by: Option<String>,
    /// Only the acts with this `action`.
    action: Option<String>,
    /// Only the acts whose `target` begins with this.
    target: Option<String>,
    /// The `next` value of the previous page.
    cursor: Option<u64>,
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = AuditedAct)]
pub(crate) struct Entry {
    #[schema(value_type = String, format = DateTime)]
    time: Timestamp,
    #[serde(flatten)]
    #[schema(inline)]
    act: Act,
}

impl Filter {
    fn matches(&self, Act { action, target, by, .. }: &Act) -> bool {
        self.by.as_ref().is_none_or(|wanted| [&by.id, &by.name].contains(&wanted))
            && self.action.as_ref().is_none_or(|wanted| wanted == action)
            && self.target.as_ref().is_none_or(|wanted| target.starts_with(wanted))
    }

    async fn page(&self, store: &Store, project: &str) -> Result<Json<Page<Entry>>> {
        let (trail, limit, started) =
            (store.0.stream(&audit::stream(project)?), limit(self.limit)?, Instant::now());
        let head = store.with_deadline(async { Ok(trail.refresh().await?) }).await?;
        let (mut items, mut last) = (Vec::new(), self.cursor.unwrap_or(u64::MAX).min(head.offset));
        while last > head.incarnation && items.len() < limit && started.elapsed() < FILLING_TIME {
            let after = last.saturating_sub(limits::PAGE_ITEMS_DEFAULT as u64).max(head.incarnation);
            let count = (last - after) as usize;
            let window = async { Ok(trail.read_page(after, count).await?) };
            last = after;
            for event in store.with_deadline(window).await?.iter().rev() {
                if items.len() == limit {
                    last = event.offset;
                    break;
                }
                let act = Act::decode(event).and_then(|act| act.ok()).filter(|act| self.matches(act));
                items.extend(act.map(|act| Entry { time: event.time, act }));
            }
        }
        Ok(Json(Page { items, next: (last > head.incarnation).then(|| last.to_string()) }))
    }
}

/// List a project's administrative acts and verdicts, newest first
#[utoipa::path(get, path = "/v1/projects/{project}/audit", operation_id = "list_audit",
    params(ProjectPath, Filter), responses((status = 200, description = "A page", body = Page<Entry>)))]
async fn of_project(
    store: Store,
    At(at): At<ProjectPath>,
    Query(filter): Query<Filter>,
) -> Result<Json<Page<Entry>>> {
    filter.page(&store, &at.project).await
}

/// List the acts on the installation and on whole projects, newest first
#[utoipa::path(get, path = "/v1/audit", operation_id = "list_installation_audit",
    params(Filter), responses((status = 200, description = "A page", body = Page<Entry>)))]
async fn of_installation(store: Store, Query(filter): Query<Filter>) -> Result<Json<Page<Entry>>> {
    filter.page(&store, REGISTRY).await
}
