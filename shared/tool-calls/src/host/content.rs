//! What a tool gave, before it is stored: text, structured data and files.

use std::fmt;

use bytes::Bytes;
use everturn_base::text;

const UNKNOWN_TYPE: &str = "application/octet-stream";
const NAME_BYTES: usize = 200;

/// A tool's result.
#[derive(Clone, Debug, Default)]
pub struct Content {
    /// What the model reads.
    pub text: String,
    /// Structured data. The model reads it after `text`, and a script is given only this.
    pub data: Option<String>,
    /// Images and other files, which the model is shown if it can take them.
    pub files: Vec<NewFile>,
}

/// An image or another file in a result.
#[derive(Clone, Debug)]
pub struct NewFile {
    pub(super) name: String,
    pub(super) media_type: String,
    pub(super) bytes: Bytes,
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

impl From<NewFile> for Content {
    /// Makes a result whose text names the file, for a script and for a model that cannot be shown the file.
    fn from(file: NewFile) -> Self {
        Self { text: format!("[The result is the file {file}.]"), data: None, files: vec![file] }
    }
}

impl Content {
    /// Makes a result of this text, to which files can be added.
    pub fn text(text: impl Into<String>) -> Self {
        text.into().into()
    }

    /// Adds a file, such as `("chart.png", "image/png", bytes)`.
    pub fn with_file(mut self, name: &str, media_type: &str, bytes: impl Into<Bytes>) -> Self {
        self.files.push(NewFile::new(name, media_type, bytes.into()));
        self
    }

    pub(super) fn bytes(&self) -> usize {
        let files = self.files.iter().map(|file| file.bytes.len());
        self.text.len() + self.data.as_ref().map_or(0, String::len) + files.sum::<usize>()
    }

    /// Puts a note from Everturn before the text. What a script is given stays the same.
    pub fn note(&mut self, remark: &str) {
        if self.data.is_none() {
            self.data = Some(std::mem::take(&mut self.text));
        }
        self.text = format!("[{remark}]\n{}", self.text).trim_end().to_owned();
    }
}

impl NewFile {
    /// Creates a file. The name and the type come from outside, so both are made safe for a path and for a header.
    pub fn new(name: &str, media_type: &str, bytes: Bytes) -> Self {
        let is_plain = |text: &str| {
            text.len() <= NAME_BYTES && text.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ')
        };
        let essence = text::essence(media_type);
        // Providers refuse an image whose type is not what its bytes are.
        let media_type = match sniff(&bytes) {
            Some(evident) => evident.to_owned(),
            None if !is_plain(media_type) || !essence.contains('/') => UNKNOWN_TYPE.to_owned(),
            // A text type keeps its parameters, because they may name its character set.
            None if text::is_textual(media_type) => media_type.trim().to_ascii_lowercase(),
            None => essence,
        };
        let name = name.rsplit(['/', '\\']).next().unwrap_or_default().trim();
        let mut name = name[..name.floor_char_boundary(NAME_BYTES)].replace(char::is_control, "_");
        if name.trim_matches('.').is_empty() {
            name = "file".to_owned();
        }
        let subtype = text::essence(&media_type).split_once('/').unwrap_or_default().1.to_owned();
        if !name.contains('.') && subtype.len() <= 4 && subtype.chars().all(|c| c.is_ascii_alphanumeric()) {
            name = format!("{name}.{subtype}");
        }
        Self { name, media_type, bytes }
    }

    /// Returns the file's content.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }
}

impl fmt::Display for NewFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {} bytes)", self.name, self.media_type, self.bytes.len())
    }
}

/// Recognises by their first bytes the kinds of file that models can look at.
pub fn sniff(bytes: &[u8]) -> Option<&'static str> {
    Some(match bytes {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => "image/png",
        [0xff, 0xd8, 0xff, ..] => "image/jpeg",
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => "image/gif",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
        [b'%', b'P', b'D', b'F', b'-', ..] => "application/pdf",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_gets_a_safe_name_and_the_type_that_its_bytes_have() {
        for (name, media_type, bytes, wanted) in [
            ("../../etc/x", "image/jpeg", &b"%PDF-1"[..], "x.pdf (application/pdf, 6 bytes)"),
            ("..", "Audio/WAV; rate=8", b"a", "file.wav (audio/wav, 1 bytes)"),
            ("a\nb.csv", "text/csv; charset=latin1", b"a", "a_b.csv (text/csv; charset=latin1, 1 bytes)"),
            ("", "image/png\r\nx: y", b"a", "file (application/octet-stream, 1 bytes)"),
        ] {
            assert_eq!(NewFile::new(name, media_type, Bytes::from_static(bytes)).to_string(), wanted);
        }
    }
}
