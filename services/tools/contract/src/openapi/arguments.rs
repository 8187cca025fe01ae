//! Gives each parameter of an operation, and each field of its body, a place among one object of arguments.

use std::collections::BTreeMap;

use everturn_base::text;
use everturn_contracts::tool::{Operation, QueryParameter, RequestBody, Style, check_header, is_one_segment};
use serde_json::{Map, Value, json};

use super::{
    Api,
    document::Document,
    schemas::{Converter, Unusable, require},
};
use crate::limits;

/// OpenAPI says to ignore parameters with the first three names. With any of the others, a caller could have the request
/// read as one for another method, host or path than the egress rules judged.
const UNOFFERED_HEADERS: &str = "accept content-type authorization accept-encoding cookie proxy-authorization forwarded \
    x-host x-http-method x-http-method-override x-method-override x-original-url x-rewrite-url";
/// The longest name of an argument that every provider accepts.
const NAME_BYTES: usize = 64;

/// One operation as the document has it.
pub(super) struct Source<'a> {
    pub method: &'a str,
    pub path: &'a str,
    /// The path's entry, whose parameters all of its operations share.
    pub item: &'a Value,
    pub operation: &'a Value,
}

struct Arguments {
    properties: Map<String, Value>,
    schema: Map<String, Value>,
}

/// Returns the schema of an operation's arguments, and where each goes. `base` is the server's address.
pub(super) fn convert<'a>(
    (document, api): (&'a Document, &Api),
    source: &Source<'a>,
    base: &str,
    converter: &mut Converter<'a>,
) -> Result<(Value, Operation), Unusable> {
    let schema = Map::from_iter([("type".to_owned(), "object".into())]);
    let mut arguments = Arguments { properties: Map::new(), schema };
    let mut operation = Operation {
        method: source.method.to_owned(),
        url: String::new(),
        query: Vec::new(),
        headers: BTreeMap::new(),
        body: None,
        may_call_back: false,
    };
    let mut in_path = BTreeMap::new();
    for (place, name, parameter) in parameters(document, source)? {
        converter.charge(name.len() + place.len())?;
        let is_required = place == "path" || parameter["required"] == true;
        let is_offered = match place {
            "path" => source.path.contains(&format!("{{{name}}}")),
            "query" => !api.fixes_parameter(name),
            "header" => is_callers_header(api, name),
            "cookie" if is_required && !api.sets_header("cookie") => {
                return Err(format!("it needs the cookie {name:.100}; set `Cookie` in `headers`").into());
            }
            "cookie" => false,
            _ => return Err(format!("its parameter {name:.100} is in the unknown place {place:.20}").into()),
        };
        if !is_offered {
            continue;
        }
        let media = parameter["content"].as_object().and_then(|content| content.values().next());
        let mut schema = converter.convert(&media.unwrap_or(parameter)["schema"])?;
        converter.describe(&mut schema, &parameter["description"])?;
        let style = if media.is_some() { Style::Json } else { style_of(parameter, &schema) };
        let argument = arguments.add(name, schema, is_required);
        match (place, parameter["style"].as_str()) {
            ("path", Some(style @ ("label" | "matrix"))) => {
                return Err(format!(
                    "its parameter {name:.100} has the style {style}, which is not supported"
                )
                .into());
            }
            ("path", _) => {
                in_path.insert(name, argument);
            }
            ("header", _) => {
                operation.headers.insert(name.to_owned(), argument);
            }
            _ => operation.query.push(QueryParameter {
                name: name.to_owned(),
                value: format!("{{{argument}}}"),
                style,
            }),
        }
    }
    let path = path_template(source.path, in_path, &mut arguments)?;
    operation.url = format!("{base}{path}{}", api.fixed_query());
    let body = document.resolve(&source.operation["requestBody"])?;
    if !operation.is_safe() {
        operation.body = arguments.add_body(body, converter)?;
    } else if body["required"] == true {
        return Err(format!("it needs a body, which a {} cannot have", source.method).into());
    }
    let Arguments { properties, mut schema } = arguments;
    schema.insert("properties".to_owned(), properties.into());
    schema.entry("additionalProperties").or_insert(false.into());
    Ok((schema.into(), operation))
}

/// Returns each parameter with its place and name. An operation's own replaces its path's.
fn parameters<'a>(
    document: &'a Document,
    source: &Source<'a>,
) -> Result<Vec<(&'a str, &'a str, &'a Value)>, String> {
    let listed = [source.item, source.operation].map(|owner| owner["parameters"].as_array());
    let mut found = Vec::new();
    for (index, parameter) in listed.into_iter().flatten().flatten().enumerate() {
        if index == limits::OPERATION_PARAMETERS {
            return Err(format!("it has more than {} parameters", limits::OPERATION_PARAMETERS));
        }
        let parameter = document.resolve(parameter)?;
        let (Some(place), Some(name)) = (parameter["in"].as_str(), parameter["name"].as_str()) else {
            return Err(format!("its parameter number {} lacks `name` or `in`", index + 1));
        };
        found.retain(|(other_place, other, _)| (*other_place, *other) != (place, name));
        found.push((place, name, parameter));
    }
    Ok(found)
}

fn is_callers_header(api: &Api, name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace('_', "-");
    check_header("", &name, "").is_ok()
        && !api.sets_header(&name)
        && !name.starts_with("x-forwarded-")
        && !UNOFFERED_HEADERS.split_whitespace().any(|unoffered| unoffered == name)
}

