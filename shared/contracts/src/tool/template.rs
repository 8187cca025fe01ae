//! Texts such as `/orders/{id}`, in which an argument takes the place of each name in braces.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// A segment is judged as if this many servers and proxies each decoded it. One that could be decoded further is refused.
const DECODINGS: usize = 4;

/// Splits a template into its text before the first placeholder, that placeholder's name, and the rest.
fn first_placeholder(template: &str) -> Option<(&str, &str, &str)> {
    template.match_indices('{').find_map(|(at, _)| {
        let rest = &template[at + 1..];
        let (name, after) = rest.split_at(rest.find(|c: char| !c.is_alphanumeric() && !"_-.".contains(c))?);
        Some((&template[..at], name, after.strip_prefix('}').filter(|_| !name.is_empty())?))
    })
}

pub(super) fn placeholders(mut template: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (_, name, after) = first_placeholder(template)?;
        template = after;
        Some(name)
    })
}

/// Returns the placeholder's name if the template holds nothing else.
pub(super) fn only_placeholder(template: &str) -> Option<&str> {
    first_placeholder(template)
        .filter(|(before, _, after)| before.is_empty() && after.is_empty())
        .map(|it| it.1)
}

/// Replaces each placeholder. A value is never searched for further ones.
pub(super) fn fill<E>(mut template: &str, value_of: impl Fn(&str) -> Result<String, E>) -> Result<String, E> {
    let mut filled = String::new();
    while let Some((before, name, after)) = first_placeholder(template) {
        filled.extend([before, &value_of(name)?]);
        template = after;
    }
    Ok(filled + template)
}

pub(super) fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Returns whether a segment of a path, as it is sent, is one segment to every server and names no parent.
///
/// Encoding is not enough. Starlette and others decode `%2F` before they route, a proxy may decode once more, and Java's
/// servers drop what follows a `;`.
pub fn is_one_segment(sent: &str) -> bool {
    let mut segment = sent.to_owned();
    for _ in 0..=DECODINGS {
        let name = segment.split(';').next().unwrap_or_default();
        if name.chars().all(|c| c == '.' || c.is_whitespace())
            || segment.contains(|c: char| c.is_control() || "/\\?#".contains(c))
        {
            return false;
        }
        let decoded = percent_decode_str(&segment).decode_utf8_lossy().into_owned();
        if decoded == segment {
            return true;
        }
        segment = decoded;
    }
    false
}
