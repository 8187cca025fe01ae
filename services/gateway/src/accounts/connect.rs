//! The link at which a user connects an account, and the address to which an OAuth server sends them back.
//!
//! Opening a link changes nothing, because chat apps and mail scanners open links too. The page says whose account
//! it will become, and only the browser that has been shown that page can go on.

use std::collections::HashMap;

use axum::{
    extract::{RawQuery, Request, State},
    http::{
        HeaderMap, StatusCode,
        header::{COOKIE, LOCATION, SET_COOKIE},
    },
    response::{IntoResponse, Response},
};
use everturn_base::obligation::Fault;
use everturn_contracts::{account::Integration, conversation::Principal, limits};
use everturn_secrets::{Account, AccountRecord, Credential};
use everturn_tools_contract::accounts::{self, LINK_CLOSED, Step, UNANSWERED};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    html::{Form, PRIVATE, page},
    integration,
};
use crate::http::{
    app::App,
    input::{At, NamePath, raw_body},
    problem::{Code, Problem, Result, forbidden},
    store::Store,
};

const COOKIE_NAME: &str = "everturn_connect";
const COOKIE_BYTES: usize = 16;
/// A form may spell each byte of a key with three.
const FORM_BYTES: usize = 4 * limits::SECRET_BYTES;
/// How much of an error that an OAuth server sent through the browser is shown.
const ERROR_CHARS: usize = 200;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct LinkPath {
    project: String,
    /// The secret part of the link.
    link: String,
}

fn closed() -> Problem {
    Problem::new(Code::NOT_FOUND, "this link has been used, has expired, or was begun in another browser")
}

/// Turns a worker's refusal into a problem.
pub(super) fn problem_of(Fault { code, message }: Fault) -> Problem {
    match code.as_str() {
        LINK_CLOSED => closed(),
        UNANSWERED => Problem::new(Code::PROCESSOR_UNAVAILABLE, message),
        _ => Problem::new(Code::ACCOUNT_NOT_CONNECTED, message),
    }
}

/// Shows a problem as a page, because a person reads it.
fn or_error_page(answer: Result<Response>) -> Response {
    answer.unwrap_or_else(|problem| {
        let document = serde_json::json!(problem.document());
        let reason = format!("Reason: {}.", document["detail"].as_str().unwrap_or_default());
        page(problem.code().status, "The account was not connected", &[reason], None)
    })
}

fn connected(name: &str) -> Response {
    let text = "You can close this page. Whatever was waiting for the account goes on by itself.";
    page(StatusCode::OK, &format!("Your {name} account is connected"), &[text.to_owned()], None)
}

fn browser_of(headers: &HeaderMap) -> Option<String> {
    let cookies = headers.get_all(COOKIE).iter().filter_map(|value| value.to_str().ok());
    let mut values = cookies
        .flat_map(|cookies| cookies.split(';'))
        .filter_map(|cookie| cookie.trim().strip_prefix(COOKIE_NAME)?.strip_prefix('='));
    values.find(|value| hex::decode(value).is_ok_and(|bytes| bytes.len() == COOKIE_BYTES)).map(str::to_owned)
}

fn fields(form: &[u8]) -> HashMap<String, String> {
    form_urlencoded::parse(form).into_owned().collect()
}

impl LinkPath {
    /// Returns the account of a link that is open, with the link's secret.
    async fn open(&self, app: &App, store: &Store) -> Result<(AccountRecord, Account, Integration, &str)> {
        let finding = async { Ok(app.vault(store).account_at(&self.project, &self.link).await?) };
        let found = store.with_deadline(finding).await?;
        let (record, account, secret) =
            found.filter(|(_, account, secret)| account.has_link(secret)).ok_or_else(closed)?;
        let integration = integration(store, &self.project, &account.integration).await?;
        if integration.connect_url.is_some() {
            return Err(closed());
        }
        Ok((record, account, integration, secret))
    }
}

/// Show the page at which a user connects an account
#[utoipa::path(get, path = "/connect/{project}/{link}", operation_id = "show_connect_page", security(()),
    params(LinkPath), responses((status = 200, description = "A page", content_type = "text/html", body = String)))]
