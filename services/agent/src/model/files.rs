//! Sorts a message's files by what the provider can take.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_contracts::model::Provider;

use super::{File, history::unless_blank};

/// Anthropic's limit is 5 MiB of base64.
const ANTHROPIC_IMAGE_BYTES: usize = 5 * 1024 * 1024 / 4 * 3;
const PDF: &str = "application/pdf";
const TEXT_ENDINGS: [&str; 8] = ["json", "xml", "yaml", "toml", "javascript", "sql", "x-sh", "csv"];

pub(super) enum Part<'a> {
    /// Never blank.
    Text(Cow<'a, str>),
    Image(Encoded<'a>),
    Pdf(Encoded<'a>),
}

pub(super) struct Encoded<'a> {
    pub name: &'a str,
    pub media_type: &'static str,
    pub base64: String,
}

impl Encoded<'_> {
    pub fn url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }
}

/// The text of a message that is nothing else, which servers without vision need as one string.
pub(super) fn only_text(parts: &[Part<'_>]) -> Option<String> {
    let texts = parts.iter().map(|part| if let Part::Text(text) = part { Some(&**text) } else { None });
    Some(texts.collect::<Option<Vec<_>>>()?.join("\n\n"))
}

pub(super) fn parts<'a>(text: &'a str, files: &'a [File], provider: Provider) -> Vec<Part<'a>> {
    let text = unless_blank(text).or(files.is_empty().then_some("(empty message)"));
    let files = files.iter().map(|file| part(file, provider));
    text.map(|text| Part::Text(text.into())).into_iter().chain(files).collect()
}

fn part(file: &File, provider: Provider) -> Part<'_> {
    let File { name, media_type, bytes } = file;
    let essence = media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    if essence.starts_with("text/") || TEXT_ENDINGS.iter().any(|ending| essence.ends_with(ending)) {
        let text = String::from_utf8_lossy(bytes);
        return Part::Text(format!("File {name:?}:\n{}", text.trim_start_matches('\u{feff}')).into());
    }
    let encoded = |media_type| Encoded {
        name: unless_blank(name).unwrap_or("file"),
        media_type,
        base64: BASE64_STANDARD.encode(bytes),
    };
    let is_too_large = provider == Provider::Anthropic && bytes.len() > ANTHROPIC_IMAGE_BYTES;
    match true_type(bytes).filter(|kind| (*kind, provider) != ("image/gif", Provider::Gemini)) {
        Some(PDF) => Part::Pdf(encoded(PDF)),
        Some(image) if !is_too_large => Part::Image(encoded(image)),
        _ => {
            let size = bytes.len();
            Part::Text(
                format!("(The file {name:?}, {size} bytes of {essence}, cannot be shown to you.)").into(),
            )
        }
    }
}

/// Providers refuse a file that is not what it is said to be, such as a JPEG saved as `.png`.
fn true_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xFF, 0xD8, 0xFF, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        [b'%', b'P', b'D', b'F', ..] => Some(PDF),
        _ => None,
    }
}
