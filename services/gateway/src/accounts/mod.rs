//! Users' accounts in other services: what a backend does with them, and the pages at which a user connects one.

mod connect;
mod html;

use axum::{Json, extract::State, http::StatusCode};
use everturn_base::{Invalid, Timestamp};
use everturn_contracts::{
    account::{Integration, check_integration_name},
    audit,
    conversation::Principal,
};
use everturn_descriptor::api::{self, Level, Page};
use everturn_secrets::{Account, AccountRecord, Credential};
use everturn_tools_contract::accounts::{self, Integrations, Step};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::http::{
    app::App,
    caller::Caller,
    input::{At, Body, Query},
    problem::{Code, Problem, Result},
    routes::{Access, Routes},
    store::Store,
};

pub(crate) fn routes() -> Routes {
    Routes::default()
        .with(
            Access::from(Level::Operate).for_tenants(),
            [routes!(list), routes!(get, put, delete), routes!(link)],
        )
        .without_token([routes!(connect::show, connect::submit), routes!(connect::callback)])
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct UserPath {
    pub project: String,
    pub user: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct AccountPath {
    project: String,
    user: String,
    /// The integration's name.
    name: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct InTenant {
    /// The user's tenant. Without it, the user is the one of that id who has no tenant.
    tenant: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Filter {
    /// The user's tenant, if they have one.
    tenant: Option<String>,
    /// The `next` value of the previous page.
    cursor: Option<String>,
    limit: Option<usize>,
}

#[derive(Deserialize, ToSchema)]
pub(crate) struct NewAccount {
    /// The user's credential. It is sealed, and can never be read back.
    #[schema(write_only)]
    value: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Account)]
pub(crate) struct Shown {
    /// The integration's name.
    name: String,
    /// The origins to which the credential may be sent.
    origins: Vec<String>,
    #[schema(value_type = String, format = DateTime)]
    connected_at: Timestamp,
    /// Everturn holds a refresh token, with which it renews the credential.
    renewable: bool,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct AccountLink {
    /// Whoever holds this link can connect the user's account, so give it to nobody else.
    url: String,
}

impl Shown {
    fn of(Account { integration, credential, .. }: Account) -> Option<Self> {
        credential.map(|credential| Self::new(integration, credential))
    }

    fn new(name: String, Credential { origins, connected_at, grant, .. }: Credential) -> Self {
        Self { name, origins, connected_at, renewable: grant.is_some() }
    }
}

impl InTenant {
    pub fn principal(self, caller: &Caller, user: &str) -> Result<Principal> {
        let principal =
            Principal { tenant: caller.own_tenant("tenant", self.tenant)?, user: user.to_owned() };
        principal.check()?;
        Ok(principal)
    }
}

impl AccountPath {
    fn record(&self, app: &App, store: &Store, principal: &Principal) -> Result<AccountRecord> {
        check_integration_name("name", &self.name)?;
        Ok(app.vault(store).account(&self.project, principal, &self.name))
    }
}

async fn integration(store: &Store, project: &str, name: &str) -> Result<Integration> {
    Ok(store.resource::<Integrations>(project, name).await?.definition)
}

/// List a user's connected accounts
#[utoipa::path(get, path = "/v1/projects/{project}/users/{user}/accounts", operation_id = "list_accounts",
    params(UserPath, Filter), responses((status = 200, description = "A page", body = Page<Shown>)))]
pub(crate) async fn list(
    State(app): State<App>,
    store: Store,
    caller: Caller,
    At(at): At<UserPath>,
    Query(Filter { tenant, cursor, limit }): Query<Filter>,
) -> Result<Json<Page<Shown>>> {
    let (principal, limit) = (InTenant { tenant }.principal(&caller, &at.user)?, api::limit(limit)?);
    let listing = async { Ok(app.vault(&store).accounts_of(&at.project, &principal).await?) };
    let shown = store.with_deadline(listing).await?.into_iter().filter_map(Shown::of);
    let mut rest = shown.filter(|shown| cursor.as_ref().is_none_or(|cursor| shown.name > *cursor));
    let items = Vec::from_iter(rest.by_ref().take(limit));
    Ok(Json(Page { next: rest.next().and(items.last()).map(|last| last.name.clone()), items }))
}

/// Read about a user's account
#[utoipa::path(get, path = "/v1/projects/{project}/users/{user}/accounts/{name}", operation_id = "get_account",
    params(AccountPath, InTenant), responses((status = 200, description = "All but the credential", body = Shown)))]
