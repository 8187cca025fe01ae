//! The console and the chat widget: static files that call the API with a bearer token, as any client does.
//!
//! No cookie is ever set or read, so another site's request carries no authority.

mod files;
mod inspect;
mod sign_on;
mod stopped;
mod widget;

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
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
use everturn_descriptor::api::Level;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use utoipa_axum::routes;

use crate::{
    http::{
        app::App,
        caller::Caller,
        input::{Body, Query},
        problem::{Code, Problem, Result, forbidden},
        routes::{Access, Routes},
        sign_on::SignOnSettings,
    },
    resources::{self, ListedKind},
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
    #[command(flatten)]
    pub(crate) sign_on: SignOnSettings,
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
    if ["http://", "https://"].iter().any(|scheme| text.starts_with(scheme)) && text.contains(TRACE_ID) {
        Ok(text.into())
    } else {
        Err(format!("it must begin with http:// or https://, and hold {TRACE_ID}"))
    }
}

/// The calls that were made for the console. Any client may use them.
pub(crate) fn routes() -> Routes {
    let of_conversations = [routes!(inspect::feed), routes!(inspect::timeline)];
    let operate = [routes!(inspect::model_request), routes!(stopped::list), routes!(stopped::resume)];
    Routes::default()
        .with(Access::from(Level::Operate).for_tenants(), of_conversations)
        .with(Level::Operate, operate)
}

/// Returns the console's pages. They are kept apart from the API's router, so that no other origin may read them.
pub(crate) fn pages(app: App, settings: ConsoleSettings) -> Router {
    let secured = async |response: Response| (HEADERS, response).into_response();
    Router::new()
        // The redirect is relative, so that it works behind a proxy that adds a prefix.
        .route("/", get(Redirect::temporary("console/")))
        .route("/console", get(Redirect::temporary("console/")))
        .route("/console/", get(files::index))
        .route("/console/{*file}", get(files::get))
        .route("/console/session", get(session))
        .route("/console/link", post(follow_link))
        .route("/console/sign-on", get(sign_on::is_offered).post(sign_on::begin))
        .route("/console/sign-on/code", post(sign_on::finish))
        .layer(middleware::map_response(secured))
        // Other sites load the widget, so it is outside the console's headers.
        .route("/widget.js", get(widget::script))
        .layer(Extension(settings))
        .with_state(app)
}

#[derive(Serialize)]
struct Session {
    name: String,
    scope: Level,
    /// The token's project. The root token has none, because it may enter any project.
    project: Option<String>,
    /// The projects that a person who has signed on may choose from. Their scope may differ in each.
    projects: Vec<String>,
    is_person: bool,
    trace_url: Option<Arc<str>>,
    /// The kinds of resource that the token may read.
    resources: Vec<ListedKind>,
    /// The tenant that the token is limited to.
    tenant: Option<String>,
}

#[derive(Deserialize)]
struct Shown {
    /// The project that the console's address names.
    project: Option<String>,
}

async fn session(
    State(app): State<App>,
    Extension(settings): Extension<ConsoleSettings>,
    Query(shown): Query<Shown>,
    headers: HeaderMap,
) -> Result<Json<Session>> {
    let mut caller = Caller::identify(&app, &headers).await?;
    let (mut project, mut projects) = (caller.project().map(str::to_owned), Vec::new());
    if let Some(person) = caller.person().filter(|_| caller.level() < Level::Root) {
        // A role may name a project that does not exist at present.
        for name in person.projects() {
            match caller.clone().enter(name).await {
                Err(problem) if problem.code() == Code::PROJECT_NOT_FOUND => {}
                entered => projects.push(entered.map(|()| name.to_owned())?),
            }
        }
        let chosen = shown.project.filter(|name| projects.contains(name)).or(projects.first().cloned());
        let chosen =
            chosen.ok_or_else(|| forbidden("none of the projects in which you have a role exists"))?;
        caller.enter(project.insert(chosen)).await?;
    }
    caller.require(Level::Operate)?;
    Ok(Json(Session {
        name: caller.decider(None).token,
        scope: caller.level(),
        project,
        projects,
        is_person: caller.person().is_some(),
        trace_url: settings.trace_url,
        resources: resources::readable_by(&caller),
        tenant: caller.tenant().map(str::to_owned),
    }))
}

#[derive(Deserialize)]
struct Link {
    key: String,
}

async fn follow_link(
    State(app): State<App>,
    Extension(settings): Extension<ConsoleSettings>,
    body: Body,
) -> Result<Json<Value>> {
    let Link { key } = body.parse()?;
    if settings.link_key.as_ref().is_some_and(|own| own.as_bytes().ct_eq(key.as_bytes()).into()) {
        Ok(Json(json!({"token": app.root_token.current})))
    } else {
        Err(Problem::new(
            Code::UNAUTHORIZED,
            "this link has ended; use the one that `everturn dev` printed last",
        ))
    }
}
