//! The router and the OpenAPI document, made from one list.

use axum::{
    Extension, Json, Router, extract::FromRequestParts, http::request::Parts, middleware, routing::get,
};
use utoipa::{
    Modify, OpenApi,
    openapi::{
        self, Content, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};
use utoipa_axum::router::OpenApiRouter;

use crate::{
    accounts, audit, calls, clients, console, conversations, erasures, evals, fleet, hooks,
    http::{
        app::App,
        caller::Caller,
        channel, cors, memory, observe,
        problem::{self, Code, Problem},
        routes::operations,
    },
    memories, notifications, processors, projects, receivers, recovery, resources, search, storage, streams,
    tokens, unions, usage, work, workspaces,
};

#[derive(OpenApi)]
#[openapi(
    info(title = "Everturn", description = "A durable runtime for AI agents."),
    components(schemas(problem::Document, everturn_contracts::turns::Status, everturn_contracts::calls::CallStatus, everturn_contracts::calls::ApprovalStatus)),
    security(("token" = []))
)]
struct Api;

/// Returns the routes that the gateway has whichever descriptors it links.
fn own_api() -> OpenApiRouter<App> {
    let parts = [
        accounts::routes(),
        audit::routes(),
        calls::routes(),
        clients::routes(),
        console::routes(),
        conversations::routes(),
        erasures::routes(),
        evals::routes(),
        fleet::routes(),
        hooks::routes(),
        memories::routes(),
        notifications::routes(),
        processors::routes(),
        projects::routes(),
        receivers::routes(),
        recovery::routes(),
        resources::routes(),
        search::routes(),
        storage::routes(),
        streams::routes(),
        tokens::routes(),
        usage::routes(),
        work::routes(),
        workspaces::routes(),
    ];
    parts.into_iter().fold(OpenApiRouter::with_openapi(Api::openapi()), |all, more| all.merge(more.0))
}

fn api() -> OpenApiRouter<App> {
    own_api().merge(resources::of_descriptors().0)
}

/// Refuses a kind of resource that would take a path which the gateway has for something else.
pub(crate) fn check_paths(plural: &str) -> anyhow::Result<()> {
    let is_plain = !plural.is_empty()
        && plural
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte));
    anyhow::ensure!(is_plain, "the kind of resource {plural:?} must be named with a-z, 0-9, `-` and `_`");
    let root = format!("/v1/projects/{{project}}/{plural}");
    // The gateway may add routes below one resource, as it does for a connection's threads.
    let is_taken = |path: &String| {
        path.strip_prefix(&root)
            .is_some_and(|rest| rest.is_empty() || (rest.starts_with('/') && !rest.starts_with("/{name}/")))
    };
    anyhow::ensure!(
        !OWN_PATHS.iter().any(is_taken),
        "the kind of resource {plural} needs another name, because the gateway has routes at {root}"
    );
    Ok(())
}

static OWN_PATHS: std::sync::LazyLock<Vec<String>> =
    std::sync::LazyLock::new(|| own_api().into_openapi().paths.paths.into_keys().collect());

/// An extractor that accepts any valid token.
struct Known;

impl FromRequestParts<App> for Known {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        Caller::identify(app, &parts.headers).await.map(|_| Self)
    }
}

pub(crate) fn router(app: App, origins: cors::Cors) -> Router {
    observe::declare();
    recovery::declare_metrics();
    Router::from(api())
        .route("/v1/openapi.json", get(async |_: Known| Json(openapi())))
        .fallback(async |_: Known| Problem::new(Code::NOT_FOUND, "there is no such route"))
        .method_not_allowed_fallback(async |_: Known| {
            Problem::new(Code::METHOD_NOT_ALLOWED, "this route does not take that method")
        })
        .layer(middleware::from_fn_with_state(
            memory::Resources::new(&app.process.host),
            memory::within_budget,
        ))
        .layer(middleware::from_fn(clients::in_openai_shape))
        .layer(middleware::from_fn(observe::traced))
        .layer(middleware::from_fn_with_state(origins.into(), cors::allow_origins))
        .layer(Extension(app.clone()))
        .with_state(app)
}

/// Returns the OpenAPI document, with the kinds of resource that this program links.
pub fn openapi() -> openapi::OpenApi {
    let mut document = api().into_openapi();
    Common.modify(&mut document);
    document
}

/// What every operation shares.
struct Common;

impl Modify for Common {
    fn modify(&self, document: &mut openapi::OpenApi) {
        let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        let components = document.components.get_or_insert_default();
        components.add_security_scheme("token", bearer);
        unions::flatten(&mut components.schemas);
        let problem = ResponseBuilder::new()
            .description("An RFC 9457 problem")
            .content(problem::MEDIA_TYPE, Content::new(Some(Ref::from_schema_name("Problem"))))
            .build();
        for (path, mut item) in std::mem::take(&mut document.paths.paths) {
            for operation in operations(&mut item) {
                operation.tags = Some(vec![tag(&path).to_owned()]);
                operation.responses.responses.insert("default".to_owned(), problem.clone().into());
                if path.contains("/conversations/{id}") {
                    operation
                        .parameters
                        .get_or_insert_default()
                        .extend(channel::documented().into_iter().map(Into::into));
                }
            }
            document.paths.paths.insert(path.replace("{*", "{"), item);
        }
    }
}

/// Returns the group of a path's operations, which becomes a module or a class in a generated client.
fn tag(path: &str) -> &str {
    let Some(in_project) = path.strip_prefix("/v1/projects/{project}/") else {
        return match path.split('/').collect::<Vec<_>>()[..] {
            [_, "v1", "projects", ..] => "projects",
            [_, "connect", ..] => "accounts",
            [_, "hooks", ..] => "connections",
            [_, "callbacks" | "jwks", ..] => "calls",
            _ => "installation",
        };
    };
    match in_project.split('/').collect::<Vec<_>>()[..] {
        ["conversations", _, "messages" | "uploads" | "turns" | "model-requests", ..] => "turns",
        ["conversations", _, group @ ("calls" | "tools"), ..] => group,
        ["conversations", _, "files" | "mounts" | "sandbox", ..] | ["folders", ..] => "workspaces",
        ["feed" | "state" | "stopped", ..] => "streams",
        ["token"] => "tokens",
        ["users", _, "memory", ..] => "memory",
        ["users", ..] => "accounts",
        [first, ..] => first,
        [] => "projects",
    }
}

#[cfg(test)]
mod tests {
    use super::check_paths;

    #[test]
    fn a_kind_of_resource_cannot_take_the_path_of_another_route() {
        for taken in ["tokens", "token", "conversations", "state", "openai", "resources", "a/b", "{name}", ""]
        {
            assert!(check_paths(taken).is_err(), "{taken}");
        }
        for free in ["connections", "tokenizers", "price-lists"] {
            check_paths(free).unwrap();
        }
    }
}
