//! Turns bytes from outside into text, without changing a character.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
use mime::Mime;

/// Why bytes cannot be read as text. Each message completes a sentence such as "The file …".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Undecodable {
    /// The media type names this character set, which is not known.
    #[error("names the character set {0:?}, which is not known")]
    UnknownCharset(String),
    /// The bytes are not valid in the character set with this name.
    #[error("is not valid {0}; save it as UTF-8, or name its character set with `; charset=`")]
    Malformed(&'static str),
}

/// Reads text by its byte order mark, or else by the character set in its media type, or else as UTF-8.
pub fn decode<'a>(bytes: &'a [u8], media_type: &str) -> Result<Cow<'a, str>, Undecodable> {
    let parsed = media_type.parse::<Mime>().ok();
    let declared = match parsed.as_ref().and_then(|parsed| parsed.get_param(mime::CHARSET)) {
        Some(label) => Encoding::for_label_no_replacement(label.as_str().as_bytes())
            .ok_or_else(|| Undecodable::UnknownCharset(label.to_string()))?,
        None => UTF_8,
    };
    let (used, mark_bytes) = Encoding::for_bom(bytes).unwrap_or((declared, 0));
    // This stops at the first fault. Replacing each one would keep a thread busy for long with a binary file.
    let text = used.decode_without_bom_handling_and_without_replacement(&bytes[mark_bytes..]);
    // UTF-16 that has no mark passes for UTF-8, with a NUL after each letter.
    text.filter(|text| !text.contains('\0')).ok_or(Undecodable::Malformed(used.name()))
}

/// Returns a media type in lower case and without its parameters, such as `text/csv`.
pub fn essence(media_type: &str) -> String {
    media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// Returns whether a media type promises text.
pub fn is_textual(media_type: &str) -> bool {
    const ENDINGS: [&str; 8] = ["json", "xml", "yaml", "toml", "javascript", "sql", "x-sh", "csv"];
    let essence = essence(media_type);
    essence.starts_with("text/") || ENDINGS.iter().any(|ending| essence.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_read_by_its_mark_or_its_declared_character_set() {
        for (bytes, media_type, text) in [
            (&b"caf\xe9"[..], "text/plain; charset=ISO-8859-1", "café"),
            (b"\x93\xfa\x96\x7b", "text/plain;charset=\"Shift_JIS\"", "日本"),
            (b"\xff\xfea\0;\0\xe9\0", "application/vnd.ms-excel", "a;é"),
            (b"a\0b\0", "text/csv; charset=utf-16", "ab"),
            (b"\xef\xbb\xbfcaf\xc3\xa9", "text/csv; charset=latin1", "café"),
            (b"caf\xc3\xa9", "", "café"),
        ] {
            assert_eq!(decode(bytes, media_type).as_deref(), Ok(text), "{media_type}");
        }
    }

    #[test]
    fn bytes_that_cannot_be_read_give_the_cause_and_no_damaged_text() {
        assert_eq!(decode(b"caf\xe9", "text/csv"), Err(Undecodable::Malformed("UTF-8")));
        assert_eq!(decode(b"a\0b\0", "text/csv"), Err(Undecodable::Malformed("UTF-8")));
        assert_eq!(decode(b"a", "text/csv; charset=runes"), Err(Undecodable::UnknownCharset("runes".into())));
    }
}
