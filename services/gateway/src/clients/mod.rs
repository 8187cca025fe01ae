//! The wire formats of other people's clients. `docs/clients.md` says how each maps to conversations.

mod ai_sdk;
mod fields;
mod follow;
mod openai;

use axum::{http::HeaderMap, response::sse::Event};
use everturn_base::{Invalid, check_id};
use serde_json::Value;
use utoipa_axum::routes;

pub(crate) use self::openai::errors::in_openai_shape;
use crate::{access::Level, input::header, routes::Routes, turns::with_json};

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
        .with(Level::Chat, [routes!(ai_sdk::send), routes!(ai_sdk::resume)])
        .with(Level::Operate, openai)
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
