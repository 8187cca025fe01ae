//! A model that always wants the refund that it is asked for, and a bank that pays every request.

use std::time::Duration;

use everturn_agent::{
    model::{Completion, Listener, Message, ModelError, Models, Prompt},
    provider::Endpoint,
};
use everturn_contracts::model::AskedCall;
use everturn_http::{Body, Request, Response, SendError, Transport};
use parking_lot::Mutex;
use reqwest::StatusCode;
use serde_json::{Value, json};
use tokio::time::sleep;

/// A model that tries once more after an uncertain outcome, as a careless one would.
pub struct Careless;

#[async_trait::async_trait]
impl Models for Careless {
    async fn stream(
        &self,
        _: Option<&Endpoint>,
        prompt: &Prompt,
        listener: &mut dyn Listener,
    ) -> Result<Completion, ModelError> {
        let asked = |message: &Message| match message {
            Message::User { text, .. } => text.parse::<u64>().ok(),
            Message::Assistant(_) => None,
        };
        let at = prompt.messages.iter().rposition(|message| asked(message).is_some()).unwrap();
        let results = prompt.messages[at..].iter().flat_map(|message| match message {
            Message::Assistant(said) => &said.exchanges[..],
            Message::User { .. } => &[],
        });
        let wants_refund = match results.collect::<Vec<_>>()[..] {
            [] => true,
            [only] => only.result.contains("uncertain"),
            _ => false,
        };
        let cents = asked(&prompt.messages[at]).unwrap();
        sleep(Duration::from_millis(cents * 37 % 500)).await;
        listener.text("so");
        let call = AskedCall {
            id: "call".to_owned(),
            name: if cents.is_multiple_of(2) { "gated" } else { "refund" }.to_owned(),
            arguments: json!({"cents": cents}).to_string(),
            signature: None,
        };
        let calls = Vec::from_iter(wants_refund.then_some(call));
        Ok(Completion { calls, ..Completion::default() })
    }

    async fn read_back(
        &self,
        _: &Endpoint,
        _: &str,
        _: &str,
    ) -> Result<Option<Result<String, String>>, ModelError> {
        Ok(None)
    }
}

#[derive(Default)]
pub struct Bank(pub Mutex<Vec<u64>>);

#[async_trait::async_trait]
impl Transport for Bank {
    async fn send(&self, request: Request) -> Result<Response<Body>, SendError> {
        let cents = serde_json::from_slice::<Value>(&request.body).unwrap()["cents"].as_u64().unwrap();
        self.0.lock().push(cents);
        sleep(Duration::from_millis(cents * 611 % 3000)).await;
        Ok(Response::new(StatusCode::OK, "paid"))
    }
}
