use std::{
    io,
    marker::PhantomData,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use everturn_contracts::{
    conversation::{Message, ModelCall, Reply},
    hook::{Received, Routed},
    model::ModelName,
    turns::OpenTurns,
};
use everturn_descriptor::hooks::{Connections, Declaration, StatusReport, read_status};
use everturn_email::{Dial, Socket};
use everturn_email_contract::delivery;
use everturn_fakes::mail::{FakeMail, Sent, proven};
use everturn_sdk::{
    Outcome, Settled, Started, StreamId,
    http::{Body, Client, Reach, Request, Response, SendError, Transport, header::HeaderMap},
    testkit::Sim,
};
use everturn_secrets::Keyring;
use serde_json::{Value, json};

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);
pub const ANN: &str = "ann@home.test";
pub const BOB: &str = "bob@home.test";

pub struct World<'a> {
    pub sim: &'a Sim,
    pub mail: FakeMail,
    /// While this is set, each connection panics.
    pub has_bug: Arc<AtomicBool>,
}

struct Direct(FakeMail, Arc<AtomicBool>);

#[async_trait::async_trait]
impl Dial for Direct {
    async fn dial(&self, _: &str, port: u16, _: Reach) -> io::Result<Box<dyn Socket>> {
        assert!(!self.1.load(Ordering::Relaxed), "the client has a bug");
        Ok(Box::new(self.0.dial(port)))
    }
}

#[async_trait::async_trait]
impl Transport for Direct {
    async fn send(&self, request: Request) -> Result<Response<Body>, SendError> {
        let (status, body) = self.0.grant(&request.body);
        let body = bytes::Bytes::from(body.to_string()).into();
        Ok(Response { status: status.try_into().unwrap(), headers: HeaderMap::new(), body })
    }
}

pub fn keyring() -> Keyring {
    Keyring::of([7; 32])
}

pub fn reply(text: &str) -> Reply {
    Reply { text: text.to_owned(), ..Reply::default() }
}

/// Returns Ann's first mail in a thread.
pub fn hello(id: &str) -> String {
    proven(ANN, &format!("Message-ID: <{id}@home.test>\nSubject: Help\n\n{id}"))
}

impl<'a> World<'a> {
    pub async fn new(sim: &'a Sim) -> Self {
        let world =
            Self { sim, mail: FakeMail::offline(sim.journal().host().clone()), has_bug: Arc::default() };
        world.connect(json!({})).await;
        let dial = Arc::new(Direct(world.mail.clone(), world.has_bug.clone()));
        sim.deploy(move || everturn_email::domain(keyring(), dial.clone(), Client::new(dial.clone()))).await;
        world
    }

    pub fn fields(&self, settings: Value) -> serde_json::Map<String, Value> {
        let mut fields = self.mail.connection().as_object().unwrap().clone();
        fields.extend(settings.as_object().unwrap().clone());
        fields
    }

    pub async fn connect(&self, settings: Value) {
        let declared = Declaration::parse(self.fields(settings)).unwrap();
        Connections::new(self.sim.journal(), &keyring()).put("default", "desk", &declared).await.unwrap();
    }

    /// Stores a mail as the gateway would. Returns the id of the last delivery's conversation, or the reason
    /// why it was ignored.
    pub async fn deliver(&self, raw: impl Into<Vec<u8>>) -> String {
        let connections = Connections::new(self.sim.journal(), &keyring());
        let connected = connections.open("default", "desk").await.unwrap().unwrap();
        delivery(raw.into().into()).store(self.sim.journal(), &connected).await.unwrap();
        self.sim.advance(SECOND).await;
        self.routed().await.pop().unwrap_or_default()
    }

    pub async fn status(&self) -> StatusReport {
        let connections = Connections::new(self.sim.journal(), &keyring());
        let connected = connections.open("default", "desk").await.unwrap().unwrap();
        read_status(self.sim.journal(), "default", "desk", &connected.connection).await.unwrap()
    }

    /// Returns each of the connection's problems as its activity and its code.
    pub async fn problems(&self) -> Vec<String> {
        self.status().await.problems.iter().map(|(activity, it)| format!("{activity}: {}", it.code)).collect()
    }

    pub fn router(&self) -> StreamId {
        self.sim.stream("hooks/email/desk/inbox")
    }

    pub fn stream(&self, thread: &str) -> StreamId {
        self.sim.stream(&format!("conversations/email/{thread}"))
    }

    pub async fn routed(&self) -> Vec<String> {
        let settled = self.sim.events::<Settled<Received>>(&self.router()).await;
        let word = |outcome| match outcome {
            Outcome::Succeeded(
                Routed::Delivered { conversation: word } | Routed::Ignored { reason: word },
            ) => word,
            Outcome::Expired { .. } => "expired".to_owned(),
            other => panic!("{other:?}"),
        };
        settled.into_iter().map(|settled| word(settled.event.outcome)).collect()
    }

    pub async fn messages(&self, thread: &str) -> Vec<Message> {
        self.sim.events(&self.stream(thread)).await.into_iter().map(|message| message.event).collect()
    }

    /// Returns the bodies as the model gets them.
    pub async fn heard(&self, thread: &str) -> Vec<String> {
        let body = |message: Message| message.text.split_once("\n\n").unwrap().1.to_owned();
        self.messages(thread).await.into_iter().map(body).collect()
    }

    pub async fn open_turns(&self, thread: &str) -> Vec<u64> {
        self.sim.state::<OpenTurns>(&self.stream(thread)).await.0.into_keys().collect()
    }

    /// Begins a model call for the first open turn, and returns its offset.
    pub async fn think(&self, thread: &str) -> u64 {
        let turns = vec![self.open_turns(thread).await[0]];
        let (agent, models) = ("default".to_owned(), vec![ModelName::Demo]);
        let call =
            ModelCall { turns, agent, revision: 0, models, deadline_seconds: 600, ..ModelCall::default() };
        let request = self.sim.append(&self.stream(thread), call).await;
        self.sim
            .append(&self.stream(thread), Started::<ModelCall> { request, attempt: 1, of: PhantomData })
            .await;
        request
    }

    pub async fn end(&self, thread: &str, request: u64, outcome: Outcome<Reply>) {
        self.sim.append(&self.stream(thread), Settled::<ModelCall> { request, attempt: 1, outcome }).await;
        self.sim.advance(SECOND).await;
    }

    pub async fn answer(&self, thread: &str, text: &str) {
        self.end(thread, self.think(thread).await, Outcome::Succeeded(reply(text))).await;
    }

    pub fn last(&self) -> Sent {
        self.mail.sent().pop().unwrap()
    }

    pub fn texts(&self) -> Vec<String> {
        self.mail.sent().iter().map(Sent::text).collect()
    }
}
