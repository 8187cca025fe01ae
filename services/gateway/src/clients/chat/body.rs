//! Reading a chat's request. A page sends its whole history each time, with every file in it, and only the last
//! message is used. So the earlier ones are thrown away as they arrive.

use axum::extract::{FromRequest, Request};
use everturn_contracts::limits;

use crate::http::{
    arriving::Arriving,
    input::{Body, confirmed, too_large},
    problem::{Code, Problem, Result},
};

/// A body whose `messages` hold only the last one.
pub(crate) struct ChatBody(pub Body);

impl<S: Sync> FromRequest<S> for ChatBody {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        Body::of_bytes(confirmed(request, receive).await?).await.map(Self)
    }
}

async fn receive(request: Request) -> Result<Vec<u8>> {
    let mut body = Arriving::new(request, limits::UI_MESSAGE_BYTES, limits::UI_HISTORY_TIME);
    let mut trimmer = Trimmer::new(limits::UI_MESSAGE_BYTES);
    while let Some(chunk) = body.next(limits::REQUEST_BODY_TIME).await? {
        if body.received() > limits::UI_HISTORY_BYTES {
            return Err(too_large(limits::UI_HISTORY_BYTES));
        }
        trimmer.feed(&chunk);
    }
    trimmer.finish().ok_or_else(|| {
        let detail = format!("the last message is larger than {} bytes", limits::UI_MESSAGE_BYTES);
        Problem::new(Code::REQUEST_TOO_LARGE, detail).field("messages")
    })
}

/// Copies JSON, without all but the last item of the top object's `messages`. It checks no syntax.
#[derive(Default)]
struct Trimmer {
    kept: Vec<u8>,
    most_bytes: usize,
    /// Some of what should have been kept so far did not fit.
    has_overflowed: bool,
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    /// Where the items of `messages` begin in `kept`, while that array is being read.
    items_start: Option<usize>,
}

impl Trimmer {
    fn new(most_bytes: usize) -> Self {
        Self { most_bytes, ..Self::default() }
    }

    fn feed(&mut self, mut bytes: &[u8]) {
        while let Some((&byte, rest)) = bytes.split_first() {
            let is_plain = |byte: &&u8| !matches!(byte, b'"' | b'\\');
            let plain = if self.is_in_string && !self.is_escaped {
                bytes.iter().take_while(is_plain).count()
            } else {
                0
            };
            if plain > 0 {
                self.keep(&bytes[..plain]);
                bytes = &bytes[plain..];
            } else {
                self.step(byte);
                bytes = rest;
            }
        }
    }

    fn step(&mut self, byte: u8) {
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'\\' => self.is_escaped = self.is_in_string,
            b'"' => self.is_in_string = !self.is_in_string,
            b'[' | b'{' => {
                self.depth += 1;
                if byte == b'[' && self.depth == 2 && !self.has_overflowed && self.is_after_messages_key() {
                    self.keep(b"[");
                    self.items_start = Some(self.kept.len()).filter(|_| !self.has_overflowed);
                    return;
                }
            }
            b']' | b'}' => {
                self.items_start.take_if(|_| self.depth == 2);
                self.depth = self.depth.saturating_sub(1);
            }
            b',' if let Some(start) = self.items_start.filter(|_| self.depth == 2) => {
                self.kept.truncate(start);
                self.has_overflowed = false;
                return;
            }
            _ => {}
        }
        self.keep(&[byte]);
    }

    fn is_after_messages_key(&self) -> bool {
        let key = self.kept.trim_ascii_end().strip_suffix(b":").map(<[u8]>::trim_ascii_end);
        key.and_then(|key| key.strip_suffix(b"\"messages\"")).is_some_and(|before| !before.ends_with(b"\\"))
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.has_overflowed |= self.kept.len() + bytes.len() > self.most_bytes;
        if !self.has_overflowed {
            self.kept.extend_from_slice(bytes);
        }
    }

    fn finish(self) -> Option<Vec<u8>> {
        (!self.has_overflowed).then_some(self.kept)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn trimmed(json: &str, chunk_bytes: usize) -> Option<Value> {
        let mut trimmer = Trimmer::new(400);
        json.as_bytes().chunks(chunk_bytes).for_each(|chunk| trimmer.feed(chunk));
        trimmer.finish().map(|kept| serde_json::from_slice(&kept).unwrap())
    }

    #[test]
    fn only_the_earlier_messages_are_dropped_however_the_body_is_cut() {
        let last = json!({"parts": ["a\\", "\",]"], "messages": [1, 2]});
        let body = |messages| json!({"a\"messages": [1, 2], "messages": messages, "z": {"messages": [3, 4]}});
        let sent = body(json!([{"text": "},\"[\\"}, "x".repeat(1000), [1, 2], last]));
        for json in [format!("{sent}"), format!("{sent:#}")] {
            for chunk_bytes in [1, 2, 7, 5000] {
                assert_eq!(trimmed(&json, chunk_bytes), Some(body(json!([last]))));
            }
        }
    }

    #[test]
    fn what_is_kept_must_fit() {
        let large = "x".repeat(1000);
        for body in [json!({"messages": [1, large]}), json!({"other": large, "messages": [1, 2]})] {
            assert_eq!(trimmed(&body.to_string(), 7), None);
        }
    }
}
