//! Errors, in each vendor's shape and words.

use serde_json::{Value, json};

use super::Format;

pub(super) struct Refusal {
    pub status: u16,
    pub message: String,
    /// The field that OpenAI blames.
    param: Option<String>,
    /// OpenAI's `code`, or Gemini's `reason`.
    code: Option<&'static str>,
}

impl Refusal {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), param: None, code: None }
    }

    pub fn scripted(status: u16) -> Self {
        Self::new(status, "scripted failure")
    }

    pub fn no_key(format: Format) -> Self {
        match format {
            Format::OpenAi | Format::Responses => Self::new(401, "You didn't provide an API key."),
            Format::Anthropic => Self::new(401, "x-api-key header is required"),
            Format::Gemini => Self::new(403, "Method doesn't allow unregistered callers."),
        }
    }

    pub fn wrong_key(format: Format, key: &str) -> Self {
        match format {
            // OpenAI masks the middle of the key, but proxies do not.
            Format::OpenAi | Format::Responses => {
                Self::new(401, format!("Incorrect API key provided: {key}.")).code("invalid_api_key")
            }
            Format::Anthropic => Self::new(401, "invalid x-api-key"),
            Format::Gemini => {
                Self::new(400, "API key not valid. Please pass a valid API key.").code("API_KEY_INVALID")
            }
        }
    }

    pub fn overflow(format: Format, size: usize, window: usize) -> Self {
        let message = match format {
            Format::Responses => {
                "Your input exceeds the context window of this model. Please adjust your input and try again."
                    .to_owned()
            }
            Format::OpenAi => format!(
                "This model's maximum context length is {window} tokens. However, your messages resulted in {size} tokens."
            ),
            Format::Anthropic => format!("prompt is too long: {size} tokens > {window} maximum"),
            Format::Gemini => {
                format!(
                    "The input token count ({size}) exceeds the maximum number of tokens allowed ({window})."
                )
            }
        };
        let has_code = matches!(format, Format::OpenAi | Format::Responses);
        Self { status: 400, message, param: None, code: has_code.then_some("context_length_exceeded") }
    }

    pub fn param(self, param: impl Into<String>) -> Self {
        Self { param: Some(param.into()), ..self }
    }

    pub fn code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn body(&self, format: Format) -> Value {
        let Self { status, message, param, code } = self;
        match format {
            Format::OpenAi | Format::Responses => {
                let (kind, code) = match status {
                    429 => ("requests", Some("rate_limit_exceeded")),
                    500.. => ("server_error", None),
                    _ => ("invalid_request_error", *code),
                };
                json!({ "error": { "message": message, "type": kind, "param": param, "code": code } })
            }
            Format::Anthropic => {
                let kind = match status {
                    401 => "authentication_error",
                    403 => "permission_error",
                    404 => "not_found_error",
                    413 => "request_too_large",
                    429 => "rate_limit_error",
                    529 => "overloaded_error",
                    500.. => "api_error",
                    _ => "invalid_request_error",
                };
                json!({ "type": "error", "error": { "type": kind, "message": message } })
            }
            Format::Gemini => {
                let kind = match status {
                    401 => "UNAUTHENTICATED",
                    403 => "PERMISSION_DENIED",
                    404 => "NOT_FOUND",
                    429 => "RESOURCE_EXHAUSTED",
                    503 => "UNAVAILABLE",
                    500.. => "INTERNAL",
                    _ => "INVALID_ARGUMENT",
                };
                let details = Vec::from_iter(code.map(|reason| json!({ "reason": reason })));
                json!({ "error": { "code": status, "message": message, "status": kind, "details": details } })
            }
        }
    }
}
