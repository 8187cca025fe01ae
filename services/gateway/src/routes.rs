//! The router and the OpenAPI document, made from one list.

use axum::{
    Json, Router,
    extract::{MatchedPath, Request},
    middleware::{self, Next},
    response::Response,
    routing::get,
};
use everturn_base::TraceContext;
use everturn_telemetry::continue_trace;
use tracing::Instrument;
use utoipa::{
    Modify, OpenApi,
    openapi::{
        self, Content, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    App, agents, auth, conversations, fleet,
    problem::{self, Code, Problem},
    streams, turns,
};

#[derive(OpenApi)]
#[openapi(
    info(title = "Everturn", description = "A durable runtime for AI agents."),
    components(schemas(problem::Document, everturn_contracts::turns::Status)),
    security(("token" = []))
)]
struct Api;

fn api() -> OpenApiRouter<App> {
    OpenApiRouter::with_openapi(Api::openapi())
        .routes(routes!(conversations::list))
        .routes(routes!(conversations::get, conversations::remove))
        .routes(routes!(conversations::send))
        .routes(routes!(turns::list))
        .routes(routes!(turns::get))
        .routes(routes!(turns::stream))
        .routes(routes!(turns::cancel))
        .routes(routes!(turns::retry))
        .routes(routes!(agents::list))
        .routes(routes!(agents::get, agents::put, agents::delete))
        .routes(routes!(agents::revisions))
        .routes(routes!(agents::rollback))
        .routes(routes!(streams::list))
        .routes(routes!(streams::read, streams::append, streams::remove))
        .routes(routes!(fleet::report))
        .routes(routes!(fleet::verify))
}

pub(crate) fn router(app: App) -> Router {
    Router::from(api())
        .route("/v1/openapi.json", get(async || Json(openapi())))
        .fallback(async || Problem::new(Code::NotFound, "there is no such route"))
        .method_not_allowed_fallback(async || {
            Problem::new(Code::MethodNotAllowed, "this route does not take that method")
        })
        .layer(middleware::from_fn(traced))
        .layer(middleware::from_fn_with_state(app.clone(), auth::require_token))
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
            for operation in
                [&mut item.get, &mut item.put, &mut item.post, &mut item.delete].into_iter().flatten()
            {
                operation.responses.responses.insert("default".to_owned(), problem.clone().into());
            }
            document.paths.paths.insert(path.replace("{*", "{"), item);
        }
    }
}

/// Continues the caller's trace, so that the commits of this request carry it.
async fn traced(request: Request, next: Next) -> Response {
    let headers = request.headers();
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(str::to_owned);
    let parent = header("traceparent").map(|traceparent| TraceContext {
        traceparent,
        tracestate: header("tracestate").filter(|state| state.len() <= 512).unwrap_or_default(),
    });
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
    let span = tracing::info_span!(
        "request",
        otel.name = format!("{} {route}", request.method()),
        otel.kind = "server"
    );
    next.run(request).instrument(continue_trace(span, parent.as_ref())).await
}
