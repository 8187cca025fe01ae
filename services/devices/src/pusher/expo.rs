//! Expo's formats. Its messages quote the token, so none is ever kept.

use everturn_contracts::notification::Raised;
use everturn_processor::{Failure, Fault};
use serde_json::{Value, json};
use url::Url;

use crate::{DevicesSettings, Request, Response};

pub(super) const SEND: &str = "send";
pub(super) const RECEIPTS: &str = "getReceipts";
pub(super) const NOT_REGISTERED: &str = "device_not_registered";
const TOO_FAST: &str = "message_rate_exceeded";
/// Apple and Google take 4,096 bytes, with what Expo adds.
const MESSAGE_BYTES: usize = 3584;

/// Expo's name, ours, and what it means.
const ERRORS: [(&str, &str, &str); 5] = [
    ("DeviceNotRegistered", NOT_REGISTERED, "the device must be enrolled again"),
    ("MessageRateExceeded", TOO_FAST, "the device is being sent too much"),
    ("MessageTooBig", "message_too_big", "Apple or Google found the message too large"),
    ("InvalidCredentials", "invalid_credentials", "the app's push credentials at Expo are not valid"),
    ("MismatchSenderId", "mismatch_sender_id", "the app and its FCM credentials belong to different senders"),
];

pub(super) struct Expo {
    base: String,
    authorization: Option<String>,
}

impl Expo {
    pub fn new(settings: &DevicesSettings) -> Self {
        let base = settings.expo_url.as_deref().unwrap_or("https://exp.host").trim_end_matches('/');
        let token = settings.expo_access_token.as_deref().map(str::trim).filter(|token| !token.is_empty());
        Self { base: base.to_owned(), authorization: token.map(|token| format!("Bearer {token}")) }
    }

    pub fn url(&self, method: &str) -> String {
        format!("{}/--/api/v2/push/{method}", self.base)
    }

    pub fn request(&self, url: Url, body: &Value) -> Request {
        let headers = self.authorization.iter().map(|value| ("authorization", value.clone())).collect();
        Request { url, headers, body: body.to_string() }
    }
}

/// Its `data` is enough to read the whole notification from the API.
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
    // Escapes can make a body several times as long.
    let mut body = raised.body.as_str();
    while message.to_string().len() > MESSAGE_BYTES && !body.is_empty() {
        body = &body[..body.floor_char_boundary(body.len() * 7 / 8)];
        message["body"] = format!("{body}…").into();
    }
    message
}

/// Only a refusal shows that nothing was sent.
pub(super) fn data(response: &Response) -> Result<Value, Failure> {
    let fault = |code| Fault::new(code, format!("Expo answered {}", response.status));
    let mut body: Value = serde_json::from_slice(&response.body).unwrap_or_default();
    match (response.status, body.get_mut("data")) {
        (200, Some(data)) => Ok(data.take()),
        (429, _) => Err(Failure::Transient { fault: fault("push_busy"), retry_after: response.retry_after }),
        (401 | 403, _) => {
            Err(Failure::permanent("push_unauthorized", "Expo wants a valid EXPO_ACCESS_TOKEN"))
        }
        (300..500, _) => Err(Failure::Permanent(fault("push_refused"))),
        _ => Err(Failure::Unknown(fault("push_failed"))),
    }
}

/// The id of the one ticket in an answer.
pub(super) fn ticket(data: &Value) -> Result<String, Failure> {
    let ticket = data.get(0).unwrap_or(data);
    match (verdict(ticket), ticket["id"].as_str()) {
        (Some(Ok(())), Some(id)) => Ok(id.to_owned()),
        (Some(Err(fault)), _) if fault.code == TOO_FAST => {
            Err(Failure::Transient { fault, retry_after: None })
        }
        (Some(Err(fault)), _) => Err(Failure::Permanent(fault)),
        _ => Err(Failure::unknown("push_failed", "Expo's answer holds no ticket")),
    }
}

/// What a ticket or a receipt says, if it is one.
pub(super) fn verdict(word: &Value) -> Option<Result<(), Fault>> {
    match word["status"].as_str()? {
        "ok" => Some(Ok(())),
        "error" => {
            let known = ERRORS.iter().find(|(name, ..)| word["details"]["error"] == *name);
            let (_, code, message) =
                known.unwrap_or(&("", "push_refused", "Expo, Apple or Google refused it"));
            Some(Err(Fault::new(code, message)))
        }
        _ => None,
    }
}
