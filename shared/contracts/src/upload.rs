//! Files that are stored before the message that uses them, and the types that a file's first bytes show.

use everturn_base::event;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conversation::File;

pub const PDF: &str = "application/pdf";
/// The formats of image that the providers of models take.
pub const COMMON_IMAGES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// A file was stored for later messages and replies. Its offset is the upload's id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileUploaded {
    pub file: File,
    /// A chat token sent it.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub is_from_chat: bool,
}
event!(FileUploaded = "conversation/file-uploaded");

/// Detects a PDF or an image by its first bytes.
pub fn true_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xFF, 0xD8, 0xFF, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        [b'%', b'P', b'D', b'F', ..] => Some(PDF),
        [_, _, _, _, b'f', b't', b'y', b'p', brand @ ..] => match brand.first_chunk::<4>()? {
            b"heic" | b"heix" | b"hevc" | b"hevx" => Some("image/heic"),
            b"mif1" | b"msf1" => Some("image/heif"),
            b"avif" | b"avis" => Some("image/avif"),
            _ => None,
        },
        _ => None,
    }
}
