//! Reads an OpenAPI document, and follows its references.

use serde_json::{Map, Value};
use url::Url;

use crate::limits;

/// A chain of this many `$ref`s that each name only another is taken for a circle.
const REFERENCE_HOPS: usize = 32;
const MESSAGE_CHARS: usize = 300;

/// A document whose version and outline have been checked. Each operation is checked when it is converted.
pub struct Document(Value);

impl Document {
    /// Reads JSON or YAML. The error completes a sentence that begins with "the document".
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}');
        let root = match text.trim_start().chars().next() {
            None => return Err("is empty".to_owned()),
            Some('<') => return Err("is HTML or XML; name the JSON or YAML that the page shows".to_owned()),
            // A parsed value takes far more memory than its text, and each but the first follows a comma.
            Some('{') if text.matches(',').count() > limits::DOCUMENT_VALUES => {
                return Err(format!("holds more than {} values", limits::DOCUMENT_VALUES));
            }
            Some('{') => serde_json::from_str(text).map_err(|error| format!("is not valid JSON: {error}"))?,
            Some(_) => parse_yaml(text)?,
        };
        Self::new(root)
    }

    /// Takes a document that has been parsed already.
    pub fn new(root: Value) -> Result<Self, String> {
        let version = root["openapi"].as_str().map_or_else(|| root["openapi"].to_string(), str::to_owned);
        if root.get("swagger").is_some() {
            Err("is Swagger 2.0; convert it to OpenAPI 3".to_owned())
        } else if !root.is_object() {
            Err("is neither a whole URL nor an OpenAPI document; in `apply`, a file is { file = \"PATH\" }"
                .to_owned())
        } else if root["openapi"].is_null() {
            Err("has no field `openapi`, so it is not an OpenAPI document".to_owned())
        } else if !matches!(Vec::from_iter(version.split('.').take(2))[..], ["3"] | ["3", "0" | "1"]) {
            Err(format!("has the version {version:.20} at #/openapi, and only 3.0 and 3.1 are supported"))
        } else if root["paths"].as_object().is_none_or(Map::is_empty) {
            Err("has no operations: #/paths is missing, is empty or is not an object".to_owned())
        } else {
            Ok(Self(root))
        }
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.0["paths"].as_object().into_iter().flatten().filter(|(path, _)| !path.starts_with("x-"))
    }

    pub(super) fn servers(&self) -> &Value {
        &self.0["servers"]
    }

    /// Returns what a reference names. Nothing outside the document is ever read.
    pub(super) fn target(&self, reference: &str) -> Result<&Value, String> {
        let Some(pointer) = reference.strip_prefix('#') else {
            return Err(format!(
                "the $ref {reference:.200} names another file; bundle the document into one"
            ));
        };
        if pointer.len() > limits::OPERATION_PATH_BYTES {
            return Err(format!(
                "the $ref {reference:.200} is longer than {} bytes",
                limits::OPERATION_PATH_BYTES
            ));
        }
        let pointer = percent_encoding::percent_decode_str(pointer).decode_utf8_lossy();
        self.0.pointer(&pointer).ok_or_else(|| format!("the $ref {reference:.200} names nothing"))
    }

    /// Returns a value, or what it refers to if it is a reference.
    pub(super) fn resolve<'a>(&'a self, mut value: &'a Value) -> Result<&'a Value, String> {
        for _ in 0..REFERENCE_HOPS {
            let Some(reference) = value["$ref"].as_str() else { return Ok(value) };
            value = self.target(reference)?;
        }
        Err(format!("the $ref {:.200} leads in a circle", value["$ref"].as_str().unwrap_or_default()))
    }
}

fn parse_yaml(text: &str) -> Result<Value, String> {
    // OpenAPI asks for YAML 1.2, in which `no` and `y` are text.
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_nodes: 2 * limits::DOCUMENT_VALUES,
            max_events: 4 * limits::DOCUMENT_VALUES,
            enforce_alias_anchor_ratio: false,
        },
        strict_booleans: true,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        format!("is not valid YAML: {message:.MESSAGE_CHARS$}")
    })
}

/// Returns the address of the first server in a list that is at the origin of `home`. The error is another's address.
pub(super) fn server_at(servers: &Value, home: &Url) -> Result<Option<Url>, String> {
    let mut elsewhere = None;
    for server in servers.as_array().into_iter().flatten().take(limits::OPERATION_PARAMETERS) {
        let mut address = format!("{:.2000}", server["url"].as_str().unwrap_or("/"));
        for (name, variable) in server["variables"].as_object().into_iter().flatten().take(8) {
            let value = format!("{:.200}", variable["default"].as_str().unwrap_or_default());
            address = address.replacen(&format!("{{{name}}}"), &value, 4);
        }
        match home.join(&address) {
            Ok(url) if url.origin() == home.origin() => return Ok(Some(url)),
            _ => elsewhere = elsewhere.or(Some(address)),
        }
    }
    elsewhere.map_or(Ok(None), Err)
}
