//! The router and the OpenAPI document, made from one list.

use axum::{
    Extension, Json, Router, extract::FromRequestParts, http::request::Parts, middleware, routing::get,
};
use serde_json::json;
use utoipa::{
    Modify, OpenApi,
    openapi::{
        self, Content, PathItem, Ref, ResponseBuilder,
        extensions::Extensions,
        path::Operation,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};
use utoipa_axum::{
    router::{OpenApiRouter, UtoipaMethodRouter},
    routes,
};

use crate::{
    App,
    access::{self, Caller, Level, cors, tokens},
    calls::{self, approvals, outcomes},
    conversations,
    definitions::{agents, connections, egress, projects, retention, secrets, tools},
    erasures, fleet, hooks, observe,
    problem::{self, Code, Problem},
    processors, receivers, streams, turns,
};

#[derive(OpenApi)]
#[openapi(
    info(title = "Everturn", description = "A durable runtime for AI agents."),
    components(schemas(problem::Document, everturn_contracts::turns::Status, everturn_contracts::calls::CallStatus, everturn_contracts::calls::ApprovalStatus)),
    security(("token" = []))
)]
struct Api;

fn api() -> OpenApiRouter<App> {
    use conversations::{controls, external, fork, messages, mounts};
    let chat = [
        routes!(messages::send),
        routes!(turns::list),
        routes!(turns::get),
        routes!(turns::stream),
        routes!(turns::cancel),
        routes!(turns::retry),
        routes!(approvals::list),
        routes!(approvals::get, approvals::decide),
    ];
    let operate = [
        routes!(conversations::list),
        routes!(conversations::get, conversations::put, conversations::remove),
        routes!(fork::post),
        routes!(external::push),
        routes!(external::end),
        routes!(controls::pause),
        routes!(controls::resume),
        routes!(controls::clear),
        routes!(mounts::list),
        routes!(mounts::get),
        routes!(calls::uncertain),
        routes!(calls::list),
        routes!(calls::get),
        routes!(calls::result, outcomes::report),
        routes!(outcomes::resolve),
        routes!(egress::get),
        routes!(connections::list),
        routes!(connections::get),
        routes!(hooks::open_thread),
        routes!(hooks::redeliver),
        routes!(retention::get),
        routes!(secrets::list),
        routes!(secrets::get),
        routes!(tokens::list, tokens::issue),
        routes!(tokens::get, tokens::revoke),
        routes!(processors::list),
        routes!(processors::state::get),
        routes!(streams::list),
        routes!(streams::read, streams::append, streams::remove),
    ];
    let admin = [
        routes!(mounts::put, mounts::delete),
        routes!(egress::put, egress::delete),
        routes!(retention::put, retention::delete),
        routes!(erasures::request),
        routes!(erasures::get),
        routes!(secrets::put, secrets::delete),
        routes!(secrets::audit),
        routes!(connections::put, connections::delete),
    ];
    let root = [
        routes!(projects::list),
        routes!(projects::get, projects::put, projects::delete),
        routes!(processors::forget),
        routes!(fleet::report),
        routes!(fleet::verify),
        routes!(fleet::checkup),
    ];
    let own = Routes::default()
        .with(Level::Chat, chat)
        .with(Level::Operate, operate)
        .with(Level::Admin, admin)
        .with(Level::Root, root);
    let without_token = OpenApiRouter::with_openapi(Api::openapi())
        .routes(routes!(hooks::receive))
        .routes(routes!(receivers::jwks))
        .routes(routes!(receivers::callback));
    [
        own,
        agents::routes(),
        tools::routes(),
        crate::clients::routes(),
        crate::console::routes(),
        crate::notifications::routes(),
        crate::repositories::routes(),
        crate::schedules::routes(),
        crate::workspaces::routes(),
    ]
    .into_iter()
    .fold(without_token, |all, more| all.merge(more.0))
}

/// A route can be added only with who may use it.
#[derive(Default)]
pub(crate) struct Routes(OpenApiRouter<App>);

impl Routes {
    pub fn with(mut self, level: Level, routes: impl IntoIterator<Item = UtoipaMethodRouter<App>>) -> Self {
        for (schemas, mut paths, handlers) in routes {
            for operation in paths.paths.values_mut().flat_map(operations) {
                operation.extensions = Some(Extensions::from_iter([("x-scope", json!(level))]));
            }
            let guarded = handlers.route_layer(middleware::from_fn_with_state(level, access::guard));
            self.0 = self.0.routes((schemas, paths, guarded));
        }
        self
    }
}

fn operations(item: &mut PathItem) -> impl Iterator<Item = &mut Operation> {
    [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete].into_iter().flatten()
}

/// Any token that holds.
struct Known;

impl FromRequestParts<App> for Known {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        Caller::identify(app, &parts.headers).await.map(|_| Self)
    }
}

pub(crate) fn router(app: App, origins: cors::Cors) -> Router {
    observe::declare();
    Router::from(api())
        .route("/v1/openapi.json", get(async |_: Known| Json(openapi())))
        .fallback(async |_: Known| Problem::new(Code::NotFound, "there is no such route"))
        .method_not_allowed_fallback(async |_: Known| {
            Problem::new(Code::MethodNotAllowed, "this route does not take that method")
        })
        .layer(middleware::from_fn(crate::clients::in_openai_shape))
        .layer(middleware::from_fn(observe::traced))
        .layer(middleware::from_fn_with_state(origins.into(), cors::allow_origins))
        .layer(Extension(app.clone()))
        .with_state(app)
}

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
        document.components.get_or_insert_default().add_security_scheme("token", bearer);
        let problem = ResponseBuilder::new()
            .description("An RFC 9457 problem")
            .content(problem::MEDIA_TYPE, Content::new(Some(Ref::from_schema_name("Problem"))))
            .build();
        for (path, mut item) in std::mem::take(&mut document.paths.paths) {
            for operation in operations(&mut item) {
                operation.responses.responses.insert("default".to_owned(), problem.clone().into());
                if path.contains("/conversations/{id}") {
                    operation
                        .parameters
                        .get_or_insert_default()
                        .extend(conversations::channel::documented().into_iter().map(Into::into));
                }
            }
            document.paths.paths.insert(path.replace("{*", "{"), item);
        }
    }
}
