//! Removes the secrets from a tool's answer before it is stored.

use bytes::Bytes;
use everturn_sdk::host::Content;
use everturn_secrets::Scrubber;

/// A file is searched in pieces, so that its copies stay small.
const PIECE_BYTES: usize = 1 << 20;
/// Pieces overlap by more than the longest spelling of a secret.
const OVERLAP_BYTES: usize = 8 * everturn_contracts::limits::SECRET_BYTES;

pub(crate) struct Answer {
    pub content: Content,
    /// This is false if the answer was over the limit, and `content` holds only the beginning of its text.
    pub is_whole: bool,
    /// The tool has marked the answer as the user's to see.
    pub is_for_user: bool,
}

impl From<Content> for Answer {
    fn from(content: Content) -> Self {
        Self { content, is_whole: true, is_for_user: false }
    }
}

/// Removes secrets from the text. A secret cannot be cut out of a file without damaging it, so such a file is
/// withheld.
pub(crate) async fn scrubbed(scrubber: &Scrubber, Content { text, data, files }: Content) -> Content {
    let mut clean = Content::text(scrubber.clone().scrub_apart(text).await);
    if let Some(data) = data {
        clean.data = Some(scrubber.clone().scrub_apart(data).await);
    }
    for file in files {
        let label = file.to_string();
        if scrubber.scrub(&label) != label || holds_secret(scrubber, file.bytes()).await {
            clean.note(&format!(
                "The file {} is withheld, because it holds a secret.",
                scrubber.scrub(&label)
            ));
        } else {
            clean.files.push(file);
        }
    }
    clean
}

pub(crate) async fn holds_secret(scrubber: &Scrubber, bytes: &Bytes) -> bool {
    for start in (0..bytes.len()).step_by(PIECE_BYTES) {
        let piece = &bytes[start..bytes.len().min(start + PIECE_BYTES + OVERLAP_BYTES)];
        // Without its NULs, a secret in UTF-16 reads as it does in UTF-8.
        let text = String::from_utf8_lossy(piece).replace('\0', "");
        if scrubber.clone().scrub_apart(text.clone()).await != text {
            return true;
        }
    }
    false
}
