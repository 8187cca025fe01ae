//! What chat clients speak to: the transcript, and the wire formats of other people's clients. `docs/guides/clients.md`
//! says how each maps to conversations.

mod ag_ui;
mod ai_sdk;
mod chat;
mod fields;
mod follow;
mod openai;
mod transcript;

use axum::{http::HeaderMap, response::sse::Event};
use everturn_base::{Invalid, check_id};
use everturn_descriptor::api::{Level, header};
use serde_json::Value;
use utoipa_axum::routes;

use crate::http::{
    routes::{Access, Routes},
    sse::with_json,
};

pub(crate) use self::openai::errors::in_openai_shape;

/// How long a request may take to find its conversation and to store its message and files. Making a fork has no limit.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(15);

pub(crate) fn routes() -> Routes {
    use openai::{chat, models, responses};
    let openai = [
        routes!(models::list),
        routes!(models::get),
        routes!(chat::create),
        routes!(responses::create),
        routes!(responses::get),
        routes!(responses::cancel),
    ];
    Routes::default()
        .with(
            Access::from(Level::Chat).for_run().for_tenants().for_traffic(),
            [
                routes!(ag_ui::run),
                routes!(ai_sdk::send),
                routes!(transcript::list),
                routes!(transcript::file),
                routes!(transcript::stream),
            ],
        )
        .with(
            Access::from(Level::Chat).for_run().for_tenants_to_create().for_traffic(),
            [routes!(ai_sdk::resume)],
        )
        .with(Access::from(Level::Operate).for_run().for_tenants().for_traffic(), openai)
}

fn data(value: &Value) -> Event {
    with_json(Event::default(), value)
}

fn done() -> Event {
    Event::default().data("[DONE]")
}

fn id_in(headers: &HeaderMap, name: &str) -> Result<Option<String>, Invalid> {
    header(headers, name)?.map(|id| check_id(name, id).map(|()| id.to_owned())).transpose()
}
