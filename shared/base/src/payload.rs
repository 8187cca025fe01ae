use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::limits;

/// An event's JSON, kept as it was written, so that no number loses digits.
#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(transparent)]
#[schemars(with = "serde_json::Value", inline)]
pub struct Payload(Box<RawValue>);

impl Payload {
    pub fn new(value: &impl Serialize) -> serde_json::Result<Self> {
        serde_json::value::to_raw_value(value).map(Self)
    }

    pub fn from_json(json: String) -> serde_json::Result<Self> {
        RawValue::from_string(json).map(Self)
    }

    pub fn json(&self) -> &str {
        self.0.get()
    }

    pub fn decode<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.json())
    }

    /// The form in which two payloads are compared: keys sorted by their UTF-8 bytes, no white
    /// space, the fewest escapes, and numbers as they were written.
    pub fn canonical(&self) -> serde_json::Result<Vec<u8>> {
        let mut out = Vec::with_capacity(self.json().len());
        write_canonical(&self.0, 2 * limits::JSON_DEPTH, &mut out)?;
        Ok(out)
    }
}

fn write_canonical(value: &RawValue, depth_left: usize, out: &mut Vec<u8>) -> serde_json::Result<()> {
    let json = value.get();
    let depth_left =
        depth_left.checked_sub(1).ok_or_else(|| serde::de::Error::custom("nested too deeply"))?;
    match json.as_bytes().first() {
        Some(b'{') => {
            out.push(b'{');
            for (index, (key, member)) in
                serde_json::from_str::<BTreeMap<String, &RawValue>>(json)?.iter().enumerate()
            {
                out.extend((index > 0).then_some(b','));
                serde_json::to_writer(&mut *out, key)?;
                out.push(b':');
                write_canonical(member, depth_left, out)?;
            }
            out.push(b'}');
        }
        Some(b'[') => {
            out.push(b'[');
            for (index, item) in serde_json::from_str::<Vec<&RawValue>>(json)?.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_canonical(item, depth_left, out)?;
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
        Self(RawValue::NULL.to_owned())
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
    fn deep_nesting_is_an_error_and_not_a_stack_overflow() {
        let payload = Payload::from_json("[".repeat(100_000) + &"]".repeat(100_000)).unwrap();
        assert!(payload.canonical().unwrap_err().to_string().contains("too deeply"));
    }
}
