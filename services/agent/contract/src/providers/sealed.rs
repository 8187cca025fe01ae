//! Reading the fields that will be sealed, with errors that never quote them.

use std::collections::BTreeMap;

use everturn_base::Invalid;
use everturn_contracts::limits;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

pub(super) fn text<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    Option::deserialize(input).map_err(|_| D::Error::custom("must be text"))
}

pub(super) fn texts<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<String, String>, D::Error> {
    let texts = Option::deserialize(input).map_err(|_| D::Error::custom("must map each name to a text"))?;
    Ok(texts.unwrap_or_default())
}

/// Takes a JSON document or its text, and returns it on one line.
pub(super) fn json<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<Value>::deserialize(input)?.map(|given| match given {
        Value::String(text) => serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}'))
            .map_or(text, |json| json.to_string()),
        json => json.to_string(),
    }))
}

/// Checks a credential that has been trimmed.
pub(super) fn check(field: &str, value: &str) -> Result<(), Invalid> {
    let reason = if !(1..=limits::SECRET_BYTES).contains(&value.len()) {
        format!("must be 1 to {} bytes long", limits::SECRET_BYTES)
    } else if value.contains("{{secret:") {
        "cannot name a secret, since secrets are for tools: give the value itself, which is sealed".to_owned()
    } else if !value.chars().all(|c| c.is_ascii() && !c.is_ascii_control()) {
        "holds a character that cannot be sent in a header".to_owned()
    } else {
        return Ok(());
    };
    Err(Invalid::new(field, reason))
}
