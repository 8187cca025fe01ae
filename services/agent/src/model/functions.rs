//! Functions' names and schemas, as providers accept them.

use everturn_base::limits::TOOL_NAME_BYTES;
use everturn_contracts::{
    model::{AskedCall, Provider},
    mounts::Function,
};
use serde_json::{Map, Value, json};

use super::{Prompt, json::string};

/// OpenAI and Anthropic refuse these at the top of a schema.
const COMBINATORS: [&str; 5] = ["oneOf", "anyOf", "allOf", "not", "enum"];

pub(super) fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

pub(super) fn wire_name(name: &str, provider: Provider) -> String {
    let starts_badly =
        provider == Provider::Gemini && name.starts_with(|c: char| c.is_ascii_digit() || c == '-');
    let prefix = (starts_badly || name.is_empty()).then_some('_');
    let plain = name.chars().map(|c| if is_plain(c) { c } else { '_' });
    prefix.into_iter().chain(plain).take(TOOL_NAME_BYTES).collect()
}

/// Undoes [`wire_name`] for the functions that were offered.
pub(super) fn restore_names(calls: &mut [AskedCall], offered: &[Function], provider: Provider) {
    for call in calls.iter_mut().filter(|call| offered.iter().all(|function| function.name != call.name)) {
        if let Some(function) =
            offered.iter().find(|function| wire_name(&function.name, provider) == call.name)
        {
            call.name.clone_from(&function.name);
        }
    }
}

/// Each function's name, description and, under `schema_field`, its schema.
pub(super) fn declarations(prompt: &Prompt, provider: Provider, schema_field: &str) -> Vec<Value> {
    let declare = |function: &Function| {
        let name = wire_name(&function.name, provider);
        json!({ "name": name, "description": function.description, schema_field: schema(&function.parameters) })
    };
    prompt.functions.iter().map(declare).collect()
}

/// What providers refuse goes into the description. Arguments are checked against the whole schema anyway.
fn schema(parameters: &Value) -> Value {
    let mut schema = parameters.as_object().cloned().unwrap_or_default();
    schema.insert("type".to_owned(), "object".into());
    schema.entry("properties").or_insert_with(|| json!({}));
    let refused: Map<_, _> = COMBINATORS.iter().filter_map(|key| schema.shift_remove_entry(*key)).collect();
    if !refused.is_empty() {
        let text =
            format!("{} Must also match: {}", string(&parameters["description"]), Value::from(refused));
        schema.insert("description".to_owned(), text.trim_start().into());
    }
    schema.into()
}
