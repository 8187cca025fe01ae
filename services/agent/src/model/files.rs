//! Sorts the files of a message or a result by what the model can take.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_contracts::{
    limits,
    model::Api,
    profile::Feature,
    upload::{COMMON_IMAGES, PDF, true_type},
};
use everturn_sdk::text;

use super::{File, history::unless_blank, request::Request};

/// Programs give these types to text too. Windows calls every CSV file a workbook.
const MAY_BE_TEXT: [&str; 2] = ["application/vnd.ms-excel", "application/octet-stream"];

pub(super) enum Part<'a> {
    /// This text is never blank.
    Text(Cow<'a, str>),
    Image(Media<'a>),
    Pdf(Media<'a>),
}

pub(super) struct Media<'a> {
    pub name: &'a str,
    pub media_type: &'static str,
    bytes: &'a [u8],
}

impl Media<'_> {
    pub fn base64(&self) -> String {
        BASE64_STANDARD.encode(self.bytes)
    }

    pub fn url(&self) -> String {
        let mut url = format!("data:{};base64,", self.media_type);
        BASE64_STANDARD.encode_string(self.bytes, &mut url);
        url
    }
}

/// Returns a message as one string if it holds only text, which is the form that servers without vision need.
pub(super) fn only_text(parts: &[Part<'_>]) -> Option<String> {
    let texts = parts.iter().map(|part| if let Part::Text(text) = part { Some(&**text) } else { None });
    Some(texts.collect::<Option<Vec<_>>>()?.join("\n\n"))
}

pub(super) fn part<'a>(name: &'a str, media_type: &str, bytes: &'a [u8], request: &Request) -> Part<'a> {
    let media = |media_type| Media { name: unless_blank(name).unwrap_or("file"), media_type, bytes };
    let not_shown = |why: &str| Part::Text(not_shown(name, media_type, bytes.len() as u64, why).into());
    let is_textual = text::is_textual(media_type);
    // Providers refuse a file that is not what it is said to be, such as a JPEG saved as `.png`.
    match true_type(bytes).filter(|_| !is_textual) {
        Some(PDF) if request.supports(Feature::Pdfs) => Part::Pdf(media(PDF)),
        Some(image) if COMMON_IMAGES.contains(&image) && supports_image(request, image, bytes.len()) => {
            Part::Image(media(image))
        }
        Some(_) => not_shown(""),
        None if is_textual || MAY_BE_TEXT.contains(&&*text::essence(media_type)) => {
            match text::decode(bytes, media_type) {
                Ok(text) => Part::Text(format!("File {name:?}:\n{text}").into()),
                Err(cause) => not_shown(&format!(" as text: it {cause}")),
            }
        }
        None => not_shown(""),
    }
}

/// Returns the note that a model gets in place of a file. `why` is empty, or continues the sentence.
pub(crate) fn not_shown(name: &str, media_type: &str, size: u64, why: &str) -> String {
    format!(
        "(The file {name:?}, {size} bytes of {}, cannot be shown to you{why}.)",
        text::essence(media_type)
    )
}

impl File {
    /// Returns why the file cannot be read as text, if it is said to be text.
    pub(crate) fn undecodable(&self) -> Option<text::Undecodable> {
        let is_text = text::is_textual(&self.media_type) || self.name.to_ascii_lowercase().ends_with(".csv");
        is_text.then(|| text::decode(&self.bytes, &self.media_type).err())?
    }
}

pub(super) fn no_longer_shown(name: &str) -> Part<'static> {
    Part::Text(format!("[The file {name:?} is no longer shown.]").into())
}

/// Replaces the oldest images by notes, if there are more than the model takes. Each item is one message's parts.
pub(super) fn limit_images(mut messages: Vec<&mut Vec<Part<'_>>>, most: usize) {
    let images_in =
        |parts: &Vec<Part<'_>>| parts.iter().filter(|part| matches!(part, Part::Image(_))).count();
    let counts = Vec::from_iter(messages.iter().map(|parts| images_in(parts)).filter(|count| *count > 0));
    let (all, newest) = (counts.iter().sum::<usize>(), counts.last().copied().unwrap_or(0));
    let excess = all.saturating_sub(most);
    // Each change invalidates the provider's cache, so many images are dropped at once, though not those of
    // the newest message.
    let dropped = excess.next_multiple_of(most.div_ceil(2).max(1)).min(all - newest).max(excess);
    let images =
        messages.iter_mut().flat_map(|parts| parts.iter_mut()).filter(|part| matches!(part, Part::Image(_)));
    for part in images.take(dropped) {
        if let Part::Image(image) = part {
            *part = no_longer_shown(image.name);
        }
    }
}

fn supports_image(request: &Request, media_type: &str, bytes: usize) -> bool {
    request.supports(Feature::Images)
        && match request.api {
            Api::Anthropic => bytes <= limits::IMAGE_BYTES,
            Api::Gemini => media_type != "image/gif",
            Api::OpenAi | Api::OpenAiResponses => true,
        }
}
