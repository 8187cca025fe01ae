use std::{
    marker::PhantomData,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use everturn_contracts::{
    calls::{Origin, Target, ToolCall, ToolResult},
    conversation::{File, Message, ModelCall, Principal, Reply},
    hook::{Received, Routed},
    model::{AskedCall, ModelName},
    turns::OpenTurns,
};
use everturn_descriptor::hooks::{Connections, Declaration};
use everturn_fakes::telegram::{FakeTelegram, arguments_of};
use everturn_http::{Body, Client, Method, Request, Response, SendError, StatusCode, Transport};
use everturn_sdk::{Outcome, Payload, Settled, Started, StreamId, testkit::Sim};
use everturn_secrets::Keyring;
use everturn_telegram_contract::sort;
use parking_lot::Mutex;
use serde_json::{Value, json};

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);
pub const SEND: &str = "sendMessage";
/// Ann may talk to the agent. This is also the id of her private chat.
pub const ANN: i64 = 11;
/// Bob may approve calls.
pub const BOB: i64 = 12;
pub const GROUP: i64 = -100;

/// A proxy gives each of these responses once, to the next request whose path ends in the text.
type Intercepts = Arc<Mutex<Vec<(&'static str, Response<Body>)>>>;

struct Direct(FakeTelegram, Arc<AtomicBool>, Intercepts);

#[async_trait::async_trait]
impl Transport for Direct {
    async fn send(
        &self,
        Request { method, url, headers, body, .. }: Request,
    ) -> Result<Response<Body>, SendError> {
        assert!(!self.1.load(Ordering::Relaxed), "the client has a bug");
        if let Some((_, response)) =
            self.2.lock().extract_if(.., |(end, _)| url.path().ends_with(*end)).next()
        {
            return Ok(response);
        }
        if method == Method::GET {
            return Ok(match self.0.download(url.as_str()) {
                Some(file) => Response::new(StatusCode::OK, file),
                None => Response::new(StatusCode::NOT_FOUND, ""),
            });
        }
        let (status, body) = self.0.call(url.as_str(), &arguments_of(&headers, &body).unwrap()).await;
        Ok(Response::new(StatusCode::from_u16(status).unwrap(), body.to_string()))
    }
}

pub struct World<'a> {
    pub sim: &'a Sim,
    pub telegram: FakeTelegram,
    /// While this is set, each call panics.
    pub has_bug: Arc<AtomicBool>,
    /// This is Ann's first conversation.
    pub chat: StreamId,
    pub intercepts: Intercepts,
}

fn keyring() -> Keyring {
    Keyring::of([7; 32])
}

pub fn reply(text: &str) -> Reply {
    Reply { text: text.to_owned(), ..Reply::default() }
}

/// Returns the update with these fields added to its message.
pub fn with(mut update: Value, fields: Value) -> Value {
    update["message"].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    update
}

/// Returns the update with these fields in place of its message's text.
pub fn holding(mut update: Value, fields: Value) -> Value {
    update["message"].as_object_mut().unwrap().remove("text");
    with(update, fields)
}

impl<'a> World<'a> {
    pub async fn new(sim: &'a Sim) -> Self {
        Self::with(sim, json!({})).await
    }

    pub async fn with(sim: &'a Sim, settings: Value) -> Self {
        let chat = sim.stream("conversations/telegram/bot:11");
        let world = Self {
            sim,
            telegram: FakeTelegram::offline(),
            has_bug: Arc::default(),
            chat,
            intercepts: Arc::default(),
        };
        world.connect(settings).await;
        let client = Client::new(Arc::new(Direct(
            world.telegram.clone(),
            world.has_bug.clone(),
            world.intercepts.clone(),
        )));
        sim.deploy(move || everturn_telegram::domain(keyring(), client.clone())).await;
        world
    }

    pub fn connections(&self) -> Connections {
        Connections::new(self.sim.journal(), &keyring())
    }

    pub async fn connect(&self, settings: Value) {
        let mut fields = self.telegram.connection();
        (fields["allowed_users"], fields["approvers"]) = (json!([ANN]), json!([BOB]));
        let mut fields = fields.as_object().unwrap().clone();
        fields.extend(settings.as_object().unwrap().clone());
        self.connections().put("default", "bot", &Declaration::parse(fields).unwrap()).await.unwrap();
    }

    /// Stores an update as the gateway would, without giving the worker time to handle it.
    pub async fn store(&self, update: &Value) {
        let connected = self.connections().open("default", "bot").await.unwrap().unwrap();
        if let Some(delivery) = sort(&connected, update.to_string().into()).unwrap() {
            delivery.store(self.sim.journal(), &connected).await.unwrap();
        }
    }

    pub async fn deliver(&self, update: &Value) {
        self.store(update).await;
        self.sim.advance(SECOND).await;
    }

    pub fn ann_says(&self, text: &str) -> Value {
        self.telegram.say(ANN, ANN, text)
    }