/// Reads the `style` and `explode` of a query parameter, or of a form's field.
fn style_of(encoding: &Value, schema: &Map<String, Value>) -> Style {
    match (encoding["style"].as_str(), encoding["explode"].as_bool()) {
        (Some("deepObject"), _) => Style::Deep,
        (Some("spaceDelimited"), None | Some(false)) => Style::Joined(' '),
        (Some("pipeDelimited"), None | Some(false)) => Style::Joined('|'),
        (_, Some(false)) => Style::Joined(','),
        _ if schema.contains_key("properties") || schema.get("type").is_some_and(|kind| kind == "object") => {
            Style::Exploded
        }
        _ => Style::Repeated,
    }
}

/// Returns a path with its arguments' names in the braces. The document must not climb out of the server's path either.
fn path_template<'a>(
    path: &'a str,
    mut in_path: BTreeMap<&'a str, String>,
    arguments: &mut Arguments,
) -> Result<String, String> {
    let (mut template, mut rest) = (String::new(), path);
    while let Some((before, after)) = rest.split_once('{') {
        let (name, after) = after.split_once('}').ok_or("a brace in its path is not closed")?;
        // Documents often forget to declare these.
        let text = || Map::from_iter([("type".to_owned(), "string".into())]);
        let argument = in_path.entry(name).or_insert_with(|| arguments.add(name, text(), true));
        template.extend([before, "{", argument, "}"]);
        rest = after;
    }
    template += rest;
    if template.starts_with('/')
        && template.split('/').all(|segment| segment.is_empty() || is_one_segment(segment))
    {
        Ok(template)
    } else {
        Err("its path must begin with `/`, and hold no `..`, `\\`, `?` or `#`".to_owned())
    }
}

fn is_plain(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_-.".contains(character)
}

impl Arguments {
    /// Adds an argument, and returns its name, which is respelled if it is taken or a provider would refuse it.
    fn add(&mut self, wanted: &str, schema: Map<String, Value>, is_required: bool) -> String {
        let respelled = wanted.replace('<', "_before").replace('>', "_after").replace(|c| !is_plain(c), "_");
        let stem = if respelled == wanted { wanted } else { respelled.trim_matches('_') };
        let stem = if stem.is_empty() { "value" } else { stem };
        let mut name = format!("{stem:.NAME_BYTES$}");
        for number in 2.. {
            if !self.properties.contains_key(&name) {
                break;
            }
            name = format!("{stem:.0$}_{number}", NAME_BYTES - 5);
        }
        self.properties.insert(name.clone(), schema.into());
        require(&mut self.schema, is_required.then(|| name.as_str().into()));
        name
    }

    fn add_body<'a>(
        &mut self,
        body: &'a Value,
        converter: &mut Converter<'a>,
    ) -> Result<Option<RequestBody>, Unusable> {
        let Some(content) = body["content"].as_object().filter(|content| !content.is_empty()) else {
            return Ok(None);
        };
        let usable = content.iter().filter_map(|(media_type, media)| Some((rank(media_type)?, media)));
        let Some(((_, media_type), media)) = usable.min_by_key(|((rank, _), _)| *rank) else {
            let types = Vec::from_iter(content.keys().map(String::as_str)).join(" or ");
            return Err(format!("its body is {types:.200}, and only JSON and forms can be sent").into());
        };
        let mut styles = BTreeMap::new();
        for (field, encoding) in media["encoding"].as_object().into_iter().flatten() {
            converter.charge(field.len())?;
            let style = style_of(encoding, &Map::new());
            styles.extend((style != Style::Repeated).then(|| (field.clone(), style)));
        }
        let (mut schema, is_required) = (converter.convert(&media["schema"])?, body["required"] == true);
        if !self.has_room_for_fields(&schema, is_required) {
            converter.describe(&mut schema, &body["description"])?;
            let argument = Some(self.add("body", schema, is_required));
            return Ok(Some(RequestBody { media_type, argument, styles }));
        }
        for (keyword, value) in schema {
            match (keyword.as_str(), value) {
                ("properties", Value::Object(fields)) => self.properties.extend(fields),
                ("required", Value::Array(names)) => require(&mut self.schema, names),
                ("additionalProperties", more) => {
                    self.schema.insert(keyword, more);
                }
                _ => {}
            }
        }
        Ok(Some(RequestBody { media_type, argument: None, styles }))
    }

    /// Returns whether a body's fields can be arguments themselves, which models find easier than a nested object.
    fn has_room_for_fields(&self, schema: &Map<String, Value>, is_required: bool) -> bool {
        let Some(fields) = schema.get("properties").and_then(Value::as_object) else { return false };
        let is_free = |name: &String| {
            (1..=NAME_BYTES).contains(&name.len())
                && name.chars().all(is_plain)
                && !self.properties.contains_key(name)
        };
        let none = json!([]);
        let mut required = schema.get("required").unwrap_or(&none).as_array().into_iter().flatten();
        // A body that may be left out must not make its fields required.
        !schema.contains_key("anyOf")
            && (!fields.is_empty() || schema.get("additionalProperties") == Some(&false.into()))
            && fields.keys().all(is_free)
            && required.all(|name| is_required && name.as_str().is_some_and(|name| fields.contains_key(name)))
    }
}

/// Returns how much a body's type is preferred, lowest first, and the type to send.
fn rank(media_type: &str) -> Option<(u8, String)> {
    let essence = text::essence(media_type);
    match essence.as_str() {
        RequestBody::JSON => Some((0, essence)),
        "*/*" | "application/*" | "application/*+json" => Some((3, RequestBody::JSON.to_owned())),
        RequestBody::FORM => Some((2, essence)),
        other => other.ends_with("+json").then_some((1, essence)),
    }
}
