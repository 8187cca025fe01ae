//! Removes the secrets that a request carried from its answer, since servers often echo them.

use base64::{
    Engine,
    prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD},
};
use serde_json::{Value, json};

use crate::{Error, Plaintext, Result, Vault, first_secret};

const REDACTED: &str = "[redacted]";
/// A shorter piece of base64 would match innocent text.
const SHORTEST_PIECE: usize = 6;
const QUICK_BYTES: usize = 32 * 1024;

/// Reads the character at the start of a text, and says how many bytes spell it.
type Reader = fn(&str) -> Option<(char, usize)>;

#[derive(Clone, Default)]
pub struct Scrubber {
    /// The texts to redact. Each is found as it is, and with any of its characters JSON-escaped or percent-encoded.
    forms: Vec<Plaintext>,
}

impl Vault {
    /// Returns a scrubber for the secrets that these templates name. It serves for an answer that arrives later, at
    /// another process than the one that filled the templates in.
    pub async fn scrubber(
        &self,
        project: &str,
        templates: impl IntoIterator<Item = &String>,
    ) -> Result<Scrubber> {
        let mut scrubber = Scrubber::default();
        for mut rest in templates.into_iter().map(String::as_str).collect::<Vec<_>>() {
            while let Some((_, name, after)) = first_secret(rest) {
                match self.open(project, name).await {
                    Ok(secret) => scrubber.add(&secret.value),
                    Err(Error::NotFound(_)) => {}
                    Err(error) => return Err(error),
                }
                rest = after;
            }
        }
        Ok(scrubber)
    }
}

impl Scrubber {
    pub fn add(&mut self, secret: &Plaintext) {
        for value in [secret.expose(), secret.expose().trim()] {
            // The quoted form matches JSON inside JSON, and the form with `+` matches URL-encoded forms.
            let quoted = json!(value).to_string();
            let mut forms =
                vec![value.to_owned(), quoted[1..quoted.len() - 1].to_owned(), value.replace(' ', "+")];
            forms.extend(base64_pieces(value));
            for form in forms.into_iter().filter(|form| !form.is_empty()).map(Plaintext::new) {
                if !self.forms.contains(&form) {
                    self.forms.push(form);
                }
            }
        }
    }

    /// Returns a scrubber for what either of the two knows.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.forms.extend(other.forms);
        self
    }

    pub fn scrub(&self, text: &str) -> String {
        self.redacted(text).unwrap_or_else(|| text.to_owned())
    }

    /// Returns a text without its secrets, or `None` if it has none and so need not be copied.
    fn redacted(&self, text: &str) -> Option<String> {
        let mut found = Vec::new();
        for form in self.forms.iter().map(Plaintext::expose) {
            found.extend(text.match_indices(form).map(|(start, _)| (start, start + form.len())));
            for (escape, read) in [('\\', read_json as Reader), ('%', read_percent)] {
                if text.contains(escape) {
                    let firsts =
                        form.chars().take(1).chain([escape]).flat_map(|first| text.match_indices(first));
                    found.extend(firsts.filter_map(|(start, _)| {
                        Some((start, start + spelled(&text[start..], form, read)?))
                    }));
                }
            }
        }
        if found.is_empty() {
            return None;
        }
        found.sort_unstable();
        let (mut clean, mut done) = (String::with_capacity(text.len()), 0);
        for (start, end) in found {
            if start >= done {
                clean.extend([&text[done..start], REDACTED]);
            }
            done = done.max(end);
        }
        Some(clean + &text[done..])
    }

    /// Scrubs a text, on another thread if it is large, because searching megabytes can take long enough to cost a
    /// worker its lease.
    pub async fn scrub_apart(self, text: String) -> String {
        if self.forms.is_empty() || text.len() <= QUICK_BYTES {
            return self.redacted(&text).unwrap_or(text);
        }
        tokio::task::spawn_blocking(move || self.redacted(&text).unwrap_or(text))
            .await
            .unwrap_or_else(|_| REDACTED.to_owned())
    }

    pub fn scrub_json(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.scrub(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.scrub_json(item)).collect(),
            Value::Object(members) => {
                members.into_iter().map(|(key, member)| (self.scrub(&key), self.scrub_json(member))).collect()
            }
            other => other,
        }
    }
}

/// Returns the base64 of a value by itself, and the parts of it that appear when the value is encoded inside a longer
/// text, at each of the three alignments.
fn base64_pieces(value: &str) -> Vec<String> {
    let mut pieces = Vec::new();
    for engine in [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD] {
        pieces.push(engine.encode(value));
        for shift in 0..3_usize {
            let encoded = engine.encode(" ".repeat(shift) + value);
            let own = (shift * 8).div_ceil(6)..(shift + value.len()) * 8 / 6;
            pieces.extend(encoded.get(own).map(str::to_owned));
        }
    }
    pieces.retain(|piece| piece.len() >= SHORTEST_PIECE);
    pieces
}

/// Returns how many bytes at the start of `text` spell `form`, if they do.
fn spelled(text: &str, form: &str, read: Reader) -> Option<usize> {
    form.chars().try_fold(0, |at, wanted| {
        let (found, bytes) =
            read(&text[at..]).or_else(|| text[at..].chars().next().map(|c| (c, c.len_utf8())))?;
        (found == wanted).then_some(at + bytes)
    })
}

fn read_json(text: &str) -> Option<(char, usize)> {
    if !text.starts_with('\\') {
        return None;
    }
    // These are the lengths of a short escape, a code unit, and a surrogate pair.
    [2, 6, 12]
        .into_iter()
        .find_map(|bytes| Some((serde_json::from_str(&format!("\"{}\"", text.get(..bytes)?)).ok()?, bytes)))
}

fn read_percent(text: &str) -> Option<(char, usize)> {
    let mut bytes = Vec::new();
    for at in [0, 3, 6, 9] {
        bytes.extend(hex::decode(text.get(at..at + 3)?.strip_prefix('%')?).ok()?);
        if let Ok(decoded) = str::from_utf8(&bytes) {
            return Some((decoded.chars().next()?, at + 3));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn scrub(secret: &str, text: &str) -> String {
        let mut scrubber = Scrubber::default();
        scrubber.add(&Plaintext::new(secret));
        scrubber.scrub(text)
    }

    #[test]
    fn a_secret_is_found_however_a_server_escapes_it() {
        let secret = "k/é<\"y 😀1";
        for echo in [
            secret,
            r#"k\/\u00e9\u003C\"y \ud83d\ude001"#,
            r#"k/é<\\\"y 😀1"#,
            "k%2f%C3%A9%3C%22y+%F0%9F%98%801",
            "k/%C3%A9%3C%22y%20%F0%9F%98%801",
        ] {
            assert_eq!(scrub(secret, &format!("100% \\ {echo}, {echo}.")), "100% \\ [redacted], [redacted].");
        }
        assert_eq!(scrub("token-1234\n", "Bearer token-1234"), "Bearer [redacted]");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_encoding_of_a_text_keeps_the_secret_in_it(secret in r"\PC{12,24}", before in r"\PC{0,9}", after in r"\PC{0,9}") {
            let text = format!("{before}{secret}{after}");
            for echo in [
                json!(text).to_string(),
                utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string(),
                BASE64_STANDARD.encode(&text),
            ] {
                prop_assert!(scrub(&secret, &echo).contains(REDACTED), "{echo}");
            }
            prop_assert_eq!(scrub(&secret, &before), before);
        }
    }
}
