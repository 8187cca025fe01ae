//! The reference as a page: `docs/reference/events.md`.

use serde_json::Value;

use super::{Described, Reference};

const OPENING: &str = "# Events

`everturn events` prints this page from the contracts, and with `--json` the schemas themselves. Clients may append only
the events that are marked public. A field with `?` may be absent.";

const OBLIGATIONS: &str = "## What follows a request

An event that has a result requests work, and its offset is that work's id. These follow it, with `-requested` replaced.";

pub(super) fn page(Reference { events, stages, types }: &Reference) -> String {
    let mut blocks = vec![OPENING.to_owned()];
    let family = |event: &Described| event.r#type.split_once('/').unwrap_or_default().0;
    let families = || events.chunk_by(|one, other| family(one) == family(other));
    let links: Vec<_> = families().map(|events| format!("[{0}](#{0})", family(&events[0]))).collect();
    blocks.push(links.join(" · "));
    for events in families() {
        blocks.push(format!("## {}", family(&events[0])));
        blocks.extend(events.iter().flat_map(event));
    }
    blocks.push(OBLIGATIONS.to_owned());
    blocks.extend(stages.iter().flat_map(event));
    blocks.push("## Types".to_owned());
    for (name, schema) in types {
        blocks.extend([format!("### {name} type"), prose(schema), shape(schema)]);
    }
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n") + "\n"
}

fn event(event: &Described) -> [String; 4] {
    let public = if event.public { "**Public.** " } else { "" };
    [
        format!("### `{}`", event.r#type),
        format!("{public}{}", prose(&event.payload)).trim().to_owned(),
        shape(&event.payload),
        event.result.as_ref().map(|result| format!("Result: {}.", kind(result))).unwrap_or_default(),
    ]
}

/// Returns a schema's description on one line, without rustdoc's links.
fn prose(schema: &Value) -> String {
    let text = schema["description"].as_str().unwrap_or_default().replace("[`", "`").replace("`]", "`");
    text.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|")
}

/// Returns a table of an object's fields, and a table of the forms that it may take.
fn shape(schema: &Value) -> String {
    let field_rows =
        fields(schema).map(|(name, field)| format!("| {name} | {} | {} |", kind(field), prose(field)));
    let form_rows = forms(schema).map(|form| format!("| {} | {} |", kind(form), prose(form)));
    let table = |heading: &str, rows: Vec<String>| {
        (!rows.is_empty()).then(|| format!("{heading}\n{}", rows.join("\n")))
    };
    let tables = [
        table("| field | type | meaning |\n| --- | --- | --- |", field_rows.collect()),
        table("| one of | meaning |\n| --- | --- |", form_rows.collect()),
    ];
    match tables {
        [None, None] if kind(schema) == "object" => "It has no fields.".to_owned(),
        [None, None] => format!("Type: {}.", kind(schema)),
        tables => tables.into_iter().flatten().collect::<Vec<_>>().join("\n\n"),
    }
}

fn fields(schema: &Value) -> impl Iterator<Item = (String, &Value)> {
    schema["properties"].as_object().into_iter().flatten().map(|(name, field)| {
        let is_required =
            schema["required"].as_array().is_some_and(|names| names.iter().any(|it| it == name));
        (format!("`{name}`{}", if is_required { "" } else { "?" }), field)
    })
}

fn forms(schema: &Value) -> impl Iterator<Item = &Value> {
    ["oneOf", "anyOf"].into_iter().filter_map(|keyword| schema[keyword].as_array()).flatten()
}

/// Describes a type in a few words. It leaves out null, because a `?` marks the fields that may be null.
fn kind(schema: &Value) -> String {
    if let Some(name) = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
        return format!("[{name}](#{}-type)", name.to_lowercase());
    }
    let values = schema["enum"].as_array().into_iter().flatten().chain(schema.get("const"));
    let alternatives = forms(schema).filter(|form| form["type"] != "null").map(kind);
    let choices: Vec<_> = values.map(|value| format!("`{value}`")).chain(alternatives).collect();
    let members: Vec<_> = fields(schema).map(|(name, field)| format!("{name}: {}", kind(field))).collect();
    let name = schema["type"].as_str().or(schema["type"][0].as_str());
    match (name, &schema["additionalProperties"]) {
        _ if !members.is_empty() => format!("{{{}}}", members.join(", ")),
        _ if !choices.is_empty() => choices.join(" or "),
        (Some("array"), _) => format!("list of {}", kind(&schema["items"])),
        (Some("object"), values @ Value::Object(_)) => format!("map of {}", kind(values)),
        (name, _) => name.unwrap_or("any JSON").to_owned(),
    }
}
