use std::time::Duration;

use clap::Parser;
use everturn_contracts::{
    calls::{Origin, Target, ToolCall, ToolResult},
    tool::ToolRef,
};
use everturn_descriptor::built_in;
use everturn_sdk::{Author, Outcome, Payload, Settled, StreamId, testkit::Sim};
use everturn_workspace::WorkspaceSettings;
use everturn_workspace_contract::{
    files::{Content, Filling, Workspace, Writer},
    sandbox::{EXEC, SandboxEvent},
    workspace::{
        self, DOMAIN, FileKind, FilePath, FolderCreated, Mount, MountMode, MountsPatched, READ, WRITE,
    },
};
use serde_json::{Value, json};

pub const SECOND: Duration = Duration::from_secs(1);

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    settings: WorkspaceSettings,
}

pub struct World<'a> {
    pub sim: &'a Sim,
    pub conversation: StreamId,
}

pub fn path(text: &str) -> FilePath {
    FilePath::parse(text).unwrap()
}

pub fn writer() -> Writer {
    Writer { author: Author::Service("test".to_owned()), key: None, trace: None }
}

pub fn request(tool: &str, arguments: &Value) -> ToolCall {
    let source = ToolRef { name: tool.to_owned(), revision: built_in::REVISION, is_mounted: false };
    ToolCall {
        turns: vec![1],
        origin: Origin::Model { request: 1, index: 0 },
        tool: tool.to_owned(),
        arguments: Payload::new(arguments).unwrap(),
        target: Target::Function { domain: DOMAIN.to_owned(), tool: source },
        principal: None,
        repeatable: built_in::tool(tool).unwrap().repeatable,
        doubted: Vec::new(),
        timeout_seconds: 600,
        approval: None,
        handling: Default::default(),
    }
}

impl<'a> World<'a> {
    pub async fn new(sim: &'a Sim) -> Self {
        Self::with(sim, "").await
    }

    pub async fn with(sim: &'a Sim, flags: &str) -> Self {
        let Flags { settings } = Flags::parse_from(["test"].into_iter().chain(flags.split_whitespace()));
        sim.deploy(move || everturn_workspace::domain(&settings)).await;
        Self { sim, conversation: sim.stream("conversations/c") }
    }

    pub fn other(&self, name: &str) -> Self {
        Self { sim: self.sim, conversation: self.sim.stream(&format!("conversations/{name}")) }
    }

    pub async fn outcomes(&self) -> Vec<Outcome<ToolResult>> {
        let settled = self.sim.events::<Settled<ToolCall>>(&self.conversation).await;
        settled.into_iter().map(|settled| settled.event.outcome).collect()
    }

    pub async fn outcome(&self, tool: &str, arguments: Value) -> Outcome<ToolResult> {
        let earlier = self.outcomes().await.len();
        self.sim.append(&self.conversation, request(tool, &arguments)).await;
        self.sim.advance(SECOND).await;
        self.outcomes().await.remove(earlier)
    }

    /// Calls a tool, and returns its whole result, or its error's code and message.
    pub async fn call(&self, tool: &str, arguments: Value) -> Result<String, String> {
        match self.outcome(tool, arguments).await {
            Outcome::Succeeded(ToolResult { whole: Some(blob), .. }) => {
                let bytes = self.sim.journal().stream(&self.conversation).blob(&blob).await;
                Ok(String::from_utf8(bytes.unwrap().unwrap().into()).unwrap())
            }
            Outcome::Succeeded(result) => Ok(result.text),
            Outcome::Failed(fault) => Err(format!("{}: {}", fault.code, fault.message)),
            other => panic!("a call ended as {other:?}"),
        }
    }

    pub async fn read(&self, path: &str) -> Result<String, String> {
        self.call(READ, json!({"path": path})).await
    }

    pub async fn write(&self, path: &str, text: &str) -> Result<String, String> {
        self.call(WRITE, json!({"path": path, "text": text})).await
    }

    pub async fn exec(&self, command: &str) -> Value {
        self.call(EXEC, json!({"command": command})).await.unwrap().parse().unwrap()
    }

    /// Runs a command that must succeed, and returns its output.
    pub async fn output(&self, command: &str) -> String {
        let report = self.exec(command).await;
        assert_eq!(report["exit_code"], 0, "{report}");
        report["output"].as_str().unwrap().to_owned()
    }

    pub async fn files(&self) -> Workspace {
        Workspace::open(&self.sim.journal().stream(&self.conversation)).await.unwrap()
    }

    pub async fn paths(&self) -> Vec<String> {
        self.files().await.tree().await.unwrap().keys().map(FilePath::to_string).collect()
    }

    pub async fn mount(&self, point: &str, folder: &str, mode: MountMode) {
        let mounts = [(path(point), Some(Mount { folder: folder.to_owned(), mode }))].into();
        self.sim.append(&self.conversation, MountsPatched { mounts }).await;
    }

    pub async fn unmount(&self, point: &str) {
        self.sim.append(&self.conversation, MountsPatched { mounts: [(path(point), None)].into() }).await;
    }

    pub async fn folder(&self, name: &str, files: &[(&str, &str)]) -> StreamId {
        let id = workspace::folder("default", name).unwrap();
        self.sim.append(&id, FolderCreated {}).await;
        for (name, text) in files {
            let folder = Workspace::open(&self.sim.journal().stream(&id)).await.unwrap();
            folder.write(&path(name), text.to_string().into(), &writer()).await.unwrap();
        }
        id
    }

    pub async fn fill(&self, name: &str, version: &str, files: &[(&str, &str)]) -> StreamId {
        let id = workspace::folder("default", name).unwrap();
        let mut filling = Filling::begin(&self.sim.journal().stream(&id)).await.unwrap();
        for (name, text) in files {
            filling.add(path(name), Content::new(FileKind::File, text.to_string())).await.unwrap();
        }
        filling.finish(version, writer().author).await.unwrap();
        id
    }

    /// Returns a word for each of the sandbox's events, separated by spaces.
    pub async fn life(&self) -> String {
        let word = |event| match event {
            SandboxEvent::Created(_) => "created".to_owned(),
            SandboxEvent::Started(_) => "started".to_owned(),
            SandboxEvent::Stopped(stopped) => format!("{:?}", stopped.reason).to_lowercase(),
            SandboxEvent::Destroyed(_) => "destroyed".to_owned(),
            SandboxEvent::Patched(_) => "patched".to_owned(),
        };
        let events = self.sim.events::<SandboxEvent>(&self.conversation).await;
        events.into_iter().map(|recorded| word(recorded.event)).collect::<Vec<_>>().join(" ")
    }
}

#[track_caller]
pub fn assert_refused(answer: Result<String, String>, start: &str) {
    assert!(answer.as_ref().is_err_and(|error| error.starts_with(start)), "{answer:?}");
}
