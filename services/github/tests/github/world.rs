use std::{
    marker::PhantomData,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use everturn_contracts::{
    approval::Decider,
    conversation::{Message, ModelCall, PauseReason, Reply, Resumed, TurnsPaused},
    hook::{Received, Routed},
    model::ModelName,
};
use everturn_descriptor::hooks::{Connections, Declaration, Refusal, Request, Verified};
use everturn_fakes::github::{Broken, FakeGitHub, REPOSITORY_ID, Webhook};
use everturn_github::{Answered, Response};
use everturn_http::{Body, Client, SendError, Transport};
use everturn_sdk::{Obligation, Outcome, Settled, Started, StreamId, testkit::Sim};
use everturn_secrets::Keyring;
use serde_json::{Value, json};

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(60 * 60);
pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// These calls concern the comments of issue 1.
pub const CREATE: &str = "POST /repos/acme/site/issues/1/comments";
pub const LIST: &str = "GET /repos/acme/site/issues/1/comments";
pub const EDIT: &str = "PATCH /repos/acme/site/issues/comments";
pub const WORKING: &str = "I am working on this, and will put my answer here.";

#[derive(Clone)]
struct Direct(FakeGitHub, Arc<AtomicBool>);

#[async_trait::async_trait]
impl Transport for Direct {
    async fn send(
        &self,
        request: everturn_http::Request,
    ) -> Result<everturn_http::Response<Body>, SendError> {
        assert!(!self.1.load(Ordering::Relaxed), "the client has a bug");
        let mut call = http::Request::builder()
            .method(request.method)
            .uri(request.url.as_str())
            .body(request.body)
            .unwrap();
        *call.headers_mut() = request.headers;
        match self.0.call(call).await.map(http::Response::into_parts) {
            Ok((head, body)) => {
                Ok(everturn_http::Response { status: head.status, headers: head.headers, body: body.into() })
            }
            Err(Broken::Refused) => Err(SendError::NotSent("connection refused".to_owned())),
            Err(Broken::Dropped) => Err(SendError::Interrupted("connection reset".to_owned())),
        }
    }
}

/// Ann may write to the repository, and everybody else may read it.
pub struct World<'a> {
    pub sim: &'a Sim,
    pub github: FakeGitHub,
    /// While this is set, each call panics.
    pub has_bug: Arc<AtomicBool>,
}

/// A turn is identified by its conversation and its offset.
#[derive(Clone)]
pub struct Turn(pub StreamId, pub u64);

fn keyring() -> Keyring {
    Keyring::of([7; 32])
}

pub fn reply(text: &str) -> Reply {
    Reply { text: text.to_owned(), ..Reply::default() }
}

impl<'a> World<'a> {
    /// Creates a world whose connection uses a token.
    pub async fn new(sim: &'a Sim) -> Self {
        Self::with(sim, FakeGitHub::connection).await
    }

    pub async fn with(sim: &'a Sim, connection: impl Fn(&FakeGitHub) -> Value) -> Self {
        let world = Self { sim, github: FakeGitHub::offline(sim.journal().host()), has_bug: Arc::default() };
        world.github.grant("ann", "write");
        world.connect(connection(&world.github), json!({})).await;
        world.deploy().await;
        world
    }

    /// Drains any earlier worker, and starts a new one.
    pub async fn deploy(&self) {
        let client = Client::new(Arc::new(Direct(self.github.clone(), self.has_bug.clone())));
        self.sim.deploy(move || everturn_github::domain(keyring(), client.clone())).await;
    }

    pub fn connections(&self) -> Connections {
        Connections::new(self.sim.journal(), &keyring())
    }

    pub async fn connect(&self, connection: Value, settings: Value) {
        let fields =
            [connection, settings].into_iter().flat_map(|fields| fields.as_object().unwrap().clone());
        self.connections()
            .put("default", "hub", &Declaration::parse(fields.collect()).unwrap())
            .await
            .unwrap();
    }

    /// Stores a delivery as the gateway would, without giving the worker time to handle it.
    pub async fn receive(&self, headers: &http::HeaderMap, body: String) -> Result<(), Refusal> {
        let connected = self.connections().open("default", "hub").await.unwrap().unwrap();
        let request = Request { headers, body: &body.into(), now: self.sim.now() };
        if let Verified::Deliver(delivery) =
            everturn_descriptor::hooks::kind("github").unwrap().verify(&connected, &request)?
        {
            delivery.store(self.sim.journal(), &connected).await.unwrap();
        }
        Ok(())
    }

    pub async fn store(&self, webhook: &Webhook) {
        self.receive(&webhook.headers(), webhook.body()).await.unwrap();
    }

    pub async fn deliver(&self, webhook: &Webhook) {
        self.store(webhook).await;
        self.sim.settle().await;
    }

