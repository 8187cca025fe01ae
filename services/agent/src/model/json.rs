//! Reads the JSON of servers that do not all keep to their format.

use everturn_base::limits::JSON_DEPTH;
use serde_json::{Value, json};

pub(super) fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map_or(&[][..], Vec::as_slice).iter()
}

pub(super) fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// What should be JSON in a string, and is sometimes the JSON itself.
pub(super) fn embedded(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub(super) fn sum(counts: &Value, fields: &[&str]) -> Option<u64> {
    fields.iter().filter_map(|field| counts[field].as_u64()).reduce(u64::saturating_add)
}

/// The object that this text holds, or an empty one.
pub(super) fn object(text: &str) -> Value {
    let parsed = serde_json::from_str(text).ok();
    parsed.filter(|value: &Value| value.is_object() && is_shallow(value)).unwrap_or_else(|| json!({}))
}

/// Adds to a string in an object, and does nothing to what is not one.
pub(super) fn append(object: &mut Value, field: &str, more: &str) {
    match object.as_object_mut().map(|fields| fields.entry(field).or_insert(Value::Null)) {
        Some(Value::String(text)) => text.push_str(more),
        Some(other) => *other = more.into(),
        None => {}
    }
}

/// Something deeper could not be read again once it is inside an event or a request.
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
        let parsed = serde_json::from_str(data).or_else(|_| serde_json::from_str(&self.mend(data)));
        parsed.ok().filter(is_shallow)
    }

    /// Moves each first half up to its second. A second half with no first becomes U+FFFD.
    fn mend(&mut self, data: &str) -> String {
        let (mut mended, mut rest) = (String::new(), data);
        while let Some((before, escape)) = rest.split_once('\\') {
            mended.push_str(before);
            let unit = escape.strip_prefix('u').and_then(|hex| u16::from_str_radix(hex.get(..4)?, 16).ok());
            let taken = match unit {
                Some(high @ 0xD800..0xDC00) => {
                    self.high_surrogate = Some(high);
                    5
                }
                Some(low @ 0xDC00..0xE000) => {
                    let units = Vec::from_iter(self.high_surrogate.take().into_iter().chain([low]));
                    mended.push_str(&String::from_utf16_lossy(&units));
                    5
                }
                _ => {
                    let taken = escape.ceil_char_boundary(1);
                    mended.extend(["\\", &escape[..taken]]);
                    taken
                }
            };
            rest = &escape[taken..];
        }
        mended + rest
    }
}
