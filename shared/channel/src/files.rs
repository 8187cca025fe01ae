//! This module fetches and stores the files that come with a message, and reads those that are to be sent.

use std::time::Duration;

use bytes::Bytes;
use everturn_contracts::conversation::File;
use everturn_contracts::limits;
use everturn_http::{Client, Limits, Request, SendError};
use everturn_sdk::{Attempt, Failure, Processor, StreamHandle};

use crate::markdown;

const DOWNLOAD_LIMITS: Limits =
    Limits { time: Duration::from_secs(20), body_bytes: limits::CHANNEL_FILE_BYTES };
/// A file that is being sent is in memory as its bytes, and as a request that may encode them.
const SENDING_COPIES: u64 = 3;
const NAME_CHARS: usize = 200;

pub struct Attachment {
    pub name: String,
    pub media_type: String,
    /// An error says why the file could not be fetched, in words that the model will read.
    pub content: Result<Bytes, String>,
}

/// Fetches a file within the limits on size and time. Its errors never hold the URL, which may contain a token.
pub async fn download(client: &Client, request: Result<Request, SendError>) -> Result<Bytes, String> {
    let reason = |error| match error {
        SendError::TooLarge(_) => too_large(),
        SendError::TimedOut(_) => "the download took too long".to_owned(),
        _ => "the download failed".to_owned(),
    };
    let response = client.send(request.map_err(reason)?, DOWNLOAD_LIMITS).await.map_err(reason)?;
    if !response.status.is_success() {
        return Err(format!("the download was answered with {}", response.status));
    }
    Ok(response.body)
}

/// Stores files as blobs of a conversation. Each file that is left out adds a note to `text`.
pub(crate) async fn store(
    stream: &StreamHandle,
    attachments: Vec<Attachment>,
    text: &mut String,
) -> Result<Vec<File>, Failure> {
    let mut files = Vec::new();
    for Attachment { name, media_type, content } in attachments {
        let name: String = name.chars().filter(|c| !c.is_control()).take(NAME_CHARS).collect();
        let kept = match content {
            Ok(bytes) if bytes.len() > limits::CHANNEL_FILE_BYTES => Err(too_large()),
            Ok(_) if files.len() == limits::ATTACHMENTS => Err("the message has too many files".to_owned()),
            Ok(bytes) => match stream.check_room_for_blob(bytes.len()).await {
                Ok(()) => Ok(stream.put_blob(&bytes).await?),
                Err(failure) if failure.has_code(Failure::STORAGE_FULL) => {
                    Err("the storage is full".to_owned())
                }
                Err(failure) => return Err(failure),
            },
            Err(reason) => Err(reason),
        };
        match kept {
            Ok(blob) => files.push(File { name, media_type, blob }),
            Err(reason) => text.push_str(&format!("\n[The file {name:?} could not be fetched: {reason}.]")),
        }
    }
    Ok(files)
}

/// Reads a file that is to be sent. Call it before you post, because its errors say that nothing has happened. It
/// reserves memory for this file in place of any earlier one.
pub async fn read_file<P: Processor, O>(attempt: &Attempt<P, O>, file: &File) -> Result<Bytes, Failure> {
    attempt.reserve_memory(file.blob.bytes * SENDING_COPIES).await;
    let content = attempt.blob(&file.blob).await.map_err(Failure::before_effect)?;
    content.ok_or_else(|| crate::deliveries::content_missing(attempt))
}

/// Returns the Markdown that stands for a file which the channel cannot send.
pub fn unsent_note(file: &File) -> String {
    format!("(The file {} could not be sent here.)", markdown::escape(&file.name))
}

/// Returns the reason for leaving out a file that is too large. Use it when a vendor states the size
/// beforehand.
pub fn too_large() -> String {
    format!("it is larger than {} MiB", limits::CHANNEL_FILE_BYTES >> 20)
}
