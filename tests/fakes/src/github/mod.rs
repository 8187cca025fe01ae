//! GitHub as an Enterprise server: its REST API with paging and limits, one App, one bot with a token, and
//! the webhooks that people cause.
//!
//! A request passes `server` (faults), `auth` and `limits`, and then goes to the first of `ROUTES` that knows it.
//! One of git's passes `server` too, and goes to `git`.

mod auth;
mod checks;
mod comments;
mod deliveries;
mod exchange;
mod git;
mod limits;
mod repositories;
mod server;
mod webhooks;

use std::{
    collections::{HashMap, VecDeque},
    net::Ipv4Addr,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use everturn_base::{Host, Timestamp};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::oneshot};

use self::exchange::{Answer, ParsedRequest};
pub use self::{checks::CheckRun, comments::Comment, git::SUBMODULE, webhooks::Webhook};
use crate::Gate;

/// The token's user, and the App's slug.
pub const BOT: &str = "helper";
pub const TOKEN: &str = "ghp_fake-token";
pub const WEBHOOK_SECRET: &str = "fake-webhook-secret";
pub const REPOSITORY: &str = "acme/site";
pub const REPOSITORY_ID: u64 = 77;
const BASE: &str = "/api/v3";

type Route = fn(&mut State, &ParsedRequest) -> Option<Answer>;
const ROUTES: &[Route] =
    &[auth::route, checks::route, comments::route, deliveries::route, repositories::route];

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// The method and the path, such as `GET /user`, with no query.
    pub line: String,
    pub body: Value,
    pub at: Timestamp,
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// No connection is made. Over a real network it is a [`Fault::Drop`].
    Refuse,
    /// The server does nothing, and hangs up.
    Drop,
    /// The server acts, and hangs up.
    ActThenDrop,
    /// The server hangs up at once, and acts this much later.
    DropThenAct(Duration),
    /// The server does nothing and never answers.
    Hang,
    /// The server acts, and answers once the gate is open.
    ActThenHold(Gate),
    /// The server does nothing, and answers with this status.
    Status(u16),
    /// The server does nothing, and answers 307 with this `Location`, as for a repository that was renamed.
    Moved(String),
    /// The server reports a secondary rate limit, with or without `Retry-After`, and refuses every request
    /// until it is over.
    Limited(Option<u64>),
    /// The server does nothing, and answers 422 with this as the one item of `errors`.
    Invalid(Value),
}

/// Why a request has no answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Broken {
    Refused,
    Dropped,
}

#[derive(Default)]
struct State {
    url: String,
    last_id: u64,
    calls: Vec<Call>,
    /// Each fault is for the next call whose line holds the text beside it.
    next_faults: VecDeque<(String, Fault)>,
    lasting_faults: HashMap<String, Fault>,
    access: auth::Access,
    limits: limits::Limits,
    comments: Vec<Comment>,
    /// The head commit and the diff of each pull request, by its number.
    pull_requests: HashMap<u64, (String, String)>,
    check_runs: Vec<CheckRun>,
    deliveries: deliveries::Log,
    repositories: repositories::Repositories,
}

impl State {
    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

struct Hub {
    host: Host,
    state: Mutex<State>,
}

/// The server listens until the last clone of this value is dropped.
#[derive(Clone)]
pub struct FakeGitHub {
    hub: Arc<Hub>,
    _server: Option<Arc<dyn Send + Sync>>,
}

impl FakeGitHub {
    pub async fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a port is free");
        let address = listener.local_addr().expect("a bound socket has an address");
        let hub = Hub::new(Host::system(), &address.to_string());
        Self { _server: Some(Arc::new(hub.host.spawn(server::serve(listener, hub.clone())))), hub }
    }

    /// Makes a fake with no network and with the simulation's clock, which is reached through [`Self::call`].
    pub fn offline(host: &Host) -> Self {
        Self { hub: Hub::new(host.clone(), "github.test"), _server: None }
    }

    /// Works like [`Self::offline`], and also listens for git, on a thread outside the simulation.
    pub fn offline_with_git(host: &Host) -> Self {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a port is free");
        let address = listener.local_addr().expect("a bound socket has an address");
        listener.set_nonblocking(true).expect("the socket is open");
        let (hub, (stop, stopped)) = (Hub::new(host.clone(), &address.to_string()), oneshot::channel::<()>());
        let served = hub.clone();
        let serving = async move {
            tokio::spawn(server::serve(TcpListener::from_std(listener).expect("a runtime runs"), served));
            let _dropped = stopped.await;
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        std::thread::spawn(move || runtime.expect("a runtime starts").block_on(serving));
        Self { hub, _server: Some(Arc::new(stop)) }
    }

    /// Returns the settings of a connection that uses a token.
    pub fn connection(&self) -> Value {
        let url = &self.hub.state.lock().url;
        json!({"kind": "github", "api_url": url, "token": TOKEN, "webhook_secret": WEBHOOK_SECRET})
    }

    /// Returns the settings of a connection that acts as an App.
    pub fn app_connection(&self) -> Value {
        let mut fields = self.connection();
        (fields["token"], fields["app_id"]) = (Value::Null, auth::APP_ID.into());
        fields["private_key"] = auth::private_key().into();
        fields
    }

    pub async fn call(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, Broken> {
        self.hub.call(request).await
    }

    /// Applies a fault to the next call whose line holds `part`.
    pub fn fail_next(&self, part: &str, fault: Fault) {
        self.hub.state.lock().next_faults.push_back((part.to_owned(), fault));
    }

    /// Applies a fault to every matching call, until this is called again with `None`.
    pub fn fail_always(&self, part: &str, fault: Option<Fault>) {
        let faults = &mut self.hub.state.lock().lasting_faults;
        match fault {
            Some(fault) => faults.insert(part.to_owned(), fault),
            None => faults.remove(part),
        };
    }

    /// Returns the calls so far whose line holds `part`.
    pub fn calls(&self, part: &str) -> Vec<Call> {
        self.hub.state.lock().calls.iter().filter(|call| call.line.contains(part)).cloned().collect()
    }
}

impl Hub {
    fn new(host: Host, address: &str) -> Arc<Self> {
        let state = State { url: format!("http://{address}{BASE}"), ..State::default() };
        Arc::new(Self { host, state: state.into() })
    }
}
