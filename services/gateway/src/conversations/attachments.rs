//! The files that come with a message. They are named by their content before they are stored, so a
//! message can be judged, key and all, while nothing is written.

use axum::body::Bytes;
use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_base::{Blob, Invalid, check_id, limits};
use everturn_contracts::conversation::File;
use everturn_journal::Stream;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use super::not_found;
use crate::problem::Result;

#[derive(Deserialize, ToSchema)]
pub(crate) struct Attachment {
    name: String,
    /// Such as `image/png`, with no parameters.
    media_type: String,
    /// In base64.
    data: String,
}

pub(crate) struct Upload {
    pub file: File,
    bytes: Bytes,
}

impl Upload {
    /// From `data:TYPE;base64,DATA`, and yet to be given its incarnation.
    pub fn of_data_url(field: &str, name: Option<String>, url: &str) -> std::result::Result<Self, Invalid> {
        let parts = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
        let (kind, data) = parts.ok_or_else(|| {
            Invalid::new(field, "must be a `data:` URL in base64: the gateway fetches nothing")
        })?;
        let media_type = kind.split(';').next().unwrap_or_default().to_owned();
        let attachment =
            Attachment { name: name.unwrap_or_else(|| "file".to_owned()), media_type, data: data.to_owned() };
        attachment.decode(0).map_err(|invalid| Invalid::new(field, format!("is a file whose {invalid}")))
    }

    pub fn in_incarnation(&self, incarnation: u64) -> Self {
        let file = File { blob: Blob { incarnation, ..self.file.blob.clone() }, ..self.file.clone() };
        Self { file, bytes: self.bytes.clone() }
    }
}

impl Attachment {
    fn decode(self, incarnation: u64) -> std::result::Result<Upload, Invalid> {
        check_id("name", &self.name)?;
        check_id("media_type", &self.media_type)?;
        let is_word = |word: &str| {
            !word.is_empty()
                && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-._".contains(&byte))
        };
        if !self.media_type.split_once('/').is_some_and(|(kind, subtype)| is_word(kind) && is_word(subtype)) {
            return Err(Invalid::new("media_type", "must be a type such as `image/png`, with no parameters"));
        }
        // The `base64` command wraps its lines.
        let unwrapped: String = self.data.split_ascii_whitespace().collect();
        let bytes = BASE64_STANDARD
            .decode(unwrapped)
            .map_err(|error| Invalid::new("data", format!("is not base64: {error}")))?;
        if bytes.is_empty() {
            return Err(Invalid::new("data", "must not be empty"));
        }
        let blob =
            Blob { incarnation, digest: hex::encode(Sha256::digest(&bytes)), bytes: bytes.len() as u64 };
        let file = File { name: self.name, media_type: self.media_type.to_ascii_lowercase(), blob };
        Ok(Upload { file, bytes: bytes.into() })
    }
}

pub(super) fn decode(
    attachments: Vec<Attachment>,
    incarnation: u64,
) -> std::result::Result<Vec<Upload>, Invalid> {
    let decode = |(index, attachment): (usize, Attachment)| {
        let within =
            |Invalid { field, reason }| Invalid::new(format!("attachments[{index}].{field}"), reason);
        attachment.decode(incarnation).map_err(within)
    };
    attachments.into_iter().enumerate().map(decode).collect()
}

pub(crate) async fn store(stream: &Stream, uploads: &[Upload]) -> Result<()> {
    // From this size on, it is the blobs' room that is checked.
    let bytes = uploads.iter().map(|upload| upload.bytes.len()).sum::<usize>().max(limits::COMMIT_BYTES);
    stream.check_room(bytes).await?;
    for upload in uploads {
        if stream.put_blob(&upload.bytes).await? != upload.file.blob {
            return Err(not_found());
        }
    }
    Ok(())
}
