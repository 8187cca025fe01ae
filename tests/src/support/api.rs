//! A gateway, as a client sees it.

use std::time::{Duration, Instant};

use everturn_http::sse::{self, Event};
use futures::{StreamExt, stream::BoxStream};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::until;

pub const TOKEN: &str = "test-token";
const HANG: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub token: String,
    pub http: reqwest::Client,
}

pub fn encode(id: &str) -> String {
    percent_encoding::utf8_percent_encode(id, percent_encoding::NON_ALPHANUMERIC).to_string()
}

/// Works like [`first_answer`], but repeats the request while the gateway says that the broker did not answer, as a
/// client must. A busy machine can make a healthy broker miss the gateway's deadline.
pub async fn answer(request: RequestBuilder) -> (u16, Value) {
    let began = Instant::now();
    while let Some(copy) = request.try_clone().filter(|_| began.elapsed() < HANG) {
        let (status, body) = first_answer(copy).await;
        if status != 503 || body["code"] != "broker_unavailable" {
            return (status, body);
        }
        println!("repeating a request after {body}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    first_answer(request).await
}

/// Sends a request once, and returns the status, and the body if it is JSON. Every error must be a problem document.
pub async fn first_answer(request: RequestBuilder) -> (u16, Value) {
    let response = request.timeout(HANG).send().await.unwrap();
    let status = response.status().as_u16();
    assert!(status < 400 || response.headers()["content-type"] == "application/problem+json");
    let body: Value = response.json().await.unwrap_or_default();
    assert!(status < 400 || (body["status"] == status && body["code"].is_string()));
    (status, body)
}

impl Api {
    pub fn new(url: String) -> Self {
        Self {
            url,
            token: TOKEN.to_owned(),
            http: everturn_http::client_builder().no_proxy().build().unwrap(),
        }
    }

    /// Builds a request. A path that does not begin with `/` is under the project `default`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let project = if path.starts_with('/') { "" } else { "/v1/projects/default/" };
        self.http.request(method, format!("{}{project}{path}", self.url)).bearer_auth(&self.token)
    }

    pub async fn call(&self, method: Method, path: &str, body: Value) -> (u16, Value) {
        answer(self.request(method, path).json(&body)).await
    }

    pub async fn get(&self, path: &str) -> Value {
        let (status, body) = answer(self.request(Method::GET, path)).await;
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    pub async fn put(&self, path: &str, body: Value) -> Value {
        let (status, body) = self.call(Method::PUT, path, body).await;
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    /// Returns one field of each item of a list.
    pub async fn each(&self, path: &str, field: &str) -> Vec<Value> {
        self.get(path).await["items"].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
    }

    /// Posts with a key of its own, so that a repeat stores nothing twice.
    async fn post_once(&self, path: &str, body: Value) -> (u16, Value) {
        let key = hex::encode(everturn_base::Host::system().random::<8>());
        answer(self.request(Method::POST, path).header("Idempotency-Key", key).json(&body)).await
    }

    /// Sends a message, and returns the turn's path.
    pub async fn send(&self, conversation: &str, text: &str) -> String {
        let (status, turn) =
            self.post_once(&format!("conversations/{conversation}/messages"), json!({"text": text})).await;
        assert_eq!(status, 202, "{turn}");
        format!("conversations/{conversation}/turns/{}", turn["id"].as_str().unwrap())
    }

    pub async fn ask(&self, conversation: &str, message: Value) -> Value {
        let (status, turn) =
            self.post_once(&format!("conversations/{conversation}/messages?wait=true"), message).await;
        assert_eq!(status, 200, "{turn}");
        turn
    }

    pub async fn events(&self, path: &str, last_id: &str) -> Events {
        let opening = async || {
            let request = self
                .request(Method::GET, path)
                .header("Accept", "text/event-stream")
                .header("Last-Event-ID", last_id);
            Some(request.send().await.unwrap()).filter(|response| response.status() != 503)
        };
        let events = events_in(until(path, opening).await.error_for_status().unwrap());
        Events(events.map(Result::unwrap).boxed())
    }

    pub async fn watch(&self, turn: &str) -> Viewer {
        Viewer {
            events: self.events(&format!("{turn}/stream"), "").await,
            text: String::new(),
            last_id: String::new(),
            resets: 0,
        }
    }

    pub async fn probe(&self, path: &str) -> u16 {
        self.http.get(format!("{}{path}", self.url)).send().await.unwrap().status().as_u16()
    }

    pub async fn ready(&self) {
        until("the gateway to be ready", async || (self.probe("/readyz").await == 200).then_some(())).await;
    }

    /// Waits until this many workers are active and no partition is moving. Returns each partition's owner.
    pub async fn owned_by(&self, domain: &str, workers: usize) -> Vec<Value> {
        until("the partitions to be owned", async || {
            let (_, fleet) = first_answer(self.request(Method::GET, "/v1/fleet")).await;
            let domain = fleet["domains"].as_array()?.iter().find(|it| it["name"] == domain)?;
            let active =
                domain["workers"].as_array()?.iter().filter(|worker| worker["mode"] == "active").count();
            let partitions = domain["partitions"].as_array()?;
            let is_settled =
                active == workers && partitions.iter().all(|partition| partition["is_moving"] == false);
            is_settled.then(|| partitions.iter().map(|partition| partition["owner"].clone()).collect())
        })
        .await
    }
}

pub struct Events(BoxStream<'static, Event>);

impl Events {
    pub async fn next(&mut self) -> Option<(Event, Value)> {
        let event = tokio::time::timeout(HANG, self.0.next()).await.expect("no event came")?;
        let data = serde_json::from_str(&event.data).unwrap();
        Some((event, data))
    }
}

/// Shows a turn's text as a page would.
pub struct Viewer {
    events: Events,
    pub text: String,
    last_id: String,
    pub resets: usize,
}

impl Viewer {
    async fn step(&mut self) -> Option<Value> {
        let (event, data) = self.events.next().await.expect("the stream ended before `done`");
        self.last_id = event.id;
        match event.event.as_str() {
            "text" => self.text += data["delta"].as_str().unwrap(),
            "reset" => {
                (self.text, self.resets) = (data["text"].as_str().unwrap().to_owned(), self.resets + 1)
            }
            "tool" => {}
            "done" => return Some(data),
            other => panic!("an event named {other}: {data}"),
        }
        None
    }

    pub async fn sees(&mut self, text: &str) {
        while self.text != text {
            assert_eq!(self.step().await, None, "the turn ended before {text:?} was shown");
        }
    }

    pub async fn reconnect(&mut self, api: &Api, turn: &str) {
        self.events = api.events(&format!("{turn}/stream"), &self.last_id).await;
    }

    /// Reads to the end and returns the ended turn, whose text must be what was shown.
    pub async fn done(&mut self) -> Value {
        loop {
            if let Some(turn) = self.step().await {
                assert_eq!(turn["text"], self.text);
                assert!(self.events.next().await.is_none());
                return turn;
            }
        }
    }
}

/// Reads a response as server-sent events.
pub fn events_in(response: reqwest::Response) -> BoxStream<'static, Result<Event, sse::Error>> {
    let limits = sse::Limits { silence: HANG, event_bytes: 64 << 20 };
    sse::events(everturn_http::Response::from(response).body, limits).boxed()
}
