//! The domain in real time, with real sockets and processes, on a broker in memory.

use std::{sync::Arc, time::Duration};

use everturn_broker::MemoryBroker;
use everturn_contracts::{
    calls::{Target, ToolCall},
    mounts::Listing,
    project::{self, Limits, Project},
    tool::ToolRef,
};
use everturn_http::Network;
use everturn_journal::{Append, Config, Journal, NewEvent};
use everturn_sdk::{
    Author, Event, EventSet, Host, Obligation, Outcome, Settled, StreamId, Task, Worker, WorkerSettings,
};
use everturn_secrets::{Plaintext, Vault};
use everturn_tools::{CONNECTIONS, ToolsSettings};
use serde_json::{Value, json};

use crate::world::{call_of, gist, keyring, tool};

const PATIENCE: Duration = Duration::from_secs(120);

pub async fn until(what: &str, is_so: impl Fn() -> bool) {
    let polling = async {
        while !is_so() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, polling).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"));
}

pub struct Live {
    journal: Journal,
    project: &'static str,
    _worker: Task,
}

impl Live {
    pub async fn start(settings: ToolsSettings) -> Self {
        Self::with_storage(settings, None).await
    }

    pub async fn with_storage(settings: ToolsSettings, storage_bytes: Option<u64>) -> Self {
        let config = Config { partitions: Some(1), storage_bytes, ..Config::new("live") };
        let journal =
            Journal::open(Host::system(), Arc::new(MemoryBroker::default()), &config).await.unwrap();
        let settings =
            ToolsSettings { script_engine: Some(env!("CARGO_BIN_EXE_everturn-tools").into()), ..settings };
        let domain =
            everturn_tools::domain(&settings, keyring(), Arc::new(Network::with(CONNECTIONS).unwrap()));
        let worker = Arc::new(Worker::new(domain, WorkerSettings::default()));
        let (running, own) = (worker.clone(), journal.clone());
        let task = journal.host().spawn(async move { running.run(own).await.unwrap() });
        until("the worker is ready", || worker.is_ready()).await;
        Self { journal, project: "default", _worker: task }
    }

    pub fn host(&self) -> &Host {
        self.journal.host()
    }

    pub async fn append(&self, path: &str, event: &impl Event) -> u64 {
        self.append_to(&StreamId::parse(self.project, path).unwrap(), event).await
    }

    /// Goes on in another project, which may reach the tests' loopback servers.
    pub async fn enter(&mut self, name: &'static str) {
        let limits = Limits { private_addresses: Some(true), ..Limits::default() };
        self.append_to(&project::stream(name).unwrap(), &Project { limits, ..Project::default() }).await;
        self.project = name;
    }

    async fn append_to(&self, id: &StreamId, event: &impl Event) -> u64 {
        let event = NewEvent::new(Author::Service("test".to_owned()), event).unwrap();
        let stream = self.journal.stream(id);
        match stream.append(Append::of([event])).await.unwrap() {
            everturn_journal::Outcome::Committed(offsets) => offsets[0],
            other => panic!("{other:?}"),
        }
    }

    pub async fn put_secret(&self, name: &str, value: &str) {
        let vault = Vault::new(&self.journal, &keyring());
        vault.put(self.project, name, &Plaintext::new(value), &[], None).await.unwrap();
    }

    pub async fn declare(&self, name: &str, definition: Value, arguments: Value) -> ToolCall {
        let tool = tool(definition);
        call_of(name, self.append(&format!("tools/{name}"), &tool).await, &tool, arguments)
    }

    /// Declares an MCP server under the name `server`.
    pub async fn server(&self, mut definition: Value) -> Listing {
        definition["kind"] = "mcp".into();
        let revision = self.append("tools/server", &tool(definition)).await;
        Listing { server: ToolRef { name: "server".to_owned(), revision, is_mounted: false }, turn: None }
    }

    pub async fn call(&self, call: &ToolCall) -> String {
        gist(self.run("c", call).await)
    }

    pub async fn run<O: Obligation>(&self, conversation: &str, request: &O) -> Outcome<O::Output> {
        let path = format!("conversations/{conversation}");
        let stream = self.journal.stream(&StreamId::parse(self.project, &path).unwrap());
        let id = self.append(&path, request).await;
        let mut after = id;
        loop {
            for event in tokio::time::timeout(PATIENCE, stream.read_next(after)).await.unwrap().unwrap() {
                match Settled::<O>::decode(&event) {
                    Some(Ok(settled)) if settled.request == id => return settled.outcome,
                    _ => after = event.offset,
                }
            }
        }
    }
}

pub fn function(listing: &Listing, name: &str, arguments: Value) -> ToolCall {
    let target = Target::Mcp { server: listing.server.clone(), function: name.to_owned(), read_only: false };
    ToolCall { target, ..call_of(name, 0, &tool(json!({"kind": "mcp"})), arguments) }
}
