//! Marks the parts of a JSON text that JavaScript's own parser would change. `prelude.js` restores them.
//!
//! That parser rounds a long integer, respells `1.10`, and moves keys such as `"2024"` to the front.

/// The most digits that a double always keeps.
const EXACT_DIGITS: usize = 15;

/// Puts `mark` before each such key, and makes each such number a string that begins with `mark`.
/// Returns `None` if there is none, or if the text is not JSON.
pub(super) fn marked(json: &str, mark: &str) -> Option<String> {
    serde_json::from_str::<serde::de::IgnoredAny>(json).ok()?;
    let (mut out, mut rest) = (String::new(), json);
    while let Some(start) = rest.find(|c: char| c == '"' || c == '-' || c.is_ascii_digit()) {
        out += &rest[..start];
        let token;
        (token, rest) = rest[start..].split_at(token_length(&rest[start..])?);
        match token.strip_prefix('"') {
            Some(key) if is_index(&key[..key.len() - 1]) && rest.trim_start().starts_with(':') => {
                out.extend(["\"", mark, key]);
            }
            None if may_change(token) => out.extend(["\"", mark, token, "\""]),
            _ => out += token,
        }
    }
    out += rest;
    (out.len() > json.len()).then_some(out)
}

/// Measures the string or the number at the start of valid JSON.
fn token_length(json: &str) -> Option<usize> {
    if !json.starts_with('"') {
        return Some(json.find(|c: char| !c.is_ascii_digit() && !"+-.eE".contains(c)).unwrap_or(json.len()));
    }
    let mut is_escaped = false;
    let is_end = |byte: u8| {
        let is_end = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_end
    };
    Some(json.bytes().skip(1).position(is_end)? + 2)
}

fn is_index(key: &str) -> bool {
    !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_digit())
}

fn may_change(number: &str) -> bool {
    let has_padding = number.contains('.') && (number.ends_with('0') || number.contains(".000000"));
    number.len() > EXACT_DIGITS || has_padding || number.contains(['e', 'E']) || number == "-0"
}
