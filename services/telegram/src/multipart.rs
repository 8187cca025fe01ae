//! This module encodes a call that carries a file, which Telegram takes only as `multipart/form-data`.

use everturn_contracts::conversation::File;
use everturn_http::{Request, SendError};
use serde_json::Value;

#[derive(Clone, Copy)]
pub(crate) struct Upload<'a> {
    /// The name of the argument, such as `photo`.
    pub field: &'a str,
    pub file: &'a File,
    pub content: &'a [u8],
}

impl Upload<'_> {
    pub fn into_request(self, request: Request, arguments: &Value) -> Result<Request, SendError> {
        let texts = arguments.as_object().into_iter().flatten();
        let texts: Vec<_> = texts
            .map(|(name, value)| (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
            .collect();
        // No text or file can hold a digest of itself, so nobody can end a part early.
        let boundary = crate::digest(&format!("{}{arguments}", self.file.blob.digest));
        let head = |name: &str| format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"");
        let mut before: String =
            texts.iter().map(|(name, text)| format!("{}\r\n\r\n{text}\r\n", head(name))).collect();
        let safe = |text: &str| text.replace(|c: char| c.is_control() || c == '"' || c == '\\', "_");
        let (name, media_type) = (safe(&self.file.name), safe(&self.file.media_type));
        before += &format!("{}; filename=\"{name}\"\r\nContent-Type: {media_type}\r\n\r\n", head(self.field));
        let body = [before.as_bytes(), self.content, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
        let request = request.header("content-type", &format!("multipart/form-data; boundary={boundary}"))?;
        Ok(Request { body: body.into(), ..request })
    }
}
