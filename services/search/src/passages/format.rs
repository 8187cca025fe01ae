//! Tells a file's format from its name and its first bytes, and says why a file is in none that can be read.

use std::{borrow::Cow, path::Path};

use everturn_sdk::text::{self, Undecodable};

use super::{QUOTED_BYTES, html, one_line};

/// A PDF's header must be within this many bytes of the start.
const PDF_HEADER_BYTES: usize = 1024;
/// An HTML page's first tag and its `<meta charset>` are looked for in this many bytes.
const BEGINNING_BYTES: usize = 8192;
const RTF: &[u8] = b"{\\rtf";
/// The first bytes of the other formats that people often keep beside their documents.
const SIGNATURES: [(&[u8], &str); 7] = [
    (b"PK\x03\x04", "a ZIP archive, or an office document such as .docx"),
    (b"\xd0\xcf\x11\xe0", "an Office document such as .doc"),
    (RTF, "an RTF document"),
    (b"\x1f\x8b", "compressed with gzip"),
    (b"\x89PNG", "a PNG image"),
    (b"\xff\xd8\xff", "a JPEG image"),
    (b"GIF8", "a GIF image"),
];

pub(super) enum Format {
    Plain,
    Markdown,
    Html,
}

/// Returns a path's extension in lower case, or nothing.
pub(super) fn extension(path: &str) -> String {
    Path::new(path).extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

pub(super) fn is_pdf(extension: &str, bytes: &[u8]) -> bool {
    const HEADER: &[u8] = b"%PDF-";
    let beginning = &bytes[..bytes.len().min(PDF_HEADER_BYTES)];
    beginning.trim_ascii_start().starts_with(HEADER)
        || (extension == "pdf" && beginning.windows(HEADER.len()).any(|part| part == HEADER))
}

pub(super) fn decode<'a>(extension: &str, bytes: &'a [u8]) -> Result<(Format, Cow<'a, str>), String> {
    let unicode = text::decode(bytes, "");
    let beginning = match &unicode {
        Ok(text) => Cow::Borrowed(&text[..text.floor_char_boundary(BEGINNING_BYTES)]),
        Err(_) => String::from_utf8_lossy(&bytes[..bytes.len().min(BEGINNING_BYTES)]),
    };
    let format = match extension {
        "md" | "markdown" | "mdx" => Format::Markdown,
        "html" | "htm" | "xhtml" => Format::Html,
        _ if extension != "txt" && is_html(&beginning) => Format::Html,
        _ => Format::Plain,
    };
    // An editor that converts a page to UTF-8 leaves its declaration as it was, so valid UTF-8 overrules that.
    // Only ISO-2022-JP passes for UTF-8, and it is known by its escapes.
    let needs_charset = matches!(format, Format::Html) && (unicode.is_err() || bytes.contains(&0x1b));
    let decoded = match needs_charset.then(|| html::declared_charset(&beginning)).flatten() {
        Some(charset) => text::decode(bytes, &format!("text/html; charset={charset}")),
        None => unicode,
    };
    match (decoded, SIGNATURES.iter().find(|(signature, _)| bytes.starts_with(signature))) {
        (Ok(text), _) if !bytes.starts_with(RTF) => Ok((format, text)),
        (Err(error), None) => Err(why_not_text(extension, bytes, &error)),
        (_, kind) => Err(not_read(kind.map_or("binary", |(_, kind)| kind))),
    }
}

fn is_html(beginning: &str) -> bool {
    let beginning = beginning.to_ascii_lowercase();
    let mut rest = beginning.trim_start();
    // A browser that saves a page puts a comment first.
    while let Some((_, after)) = [("<!--", "-->"), ("<?xml", "?>")]
        .into_iter()
        .find_map(|(open, close)| rest.strip_prefix(open)?.split_once(close))
    {
        rest = after.trim_start();
    }
    ["<!doctype html", "<html", "<head>", "<body"].iter().any(|tag| rest.starts_with(tag))
}

fn not_read(kind: &str) -> String {
    format!("It is {kind}, and only text, Markdown, HTML and PDF can be read.")
}

fn why_not_text(extension: &str, bytes: &[u8], error: &Undecodable) -> String {
    // In UTF-16, every other byte of Latin letters is zero.
    let alternates =
        |pairs: &[[u8; 2]]| pairs.iter().take(8).all(|[one, other]| (*one == 0) != (*other == 0));
    match (error, str::from_utf8(bytes)) {
        (Undecodable::UnknownCharset(label), _) => {
            format!(
                "It declares the character set \"{}\", which is not known.",
                one_line(label, QUOTED_BYTES)
            )
        }
        (Undecodable::Malformed(charset), _) if *charset != "UTF-8" => {
            format!("It claims to be {charset} and is not, so it may be damaged; save it as UTF-8.")
        }
        _ if extension == "pdf" => "It is named as a PDF, but does not begin as one.".to_owned(),
        (_, Err(fault)) if !bytes.contains(&0) => {
            let line = 1 + bytes[..fault.valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
            match fault.error_len() {
                Some(_) => format!("Line {line} is not UTF-8, and may be Latin-1; save the file as UTF-8."),
                None => "Its last character is not UTF-8, so it is truncated or in Latin-1.".to_owned(),
            }
        }
        _ if bytes.len() > 1 && alternates(bytes.as_chunks().0) => {
            "It seems to be UTF-16 with no byte order mark; save it as UTF-8.".to_owned()
        }
        _ => not_read("binary"),
    }
}
