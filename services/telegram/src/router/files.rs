//! This module fetches the photos and the documents of messages.

use bytes::Bytes;
use everturn_channel::Attachment;
use everturn_contracts::limits;
use everturn_telegram_contract::File;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Route;

/// A file is in memory as it is downloaded, and once more as it is stored.
const FILE_COPIES: usize = 2;

impl Route<'_> {
    pub(super) async fn attachments(&self, messages: &[&Value]) -> Vec<Attachment> {
        let files: Vec<_> = messages.iter().filter_map(|message| file_of(message)).collect();
        let size = |file: &File| file.file_size.unwrap_or(usize::MAX).min(limits::CHANNEL_FILE_BYTES);
        if !files.is_empty() {
            let bytes: usize = files.iter().map(|(file, ..)| size(file)).sum();
            self.attempt.reserve_memory((FILE_COPIES * bytes) as u64).await;
        }
        let mut attachments = Vec::new();
        for (file, name, media_type) in &files {
            attachments.push(Attachment {
                name: file.file_name.as_deref().unwrap_or(name).to_owned(),
                media_type: file.mime_type.as_deref().unwrap_or(media_type).to_owned(),
                content: self.fetch(file).await,
            });
        }
        attachments
    }

    async fn fetch(&self, file: &File) -> Result<Bytes, String> {
        if file.file_size.is_some_and(|size| size > limits::CHANNEL_FILE_BYTES) {
            return Err(everturn_channel::too_large());
        }
        let found = self.api.call_for(self.attempt, "getFile", &json!({"file_id": file.file_id})).await;
        let path = found.as_ref().ok().and_then(|found| found["file_path"].as_str());
        self.api.download(path.ok_or("Telegram did not hand it over")?).await
    }
}

/// Returns a message's file, with the name and the type that it has unless it states its own.
fn file_of(message: &Value) -> Option<(File, &'static str, &'static str)> {
    // An animation is also given as a document, which no model could watch.
    if let Some(document) = message.get("document").filter(|_| message["animation"].is_null()) {
        return Some((File::deserialize(document).ok()?, "file", "application/octet-stream"));
    }
    // A photo comes in several sizes, the largest last.
    let sizes = message["photo"].as_array().or(message["live_photo"]["photo"].as_array())?;
    Some((File::deserialize(sizes.last()?).ok()?, "photo.jpg", "image/jpeg"))
}
