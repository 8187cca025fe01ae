use std::{
    marker::PhantomData,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use everturn_contracts::{
    calls::{Origin, Target, ToolCall},
    conversation::{Message, ModelCall, Reply},
    hook::{Received, Routed},
    model::{AskedCall, ModelName},
    turns::OpenTurns,
};
use everturn_descriptor::hooks::{Connections, Declaration, Delivery, Verified};
use everturn_fakes::slack::{BOT_USER, Download, FakeSlack};
use everturn_http::{Body, Client, Method, Request, Response, SendError, StatusCode, Transport, header};
use everturn_sdk::{Outcome, Payload, Settled, Started, StreamId, testkit::Sim};
use everturn_secrets::Keyring;
use everturn_slack_contract::sort;
use serde_json::{Value, json};

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);
pub const POST: &str = "chat.postMessage";
pub const UPDATE: &str = "chat.update";

pub struct World<'a> {
    pub sim: &'a Sim,
    pub slack: FakeSlack,
    /// While this is set, each call panics.
    pub has_bug: Arc<AtomicBool>,
}

struct Direct(FakeSlack, Arc<AtomicBool>);

#[async_trait::async_trait]
impl Transport for Direct {
    async fn send(&self, request: Request) -> Result<Response<Body>, SendError> {
        assert!(!self.1.load(Ordering::Relaxed), "the client has a bug");
        let token = request.headers.get(header::AUTHORIZATION).map_or("", |value| value.to_str().unwrap());
        let token = token.trim_start_matches("Bearer ");
        let method = request.url.path().rsplit('/').next().unwrap();
        if request.url.path().starts_with("/upload/") {
            assert!(self.0.receive_upload(method, &request.body));
            return Ok(Response::new(StatusCode::OK, "OK".to_owned()));
        }
        if !request.url.path().starts_with("/api/") {
            return Ok(download(self.0.download(token, request.url.as_str())));
        }
        let arguments = match request.method {
            Method::GET => Value::from_iter(request.url.query_pairs()),
            _ => serde_json::from_slice(&request.body).unwrap(),
        };
        let answer = self.0.call(token, method, &arguments).await;
        let mut response =
            Response::new(StatusCode::from_u16(answer.status).unwrap(), answer.body.to_string());
        if let Some(seconds) = answer.retry_after {
            response.headers.insert(header::RETRY_AFTER, seconds.into());
        }
        Ok(response)
    }
}

fn download(download: Download) -> Response<Body> {
    match download {
        Download::Content(bytes) => Response::new(StatusCode::OK, String::from_utf8(bytes).unwrap()),
        Download::Missing => Response::new(StatusCode::NOT_FOUND, String::new()),
        Download::Redirect(url) => {
            let mut response = Response::new(StatusCode::FOUND, String::new());
            response.headers.insert(header::LOCATION, url.parse().unwrap());
            response
        }
    }
}

/// A thread is in the channel `C1`, unless it was begun elsewhere.
pub struct Thread {
    pub ts: String,
    pub stream: StreamId,
}

fn keyring() -> Keyring {
    Keyring::of([7; 32])
}

pub fn mentioning(text: &str) -> String {
    format!("<@{BOT_USER}> {text}")
}

pub fn delivery(payload: &Value) -> Option<Delivery> {
    match sort(payload.to_string().into()).unwrap() {
        Verified::Deliver(delivery) => Some(delivery),
        _ => None,
    }
}

pub fn reply(text: &str) -> Reply {
    Reply { text: text.to_owned(), ..Reply::default() }
}

impl<'a> World<'a> {
    pub async fn new(sim: &'a Sim) -> Self {
        Self::with(sim, json!({})).await
    }

    pub async fn with(sim: &'a Sim, settings: Value) -> Self {
        let world =
            Self { sim, slack: FakeSlack::offline(sim.journal().host().clone()), has_bug: Arc::default() };
        world.connect(settings).await;
        world.deploy().await;
        world
    }

    pub async fn deploy(&self) {
        // The client is never used here, and loading certificates is slow.
        let http = everturn_http::client_builder().tls_certs_only([]).build().unwrap();
        let client = Client::new(Arc::new(Direct(self.slack.clone(), self.has_bug.clone())));
        self.sim.deploy(move || everturn_slack::domain(keyring(), client.clone(), http.clone())).await;
    }

    pub fn connections(&self) -> Connections {
        Connections::new(self.sim.journal(), &keyring())
    }

    pub async fn connect(&self, settings: Value) {
        let mut fields = self.slack.connection().as_object().unwrap().clone();
        fields.extend(settings.as_object().unwrap().clone());
        self.connections().put("default", "work", &Declaration::parse(fields).unwrap()).await.unwrap();
    }

    /// Stores a delivery as the gateway would, without giving the worker time to handle it.
    pub async fn store(&self, payload: &Value) {
        let connected = self.connections().open("default", "work").await.unwrap().unwrap();
        if let Some(delivery) = delivery(payload) {
            delivery.store(self.sim.journal(), &connected).await.unwrap();
        }
    }

