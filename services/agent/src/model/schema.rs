//! Rewrites JSON Schemas in the dialect that providers accept. Values are still checked against the original.

use serde_json::{Map, Value, json};

use super::json::string;

/// OpenAI and Anthropic refuse these at the top of a function's schema.
const COMBINATORS: [&str; 5] = ["oneOf", "anyOf", "allOf", "not", "enum"];
/// The keywords that hold a schema, or a list of them.
const NESTED: [&str; 15] = [
    "items",
    "prefixItems",
    "contains",
    "additionalProperties",
    "unevaluatedItems",
    "unevaluatedProperties",
    "propertyNames",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "contentSchema",
];
/// The keywords that hold schemas by name. A name there is no keyword, even if it is `items`.
const NAMED: [&str; 5] = ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"];

/// Returns the schema of a function's arguments. What providers refuse at its top goes into its description.
pub(super) fn of_arguments(parameters: &Value) -> Value {
    let mut schema = parameters.as_object().cloned().unwrap_or_default();
    schema.insert("type".to_owned(), "object".into());
    schema.entry("properties").or_insert_with(|| json!({}));
    let refused: Map<_, _> = COMBINATORS.iter().filter_map(|key| schema.shift_remove_entry(*key)).collect();
    if !refused.is_empty() {
        let text =
            format!("{} Must also match: {}", string(&parameters["description"]), Value::from(refused));
        schema.insert("description".to_owned(), text.trim_start().into());
    }
    repaired(schema.into())
}

/// Respells older drafts as draft 2020-12, at any depth, and gives every array the `items` that OpenAI demands.
pub(super) fn repaired(mut schema: Value) -> Value {
    repair(&mut schema);
    schema
}

fn repair(schema: &mut Value) {
    match schema {
        Value::Array(schemas) => schemas.iter_mut().for_each(repair),
        Value::Object(keywords) => {
            repair_keywords(keywords);
            for (keyword, value) in keywords {
                match value {
                    Value::Object(named) if NAMED.contains(&keyword.as_str()) => {
                        named.values_mut().for_each(repair)
                    }
                    _ if NESTED.contains(&keyword.as_str()) => repair(value),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

fn repair_keywords(keywords: &mut Map<String, Value>) {
    keywords.shift_remove("$schema");
    let rest = keywords.shift_remove("additionalItems");
    if let Some(items) = keywords.get_mut("items").filter(|items| items.is_array()) {
        let tuple = std::mem::replace(items, rest.unwrap_or_else(|| json!({})));
        keywords.insert("prefixItems".to_owned(), tuple);
    }
    let kind = keywords.get("type").unwrap_or(&Value::Null);
    if kind == "array" || kind.as_array().is_some_and(|kinds| kinds.contains(&json!("array"))) {
        if keywords.get("items") == Some(&Value::Bool(false)) {
            let length = keywords.get("prefixItems").and_then(Value::as_array).map_or(0, Vec::len);
            keywords.entry("maxItems").or_insert(length.into());
        }
        if !keywords.get("items").is_some_and(Value::is_object) {
            keywords.insert("items".to_owned(), json!({}));
        }
    }
    // In draft 4 these are flags on the bound beside them.
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(is_exclusive) = keywords.get(flag).and_then(Value::as_bool) {
            keywords.shift_remove(flag);
            if is_exclusive && let Some(number) = keywords.shift_remove(bound) {
                keywords.insert(flag.to_owned(), number);
            }
        }
    }
    if keywords.get("required").is_some_and(|required| !required.is_array()) {
        keywords.shift_remove("required");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_providers_refuse_is_mended_at_any_depth_and_data_is_left_alone() {
        let written = json!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "properties": {
                "items": {"anyOf": [{"type": ["array", "null"]}], "default": {"type": "array"}},
                "point": {"type": "array", "items": [{"type": "number"}, {"type": "array"}], "additionalItems": false},
            },
            "definitions": {"age": {"minimum": 0, "exclusiveMinimum": true, "required": true}},
        });
        let expected = json!({
            "properties": {
                "items": {"anyOf": [{"type": ["array", "null"], "items": {}}], "default": {"type": "array"}},
                "point": {"type": "array", "items": {}, "maxItems": 2,
                    "prefixItems": [{"type": "number"}, {"type": "array", "items": {}}]},
            },
            "definitions": {"age": {"exclusiveMinimum": 0}},
            "type": "object",
        });
        assert_eq!(of_arguments(&written), expected);
    }
}