    pub async fn ask(&self, text: &str) {
        self.deliver(&self.ann_says(text)).await;
    }

    pub fn router(&self, chat: i64) -> StreamId {
        self.sim.stream(&format!("hooks/telegram/bot/{chat}"))
    }

    /// Returns the conversation's id for each delivery from a chat, or the reason why it was ignored.
    pub async fn routed(&self, chat: i64) -> Vec<String> {
        let settled = self.sim.events::<Settled<Received>>(&self.router(chat)).await;
        let word = |outcome| match outcome {
            Outcome::Succeeded(Routed::Delivered { conversation }) => conversation,
            Outcome::Succeeded(Routed::Ignored { reason }) => reason,
            Outcome::Failed(fault) => fault.code,
            Outcome::Expired { .. } => "expired".to_owned(),
            other => panic!("{other:?}"),
        };
        settled.into_iter().map(|settled| word(settled.event.outcome)).collect()
    }

    /// Returns the conversation to which a chat's last delivery went.
    pub async fn latest(&self, chat: i64) -> StreamId {
        self.sim.stream(&format!("conversations/telegram/{}", self.routed(chat).await.pop().unwrap()))
    }

    /// Returns how many of Ann's updates are still stored.
    pub async fn contents_kept(&self) -> usize {
        let (router, mut kept) = (self.sim.journal().stream(&self.router(ANN)), 0);
        for received in self.sim.events::<Received>(router.id()).await {
            kept += router.blob(&received.event.content).await.unwrap().iter().len();
        }
        kept
    }

    pub async fn messages(&self, chat: &StreamId) -> Vec<Message> {
        self.sim.events(chat).await.into_iter().map(|message| message.event).collect()
    }

    pub async fn heard(&self, chat: &StreamId) -> Vec<String> {
        self.messages(chat).await.into_iter().map(|message| message.text).collect()
    }

    pub async fn open_turns(&self, chat: &StreamId) -> Vec<u64> {
        self.sim.state::<OpenTurns>(chat).await.0.into_keys().collect()
    }

    /// Begins one model call for all open turns, and returns its offset.
    pub async fn think(&self, chat: &StreamId) -> u64 {
        self.think_under(chat, false).await
    }

    pub async fn think_under(&self, chat: &StreamId, is_guarded: bool) -> u64 {
        let call = ModelCall {
            guarded: is_guarded,
            turns: self.open_turns(chat).await,
            agent: "default".to_owned(),
            revision: 0,
            models: vec![ModelName::Demo],
            deadline_seconds: 600,
            ..ModelCall::default()
        };
        let request = self.sim.append(chat, call).await;
        self.sim.append(chat, Started::<ModelCall> { request, attempt: 1, of: PhantomData }).await;
        request
    }

    pub async fn end(&self, chat: &StreamId, request: u64, outcome: Outcome<Reply>) {
        self.sim.append(chat, Settled::<ModelCall> { request, attempt: 1, outcome }).await;
    }

    pub async fn answer(&self, chat: &StreamId, text: &str) {
        self.end(chat, self.think(chat).await, Outcome::Succeeded(reply(text))).await;
    }

    /// Runs a step that says this and calls a tool for Ann, and returns the call's request, which is not appended yet.
    pub async fn step(&self, chat: &StreamId, said: &str, tool: &str) -> ToolCall {
        let (request, tool) = (self.think(chat).await, tool.to_owned());
        let asked =
            AskedCall { id: "1".to_owned(), name: tool.clone(), arguments: "{}".to_owned(), signature: None };
        self.end(chat, request, Outcome::Succeeded(Reply { calls: vec![asked], ..reply(said) })).await;
        ToolCall {
            turns: self.open_turns(chat).await,
            origin: Origin::Model { request, index: 0 },
            tool,
            arguments: Payload::new(&json!({})).unwrap(),
            target: Target::ReadResult,
            principal: Some(Principal { tenant: None, user: format!("telegram:{ANN}") }),
            doubted: Vec::new(),
            repeatable: false,
            timeout_seconds: 60,
            approval: None,
            handling: Default::default(),
        }
    }

    pub async fn succeed(&self, chat: &StreamId, request: u64, result: ToolResult) {
        self.sim
            .append(chat, Settled::<ToolCall> { request, attempt: 0, outcome: Outcome::Succeeded(result) })
            .await;
    }

    /// Stores a file in Ann's chat.
    pub async fn file(&self, name: &str, media_type: &str, content: &'static str) -> File {
        let blob = self.sim.journal().stream(&self.chat).put_blob(&content.into()).await.unwrap();
        File { name: name.to_owned(), media_type: media_type.to_owned(), blob }
    }

    /// Runs one whole turn in Ann's chat.
    pub async fn exchange(&self, answer: &str) {
        self.ask("well?").await;
        self.answer(&self.chat, answer).await;
    }

    /// Returns the bot's messages as people read them.
    pub fn posted(&self) -> Vec<String> {
        self.telegram.posts().into_iter().map(|post| post.text).collect()
    }
}
