//! Files that come with a message.

use std::time::Duration;

use bytes::Bytes;
use everturn_base::limits;
use everturn_contracts::conversation::File;
use everturn_journal::{Error, Stream};
use everturn_processor::{Failure, patiently};

const DOWNLOAD_TIME: Duration = Duration::from_secs(20);
const NAME_CHARS: usize = 200;

pub struct Attachment {
    pub name: String,
    pub media_type: String,
    /// Or why it could not be fetched, in words that the model will read.
    pub content: Result<Bytes, String>,
}

/// Fetches a file within the limits of size and time. Its errors hold no address, since that may hold a token.
pub async fn download(request: reqwest::RequestBuilder) -> Result<Bytes, String> {
    let broken = |error: reqwest::Error| {
        if error.is_timeout() { "the download took too long" } else { "the download failed" }.to_owned()
    };
    let mut response = request.timeout(DOWNLOAD_TIME).send().await.map_err(broken)?;
    if !response.status().is_success() {
        return Err(format!("the download was answered with {}", response.status()));
    }
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > limits::CHANNEL_FILE_BYTES {
            return Err(too_large());
        }
    }
    Ok(bytes.into())
}

/// Puts files in a conversation's blobs. Each one that is left out adds a note to `text`.
pub(crate) async fn keep(
    stream: &Stream,
    attachments: Vec<Attachment>,
    text: &mut String,
) -> Result<Vec<File>, Failure> {
    let mut files = Vec::new();
    for Attachment { name, media_type, content } in attachments {
        let name: String = name.chars().filter(|c| !c.is_control()).take(NAME_CHARS).collect();
        let kept = match content {
            Ok(bytes) if bytes.len() > limits::CHANNEL_FILE_BYTES => Err(too_large()),
            Ok(_) if files.len() == limits::ATTACHMENTS => Err("the message has too many files".to_owned()),
            Ok(bytes) => {
                let putting = async || match stream.check_room(bytes.len()).await {
                    Err(Error::Full) => Ok(Err("the storage is full".to_owned())),
                    room => room.and(stream.put_blob(&bytes).await).map(Ok),
                };
                patiently(putting).await?
            }
            Err(reason) => Err(reason),
        };
        match kept {
            Ok(blob) => files.push(File { name, media_type, blob }),
            Err(reason) => text.push_str(&format!("\n[The file {name:?} could not be fetched: {reason}.]")),
        }
    }
    Ok(files)
}

/// Why a file is left out, for a vendor that tells its size beforehand.
pub fn too_large() -> String {
    format!("it is larger than {} MiB", limits::CHANNEL_FILE_BYTES >> 20)
}
