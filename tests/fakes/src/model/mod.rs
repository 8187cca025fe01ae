//! A model server that speaks OpenAI's two formats, Anthropic's and Gemini's, and follows a script.

mod binding;
mod call;
mod events;
mod hosted;
mod models;
mod refusal;
mod reply;
mod request;
mod rules;
mod server;
mod usage;

use std::{
    collections::{HashMap, VecDeque},
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use axum::serve::ListenerExt;
use tokio::{net::TcpListener, sync::watch, task::JoinHandle};

use self::call::Hosted;
pub use self::{
    call::{Call, HostedTool, Quirk},
    reply::{Reply, Stop, StreamBuilder},
    request::Request,
    usage::Tokens,
};

/// This limit turns a wait that would never end into a failure that says what was missing.
const WAIT_LIMIT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// OpenAI's Chat Completions.
    OpenAi,
    Responses,
    Anthropic,
    Gemini,
}

impl Format {
    pub const ALL: [Self; 4] = [Self::OpenAi, Self::Responses, Self::Anthropic, Self::Gemini];

    /// Returns the only key that the fake accepts in this format.
    pub fn key(self) -> &'static str {
        match self {
            Self::OpenAi | Self::Responses => "fake-openai-key",
            Self::Anthropic => "fake-anthropic-key",
            Self::Gemini => "fake-gemini-key",
        }
    }
}

type Responder = Box<dyn FnMut(&Request) -> Reply + Send + Sync>;

#[derive(Default)]
struct State {
    script: VecDeque<Reply>,
    responder: Option<Responder>,
    window: Option<usize>,
    setup: rules::Setup,
    requests: Vec<Request>,
    /// The background responses that can be read back, by id.
    stored: HashMap<String, serde_json::Value>,
    connections: usize,
    disconnects: usize,
}

type Shared = watch::Sender<State>;

/// The server listens until this value is dropped.
///
/// A request that breaks its vendor's rules, or overflows the window, is recorded and refused as the vendor
/// would refuse it. It takes nothing from the script. A real model's name, such as `claude-opus-5-5`, also
/// brings the rules of that model.
pub struct FakeModel {
    address: SocketAddr,
    state: Shared,
    server: JoinHandle<()>,
}

impl FakeModel {
    pub async fn start() -> Self {
        Self::start_on(Ipv4Addr::LOCALHOST.into()).await
    }

    /// Starts on the given address, for clients that cannot reach loopback, such as containers.
    pub async fn start_on(ip: IpAddr) -> Self {
        let listener = TcpListener::bind((ip, 0)).await.expect("a port is free");
        let address = listener.local_addr().expect("a bound socket has an address");
        let state = Shared::default();
        let router = server::router(state.clone());
        let counter = state.clone();
        let listener = listener.tap_io(move |socket| {
            // This fails only when the client has gone already.
            let _ = socket.set_nodelay(true);
            counter.send_modify(|state| state.connections += 1);
        });
        let server = tokio::spawn(async { axum::serve(listener, router).await.expect("serving never ends") });
        Self { address, state, server }
    }

    /// Returns `http://IP:PORT`, with no path.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Returns the variables that point a process at this server, in every format.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        vec![
            ("OPENAI_BASE_URL", format!("{}/v1", self.url())),
            ("OPENAI_API_KEY", Format::OpenAi.key().to_owned()),
            ("ANTHROPIC_BASE_URL", self.url()),
            ("ANTHROPIC_API_KEY", Format::Anthropic.key().to_owned()),
            ("GEMINI_BASE_URL", self.url()),
            ("GEMINI_API_KEY", Format::Gemini.key().to_owned()),
        ]
    }

    /// Queues the answer to one request. With none queued, the answer is `echo: ` and the last
    /// results or, if a user spoke last, that text.
    pub fn script(&self, reply: Reply) {
        self.state.send_modify(|state| state.script.push_back(reply));
    }

    /// Replaces the echo as the answer to requests for which nothing is queued.
    pub fn respond_with(&self, responder: impl FnMut(&Request) -> Reply + Send + Sync + 'static) {
        self.state.send_modify(|state| state.responder = Some(Box::new(responder)));
    }

    /// Makes every request overflow whose messages, arguments and results hold more than this. The system
    /// text does not count.
    pub fn set_window(&self, bytes: usize) {
        self.state.send_modify(|state| state.window = Some(bytes));
    }

    /// Serves a real model under a name of the user's own, as an Azure deployment does.
    pub fn deploy(&self, name: &str, model: &str) {
        self.state.send_modify(|state| {
            state.setup.deployments.insert(name.to_owned(), model.to_owned());
        });
    }

    /// Makes Chat Completions refuse a user's message that directly follows a tool's, as Mistral does.
    pub fn refuse_user_after_tool(&self) {
        self.state.send_modify(|state| state.setup.refuses_user_after_tool = true);
    }

    /// Expires every container in which a reply so far has run code.
    pub fn expire_containers(&self) {
        self.state.send_modify(|state| state.setup.expired_containers = state.requests.len());
    }

    /// Returns every request so far, refused or not, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.state.borrow().requests.clone()
    }

    /// Returns how many TCP connections clients have opened.
    pub fn connections(&self) -> usize {
        self.state.borrow().connections
    }

    /// Waits until at least this many requests have come in all.
    pub async fn wait_for_requests(&self, count: usize) {
        self.wait_for(count, "requests", |state| state.requests.len()).await;
    }

    /// Waits until at least this many replies in all have lost their client before their end.
    pub async fn wait_for_disconnects(&self, count: usize) {
        self.wait_for(count, "disconnects", |state| state.disconnects).await;
    }

    async fn wait_for(&self, count: usize, what: &str, seen: fn(&State) -> usize) {
        let mut changes = self.state.subscribe();
        let in_time =
            tokio::time::timeout(WAIT_LIMIT, changes.wait_for(|state| seen(state) >= count)).await.is_ok();
        assert!(in_time, "the fake model saw {} of {count} {what}", seen(&self.state.borrow()));
    }
}

impl Drop for FakeModel {
    fn drop(&mut self) {
        self.server.abort();
    }
}
