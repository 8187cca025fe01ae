//! The domain under virtual time, with a scripted transport in place of the network.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use everturn_contracts::{
    approval::{Decided, Decider, Verdict},
    calls::{Origin, Target, ToolCall, ToolResult},
    egress::Egress,
    tool::{Kind, Tool, ToolRef},
};
use everturn_http::{Body, Request, Response, SendError, Transport};
use everturn_sdk::{Fault, Outcome, Payload, Settled, StreamId, WorkerSettings, testkit::Sim};
use everturn_secrets::{Keyring, Plaintext, Vault};
use everturn_tools::ToolsSettings;
use parking_lot::Mutex;
use serde_json::{Value, json};

pub const MINUTE: Duration = Duration::from_secs(60);
pub const URL: &str = "https://shop.example/refund";
pub const TURN: u64 = 1;

pub enum Act {
    Status(u16, String),
    Redirect(u16, &'static str),
    /// Answers 429 with this `Retry-After`, on a server whose clock shows noon.
    Busy(&'static str),
    Fail(SendError),
    /// Answers with the request's body, after this long.
    Take(Duration),
    Panic,
}

pub fn status(code: u16, body: &str) -> Act {
    Act::Status(code, body.to_owned())
}

#[derive(Default)]
pub struct Vendor {
    script: Mutex<VecDeque<Act>>,
    requests: Mutex<Vec<Request>>,
}

#[async_trait::async_trait]
impl Transport for Vendor {
    async fn send(&self, request: Request) -> Result<Response<Body>, SendError> {
        self.requests.lock().push(request.clone());
        let answer = |status: u16, body: Vec<u8>| Response::<Body>::new(status.try_into().unwrap(), body);
        let act = self.script.lock().pop_front();
        match act.unwrap_or(Act::Take(Duration::ZERO)) {
            Act::Status(status, body) => Ok(answer(status, body.into())),
            Act::Redirect(status, location) => {
                let mut response = answer(status, Vec::new());
                response.headers.insert("location", location.parse().unwrap());
                Ok(response)
            }
            Act::Busy(retry_after) => {
                let mut response = answer(429, Vec::new());
                response.headers.insert("date", "Sun, 06 Nov 1994 12:00:00 GMT".parse().unwrap());
                response.headers.insert("retry-after", retry_after.parse().unwrap());
                Ok(response)
            }
            Act::Fail(error) => Err(error),
            Act::Take(time) => {
                tokio::time::sleep(time).await;
                Ok(answer(200, request.body.into()))
            }
            Act::Panic => panic!("a scripted panic"),
        }
    }
}

pub fn keyring() -> Keyring {
    Keyring::of([7; 32])
}

pub fn tool(definition: Value) -> Tool {
    serde_json::from_value(definition).unwrap()
}

/// Returns a request as the agent would make it.
pub fn call_of(name: &str, revision: u64, tool: &Tool, arguments: Value) -> ToolCall {
    let source = ToolRef { name: name.to_owned(), revision, is_mounted: false };
    ToolCall {
        turns: vec![TURN],
        origin: Origin::Model { request: TURN, index: 0 },
        tool: name.to_owned(),
        arguments: Payload::new(&arguments).unwrap(),
        target: match tool.kind {
            Kind::Fetch => Target::Fetch(source),
            Kind::Script => Target::Script(source),
            _ if let Some(operation) = tool.operation() => {
                Target::Rest { tool: source, operation: operation.into() }
            }
            _ => Target::Http(source),
        },
        principal: None,
        repeatable: tool.repeatable,
        doubted: Vec::new(),
        timeout_seconds: tool.timeout().as_secs(),
        approval: None,
        handling: Default::default(),
    }
}

pub struct World<'a> {
    pub sim: &'a Sim,
    pub stream: StreamId,
    vendor: Arc<Vendor>,
}

impl<'a> World<'a> {
    pub async fn new(sim: &'a Sim) -> Self {
        Self::with_keyring(sim, keyring()).await
    }

    pub async fn with_keyring(sim: &'a Sim, keyring: Keyring) -> Self {
        Self::deploy(sim, keyring, WorkerSettings::default()).await
    }

