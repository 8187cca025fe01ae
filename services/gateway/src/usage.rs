//! Reading the ledger of usage.

use axum::Json;
use everturn_agent_contract::ledger::{Dimension, Group, Ledger, Question};
use everturn_base::Invalid;
use everturn_descriptor::api::{Level, Page, limit};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::http::{
    caller::Caller,
    input::{At, ProjectPath, Query},
    problem::Result,
    routes::{Access, Routes},
    store::Store,
};

pub(crate) fn routes() -> Routes {
    Routes::default().with(Access::from(Level::Operate).for_tenants(), [routes!(list)])
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct UsageQuery {
    /// Any of `tenant`, `user`, `agent`, `model` and `day`, joined by commas. Without it, all usage is one group.
    group_by: Option<String>,
    /// The first day in UTC, such as `2027-01-01`. The default is the first of the month of `to`.
    from: Option<String>,
    /// The last day in UTC. The default is today.
    to: Option<String>,
    /// Counts only this tenant's usage. A token for one tenant sees no other's.
    tenant: Option<String>,
    /// Counts only the usage of users with this id.
    user: Option<String>,
    /// The `next` value of the previous page.
    cursor: Option<String>,
    /// The most items in a page, from 1 to 1,000. The default is 100.
    limit: Option<usize>,
}

/// A group has a key only if `group_by` names it. The key is null for usage that has no such value.
type GroupKey = Option<Option<String>>;

/// The usage of one group. It has the keys that `group_by` names, each of which is null for usage without one.
#[derive(Serialize, ToSchema)]
pub(crate) struct UsageGroup {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    tenant: GroupKey,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    user: GroupKey,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    agent: GroupKey,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    model: GroupKey,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    day: GroupKey,
    /// All input, whether it was cached or not.
    input_tokens: u64,
    cached_input_tokens: u64,
    cache_write_tokens: u64,
    /// All output, including reasoning.
    output_tokens: u64,
    reasoning_tokens: u64,
    /// The cost in US dollars.
    cost_usd: f64,
    /// The part of the cost that was spent on the operator's providers.
    operator_cost_usd: f64,
    /// The tokens that the cost leaves out, because their model has no price.
    unpriced_tokens: u64,
}

impl UsageGroup {
    fn new(group: &Group, group_by: &[Dimension]) -> Self {
        let key =
            |dimension| group_by.contains(&dimension).then(|| group.value(dimension).map(str::to_owned));
        let counts = group.counts;
        Self {
            tenant: key(Dimension::Tenant),
            user: key(Dimension::User),
            agent: key(Dimension::Agent),
            model: key(Dimension::Model),
            day: key(Dimension::Day),
            input_tokens: counts.input_tokens,
            cached_input_tokens: counts.cached_input_tokens,
            cache_write_tokens: counts.cache_write_tokens,
            output_tokens: counts.output_tokens,
            reasoning_tokens: counts.reasoning_tokens,
            cost_usd: counts.cost_usd(),
            operator_cost_usd: counts.operator_cost_usd(),
            unpriced_tokens: counts.unpriced_tokens,
        }
    }
}

fn parse_group_by(names: &str) -> std::result::Result<Vec<Dimension>, Invalid> {
    let parse = |name: &str| {
        serde_json::from_value(name.into()).map_err(|_| {
            Invalid::new("group_by", format!("has {name:?}, which is not tenant, user, agent, model or day"))
        })
    };
    names.split(',').map(str::trim).filter(|name| !name.is_empty()).map(parse).collect()
}

/// List usage and its cost, in groups
///
/// It includes conversations that have been removed, and is at most five seconds behind. The groups are sorted by
/// user, tenant, day, agent and model.
#[utoipa::path(get, path = "/v1/projects/{project}/usage", operation_id = "list_usage", params(ProjectPath, UsageQuery),
    responses((status = 200, description = "The groups", body = Page<UsageGroup>)))]
pub(crate) async fn list(
    store: Store,
    caller: Caller,
    At(at): At<ProjectPath>,
    Query(query): Query<UsageQuery>,
) -> Result<Json<Page<UsageGroup>>> {
    let UsageQuery { group_by, from, to, tenant, user, cursor, .. } = query;
    let tenant = caller.own_tenant("tenant", tenant)?;
    let group_by = parse_group_by(&group_by.unwrap_or_default())?;
    let question = Question { group_by, from, to, tenant, user, cursor, limit: limit(query.limit)? };
    let ledger = Ledger::of(&store.0, &at.project)?;
    let report = store.with_deadline(async { Ok(ledger.report(&question).await?) }).await?;
    let items = report.groups.iter().map(|group| UsageGroup::new(group, &question.group_by)).collect();
    Ok(Json(Page { items, next: report.next }))
}
