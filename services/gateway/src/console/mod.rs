//! The console: static pages that call the API with a bearer token, as any client does.
//!
//! No cookie is ever set or read, so another site's request carries no authority.

mod files;
mod inspect;
mod stopped;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    http::{
        HeaderMap, HeaderName,
        header::{
            CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS, X_FRAME_OPTIONS,
        },
    },
    middleware,
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use everturn_base::Host;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use utoipa_axum::routes;

use crate::{
    App,
    access::{Caller, Level},
    input::Body,
    problem::{Code, Problem, Result},
    routes::Routes,
};

const TRACE_ID: &str = "{trace_id}";
/// With trusted types and no policy, the browser refuses every way of turning text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
const HEADERS: [(HeaderName, &str); 6] = [
    (CONTENT_SECURITY_POLICY, POLICY),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (X_FRAME_OPTIONS, "DENY"),
    (REFERRER_POLICY, "no-referrer"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    (CACHE_CONTROL, "no-cache"),
];

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Console")]
pub struct ConsoleSettings {
    /// Where a trace is shown, such as `http://localhost:16686/trace/{trace_id}`
    #[arg(long, env = "EVERTURN_TRACE_URL", value_parser = trace_url)]
    trace_url: Option<Arc<str>>,
    #[arg(skip)]
    link_key: Option<Arc<str>>,
}

impl ConsoleSettings {
    /// The path of a link that signs in with the root token. It holds a key that ends with this process,
    /// so neither a log nor a browser's history keeps the token.
    pub fn allow_link(&mut self) -> String {
        let key = self.link_key.insert(hex::encode(Host::system().random::<16>()).into());
        format!("/console/#key={key}")
    }
}

fn trace_url(text: &str) -> std::result::Result<Arc<str>, String> {
    match ["http://", "https://"].iter().any(|scheme| text.starts_with(scheme)) && text.contains(TRACE_ID) {
        true => Ok(text.into()),
        false => Err(format!("it must begin with http:// or https://, and hold {TRACE_ID}")),
    }
}

/// The calls that were made for the console. Any client may use them.
pub(crate) fn routes() -> Routes {
    let operate = [
        routes!(inspect::feed),
        routes!(inspect::timeline),
        routes!(inspect::model_request),
        routes!(stopped::list),
        routes!(stopped::resume),
    ];
    Routes::default().with(Level::Operate, operate)
}

/// Apart from the API's router, so that no other origin may read these.
pub(crate) fn pages(app: App) -> Router {
    let secured = async |response: Response| (HEADERS, response).into_response();
    Router::new()
        // Relative, so that it holds behind a proxy's prefix.
        .route("/", get(Redirect::temporary("console/")))
        .route("/console", get(Redirect::temporary("console/")))
        .route("/console/", get(files::index))
        .route("/console/{*file}", get(files::get))
        .route("/console/session", get(session))
        .route("/console/link", post(follow_link))
        .layer(middleware::map_response(secured))
        .with_state(app)
}

#[derive(Serialize)]
struct Session {
    name: String,
    scope: Level,
    /// Absent for the root token, which enters any.
    project: Option<String>,
    trace_url: Option<Arc<str>>,
}

async fn session(State(app): State<App>, headers: HeaderMap) -> Result<Json<Session>> {
    let caller = Caller::identify(&app, &headers).await?;
    caller.require(Level::Operate)?;
    Ok(Json(Session {
        name: caller.decider(None).token,
        scope: caller.level(),
        project: caller.project().map(str::to_owned),
        trace_url: app.console.trace_url.clone(),
    }))
}

#[derive(Deserialize)]
struct Link {
    key: String,
}

async fn follow_link(State(app): State<App>, body: Body) -> Result<Json<Value>> {
    let Link { key } = body.parse()?;
    match app.console.link_key.as_ref().is_some_and(|own| own.as_bytes().ct_eq(key.as_bytes()).into()) {
        true => Ok(Json(json!({"token": app.token}))),
        false => Err(Problem::new(
            Code::Unauthorized,
            "this link has ended; use the one that `everturn dev` printed last",
        )),
    }
}
