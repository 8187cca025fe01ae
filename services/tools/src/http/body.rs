//! Reads a response's body as what it is: text in some character set, or a file.

use std::borrow::Cow;

use everturn_contracts::limits;
use everturn_http::header::{CONTENT_DISPOSITION, CONTENT_TYPE, HeaderMap, HeaderName};
use everturn_sdk::{
    host::{Content, NewFile, sniff},
    text,
};
use everturn_secrets::Scrubber;
use percent_encoding::percent_decode_str;

use super::Response;
use crate::answer::{Answer, holds_secret};

/// How much of a body that is over the limit is decoded. It is far more than an excerpt and a secret need.
const BEGINNING_BYTES: usize = 1 << 20;
/// An error shows this many bytes of a body that is not text.
const ESCAPED_BYTES: usize = 512;

fn header(headers: &HeaderMap, name: HeaderName) -> String {
    headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned()).unwrap_or_default()
}

/// Turns a response into text or a file. `usual_name` is the name for a file that the response does not name.
pub(super) fn answer_of(response: Response, usual_name: &str) -> Answer {
    let (media_type, is_whole) = (header(&response.headers, CONTENT_TYPE), response.body.error.is_none());
    let (essence, body) = (text::essence(&media_type), response.body.bytes);
    let is_textual = text::is_textual(&media_type);
    let is_media =
        ["image/", "audio/", "video/", "application/pdf"].iter().any(|kind| essence.starts_with(kind));
    let mut cause = None;
    if body.is_empty() || sniff(&body).is_none() && (is_textual || !is_media) {
        match decode(&body, &media_type, is_whole) {
            // The body is UTF-8 as it stands, so its buffer becomes the text.
            Ok(Cow::Borrowed(text)) if text.len() == body.len() => {
                let text = String::from_utf8(body.into()).unwrap_or_default();
                return Answer { is_whole, ..Content::text(text).into() };
            }
            Ok(text) => return Answer { is_whole, ..Content::text(text).into() },
            Err(why) => cause = Some(why).filter(|_| is_textual || essence.is_empty()),
        }
    }
    if !is_whole {
        let limit = limits::RESULT_BYTES;
        let note =
            format!("[The call succeeded, but its result is a file of over {limit} bytes, which is lost.]");
        return Content::text(note).into();
    }
    let name = file_name(&header(&response.headers, CONTENT_DISPOSITION));
    let file = NewFile::new(name.as_deref().unwrap_or(usual_name), &media_type, body);
    match cause {
        Some(why) => {
            let text = format!("[The call succeeded, but its result {why}. Its bytes are the file {file}.]");
            Content { text, ..file.into() }.into()
        }
        None => Content::from(file).into(),
    }
}

/// Returns the body of a failure as text, or says why it is none and shows its first bytes.
pub(super) async fn error_text(response: Response, scrubber: &Scrubber) -> String {
    let (body, is_whole) = (response.body.bytes, response.body.error.is_none());
    let why = match decode(&body, &header(&response.headers, CONTENT_TYPE), is_whole) {
        Ok(text) => return text.into_owned(),
        Err(why) => why,
    };

    let mut text = format!("its body of {} bytes {why}", body.len());
    if !holds_secret(scrubber, &body.slice(..body.len().min(BEGINNING_BYTES))).await {
        text += &format!(". It begins: {}", body[..body.len().min(ESCAPED_BYTES)].escape_ascii());
    }
    text
}

fn decode<'a>(body: &'a [u8], media_type: &str, is_whole: bool) -> Result<Cow<'a, str>, text::Undecodable> {
    if is_whole {
        return text::decode(body, media_type);
    }
    // The cut may fall inside a character, which has four bytes at most.
    let end = body.len().min(BEGINNING_BYTES);
    let cut = |less: usize| text::decode(&body[..end.saturating_sub(less)], media_type);
    (1..4).fold(cut(0), |decoded, less| decoded.or_else(|_| cut(less)))
}

fn file_name(disposition: &str) -> Option<String> {
    let parameter = |wanted: &str| {
        let mut parameters = disposition.split(';').filter_map(|part| part.split_once('='));
        Some(parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted))?.1.trim())
    };
    let encoded = parameter("filename*").and_then(|value| value.rsplit('\'').next());
    let decoded = encoded.and_then(|name| percent_decode_str(name).decode_utf8().ok()).map(String::from);
    decoded.or_else(|| Some(parameter("filename")?.trim_matches('"').to_owned()))
}