    pub async fn deliver(&self, payload: &Value) -> Thread {
        self.store(payload).await;
        self.sim.advance(SECOND).await;
        self.thread_of(payload)
    }

    pub fn thread_of(&self, payload: &Value) -> Thread {
        let Delivery { place, thread: ts, .. } = delivery(payload).unwrap();
        Thread { stream: self.sim.stream(&format!("conversations/slack/work:{place}:{ts}")), ts }
    }

    pub async fn mention(&self, text: &str) -> Thread {
        self.deliver(&self.slack.say("C1", None, "UANN", &mentioning(text))).await
    }

    /// Mentions the bot in a message with further members, such as `attachments`.
    pub async fn mention_with(&self, text: &str, extra: Value) -> Thread {
        self.deliver(&self.slack.say_with("C1", None, "UANN", &mentioning(text), extra)).await
    }

    pub async fn follow_up(&self, thread: &Thread, user: &str, text: &str) {
        self.deliver(&self.slack.say("C1", Some(&thread.ts), user, text)).await;
    }

    pub fn router(&self) -> StreamId {
        self.sim.stream("hooks/slack/work/C1")
    }

    /// Returns `delivered` for each delivery to `C1`, or the reason why it was ignored.
    pub async fn routed(&self) -> Vec<String> {
        let settled = self.sim.events::<Settled<Received>>(&self.router()).await;
        let word = |outcome| match outcome {
            Outcome::Succeeded(Routed::Delivered { .. }) => "delivered".to_owned(),
            Outcome::Succeeded(Routed::Ignored { reason }) => reason,
            Outcome::Failed(fault) => fault.code,
            Outcome::Expired { .. } => "expired".to_owned(),
            other => panic!("{other:?}"),
        };
        settled.into_iter().map(|settled| word(settled.event.outcome)).collect()
    }

    /// Returns how many deliveries to `C1` still have their content stored.
    pub async fn contents_kept(&self) -> usize {
        let (router, mut kept) = (self.sim.journal().stream(&self.router()), 0);
        for received in self.sim.events::<Received>(&self.router()).await {
            kept += router.blob(&received.event.content).await.unwrap().iter().len();
        }
        kept
    }

    pub async fn messages(&self, thread: &Thread) -> Vec<Message> {
        self.sim.events(&thread.stream).await.into_iter().map(|message| message.event).collect()
    }

    pub async fn heard(&self, thread: &Thread) -> Vec<String> {
        self.messages(thread).await.into_iter().map(|message| message.text).collect()
    }

    /// Begins one model call for all open turns, and returns its offset.
    pub async fn think(&self, thread: &Thread) -> u64 {
        let turns = self.sim.state::<OpenTurns>(&thread.stream).await.0.into_keys().collect();
        let (agent, models) = ("default".to_owned(), vec![ModelName::Demo]);
        let call =
            ModelCall { turns, agent, revision: 0, models, deadline_seconds: 600, ..ModelCall::default() };
        let request = self.sim.append(&thread.stream, call).await;
        self.sim.append(&thread.stream, Started::<ModelCall> { request, attempt: 1, of: PhantomData }).await;
        request
    }

    pub async fn end(&self, thread: &Thread, request: u64, outcome: Outcome<Reply>) {
        self.sim.append(&thread.stream, Settled::<ModelCall> { request, attempt: 1, outcome }).await;
    }

    /// Has the model ask for a tool, and returns the request that the agent would then append.
    pub async fn call_of(&self, thread: &Thread, tool: &str, arguments: Value) -> ToolCall {
        let (request, tool) = (self.think(thread).await, tool.to_owned());
        let asked = AskedCall {
            id: "1".to_owned(),
            name: tool.clone(),
            arguments: arguments.to_string(),
            signature: None,
        };
        self.end(thread, request, Outcome::Succeeded(Reply { calls: vec![asked], ..reply("") })).await;
        ToolCall {
            turns: self.sim.state::<OpenTurns>(&thread.stream).await.0.into_keys().collect(),
            origin: Origin::Model { request, index: 0 },
            tool,
            arguments: Payload::new(&arguments).unwrap(),
            target: Target::ReadResult,
            principal: self.messages(thread).await.remove(0).principal,
            repeatable: false,
            doubted: Default::default(),
            timeout_seconds: 60,
            approval: None,
            handling: Default::default(),
        }
    }

    pub async fn answer(&self, thread: &Thread, text: &str) {
        self.end(thread, self.think(thread).await, Outcome::Succeeded(reply(text))).await;
    }

    /// Returns the texts of the bot's messages.
    pub fn posted(&self) -> Vec<String> {
        self.slack.posts().into_iter().map(|post| post.text).collect()
    }

    /// Fails if a new worker that reads everything again calls Slack or appends.
    pub async fn replay(&self, thread: &Thread) {
        self.sim.advance(MINUTE).await;
        let calls = self.slack.calls("");
        self.sim.replay(&[&self.router(), &thread.stream]).await;
        self.sim.advance(MINUTE).await;
        assert_eq!(self.slack.calls(""), calls);
    }
}
