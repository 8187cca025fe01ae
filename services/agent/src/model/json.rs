//! Reads the JSON of servers that do not all keep to their format.

use everturn_sdk::limits::JSON_DEPTH;
use serde_json::{Value, json};

pub(super) fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map_or(&[][..], Vec::as_slice).iter()
}

pub(super) fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns a value that should be JSON in a string. Some servers send the JSON itself.
pub(super) fn embedded(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Adds the counts at these JSON pointers. One that is missing is zero.
pub(super) fn sum(counts: &Value, pointers: &[&str]) -> u64 {
    if counts.is_null() {
        return 0;
    }
    pointers.iter().filter_map(|pointer| counts.pointer(pointer)?.as_u64()).fold(0, u64::saturating_add)
}

/// Returns the object that this text holds, or an empty one.
pub(super) fn object(text: &str) -> Value {
    let parsed = serde_json::from_str(text).ok();
    parsed.filter(|value: &Value| value.is_object() && is_shallow(value)).unwrap_or_else(|| json!({}))
}

/// Appends to a string field of an object. It does nothing if `object` is not an object.
pub(super) fn append(object: &mut Value, field: &str, more: &str) {
    match object.as_object_mut().map(|fields| fields.entry(field).or_insert(Value::Null)) {
        Some(Value::String(text)) => text.push_str(more),
        Some(other) => *other = more.into(),
        None => {}
    }
}

/// Returns whether a value is within the depth limit. A deeper one could not be parsed again from inside an
/// event or a request.
fn is_shallow(value: &Value) -> bool {
    fn depth(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    depth(value) <= JSON_DEPTH
}

/// Parses events in order. A server that slices UTF-16 may end one with half of a surrogate pair.
#[derive(Default)]
pub(super) struct EventParser {
    high_surrogate: Option<u16>,
}

impl EventParser {
    pub fn parse(&mut self, data: &str) -> Option<Value> {
        let parsed = serde_json::from_str(data).or_else(|_| serde_json::from_str(&self.repair(data)));
        parsed.ok().filter(is_shallow)
    }

    /// Joins each high surrogate to the low one that follows it. A low surrogate on its own becomes U+FFFD.
    fn repair(&mut self, data: &str) -> String {
        let (mut repaired, mut rest) = (String::new(), data);
        while let Some((before, escape)) = rest.split_once('\\') {
            repaired.push_str(before);
            let unit = escape.strip_prefix('u').and_then(|hex| u16::from_str_radix(hex.get(..4)?, 16).ok());
            let taken = match unit {
                Some(high @ 0xD800..0xDC00) => {
                    self.high_surrogate = Some(high);
                    5
                }
                Some(low @ 0xDC00..0xE000) => {
                    let units = Vec::from_iter(self.high_surrogate.take().into_iter().chain([low]));
                    repaired.push_str(&String::from_utf16_lossy(&units));
                    5
                }
                _ => {
                    let taken = escape.ceil_char_boundary(1);
                    repaired.extend(["\\", &escape[..taken]]);
                    taken
                }
            };
            rest = &escape[taken..];
        }
        repaired + rest
    }
}

/// Leaves out the fields that are null or an empty list, which providers refuse.
pub(super) fn compact(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty()));
    }
    object
}

/// Moves a value to the place that a JSON pointer names, where `json!` would copy it with all its files.
pub(super) fn with_moved(mut object: Value, pointer: &str, value: impl Into<Value>) -> Value {
    if let Some(place) = object.pointer_mut(pointer) {
        *place = value.into();
    }
    object
}

/// Works like [`compact`], and moves the history into its field, where `json!` would copy it with all its
/// files.
pub(super) fn with_history(field: &str, history: impl Into<Value>, mut object: Value) -> Value {
    object[field] = history.into();
    compact(object)
}
