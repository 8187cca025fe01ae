//! A call's arguments, which come as JSON or, with a file, as a form.

use http::{HeaderMap, header::CONTENT_TYPE};
use serde_json::{Map, Value, json};

/// Returns a request's arguments. A file becomes an object with its `name`, and its `content` as text.
pub fn arguments_of(headers: &HeaderMap, body: &[u8]) -> Option<Value> {
    let content_type = headers.get(CONTENT_TYPE)?.to_str().ok()?;
    let Some(boundary) = content_type.strip_prefix("multipart/form-data; boundary=") else {
        return serde_json::from_slice(body).ok();
    };
    let (body, mut arguments) = (String::from_utf8_lossy(body), Map::new());
    let parts =
        body.strip_prefix(&format!("--{boundary}\r\n"))?.strip_suffix(&format!("\r\n--{boundary}--\r\n"))?;
    for part in parts.split(&format!("\r\n--{boundary}\r\n")) {
        let (head, content) = part.split_once("\r\n\r\n")?;
        let parameter = |name: &str| head.split_once(&format!("; {name}=\""))?.1.split('"').next();
        let name = parameter("name")?;
        let value = match parameter("filename") {
            Some(file) => json!({"name": file, "content": content}),
            None if name.ends_with("_id") => content.parse::<i64>().ok()?.into(),
            None => content.into(),
        };
        arguments.insert(name.to_owned(), value);
    }
    Some(arguments.into())
}
