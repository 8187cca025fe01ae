//! The console's side of single sign-on. The browser keeps what must outlast the visit to the provider.

use axum::{Json, extract::State};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::http::{
    app::App,
    input::Body,
    problem::{Code, Problem, Result},
    sign_on::{Departure, SignOn},
    store::Store,
};

#[derive(Deserialize)]
struct Beginning {
    redirect_uri: String,
}

fn sign_on(app: &App) -> Result<&SignOn> {
    app.sign_on.as_ref().ok_or_else(|| Problem::new(Code::NOT_FOUND, "single sign-on is not set up"))
}

pub(super) async fn is_offered(State(app): State<App>) -> Json<Value> {
    Json(json!({"offered": app.sign_on.is_some()}))
}

pub(super) async fn begin(State(app): State<App>, body: Body) -> Result<Json<Departure>> {
    let Beginning { redirect_uri } = body.parse()?;
    sign_on(&app)?.begin(redirect_uri).await.map(Json)
}

pub(super) async fn finish(State(app): State<App>, body: Body) -> Result<Json<Value>> {
    let (sign_on, returned, store) = (sign_on(&app)?, body.parse()?, Store::of(&app)?);
    let keyring = store.with_deadline(async { Ok(app.vault(&store).keyring_in_force().await?) }).await?;
    Ok(Json(json!({"token": sign_on.finish(returned, &keyring, store.0.layout().era.get()).await?})))
}
