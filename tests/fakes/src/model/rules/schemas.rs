//! The JSON Schemas that OpenAI and Anthropic refuse in a function's parameters.

use serde_json::Value;

use super::Verdict;
use crate::model::{Format, refusal::Refusal, request::items};

const SCHEMA_MAPS: [&str; 5] =
    ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"];
const SCHEMA_LISTS: [&str; 4] = ["anyOf", "oneOf", "allOf", "prefixItems"];
const SINGLE_SCHEMAS: [&str; 8] =
    ["items", "additionalProperties", "contains", "propertyNames", "not", "if", "then", "else"];

pub(super) fn check(format: Format, position: usize, name: &str, schema: &Value) -> Verdict {
    let tuple = find(schema, |schema| schema["items"].is_array());
    let problem = match (format, tuple) {
        (Format::Gemini, _) | (Format::Anthropic, None) => return Ok(()),
        (Format::Anthropic, Some(_)) => {
            let message = format!(
                "tools.{position}.custom.input_schema: JSON schema is invalid. It must match JSON Schema draft 2020-12"
            );
            return Err(Refusal::new(400, message));
        }
        (_, Some((_, tuple))) => format!("{} is not of type 'object', 'boolean'.", tuple["items"]),
        (_, None) => match find(schema, lacks_items) {
            Some((path, _)) => format!("In context=('{}'), array schema missing items.", path.join("', '")),
            None => return Ok(()),
        },
    };
    let function = if format == Format::OpenAi { ".function" } else { "" };
    Err(Refusal::new(400, format!("Invalid schema for function '{name}': {problem}"))
        .param(format!("tools[{position}]{function}.parameters"))
        .code("invalid_function_parameters"))
}

fn lacks_items(schema: &Value) -> bool {
    let is_array = schema["type"] == "array" || items(&schema["type"]).any(|kind| kind == "array");
    is_array && schema["items"].is_null()
}

/// Returns the first schema at any depth that is wrong, and the path to it.
fn find(schema: &Value, is_wrong: fn(&Value) -> bool) -> Option<(Vec<String>, &Value)> {
    if is_wrong(schema) {
        return Some((Vec::new(), schema));
    }
    let mut children = Vec::new();
    for keyword in SCHEMA_MAPS {
        let named = schema[keyword].as_object().into_iter().flatten();
        children.extend(named.map(|(name, child)| (vec![keyword.to_owned(), name.clone()], child)));
    }
    for keyword in SCHEMA_LISTS {
        let listed = items(&schema[keyword]).enumerate();
        children.extend(listed.map(|(index, child)| (vec![keyword.to_owned(), index.to_string()], child)));
    }
    for keyword in SINGLE_SCHEMAS {
        children.extend(schema.get(keyword).map(|child| (vec![keyword.to_owned()], child)));
    }
    children.into_iter().find_map(|(steps, child)| {
        let (rest, found) = find(child, is_wrong)?;
        Some(([steps, rest].concat(), found))
    })
}
