//! This module sends files, each as a message of its own.

use everturn_channel::{Posted, markdown::Part, read_file, unsent_note};
use everturn_contracts::conversation::File;
use everturn_sdk::Failure;
use serde_json::{Value, json};

use super::post::{Posting, posted};
use crate::{html, multipart::Upload};

const CAPTION_UNITS: usize = 1024;
/// Telegram takes no larger photo. A document may be larger than any file that Everturn stores.
const PHOTO_BYTES: u64 = 10_000_000;
const PHOTO: (&str, &str) = ("sendPhoto", "photo");
const DOCUMENT: (&str, &str) = ("sendDocument", "document");

impl Posting<'_> {
    /// Sends the next part. A short text is the first file's caption, and a longer one comes before the files.
    pub async fn files(&self, text: &str, files: &[File]) -> Result<Posted, Failure> {
        let mut parts = html::split(text);
        let is_caption = matches!(&parts[..], [only] if only.markup.encode_utf16().count() <= CAPTION_UNITS);
        let caption = parts.pop_if(|_| is_caption).filter(|_| self.next.part == 0);
        let sent = if let Some(part) = parts.get(self.next.part) {
            self.send_part(part, None).await?
        } else if let Some(file) = files.get(self.next.part - parts.len()) {
            match self.upload(file, caption.as_ref()).await {
                Err(Failure::Permanent(_)) => self.send_part(&note(file, caption), None).await?,
                sent => sent?,
            }
        } else {
            return Ok(Posted::default());
        };
        Ok(posted(&sent, self.next.part + 1 < parts.len() + files.len()))
    }

    /// Sends a file. Telegram refuses some images as photos, such as very long ones, and some markup, so after a
    /// refusal the file goes as a document with a plain caption.
    async fn upload(&self, file: &File, caption: Option<&Part>) -> Result<Value, Failure> {
        let content = read_file(self.attempt, file).await?;
        let upload = |field| Some(Upload { field, file, content: &content });
        let (mut formatted, mut plain) = (json!(self.address), json!(self.address));
        if let Some(caption) = caption {
            (formatted["caption"], formatted["parse_mode"]) = (json!(caption.markup), json!("HTML"));
            plain["caption"] = json!(caption.plain);
        }
        let is_photo =
            matches!(&*file.media_type, "image/jpeg" | "image/png") && file.blob.bytes <= PHOTO_BYTES;
        let (method, field) = if is_photo { PHOTO } else { DOCUMENT };
        match self.api.upload_for(self.attempt, method, &formatted, upload(field)).await {
            Err(Failure::Permanent(_)) if is_photo || caption.is_some() => {
                let (method, field) = DOCUMENT;
                self.api.upload_for(self.attempt, method, &plain, upload(field)).await
            }
            sent => sent,
        }
    }
}

/// Returns the message that takes the place of a file which Telegram refuses.
fn note(file: &File, caption: Option<Part>) -> Part {
    let parts: Vec<_> =
        caption.into_iter().chain(html::split(&unsent_note(file)).into_iter().take(1)).collect();
    let join = |text: fn(&Part) -> &str| Vec::from_iter(parts.iter().map(text)).join("\n\n");
    Part { markup: join(|part| &part.markup), plain: join(|part| &part.plain) }
}
