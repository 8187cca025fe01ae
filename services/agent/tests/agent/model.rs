//! A scripted model that refuses any prompt which a provider would.

use std::{collections::VecDeque, time::Duration};

use everturn_agent::{
    model::{Completion, Hosted, Listener, Message, ModelError, Models, Prompt},
    provider::Endpoint,
};
use everturn_contracts::model::{AskedCall, Finish, Usage};
use parking_lot::Mutex;
use serde_json::json;

use crate::world::SECOND;

/// What the model does with one request. Unscripted, it says `re: ` at once and the last line a second later.
pub enum Act {
    Fail(ModelError),
    SayThenFail(&'static str),
    SayThenHang(&'static str),
    Say(String),
    /// Says the text, and then makes each call, given as a tool and its arguments.
    Call(&'static str, Vec<(&'static str, &'static str)>, Finish),
    /// Begins a hosted search, and gives its result or not, before it does the rest.
    Search {
        response: Option<&'static str>,
        is_ended: bool,
        then: Box<Act>,
    },
    /// Begins a hosted search, and pauses with it deferred.
    Defer,
    /// Gives the result of that search, and then an answer.
    Resume,
    Panic,
}

pub fn call(tool: &'static str, arguments: &'static str) -> Act {
    Act::Call("", vec![(tool, arguments)], Finish::Stop)
}

pub fn say(text: &str) -> Act {
    Act::Say(text.to_owned())
}

pub fn busy(retry_after: Option<Duration>) -> ModelError {
    ModelError::Transient { code: "model_unavailable", message: "overloaded".to_owned(), retry_after }
}

pub type Rule = fn(&[String]) -> Option<Act>;
type ReadBack = Result<Option<Result<String, String>>, ModelError>;

#[derive(Default)]
pub struct Model {
    pub script: Mutex<VecDeque<Act>>,
    /// Chooses by the prompt's lines once the script has run out, so a request that a crash cut off gets the same again.
    pub rule: Mutex<Option<Rule>>,
    /// The script for requests to summarise or to consolidate. Without one, the model gives a numbered summary after five
    /// seconds.
    pub summary_script: Mutex<VecDeque<Act>>,
    pub prompts: Mutex<Vec<Prompt>>,
    pub summarised: Mutex<Vec<String>>,
    /// The model's window, in bytes of text.
    pub window: Mutex<Option<usize>>,
    pub input_tokens: Mutex<Option<u64>>,
    pub read_backs: Mutex<VecDeque<ReadBack>>,
}

/// Returns a prompt's texts, calls and results, in order.
pub fn lines(prompt: &Prompt) -> Vec<String> {
    let lines = prompt.messages.iter().flat_map(|message| match message {
        Message::User { text, .. } => vec![text.to_string()],
        Message::Assistant(said) => {
            let exchanges = said.exchanges.iter().map(|it| format!("{} -> {}", it.call.name, it.result));
            (!said.text.is_empty()).then(|| said.text.to_string()).into_iter().chain(exchanges).collect()
        }
    });
    lines.collect()
}

#[async_trait::async_trait]
impl Models for Model {
    async fn stream(
        &self,
        _: Option<&Endpoint>,
        prompt: &Prompt,
        listener: &mut dyn Listener,
    ) -> Result<Completion, ModelError> {
        let lines = lines(prompt);
        let is_summary = prompt
            .instructions
            .as_ref()
            .is_some_and(|text| text.starts_with("Summarise") || text.starts_with("Consolidate"));
        if !is_summary {
            self.prompts.lock().push(prompt.clone());
        }
        if self.window.lock().is_some_and(|window| lines.iter().map(String::len).sum::<usize>() > window) {
            return Err(ModelError::Overflow { message: "too long, says the provider".to_owned() });
        }
        let mut act = if is_summary { &self.summary_script } else { &self.script }.lock().pop_front();
        act = act.or_else(|| self.rule.lock().filter(|_| !is_summary)?(&lines));
        while let Some(Act::Search { response, is_ended, then }) = act {
            let (id, response) = ("search-1".to_owned(), response.map(str::to_owned));
            let (tool, input) = ("web_search".to_owned(), json!({"query": "rain"}));
            listener.hosted(Hosted::Begun { id: id.clone(), response, tool, input }).await;
            if is_ended {
                tokio::time::sleep(SECOND).await;
                listener.hosted(Hosted::Ended { id, result: Ok("wet".to_owned()) }).await;
            }
            act = Some(*then);
        }
        let usage = Usage::new(self.input_tokens.lock().unwrap_or(3), 2);
        let mut completion = Completion { usage: Some(usage), ..Completion::default() };
        match act {
            Some(Act::Fail(error)) => return Err(error),
            Some(Act::SayThenFail(text)) => {
                listener.text(text);
                return Err(busy(None));
            }
            Some(Act::SayThenHang(text)) => {
                listener.text(text);
                std::future::pending().await
            }
            Some(Act::Say(text)) => listener.text(&text),
            Some(Act::Call(text, calls, finish)) => {
                listener.text(text);
                let asked = |(name, arguments): (&str, &str)| AskedCall {
                    id: "call".to_owned(),
                    name: name.to_owned(),
                    arguments: arguments.to_owned(),
                    signature: None,
                };
                (completion.calls, completion.finish) = (calls.into_iter().map(asked).collect(), finish);
            }
            Some(Act::Defer) => {
                let (id, tool) = ("deferred".to_owned(), "web_search".to_owned());
                listener
                    .hosted(Hosted::Begun { id: id.clone(), response: None, tool, input: json!({}) })
                    .await;
                completion.native = vec![json!({"type": "server_tool_use", "id": id})];
                (completion.finish, completion.deferred) = (Finish::Paused, vec![id]);
            }
            Some(Act::Resume) => {
                listener
                    .hosted(Hosted::Ended { id: "deferred".to_owned(), result: Ok("wet".to_owned()) })
                    .await;
                listener.text("It rains.");
            }
            Some(Act::Panic | Act::Search { .. }) => panic!("the model's client has a bug"),
            None if is_summary => {
                self.summarised.lock().push(lines.concat());
                let summary = format!("summary {}", self.summarised.lock().len());
                tokio::time::sleep(5 * SECOND).await;
                listener.text(&summary);
            }
            None => {
                listener.text("re: ");
                tokio::time::sleep(SECOND).await;
                listener.text(lines.last().unwrap());
            }
        }
        Ok(completion)
    }

    async fn read_back(&self, _: &Endpoint, _: &str, _: &str) -> ReadBack {
        self.read_backs.lock().pop_front().unwrap_or(Ok(None))
    }
}
