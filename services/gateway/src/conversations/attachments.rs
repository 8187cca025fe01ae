//! The files that come with a message. A file's blob is named by its content before it is stored, so a message and its
//! idempotency key can be checked before anything is written.

use axum::body::Bytes;
use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_base::{Blob, Invalid, check_id};
use everturn_contracts::{conversation::File, limits};
use everturn_journal::Stream;
use mime::Mime;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use super::{not_found, uploads};
use crate::http::{caller::Caller, input::aside_if_large, problem::Result};

/// A file, given either by `upload` alone, or by `name`, `media_type` and `data`.
#[derive(Deserialize, ToSchema)]
pub(crate) struct Attachment {
    /// The id of an upload to this conversation.
    upload: Option<String>,
    name: Option<String>,
    /// The file's type, such as `image/png` or `text/csv; charset=windows-1252`.
    media_type: Option<String>,
    /// The file's content, in base64.
    data: Option<String>,
}

/// The files of a message or a reply.
#[derive(Default)]
pub(super) struct Attached {
    pub files: Vec<File>,
    /// Those that came in the request, and are still to be stored.
    pub uploads: Vec<Upload>,
}

pub(crate) struct Upload {
    pub file: File,
    bytes: Bytes,
}

impl Upload {
    /// Reads a file from `data:TYPE;base64,DATA` or `data:TYPE,TEXT`. Call `in_incarnation` before storing it.
    pub fn of_data_url(field: &str, name: Option<String>, url: &str) -> std::result::Result<Self, Invalid> {
        let parts = url.strip_prefix("data:").and_then(|rest| rest.split_once(','));
        let (head, data) =
            parts.ok_or_else(|| Invalid::new(field, "must be a `data:` URL: the gateway fetches nothing"))?;
        let (media_type, bytes) = match head.strip_suffix(";base64") {
            Some(media_type) => (media_type, from_base64(data)),
            None => (head, Ok(percent_decode_str(data).collect())),
        };
        // A URL may leave the type out, and its parameters then describe plain text.
        let implied = if media_type.is_empty() || media_type.starts_with(';') { "text/plain" } else { "" };
        let media_type = format!("{implied}{}", percent_decode_str(media_type).decode_utf8_lossy());
        let name = name.unwrap_or_else(|| "file".to_owned());
        bytes
            .and_then(|bytes| Self::new(name, &media_type, bytes, 0))
            .map_err(|invalid| Invalid::new(field, format!("is a file whose {invalid}")))
    }

    pub(super) fn new(
        name: String,
        media_type: &str,
        bytes: Vec<u8>,
        incarnation: u64,
    ) -> std::result::Result<Self, Invalid> {
        check_id("name", &name)?;
        let media_type = stored_media_type(media_type)?;
        if bytes.is_empty() {
            return Err(Invalid::new("data", "must not be empty"));
        }
        let blob =
            Blob { incarnation, digest: hex::encode(Sha256::digest(&bytes)), bytes: bytes.len() as u64 };
        Ok(Self { file: File { name, media_type, blob }, bytes: bytes.into() })
    }

    /// Uses the type that a client states beside the URL, unless the URL's has a character set. The stated type may
    /// have one that the URL lacks.
    pub fn with_stated_type(mut self, stated: Option<&str>) -> Self {
        let stated = stated.and_then(|stated| stored_media_type(stated).ok());
        if let Some(stated) = stated.filter(|_| !self.file.media_type.contains(';')) {
            self.file.media_type = stated;
        }
        self
    }

    pub fn in_incarnation(&self, incarnation: u64) -> Self {
        let file = File { blob: Blob { incarnation, ..self.file.blob.clone() }, ..self.file.clone() };
        Self { file, bytes: self.bytes.clone() }
    }
}

fn from_base64(data: &str) -> std::result::Result<Vec<u8>, Invalid> {
    // The `base64` command wraps its lines.
    let unwrapped = |_| BASE64_STANDARD.decode(data.split_ascii_whitespace().collect::<String>());
    BASE64_STANDARD
        .decode(data)
        .or_else(unwrapped)
        .map_err(|error| Invalid::new("data", format!("is not base64: {error}")))
}

/// Returns the type in lower case, with the one parameter that reading the file needs: its character set.
pub(super) fn stored_media_type(given: &str) -> std::result::Result<String, Invalid> {
    check_id("media_type", given)?;
    let mut parts = given.split(';').map(str::trim);
    let essence = parts.next().unwrap_or_default();
    let is_charset = |part: &&str| part.get(..8).is_some_and(|name| name.eq_ignore_ascii_case("charset="));
    let kept =
        parts.find(is_charset).map_or_else(|| essence.to_owned(), |charset| format!("{essence}; {charset}"));
    let parsed = kept.parse::<Mime>().ok().filter(|parsed| !matches!(parsed.subtype().as_str(), "" | "*"));
    parsed.map(|_| kept.to_ascii_lowercase()).ok_or_else(|| {
        Invalid::new("media_type", "must be a type such as `image/png` or `text/csv; charset=utf-8`")
    })
}

/// Decodes the files that came in a request, and looks up those that it refers to. Refresh the stream first.
pub(super) async fn gather(
    caller: &Caller,
    stream: &Stream,
    attachments: Vec<Attachment>,
    incarnation: u64,
) -> Result<Attached> {
    if attachments.len() > limits::ATTACHMENTS {
        return Err(Invalid::new("attachments", format!("may be {} at most", limits::ATTACHMENTS)).into());
    }
    let mut attached = Attached::default();
    for (index, attachment) in attachments.into_iter().enumerate() {
        let within = |field: &str| format!("attachments[{index}].{field}");
        match attachment {
            Attachment { upload: Some(id), name: None, media_type: None, data: None } => {
                let file = uploads::file_of(caller, stream, &id, incarnation).await;
                attached.files.push(file.map_err(|problem| problem.field(within("upload")))?);
            }
            Attachment { upload: Some(_), .. } => {
                return Err(Invalid::new(
                    within("upload"),
                    "cannot have `name`, `media_type` or `data` beside it",
                )
                .into());
            }
            Attachment { name: Some(name), media_type: Some(media_type), data: Some(data), .. } => {
                let decode = || Upload::new(name, &media_type, from_base64(&data)?, incarnation);
                let upload = aside_if_large(data.len(), decode)
                    .map_err(|Invalid { field, reason }| Invalid::new(within(&field), reason))?;
                attached.files.push(upload.file.clone());
                attached.uploads.push(upload);
            }
            Attachment { name, media_type, .. } => {
                let missing = if name.is_none() {
                    "name"
                } else if media_type.is_none() {
                    "media_type"
                } else {
                    "data"
                };
                return Err(
                    Invalid::new(within(missing), "is required, unless the attachment has `upload`").into()
                );
            }
        }
    }
    Ok(attached)
}

pub(super) async fn store(stream: &Stream, uploads: &[Upload]) -> Result<()> {
    let _room = stream.reserve_room_for_blobs(uploads.iter().map(|upload| upload.bytes.len()).sum()).await?;
    for upload in uploads {
        if stream.put_blob(&upload.bytes).await? != upload.file.blob {
            return Err(not_found());
        }
    }
    Ok(())
}
