//! Sends requests to JetStream, and translates its error codes into what a caller must know.

use std::time::Duration;

use async_nats::{HeaderMap, RequestErrorKind};
use bytes::Bytes;
use serde::{Deserialize, de::DeserializeOwned};

use super::{NatsBroker, REQUEST_TIMEOUT, unavailable};
use crate::{Broker, Error};

pub const NO_MESSAGE: u32 = 10037;
pub const NO_STREAM: u32 = 10059;
pub const NAME_IN_USE: u32 = 10058;
pub const NO_MEMORY: u32 = 10028;
pub const NO_STORAGE: u32 = 10047;
pub const TOO_MANY_CONSUMERS: u32 = 10026;
pub const NOT_CLUSTERED: u32 = 10074;
pub const NO_PEERS: u32 = 10005;
const NO_LEADER: u32 = 10008;
const WRONG_LAST_SEQUENCE: u32 = 10071;
/// Another conditional write to the subject is being replicated.
const WRITE_IN_FLIGHT: u32 = 10164;
const NO_RESOURCES: u32 = 10023;
const ACCOUNT_FULL: u32 = 10002;
const STORE_FAILED: u32 = 10077;
const NOT_ENABLED: [u32; 2] = [10039, 10076];

pub enum Failure {
    Api { status: u16, code: u32, description: String },
    Transport(Error),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let (status, code, description) = match failure {
            Failure::Transport(error) => return error,
            Failure::Api { status, code, description } => (status, code, description),
        };
        let cause = format!("{description} ({code})");
        match code {
            WRONG_LAST_SEQUENCE => Self::Conflict,
            WRITE_IN_FLIGHT | NO_STREAM | NO_PEERS => Self::Unavailable(cause),
            TOO_MANY_CONSUMERS => Self::Refused(format!("{cause}; raise its max_consumers")),
            NO_RESOURCES | ACCOUNT_FULL => Self::Full,
            // One code covers a full log and a failing disk.
            STORE_FAILED if description.contains("maximum bytes") => Self::Full,
            _ if NOT_ENABLED.contains(&code) => Self::Refused(cause),
            _ if status >= 500 || status == 429 => Self::Unconfirmed(cause),
            _ => Self::Refused(cause),
        }
    }
}

impl NatsBroker {
    pub(super) fn require_connection(&self) -> Result<(), Error> {
        if self.is_connected() { Ok(()) } else { Err(unavailable("not connected")) }
    }

    pub(super) async fn api<T: DeserializeOwned>(
        &self,
        call: &str,
        body: serde_json::Value,
    ) -> Result<T, Failure> {
        self.request(format!("$JS.API.{call}"), HeaderMap::new(), body.to_string().into()).await
    }

    pub(super) async fn request<T: DeserializeOwned>(
        &self,
        subject: String,
        headers: HeaderMap,
        payload: Bytes,
    ) -> Result<T, Failure> {
        self.request_within(REQUEST_TIMEOUT, subject, headers, payload).await
    }

    pub(super) async fn request_within<T: DeserializeOwned>(
        &self,
        timeout: Duration,
        subject: String,
        headers: HeaderMap,
        payload: Bytes,
    ) -> Result<T, Failure> {
        #[derive(Deserialize)]
        struct Verdict {
            error: Option<ApiError>,
        }
        #[derive(Deserialize)]
        struct ApiError {
            code: u16,
            #[serde(default)]
            err_code: u32,
            #[serde(default)]
            description: String,
        }
        let unconfirmed = |cause: String| Failure::Transport(Error::Unconfirmed(cause));

        self.require_connection().map_err(Failure::Transport)?;
        let request = async_nats::Request::new().headers(headers).payload(payload).timeout(None);
        let reply = match self.parting.wait_for(timeout, self.client.send_request(subject, request)).await {
            Some(Ok(reply)) => reply,
            Some(Err(error)) => {
                return Err(match error.kind() {
                    RequestErrorKind::NoResponders => {
                        self.parting.suspect();
                        Failure::Transport(unavailable("JetStream has no leader, or is off"))
                    }
                    RequestErrorKind::InvalidSubject | RequestErrorKind::MaxPayloadExceeded => {
                        Failure::Transport(Error::Refused(error.to_string()))
                    }
                    RequestErrorKind::TimedOut | RequestErrorKind::Other => unconfirmed(error.to_string()),
                });
            }
            None => return Err(unconfirmed("no answer in time".to_owned())),
        };
        let unreadable = |error: serde_json::Error| unconfirmed(format!("an unreadable answer: {error}"));
        match serde_json::from_slice::<Verdict>(&reply.payload).map_err(unreadable)?.error {
            Some(ApiError { code, err_code, description }) => {
                if err_code == NO_LEADER {
                    self.parting.suspect();
                }
                Err(Failure::Api { status: code, code: err_code, description })
            }
            None => serde_json::from_slice(&reply.payload).map_err(unreadable),
        }
    }
}