pub(crate) async fn show(State(app): State<App>, At(at): At<LinkPath>, headers: HeaderMap) -> Response {
    let showing = async {
        let store = Store::of(&app)?;
        let (_, account, integration, _) = at.open(&app, &store).await?;
        let Principal { tenant, user } = &account.principal;
        let tenant = tenant.as_ref().map(|tenant| format!(" of “{tenant}”")).unwrap_or_default();
        let paragraphs = [
            format!(
                "The agents of “{}” will use this account at {} whenever they act for the user “{user}”{tenant}.",
                at.project,
                integration.allowed_origins()?.join(", "),
            ),
            "Go on only if you are that user. If somebody else gave you this link, they would get to use your account."
                .to_owned(),
        ];
        let browser =
            browser_of(&headers).unwrap_or_else(|| hex::encode(store.0.host().random::<COOKIE_BYTES>()));
        // With no path, the cookie covers this project's links and callbacks, under whatever prefix a proxy adds.
        let cookie = format!("{COOKIE_NAME}={browser}; HttpOnly; SameSite=Lax");
        let form = Form { browser: &browser, asks_for_key: integration.oauth.is_none() };
        let title = format!("Connect your {} account", account.integration);
        Ok(([(SET_COOKIE, cookie)], page(StatusCode::OK, &title, &paragraphs, Some(form))).into_response())
    };
    or_error_page(showing.await)
}

/// Submit that page
///
/// It stores the key that the user has entered, or sends the browser to the service's own page for signing in.
#[utoipa::path(post, path = "/connect/{project}/{link}", operation_id = "submit_connect_page", security(()),
    params(LinkPath), responses((status = 200, description = "A page", content_type = "text/html", body = String),
    (status = 303, description = "The user signs in at the service")))]
pub(crate) async fn submit(State(app): State<App>, At(at): At<LinkPath>, request: Request) -> Response {
    let submitting = async {
        let (store, browser) = (Store::of(&app)?, browser_of(request.headers()));
        let (record, account, integration, secret) = at.open(&app, &store).await?;
        // The body is read only after the link is verified, so that a stranger cannot make the gateway hold one.
        let form = fields(&raw_body(request, FORM_BYTES).await?);
        let Some(browser) = browser.filter(|browser| form.get("browser") == Some(browser)) else {
            return Err(forbidden("this browser has not opened the link, or does not keep its cookie"));
        };
        if integration.oauth.is_some() {
            let step = Step::BeginSignIn { link: at.link.clone(), browser };
            let url = accounts::ask(&store.0, &at.project, step).await.map_err(problem_of)?;
            return Ok((StatusCode::SEE_OTHER, PRIVATE, [(LOCATION, url)]).into_response());
        }
        let key = form.get("key").map_or("", String::as_str);
        let credential = Credential::new(key, &integration, store.0.host().now())?;
        let is_stored =
            store.with_deadline(async { Ok(record.put(&credential, Some(secret)).await?) }).await?;
        if is_stored { Ok(connected(&account.integration)) } else { Err(closed()) }
    };
    or_error_page(submitting.await)
}

/// Finish an OAuth sign-in
///
/// This is the redirect address to register with the service. `name` is the integration's.
#[utoipa::path(get, path = "/connect/{project}/callback/{name}", operation_id = "finish_sign_in", security(()),
    params(NamePath), responses((status = 200, description = "A page", content_type = "text/html", body = String)))]
pub(crate) async fn callback(
    State(app): State<App>,
    At(at): At<NamePath>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Response {
    let finishing = async {
        let (store, mut query) = (Store::of(&app)?, fields(query.unwrap_or_default().as_bytes()));
        let (state, browser) = query.remove("state").zip(browser_of(&headers)).ok_or_else(closed)?;
        let finding = async { Ok(app.vault(&store).account_at(&at.project, &state).await?) };
        // A code that comes back to another integration's address is from another server than the one that was asked.
        let is_begun = store.with_deadline(finding).await?.is_some_and(|(_, account, secret)| {
            account.integration == at.name && account.has_sign_in(secret, &browser)
        });
        if !is_begun {
            return Err(closed());
        }
        let Some(code) = query.remove("code") else {
            let error = query.get("error_description").or(query.get("error")).map_or("", String::as_str);
            let error = String::from_iter(error.chars().take(ERROR_CHARS));
            return Err(forbidden(format!(
                "the service answered “{error}”. Open your link again to try once more"
            )));
        };
        let step = Step::FinishSignIn { state, browser, code, issuer: query.remove("iss") };
        accounts::ask(&store.0, &at.project, step).await.map_err(problem_of)?;
        Ok(connected(&at.name))
    };
    or_error_page(finishing.await)
}