    pub async fn ask(&self, number: u64) -> Turn {
        self.deliver(&self.github.say(number, "ann", "@helper why?")).await;
        self.last_turn(number).await
    }

    pub fn issue(&self, number: u64) -> StreamId {
        self.sim.stream(&format!("conversations/github/hub:{REPOSITORY_ID}:{number}"))
    }

    pub fn router(&self) -> StreamId {
        self.sim.stream(&format!("hooks/github/hub/{REPOSITORY_ID}"))
    }

    pub async fn last_turn(&self, number: u64) -> Turn {
        let issue = self.issue(number);
        let offset = self.sim.events::<Message>(&issue).await.last().expect("no message has come").offset;
        Turn(issue, offset)
    }

    /// Returns the messages as the model reads them.
    pub async fn heard(&self, number: u64) -> Vec<String> {
        let messages = self.sim.events::<Message>(&self.issue(number)).await;
        messages.into_iter().map(|message| message.event.text).collect()
    }

    /// Returns `delivered` for each delivery, or the reason why it was ignored.
    pub async fn routed(&self) -> Vec<String> {
        let word = |routed| match routed {
            Routed::Delivered { .. } => "delivered".to_owned(),
            Routed::Ignored { reason } => reason,
            Routed::Noted { repositories } => repositories.join(" "),
        };
        self.outcomes::<Received>(&self.router(), word).await
    }

    /// Returns how each response on an issue was settled.
    pub async fn responses(&self, number: u64) -> Vec<String> {
        self.answered::<Response>(number).await
    }

    pub async fn answered<O: Obligation<Output = Answered>>(&self, number: u64) -> Vec<String> {
        self.outcomes::<O>(&self.issue(number), |answered| format!("{answered:?}").to_lowercase()).await
    }

    pub async fn outcomes<O: Obligation>(
        &self,
        stream: &StreamId,
        word: fn(O::Output) -> String,
    ) -> Vec<String> {
        let word = |outcome| match outcome {
            Outcome::Succeeded(output) => word(output),
            Outcome::Failed(fault) => fault.code,
            Outcome::Cancelled { .. } => "cancelled".to_owned(),
            Outcome::Expired { .. } => "expired".to_owned(),
            Outcome::Uncertain(_) => "uncertain".to_owned(),
        };
        self.sim
            .events::<Settled<O>>(stream)
            .await
            .into_iter()
            .map(|settled| word(settled.event.outcome))
            .collect()
    }

    /// Begins a model call, and returns the event that would end it with this outcome.
    pub async fn think(&self, Turn(issue, turn): &Turn, outcome: Outcome<Reply>) -> Settled<ModelCall> {
        self.think_together(issue, vec![*turn], outcome).await
    }

    pub async fn think_together(
        &self,
        issue: &StreamId,
        turns: Vec<u64>,
        outcome: Outcome<Reply>,
    ) -> Settled<ModelCall> {
        let call = ModelCall {
            turns,
            agent: "default".to_owned(),
            revision: 0,
            models: vec![ModelName::Demo],
            deadline_seconds: 600,
            ..ModelCall::default()
        };
        let request = self.sim.append(issue, call).await;
        self.sim.append(issue, Started::<ModelCall> { request, attempt: 1, of: PhantomData }).await;
        Settled { request, attempt: 1, outcome }
    }

    pub async fn end(&self, turn: &Turn, outcome: Outcome<Reply>) {
        self.sim.append(&turn.0, self.think(turn, outcome).await).await;
    }

    pub async fn answer(&self, turn: &Turn, text: &str) {
        self.end(turn, Outcome::Succeeded(reply(text))).await;
    }

    /// Ends the turn without giving the worker time to notice.
    pub async fn answer_unheard(&self, turn: &Turn, text: &str) {
        self.sim.append_undelivered(&turn.0, self.think(turn, Outcome::Succeeded(reply(text))).await).await;
    }

    pub async fn pause(&self, Turn(issue, turn): &Turn) {
        self.sim.append(issue, TurnsPaused { turns: vec![*turn], reason: PauseReason::Paused }).await;
    }

    pub async fn resume(&self, Turn(issue, _): &Turn) {
        self.sim.append(issue, Resumed { by: Decider { token: "admin".to_owned(), user: None } }).await;
    }

    /// Returns the bot's comments as people read them.
    pub fn posted(&self) -> Vec<String> {
        self.github.posts().iter().map(|post| post.text().to_owned()).collect()
    }

    /// Fails if the worker reads, writes or calls anything in two minutes, once its streams have left memory.
    pub async fn stays_quiet(&self) {
        let calls = self.github.calls("");
        self.sim.advance(MINUTE).await;
        let requests = self.sim.requests();
        self.sim.advance(2 * MINUTE).await;
        assert_eq!(self.sim.requests(), requests, "the journal was asked");
        assert_eq!(self.github.calls("")[calls.len()..], []);
    }
}