pub(crate) async fn get(
    State(app): State<App>,
    store: Store,
    caller: Caller,
    At(at): At<AccountPath>,
    Query(tenant): Query<InTenant>,
) -> Result<Json<Shown>> {
    let record = at.record(&app, &store, &tenant.principal(&caller, &at.user)?)?;
    let account = store.with_deadline(async { Ok(record.read().await?) }).await?;
    let missing = || Problem::new(Code::NOT_FOUND, format!("this user has not connected {}", at.name));
    Shown::of(account).map(Json).ok_or_else(missing)
}

/// Store a user's credential
///
/// It replaces any earlier one, and the calls that wait for this account go on.
#[utoipa::path(put, path = "/v1/projects/{project}/users/{user}/accounts/{name}", operation_id = "put_account",
    params(AccountPath, InTenant), request_body = NewAccount,
    responses((status = 200, description = "All but the credential", body = Shown)))]
pub(crate) async fn put(
    State(app): State<App>,
    store: Store,
    caller: Caller,
    At(at): At<AccountPath>,
    Query(tenant): Query<InTenant>,
    body: Body,
) -> Result<Json<Shown>> {
    let record = at.record(&app, &store, &tenant.principal(&caller, &at.user)?)?;
    // A parser's complaint quotes its input, and the credential may be anywhere in a body that is malformed.
    let malformed = |_| Invalid::new("body", "must be a JSON object with a string `value`, and nothing else");
    let NewAccount { value } = body.parse().map_err(malformed)?;
    let integration = integration(&store, &at.project, &at.name).await?;
    let credential = Credential::new(&value, &integration, store.0.host().now())?;
    store.with_deadline(async { Ok(record.put(&credential, None).await?) }).await?;
    Ok(Json(Shown::new(at.name, credential)))
}

/// Delete a user's credential
#[utoipa::path(delete, path = "/v1/projects/{project}/users/{user}/accounts/{name}", operation_id = "delete_account",
    params(AccountPath, InTenant), responses((status = 204, description = "It is gone, or never was")))]
pub(crate) async fn delete(
    State(app): State<App>,
    store: Store,
    caller: Caller,
    At(at): At<AccountPath>,
    Query(tenant): Query<InTenant>,
) -> Result<StatusCode> {
    let record = at.record(&app, &store, &tenant.principal(&caller, &at.user)?)?;
    store.with_deadline(async { Ok(record.disconnect().await?) }).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Get the link at which a user connects an account
///
/// It works once, and for an hour at least.
#[utoipa::path(post, path = "/v1/projects/{project}/users/{user}/accounts/{name}/link", operation_id = "link_account",
    params(AccountPath, InTenant), responses((status = 200, description = "The link", body = AccountLink)))]
pub(crate) async fn link(
    store: Store,
    caller: Caller,
    At(at): At<AccountPath>,
    Query(tenant): Query<InTenant>,
) -> Result<Json<AccountLink>> {
    let principal = tenant.principal(&caller, &at.user)?;
    integration(&store, &at.project, &at.name).await?;
    // A worker stores the link, so no write of this request would record the act, or be refused for lack of room.
    let recording = async {
        store.0.stream(&audit::stream(&at.project)?).check_room(0).await?;
        Ok(everturn_journal::about_to_write().await?)
    };
    store.with_deadline(recording).await?;
    let url = accounts::ask(&store.0, &at.project, Step::OpenLink { principal, integration: at.name }).await;
    Ok(Json(AccountLink { url: url.map_err(connect::problem_of)? }))
}
