//! Rewrites the binary frames in which Bedrock streams Claude as the server-sent events that Anthropic sends.

use aws_smithy_eventstream::frame::{DecodedFrame, MessageFrameDecoder};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::BytesMut;
use everturn_http::{Body, Response, header::CONTENT_TYPE, sse};
use serde_json::{Value, json};

use super::failure::RequestError;

pub(super) struct Frames {
    decoder: MessageFrameDecoder,
    unread: BytesMut,
}

impl Frames {
    /// Returns a reader if the response is made of such frames.
    pub fn of(response: &Response<Body>) -> Option<Self> {
        let media_type = response.header(CONTENT_TYPE)?;
        media_type
            .starts_with("application/vnd.amazon.eventstream")
            .then(|| Self { decoder: MessageFrameDecoder::new_with_size_limits(), unread: BytesMut::new() })
    }

    /// Appends to `events` one event for each frame that `bytes` completes.
    pub fn translate(&mut self, bytes: &[u8], events: &mut sse::Decoder) -> Result<(), RequestError> {
        self.unread.extend_from_slice(bytes);
        while let DecodedFrame::Complete(frame) =
            self.decoder.decode_frame(&mut self.unread).map_err(garbled)?
        {
            let header = |name: &str| {
                let header = frame.headers().iter().find(|header| header.name().as_str() == name)?;
                Some(header.value().as_string().ok()?.as_str())
            };
            let payload: Value = serde_json::from_slice(frame.payload()).unwrap_or_default();
            let event = if let Some(kind) = header(":exception-type").or(header(":error-code")) {
                let message = payload["message"].as_str().or(header(":error-message")).unwrap_or(kind);
                json!({ "type": "error", "error": { "message": message, "status_code": status_of(kind) } })
            } else if let Some(encoded) = payload["bytes"].as_str() {
                serde_json::from_slice(&BASE64_STANDARD.decode(encoded).map_err(garbled)?).map_err(garbled)?
            } else {
                continue;
            };
            let name = event["type"].as_str().unwrap_or_default();
            events.push(format!("event: {name}\ndata: {event}\n\n").as_bytes());
        }
        Ok(())
    }
}

/// Returns the status that an exception would have had, had it come before the stream.
fn status_of(exception: &str) -> u16 {
    match exception {
        "validationException" => 400,
        "throttlingException" => 429,
        _ => 500,
    }
}

fn garbled(error: impl ToString) -> RequestError {
    RequestError::Garbled(error.to_string())
}
