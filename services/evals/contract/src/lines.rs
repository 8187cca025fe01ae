//! Reads a file of cases in JSON Lines.

use std::collections::BTreeMap;

use everturn_base::{Invalid, text};
use everturn_descriptor::api::strictly;

use crate::{case::WrittenCase, dataset, limits};

/// Returns every case of a file, or else the first mistake with its line's number. Blank lines are passed over.
pub fn parse(bytes: &[u8]) -> Result<Vec<WrittenCase>, Invalid> {
    let text = text::decode(bytes, "").map_err(|cause| Invalid::new("file", cause.to_string()))?;
    if text.trim_start().starts_with('[') {
        return Err(Invalid::new("line 1", "begins a JSON list; write one JSON object on each line"));
    }
    let (mut cases, mut lines_by_key) = (Vec::new(), BTreeMap::new());
    let text = text.replace("\r\n", "\n");
    for (number, line) in (1..).zip(text.split(['\n', '\r'])).filter(|(_, line)| !line.trim().is_empty()) {
        let mistake = |reason: String| Invalid::new(format!("line {number}"), reason);
        if line.len() > limits::CASE_LINE_BYTES {
            return Err(mistake(format!("is longer than {} bytes", limits::CASE_LINE_BYTES)));
        }
        if cases.len() == limits::DATASET_CASES {
            return Err(mistake(format!(
                "is one too many, as a dataset may have {} cases",
                limits::DATASET_CASES
            )));
        }
        let json: serde_json::Value = serde_json::from_str(line.trim()).map_err(|error| {
            let cause = error.to_string();
            mistake(format!(
                "is not JSON, at column {}: {}",
                error.column(),
                cause.split(" at line").next().unwrap_or_default()
            ))
        })?;
        let read = strictly::<WrittenCase>(json, "the case", &[])
            .and_then(|written| Ok((written.to_case()?, written)));
        let (case, written) = read.map_err(|invalid| mistake(format!("is no case: {invalid}")))?;
        // The later of the two would replace the earlier one in silence.
        if let Some(earlier) = lines_by_key.insert(dataset::key_of(&case), number) {
            return Err(mistake(format!("is the same case as line {earlier}; give each its own `name`")));
        }
        cases.push(written);
    }
    if cases.is_empty() {
        return Err(Invalid::new("file", "holds no case"));
    }
    Ok(cases)
}
