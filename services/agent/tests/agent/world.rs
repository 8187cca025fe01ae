use std::{collections::VecDeque, sync::Arc, time::Duration};

use everturn_agent::model::{Completion, ModelError, Models, Prompt, Role};
use everturn_contracts::{
    agent::Agent,
    conversation::{Created, Message},
    model::{Finish, Usage},
    turns::Turn,
};
use everturn_output::Turns;
use everturn_processor::StreamId;
use everturn_testkit::Sim;
use parking_lot::Mutex;

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);

/// What the model does with one request. Unscripted, it says `re: ` at once and the last message a second later.
pub enum Act {
    Fail(ModelError),
    SayThenFail(&'static str),
    SayThenHang(&'static str),
    Say(String),
    Panic,
}

#[derive(Default)]
pub struct Model {
    script: Mutex<VecDeque<Act>>,
    pub prompts: Mutex<Vec<Prompt>>,
    /// In bytes of message text.
    pub window: Mutex<Option<usize>>,
}

pub fn busy(retry_after: Option<Duration>) -> ModelError {
    ModelError::Transient { code: "model_unavailable", message: "overloaded".to_owned(), retry_after }
}

#[async_trait::async_trait]
impl Models for Model {
    async fn stream(
        &self,
        prompt: &Prompt,
        on_text: &mut (dyn for<'a> FnMut(&'a str) + Send),
    ) -> Result<Completion, ModelError> {
        let ends = [prompt.messages.first(), prompt.messages.last()];
        assert!(ends.iter().all(|end| end.is_some_and(|message| message.role == Role::User)));
        self.prompts.lock().push(prompt.clone());
        if self
            .window
            .lock()
            .is_some_and(|window| prompt.messages.iter().map(|it| it.text.len()).sum::<usize>() > window)
        {
            return Err(ModelError::Overflow { message: "too long".to_owned() });
        }
        let act = self.script.lock().pop_front();
        match act {
            Some(Act::Fail(error)) => return Err(error),
            Some(Act::SayThenFail(text)) => {
                on_text(text);
                return Err(busy(None));
            }
            Some(Act::SayThenHang(text)) => {
                on_text(text);
                std::future::pending().await
            }
            Some(Act::Say(text)) => on_text(&text),
            Some(Act::Panic) => panic!("the model's client has a bug"),
            None => {
                on_text("re: ");
                tokio::time::sleep(SECOND).await;
                on_text(&prompt.messages.last().unwrap().text);
            }
        }
        Ok(Completion { finish: Finish::Stop, usage: Some(Usage { input_tokens: 3, output_tokens: 2 }) })
    }
}

pub struct World<'a> {
    pub sim: &'a Sim,
    pub model: Arc<Model>,
    pub stream: StreamId,
}

impl<'a> World<'a> {
    pub async fn new(sim: &'a Sim) -> Self {
        let (model, stream) = (Arc::new(Model::default()), sim.stream("conversations/c"));
        let kept = model.clone();
        sim.deploy(move || everturn_agent::domain("openai/usual".parse().unwrap(), kept.clone())).await;
        sim.append(&stream, Created {}).await;
        Self { sim, model, stream }
    }

    pub fn script(&self, acts: impl IntoIterator<Item = Act>) {
        self.model.script.lock().extend(acts);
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

    /// The turn, after time enough for it to end.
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
        self.model
            .prompts
            .lock()
            .last()
            .unwrap()
            .messages
            .iter()
            .map(|message| message.text.to_string())
            .collect()
    }
}

pub fn error_code(turn: &Turn) -> &str {
    &turn.error.as_ref().unwrap().code
}
