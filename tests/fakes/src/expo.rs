//! Expo's push service, with its limits, its tickets and its receipts.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode, Uri},
};
use everturn_base::{Host, Task};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpListener, time::Instant};

const MESSAGES_A_REQUEST: usize = 100;
const MESSAGES_A_SECOND: usize = 600;
const PAYLOAD_BYTES: usize = 4096;
const IDS_A_REQUEST: usize = 1000;
const RECEIPT_LIFE: Duration = Duration::from_secs(24 * 60 * 60);

/// What becomes of the next request.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The service does nothing, and answers with this status.
    Status(u16),
    /// The service answers with this error in each ticket.
    Ticket(&'static str),
    /// The server acts, and never answers.
    ActThenHang,
}

#[derive(Clone, Default)]
pub struct FakeExpo(Arc<Mutex<Service>>);

#[derive(Default)]
struct Service {
    access_token: Option<String>,
    /// The app of each token that is registered.
    apps: BTreeMap<String, String>,
    accepted: Vec<Accepted>,
    receipt_delay: Duration,
    faults: VecDeque<Fault>,
    requests: Vec<String>,
}

struct Accepted {
    message: Value,
    at: Instant,
    /// The app had been uninstalled when the message reached the device.
    has_bounced: bool,
}

/// The server listens until this value is dropped.
pub struct Served {
    pub url: String,
    _server: Task,
}

impl FakeExpo {
    /// Installs an app on a device, and returns the device's token.
    pub fn install(&self, app: &str, device: &str) -> String {
        let token = format!("ExponentPushToken[{app}-on-{device}]");
        self.0.lock().apps.insert(token.clone(), app.to_owned());
        token
    }

    /// Uninstalls the app. Later tickets say so, and so do the receipts of the messages that were already
    /// accepted.
    pub fn uninstall(&self, token: &str) {
        let service = &mut *self.0.lock();
        service.apps.remove(token);
        service.accepted.iter_mut().for_each(|it| it.has_bounced |= it.message["to"] == token);
    }

    pub fn require_access_token(&self, token: &str) {
        self.0.lock().access_token = Some(token.to_owned());
    }

    pub fn delay_receipts(&self, delay: Duration) {
        self.0.lock().receipt_delay = delay;
    }

    pub fn script(&self, faults: impl IntoIterator<Item = Fault>) {
        self.0.lock().faults.extend(faults);
    }

    /// Returns the messages that the service accepted.
    pub fn messages(&self) -> Vec<Value> {
        self.0.lock().accepted.iter().map(|it| it.message.clone()).collect()
    }

    /// Returns how many requests there were for `send` or `getReceipts`.
    pub fn requests(&self, method: &str) -> usize {
        self.0.lock().requests.iter().filter(|it| *it == method).count()
    }

    pub async fn serve(&self) -> Served {
        async fn answer(
            State(expo): State<FakeExpo>,
            uri: Uri,
            headers: HeaderMap,
            Json(body): Json<Value>,
        ) -> (StatusCode, Json<Value>) {
            let authorization = headers.get("authorization").and_then(|value| value.to_str().ok());
            let (status, body) = expo.call(uri.path(), authorization, &body).await;
            (StatusCode::from_u16(status).expect("a valid status"), Json(body))
        }
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a loopback port is free");
        let url = format!("http://{}", listener.local_addr().expect("it is bound"));
        let routes = Router::new().fallback(axum::routing::post(answer)).with_state(self.clone());
        let serving = async { axum::serve(listener, routes).await.expect("serving never ends") };
        Served { url, _server: Host::system().spawn(serving) }
    }

    /// Answers one request, with no network.
    pub async fn call(&self, path: &str, authorization: Option<&str>, body: &Value) -> (u16, Value) {
        let fault = self.0.lock().faults.pop_front();
        let answer = self.0.lock().answer(path, authorization, body, fault);
        if matches!(fault, Some(Fault::ActThenHang)) {
            std::future::pending::<()>().await;
        }
        match answer {
            Ok(data) => (200, json!({"data": data})),
            Err((status, code)) => (status, json!({"errors": [{"code": code, "message": code}]})),
        }
    }
}

