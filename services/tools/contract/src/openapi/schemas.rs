//! Turns a document's schemas into JSON Schemas that stand alone and are small enough to show a model.
//!
//! Wherever something must be left out, the result accepts more than the original and never less. The API has the last word.

use serde_json::{Map, Value, json};

use super::document::Document;
use crate::limits;

/// These keywords mean the same in OpenAPI as in JSON Schema, and hold no schema.
const COPIED: &str = "type enum const default format minimum maximum exclusiveMinimum exclusiveMaximum minLength \
    maxLength minItems maxItems uniqueItems minProperties maxProperties";
/// How deeply schemas may be nested in all, including those that `$ref`, `allOf` and `anyOf` bring.
const NESTING: usize = 48;
/// What a schema is charged for, beside its texts. It is about the size of the smallest.
const SCHEMA_OVERHEAD_BYTES: usize = 8;

/// How much of a schema is kept.
#[derive(Clone, Copy)]
pub(super) struct Detail {
    /// How many levels of properties and items are described.
    pub depth: usize,
    pub description_chars: usize,
    /// Patterns are written for other engines, so some cannot be compiled here.
    pub has_patterns: bool,
}

pub(super) enum Unusable {
    /// It may fit with less detail.
    TooLarge,
    Broken(String),
}

impl From<String> for Unusable {
    fn from(reason: String) -> Self {
        Self::Broken(reason)
    }
}

pub(super) struct Converter<'a> {
    document: &'a Document,
    detail: Detail,
    /// The bytes that have been produced. References can multiply without bound, so the work stops at `most_bytes`.
    pub bytes: usize,
    most_bytes: usize,
    /// The references that lead to the present schema.
    within: Vec<&'a str>,
    nesting: usize,
}

type Schema = Map<String, Value>;

impl<'a> Converter<'a> {
    pub fn new(document: &'a Document, detail: Detail, most_bytes: usize) -> Self {
        Self { document, detail, bytes: 0, most_bytes, within: Vec::new(), nesting: 0 }
    }

    pub fn convert(&mut self, schema: &'a Value) -> Result<Schema, Unusable> {
        self.at_depth(schema, 0)
    }

    /// Gives a schema the description that stands beside it.
    pub fn describe(&mut self, schema: &mut Schema, description: &Value) -> Result<(), Unusable> {
        let text = description.as_str().unwrap_or_default();
        let text = format!("{text:.0$}", self.detail.description_chars);
        if text.trim().is_empty() { Ok(()) } else { self.set(schema, "description", text.trim().into()) }
    }

    pub fn charge(&mut self, bytes: usize) -> Result<(), Unusable> {
        self.bytes += bytes;
        if self.bytes > self.most_bytes { Err(Unusable::TooLarge) } else { Ok(()) }
    }

    fn set(&mut self, schema: &mut Schema, keyword: &str, value: Value) -> Result<(), Unusable> {
        self.charge(keyword.len() + value.to_string().len())?;
        schema.insert(keyword.to_owned(), value);
        Ok(())
    }

    fn at_depth(&mut self, source: &'a Value, depth: usize) -> Result<Schema, Unusable> {
        self.charge(SCHEMA_OVERHEAD_BYTES)?;
        let mut schema = Schema::new();
        if self.nesting == NESTING {
            return Ok(schema);
        }
        self.nesting += 1;
        self.copy_keywords(source, &mut schema)?;
        if depth < self.detail.depth {
            self.add_members(source, &mut schema, depth + 1)?;
        }
        // A value may fit several alternatives once they are loosened, so `oneOf` cannot stay.
        if let Some(options) =
            source["anyOf"].as_array().or(source["oneOf"].as_array()).filter(|it| !it.is_empty())
        {
            let options = options.iter().map(|option| self.at_depth(option, depth).map(Value::Object));
            schema.insert("anyOf".to_owned(), options.collect::<Result<_, _>>()?);
        }
        if let Some(reference) = source["$ref"].as_str() {
            merge(&mut schema, self.follow(reference, depth)?);
        }
        for part in source["allOf"].as_array().into_iter().flatten() {
            merge(&mut schema, self.at_depth(part, depth)?);
        }
        if source["nullable"] == true {
            allow_null(&mut schema);
        }
        self.nesting -= 1;
        Ok(schema)
    }

