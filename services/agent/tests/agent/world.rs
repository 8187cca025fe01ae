use std::{sync::Arc, time::Duration};

use everturn_agent::{
    model,
    provider::{CallLimits, Providers},
};
use everturn_contracts::{
    agent::Agent,
    approval::{Decided, Decider, Verdict},
    calls::ToolCall,
    conversation::{Created, Message, Policy},
    overview::Overview,
    tool::{Kind, Tool},
    turns::Turn,
};
use everturn_conversation::output::Turns;
use everturn_sdk::{Recorded, StreamId, testkit::Sim};

use crate::{
    host::Host,
    model::{Model, Rule, lines},
};

pub use crate::model::{Act, busy, call, say};

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);

pub struct World<'a> {
    pub sim: &'a Sim,
    pub model: Arc<Model>,
    pub host: Host,
    pub stream: StreamId,
}

impl<'a> World<'a> {
    pub async fn new(sim: &'a Sim) -> Self {
        Self::limited(sim, CallLimits::default()).await
    }

    pub async fn limited(sim: &'a Sim, limits: CallLimits) -> Self {
        let (model, stream) = (Arc::new(Model::default()), sim.stream("conversations/c"));
        let host = Host::default();
        let kept = (model.clone(), host.clone());
        sim.deploy(move || {
            let providers = Providers::new(&Default::default(), &limits, Default::default()).unwrap();
            everturn_agent::domain("openai/usual".parse().unwrap(), kept.0.clone(), Arc::new(providers))
                .with(kept.1.clone())
        })
        .await;
        sim.append(&stream, Created {}).await;
        Self { sim, model, host, stream }
    }

    pub fn script(&self, acts: impl IntoIterator<Item = Act>) {
        self.model.script.lock().extend(acts);
    }

    pub fn follow(&self, rule: Rule) {
        *self.model.rule.lock() = Some(rule);
    }

    pub async fn declare(&self, name: &str, agent: Agent) -> u64 {
        self.sim.append(&self.sim.stream(&format!("agents/{name}")), agent).await
    }

    pub async fn send(&self, message: Message) -> u64 {
        self.sim.append(&self.stream, message).await
    }

    pub async fn say(&self, text: &str) -> u64 {
        self.send(Message::new(text)).await
    }

    /// Sends a message, and returns its turn after enough time for it to end.
    pub async fn ask(&self, message: Message) -> Turn {
        let id = self.send(message).await;
        self.sim.advance(20 * SECOND).await;
        self.turn(id).await
    }

    pub async fn turn(&self, id: u64) -> Turn {
        let stream = self.sim.journal().stream(&self.stream);
        stream.refresh().await.unwrap();
        Turns(stream).get(id).await.unwrap().unwrap()
    }

    pub fn calls(&self) -> usize {
        self.model.prompts.lock().len()
    }

    pub fn models_asked(&self) -> Vec<String> {
        self.model.prompts.lock().iter().map(|prompt| prompt.model.to_string()).collect()
    }

    pub fn last_prompt(&self) -> Vec<String> {
        lines(self.model.prompts.lock().last().unwrap())
    }

    /// Declares the tools, and gives them to the agent `default`.
    pub async fn equip(&self, agent: Agent, tools: impl IntoIterator<Item = (&str, Tool)>) {
        let mut names = Vec::new();
        for (name, tool) in tools {
            self.sim.append(&self.sim.stream(&format!("tools/{name}")), tool).await;
            names.push(name.to_owned());
        }
        self.declare("default", Agent { tools: names, ..agent }).await;
    }

    pub async fn last_tool_call(&self, stream: &StreamId) -> Recorded<ToolCall> {
        self.sim.events(stream).await.pop().unwrap()
    }

    pub async fn decide(&self, stream: &StreamId, call: u64, verdict: Verdict) {
        self.sim
            .append(stream, Decided { call, verdict, by: operator(), comment: None, arguments: None })
            .await;
        self.sim.advance(20 * SECOND).await;
    }

    /// Returns the arguments with which a tool was run, each time.
    pub fn calls_to(&self, tool: &str) -> Vec<String> {
        let performed = self.host.performed.lock();
        performed
            .iter()
            .filter(|call| call.tool == tool)
            .map(|call| call.arguments.json().to_owned())
            .collect()
    }

    pub fn performed(&self) -> usize {
        self.host.performed.lock().len()
    }

    pub async fn overview(&self) -> Overview {
        self.sim.state(&self.stream).await
    }
}

/// The prompts are checked here, since the runner would catch a panic in the model.
impl Drop for World<'_> {
    fn drop(&mut self) {
        for prompt in self.model.prompts.lock().iter().filter(|_| !std::thread::panicking()) {
            let is_complete = match prompt.messages.last() {
                Some(model::Message::Assistant(said)) => {
                    !said.exchanges.is_empty() || !said.native.is_empty()
                }
                last => last.is_some(),
            };
            assert!(matches!(prompt.messages.first(), Some(model::Message::User { .. })), "{prompt:?}");
            assert!(is_complete, "{prompt:?}");
        }
    }
}

pub fn tool() -> Tool {
    Tool { url: Some("http://tool.test/".to_owned()), ..Tool::of_kind(Kind::Http) }
}

/// Returns a tool whose call is made again after a crash.
pub fn harmless() -> Tool {
    Tool { repeatable: true, ..tool() }
}

pub fn with(policy: Policy, text: &str) -> Message {
    Message { policy, ..Message::new(text) }
}

pub fn operator() -> Decider {
    Decider { token: "admin".to_owned(), user: None }
}

pub fn error_code(turn: &Turn) -> &str {
    &turn.error.as_ref().unwrap().code
}