type Answer = Result<Value, (u16, &'static str)>;

const INVALID: (u16, &str) = (400, "VALIDATION_ERROR");

fn error(name: &str, token: &Value) -> Value {
    json!({"status": "error", "message": format!("{token} got {name}"), "details": {"error": name, "expoPushToken": token}})
}

impl Service {
    fn answer(
        &mut self,
        path: &str,
        authorization: Option<&str>,
        body: &Value,
        fault: Option<Fault>,
    ) -> Answer {
        let method = path.strip_prefix("/--/api/v2/push/").unwrap_or(path);
        self.requests.push(method.to_owned());
        let bearer = authorization.and_then(|value| value.strip_prefix("Bearer "));
        match (method, fault) {
            _ if self.access_token.is_some() && bearer != self.access_token.as_deref() => {
                Err((401, "UNAUTHORIZED"))
            }
            (_, Some(Fault::Status(status))) => Err((status, "SCRIPTED")),
            ("send", _) => self.send(body, fault),
            ("getReceipts", _) => self.receipts(body),
            _ => Err((404, "NOT_FOUND")),
        }
    }

    fn send(&mut self, body: &Value, fault: Option<Fault>) -> Answer {
        let messages = body.as_array().map_or(std::slice::from_ref(body), Vec::as_slice);
        let is_valid = |message: &Value| {
            message["to"].is_string()
                && ["title", "body"].iter().all(|field| message.get(field).is_none_or(Value::is_string))
                && ["ttl", "expiration"].iter().all(|field| message.get(field).is_none_or(Value::is_u64))
                && message.get("data").is_none_or(Value::is_object)
        };
        let apps: BTreeSet<_> = messages.iter().filter_map(|it| self.apps.get(it["to"].as_str()?)).collect();
        let recent = self.accepted.iter().filter(|it| it.at.elapsed() < Duration::from_secs(1)).count();
        match messages.len() {
            _ if !messages.iter().all(is_valid) => return Err(INVALID),
            count if count > MESSAGES_A_REQUEST => return Err((400, "PUSH_TOO_MANY_NOTIFICATIONS")),
            _ if apps.len() > 1 => return Err((400, "PUSH_TOO_MANY_EXPERIENCE_IDS")),
            count if recent + count > MESSAGES_A_SECOND => return Err((429, "TOO_MANY_REQUESTS")),
            _ => {}
        }
        let mut tickets: Vec<_> = messages.iter().map(|message| self.ticket(message, fault)).collect();
        Ok(if body.is_array() { tickets.into() } else { tickets.remove(0) })
    }

    fn ticket(&mut self, message: &Value, fault: Option<Fault>) -> Value {
        let token = &message["to"];
        match fault {
            Some(Fault::Ticket(name)) => error(name, token),
            _ if !self.apps.keys().any(|known| token == known) => error("DeviceNotRegistered", token),
            _ if message.to_string().len() > PAYLOAD_BYTES => error("MessageTooBig", token),
            _ => {
                self.accepted.push(Accepted {
                    message: message.clone(),
                    at: Instant::now(),
                    has_bounced: false,
                });
                json!({"status": "ok", "id": (self.accepted.len() - 1).to_string()})
            }
        }
    }

    /// Returns the receipts that were asked for, without those that are not ready or are too old.
    fn receipts(&self, body: &Value) -> Answer {
        let ids = body["ids"].as_array().ok_or(INVALID)?;
        if ids.len() > IDS_A_REQUEST {
            return Err((400, "PUSH_TOO_MANY_RECEIPTS"));
        }
        let receipt = |id: &Value| {
            let id = id.as_str()?;
            let accepted = self.accepted.get(id.parse::<usize>().ok()?)?;
            let receipt = if accepted.has_bounced {
                error("DeviceNotRegistered", &accepted.message["to"])
            } else {
                json!({"status": "ok"})
            };
            (self.receipt_delay..RECEIPT_LIFE)
                .contains(&accepted.at.elapsed())
                .then(|| (id.to_owned(), receipt))
        };
        Ok(ids.iter().filter_map(receipt).collect())
    }
}