    pub async fn deploy(sim: &'a Sim, keyring: Keyring, settings: WorkerSettings) -> Self {
        let vendor = Arc::<Vendor>::default();
        let transport = vendor.clone();
        sim.deploy_with(settings, move || {
            let script_engine = Some(env!("CARGO_BIN_EXE_everturn-tools").into());
            everturn_tools::domain(
                &ToolsSettings { script_engine, ..ToolsSettings::default() },
                keyring.clone(),
                transport.clone(),
            )
        })
        .await;
        Self { sim, stream: sim.stream("conversations/c"), vendor }
    }

    pub fn script(&self, acts: impl IntoIterator<Item = Act>) {
        self.vendor.script.lock().extend(acts);
    }

    pub fn requests(&self) -> Vec<Request> {
        self.vendor.requests.lock().clone()
    }

    pub fn header(&self, request: usize, name: &str) -> Option<String> {
        self.requests()[request].headers.get(name).map(|value| value.to_str().unwrap().to_owned())
    }

    pub fn vault(&self) -> Vault {
        Vault::new(self.sim.journal(), &keyring())
    }

    pub async fn put_secret(&self, name: &str, value: &str, origins: &[&str]) {
        let origins: Vec<_> = origins.iter().map(ToString::to_string).collect();
        self.vault().put("default", name, &Plaintext::new(value), &origins, None).await.unwrap();
    }

    pub async fn put_rules(&self, rules: Value) {
        let rules: Egress = serde_json::from_value(json!({"rules": rules})).unwrap();
        self.sim.append(&self.sim.stream("egress/rules"), rules).await;
    }

    /// Declares a tool, and returns a call of it.
    pub async fn declare(&self, name: &str, definition: Value, arguments: Value) -> ToolCall {
        let tool = tool(definition);
        let revision = self.sim.append(&self.sim.stream(&format!("tools/{name}")), tool.clone()).await;
        call_of(name, revision, &tool, arguments)
    }

    /// Declares an HTTP tool with these further fields, and returns a call of it.
    pub async fn refund(&self, mut fields: Value) -> ToolCall {
        (fields["kind"], fields["url"]) = ("http".into(), URL.into());
        self.declare("refund", fields, json!({"cents": 5})).await
    }

    pub async fn request(&self, call: &ToolCall) -> u64 {
        self.sim.append(&self.stream, call.clone()).await
    }

    /// Requests a call, and waits for it to end.
    pub async fn run(&self, call: &ToolCall) -> Outcome<ToolResult> {
        self.ended(self.request(call).await).await
    }

    pub async fn ended(&self, call: u64) -> Outcome<ToolResult> {
        for _ in 0..100 {
            match self.outcome(call).await {
                Some(outcome) => return outcome,
                None => self.sim.advance(MINUTE / 6).await,
            }
        }
        panic!("the call never ended");
    }

    pub async fn outcome(&self, call: u64) -> Option<Outcome<ToolResult>> {
        let settled = self.sim.events::<Settled<ToolCall>>(&self.stream).await;
        settled.into_iter().find(|settled| settled.event.request == call).map(|settled| settled.event.outcome)
    }

    pub async fn approve(&self, call: u64) {
        let by = Decider { token: "admin".to_owned(), user: None };
        self.sim
            .append(
                &self.stream,
                Decided { call, verdict: Verdict::Approve, by, comment: None, arguments: None },
            )
            .await;
    }
}

/// Returns an outcome in a few words: its text, or its kind and its code.
pub fn gist(outcome: Outcome<ToolResult>) -> String {
    match outcome {
        Outcome::Succeeded(result) => result.text,
        Outcome::Failed(fault) => format!("failed {}", fault.code),
        Outcome::Uncertain(fault) => format!("uncertain {}", fault.code),
        Outcome::Cancelled { .. } => "cancelled".to_owned(),
        Outcome::Expired { .. } => "expired".to_owned(),
    }
}

pub fn fault<T: std::fmt::Debug>(outcome: Outcome<T>) -> Fault {
    match outcome {
        Outcome::Failed(fault) | Outcome::Uncertain(fault) => fault,
        other => panic!("it ended as {other:?}"),
    }
}
