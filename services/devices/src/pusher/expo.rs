//! This module knows Expo's formats. Expo's error messages quote the device's token, so none of them is kept.

use everturn_devices_contract::notification::Raised;
use everturn_http::{Collected, Method, Request, Response, SendError, Url};
use everturn_sdk::{Failure, Fault};
use serde_json::{Value, json};

use crate::DevicesSettings;

pub(super) const SEND: &str = "send";
pub(super) const RECEIPTS: &str = "getReceipts";
pub(super) const NOT_REGISTERED: &str = "device_not_registered";
const TOO_FAST: &str = "message_rate_exceeded";
/// Apple and Google accept 4,096 bytes, including what Expo adds.
const MESSAGE_BYTES: usize = 3584;

/// Each row holds Expo's name for an error, our code, and an explanation.
const ERRORS: [(&str, &str, &str); 5] = [
    ("DeviceNotRegistered", NOT_REGISTERED, "the device must be enrolled again"),
    ("MessageRateExceeded", TOO_FAST, "the device is being sent too much"),
    ("MessageTooBig", "message_too_big", "Apple or Google found the message too large"),
    ("InvalidCredentials", "invalid_credentials", "the app's push credentials at Expo are not valid"),
    ("MismatchSenderId", "mismatch_sender_id", "the app and its FCM credentials belong to different senders"),
];

pub(super) struct Expo {
    base: String,
    access_token: Option<String>,
}

impl Expo {
    pub fn new(settings: &DevicesSettings) -> Self {
        let base = settings.expo_url.as_deref().unwrap_or("https://exp.host").trim_end_matches('/');
        let token = settings.expo_access_token.as_deref().map(str::trim).filter(|token| !token.is_empty());
        Self { base: base.to_owned(), access_token: token.map(str::to_owned) }
    }

    pub fn url(&self, method: &str) -> String {
        format!("{}/--/api/v2/push/{method}", self.base)
    }

    pub fn request(&self, url: Url, body: &Value) -> Result<Request, SendError> {
        let request = Request::new(Method::POST, url).json(body);
        match &self.access_token {
            Some(token) => request.bearer(token),
            None => Ok(request),
        }
    }
}

/// Builds a push message. Its `data` is enough for an app to read the whole notification from the API.
pub(super) fn message(project: &str, raised: &Raised, token: &str) -> Value {
    let mut message = json!({
        "to": token,
        "title": raised.title,
        "body": raised.body,
        "sound": "default",
        "priority": "high",
        "expiration": raised.expires_at.as_micros() / 1_000_000,
        "data": {"project": project, "notification": raised.id, "kind": raised.kind},
    });
    // JSON escapes can make a body several times as long.
    let mut body = raised.body.as_str();
    while message.to_string().len() > MESSAGE_BYTES && !body.is_empty() {
        body = &body[..body.floor_char_boundary(body.len() * 7 / 8)];
        message["body"] = format!("{body}…").into();
    }
    message
}

/// Returns the response's `data`. Only a refusal proves that nothing was pushed.
pub(super) fn data(response: &Response<Collected>) -> Result<Value, Failure> {
    let fault = |code| Fault::new(code, format!("Expo answered {}", response.status.as_u16()));
    let mut body: Value = serde_json::from_slice(&response.body.bytes).unwrap_or_default();
    match (response.status.as_u16(), body.get_mut("data")) {
        (200, Some(data)) => Ok(data.take()),
        (429, _) => {
            Err(Failure::Transient { fault: fault("push_busy"), retry_after: response.retry_after() })
        }
        (401 | 403, _) => {
            Err(Failure::permanent("push_unauthorized", "Expo wants a valid EXPO_ACCESS_TOKEN"))
        }
        (300..500, _) => Err(Failure::Permanent(fault("push_refused"))),
        _ => Err(Failure::Unknown(fault("push_failed"))),
    }
}

/// Returns the id of the only ticket in a response.
pub(super) fn ticket(data: &Value) -> Result<String, Failure> {
    let ticket = data.get(0).unwrap_or(data);
    match (status(ticket), ticket["id"].as_str()) {
        (Some(Ok(())), Some(id)) => Ok(id.to_owned()),
        (Some(Err(fault)), _) if fault.code == TOO_FAST => {
            Err(Failure::Transient { fault, retry_after: None })
        }
        (Some(Err(fault)), _) => Err(Failure::Permanent(fault)),
        _ => Err(Failure::unknown("push_failed", "Expo's answer holds no ticket")),
    }
}

/// Returns the status of a ticket or a receipt, or `None` if the value is neither.
pub(super) fn status(entry: &Value) -> Option<Result<(), Fault>> {
    match entry["status"].as_str()? {
        "ok" => Some(Ok(())),
        "error" => {
            let known = ERRORS.iter().find(|(name, ..)| entry["details"]["error"] == *name);
            let (_, code, message) =
                known.unwrap_or(&("", "push_refused", "Expo, Apple or Google refused it"));
            Some(Err(Fault::new(code, message)))
        }
        _ => None,
    }
}
