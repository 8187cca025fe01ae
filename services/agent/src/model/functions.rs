//! Rewrites the names and schemas of functions so that providers accept them.

use everturn_contracts::limits::TOOL_NAME_BYTES;
use everturn_contracts::{
    model::{Api, AskedCall},
    mounts::Function,
};
use serde_json::{Value, json};

use super::{Prompt, schema};

pub(super) fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

pub(super) fn wire_name(name: &str, api: Api) -> String {
    let starts_badly = api == Api::Gemini && name.starts_with(|c: char| c.is_ascii_digit() || c == '-');
    let prefix = (starts_badly || name.is_empty()).then_some('_');
    let plain = name.chars().map(|c| if is_plain(c) { c } else { '_' });
    prefix.into_iter().chain(plain).take(TOOL_NAME_BYTES).collect()
}

/// Undoes [`wire_name`] for the functions that were offered.
pub(super) fn restore_names(calls: &mut [AskedCall], offered: &[Function], api: Api) {
    for call in calls.iter_mut().filter(|call| offered.iter().all(|function| function.name != call.name)) {
        if let Some(function) = offered.iter().find(|function| wire_name(&function.name, api) == call.name) {
            call.name.clone_from(&function.name);
        }
    }
}

/// Returns each function's name, description and, under `schema_field`, its schema.
pub(super) fn declarations(prompt: &Prompt, api: Api, schema_field: &str) -> Vec<Value> {
    let declare = |function: &Function| {
        let name = wire_name(&function.name, api);
        json!({ "name": name, "description": function.description, schema_field: schema::of_arguments(&function.parameters) })
    };
    prompt.functions.iter().map(declare).collect()
}