    fn follow(&mut self, reference: &'a str, depth: usize) -> Result<Schema, Unusable> {
        let target = self.document.target(reference)?;
        if self.within.contains(&reference) {
            let mut schema = Schema::new();
            let name = reference.rsplit('/').next().unwrap_or_default();
            self.describe(&mut schema, &format!("Another {name}, like the one that it is in.").into())?;
            if target["type"].is_string() && target["nullable"] != true {
                self.set(&mut schema, "type", target["type"].clone())?;
            }
            return Ok(with_items(schema));
        }
        self.within.push(reference);
        let schema = self.at_depth(target, depth);
        self.within.pop();
        schema
    }

    fn copy_keywords(&mut self, source: &Value, schema: &mut Schema) -> Result<(), Unusable> {
        for keyword in COPIED.split_whitespace().chain(self.detail.has_patterns.then_some("pattern")) {
            if let Some(value) = source.get(keyword).filter(|value| !value.is_null() || keyword == "const") {
                self.set(schema, keyword, value.clone())?;
            }
        }
        // In OpenAPI 3.0 these are flags on the bound beside them.
        for (exclusive, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
            if let Some(is_exclusive) = source[exclusive].as_bool() {
                schema.shift_remove(exclusive);
                let bound = is_exclusive.then(|| schema.shift_remove(bound)).flatten();
                schema.extend(bound.map(|bound| (exclusive.to_owned(), bound)));
            }
        }
        *schema = with_items(std::mem::take(schema));
        self.describe(schema, &source["description"])
    }

    fn add_members(&mut self, source: &'a Value, schema: &mut Schema, depth: usize) -> Result<(), Unusable> {
        // Beside a tuple's first items or a pattern for names, these two keywords cover only the rest.
        for (keyword, narrower) in [("items", "prefixItems"), ("additionalProperties", "patternProperties")] {
            let converted = match &source[keyword] {
                _ if source.get(narrower).is_some() => continue,
                inner @ Value::Object(_) => self.at_depth(inner, depth)?.into(),
                Value::Bool(is_allowed) => Value::Bool(*is_allowed),
                _ => continue,
            };
            schema.insert(keyword.to_owned(), converted);
        }
        let mut required =
            Vec::from_iter(source["required"].as_array().into_iter().flatten().filter_map(Value::as_str));
        self.charge(required.iter().map(|name| name.len() + 3).sum())?;
        if let Some(sources) = source["properties"].as_object() {
            let mut properties = Schema::new();
            for (name, property) in sources {
                self.charge(name.len() + 3)?;
                // Only responses have such a property.
                if property["readOnly"] == true || self.document.resolve(property)?["readOnly"] == true {
                    required.retain(|required| required != name);
                } else {
                    properties.insert(name.clone(), self.at_depth(property, depth)?.into());
                }
            }
            schema.insert("properties".to_owned(), properties.into());
        }
        require(schema, required.into_iter().map(Value::from));
        Ok(())
    }
}

/// Some providers refuse a list that does not say what its items are.
fn with_items(mut schema: Schema) -> Schema {
    if schema.get("type").is_some_and(|kind| kind == "array") {
        schema.entry("items").or_insert_with(|| json!({}));
    }
    schema
}

/// Adds to a schema's required names. Each is compared with all before it, so those past the limit stay optional.
pub(super) fn require(schema: &mut Schema, names: impl IntoIterator<Item = Value>) {
    for name in names {
        if let Value::Array(required) = schema.entry("required").or_insert_with(|| json!([]))
            && required.len() < limits::OPERATION_PARAMETERS
            && !required.contains(&name)
        {
            required.push(name);
        }
    }
}

/// Adds what another schema says of the same value. Where both have a keyword, the first one's stays.
fn merge(schema: &mut Schema, other: Schema) {
    for (keyword, value) in other {
        match (keyword.as_str(), schema.get_mut(&keyword), value) {
            ("required", _, Value::Array(names)) => require(schema, names),
            ("items", Some(Value::Object(own)), Value::Object(more)) => merge(own, more),
            ("properties", Some(Value::Object(own)), Value::Object(more)) => {
                for (name, property) in more {
                    match (own.entry(name).or_insert_with(|| json!({})), property) {
                        (Value::Object(own), Value::Object(more)) => merge(own, more),
                        (own, property) => *own = property,
                    }
                }
            }
            (_, Some(_), _) => {}
            (_, None, value) => {
                schema.insert(keyword, value);
            }
        }
    }
}

fn allow_null(schema: &mut Schema) {
    if let Some(kind) = schema.get_mut("type").filter(|kind| kind.is_string() && **kind != "null") {
        *kind = json!([kind.take(), "null"]);
    }
    for (keyword, null) in [("enum", Value::Null), ("anyOf", json!({"type": "null"}))] {
        if let Some(Value::Array(options)) = schema.get_mut(keyword)
            && !options.contains(&null)
        {
            options.push(null);
        }
    }
}
