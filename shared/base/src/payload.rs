use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::limits;

/// An event's JSON, kept as it was written, so that no number loses digits.
// Its clones share the text, which stays in its box because moving it into the `Arc` would copy it.
#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
#[schemars(with = "serde_json::Value", inline)]
pub struct Payload(Arc<Box<RawValue>>);

impl Payload {
    /// Writes a value as JSON.
    pub fn new(value: &impl Serialize) -> serde_json::Result<Self> {
        serde_json::value::to_raw_value(value).map(Arc::new).map(Self)
    }

    /// Checks that a text is JSON, and keeps it as it is.
    pub fn from_json(json: String) -> serde_json::Result<Self> {
        RawValue::from_string(json).map(Arc::new).map(Self)
    }

    /// Returns the JSON text.
    pub fn json(&self) -> &str {
        self.0.get()
    }

    /// Reads the JSON as a `T`.
    pub fn decode<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.json())
    }

    /// Returns the form in which two payloads are compared: keys sorted by their UTF-8 bytes, no white space, the
    /// fewest escapes, and numbers as they were written.
    pub fn canonical(&self) -> serde_json::Result<Vec<u8>> {
        let mut out = Vec::with_capacity(self.json().len());
        write(&self.0, KeyOrder::Sorted, 2 * limits::JSON_DEPTH, &mut out)?;
        Ok(out)
    }

    /// Returns the same value in a form that every parser reads alike: a repeated key keeps only its
    /// last value. Keys stay in their order, and numbers as they were written.
    pub fn unambiguous(&self) -> serde_json::Result<Self> {
        let mut out = Vec::with_capacity(self.json().len());
        write(&self.0, KeyOrder::AsWritten, 2 * limits::JSON_DEPTH, &mut out)?;
        serde_json::from_slice(&out)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum KeyOrder {
    Sorted,
    AsWritten,
}

fn write(value: &RawValue, order: KeyOrder, depth_left: usize, out: &mut Vec<u8>) -> serde_json::Result<()> {
    let json = value.get();
    let depth_left =
        depth_left.checked_sub(1).ok_or_else(|| serde::de::Error::custom("nested too deeply"))?;
    match json.as_bytes().first() {
        Some(b'{') => {
            out.push(b'{');
            let mut members = Vec::from_iter(serde_json::from_str::<BTreeMap<String, &RawValue>>(json)?);
            if order == KeyOrder::AsWritten {
                // Each value is a slice of the text, so its address gives its place.
                members.sort_by_key(|(_, member)| member.get().as_ptr());
            }
            for (index, (key, member)) in members.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                serde_json::to_writer(&mut *out, key)?;
                out.push(b':');
                write(member, order, depth_left, out)?;
            }
            out.push(b'}');
        }
        Some(b'[') => {
            out.push(b'[');
            for (index, item) in serde_json::from_str::<Vec<&RawValue>>(json)?.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write(item, order, depth_left, out)?;
            }
            out.push(b']');
        }
        // With no escape in it, a string is canonical as it stands.
        Some(b'"') if json.contains('\\') => {
            serde_json::to_writer(out, &serde_json::from_str::<String>(json)?)?
        }
        _ => out.extend(json.as_bytes()),
    }
    Ok(())
}

impl Default for Payload {
    fn default() -> Self {
        Self(Arc::new(RawValue::NULL.to_owned()))
    }
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        self.json() == other.json()
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.json())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn canonical_json_matches_its_golden_vectors() {
        for (written, canonical) in [
            (
                r#" { "b" : [ 1 , {"z":null, "a":true} ], "a" : "\u00e9\/\n" } "#,
                r#"{"a":"é/\n","b":[1,{"a":true,"z":null}]}"#,
            ),
            (
                "[123456789012345678901234567890, 1.10, -0, 1e3]",
                "[123456789012345678901234567890,1.10,-0,1e3]",
            ),
            (r#"{"é":{},"z":[],"Z":""}"#, r#"{"Z":"","z":[],"é":{}}"#),
        ] {
            let payload = Payload::from_json(written.to_owned()).unwrap();
            assert_eq!(String::from_utf8(payload.canonical().unwrap()).unwrap(), canonical);
        }
    }

    #[test]
    fn the_unambiguous_form_keeps_order_and_numbers_and_drops_a_repeated_key() {
        let written = r#"{"z": [{"2": 1.10, "1": 1e3}], "a": 1, "\u0061": 123456789012345678901234567890}"#;
        let payload = Payload::from_json(written.to_owned()).unwrap().unambiguous().unwrap();
        assert_eq!(payload.json(), r#"{"z":[{"2":1.10,"1":1e3}],"a":123456789012345678901234567890}"#);
    }

    #[test]
    fn deep_nesting_is_an_error_and_not_a_stack_overflow() {
        let payload = Payload::from_json("[".repeat(100_000) + &"]".repeat(100_000)).unwrap();
        assert!(payload.canonical().unwrap_err().to_string().contains("too deeply"));
    }
}
