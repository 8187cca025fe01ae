//! This module fetches the photo or the document of a message.

use bytes::Bytes;
use everturn_channel::Attachment;
use everturn_contracts::limits;
use everturn_telegram_contract::{File, Message};
use serde_json::json;

use super::Route;

impl Route<'_> {
    pub(super) async fn attachment(&self, message: &Message) -> Option<Attachment> {
        let (file, name, media_type) = match (&message.document, message.photo.last()) {
            (Some(document), _) => (document, "file", "application/octet-stream"),
            (None, photo) => (photo?, "photo.jpg", "image/jpeg"),
        };
        Some(Attachment {
            name: file.file_name.as_deref().unwrap_or(name).to_owned(),
            media_type: file.mime_type.as_deref().unwrap_or(media_type).to_owned(),
            content: self.fetch(file).await,
        })
    }

    async fn fetch(&self, file: &File) -> Result<Bytes, String> {
        if file.file_size.is_some_and(|size| size > limits::CHANNEL_FILE_BYTES) {
            return Err(everturn_channel::too_large());
        }
        self.attempt.reserve_memory(2 * file.file_size.unwrap_or(limits::CHANNEL_FILE_BYTES) as u64).await;
        let found = self.api.call_for(self.attempt, "getFile", &json!({"file_id": file.file_id})).await;
        let path = found.as_ref().ok().and_then(|found| found["file_path"].as_str());
        self.api.download(path.ok_or("Telegram did not hand it over")?).await
    }
}
