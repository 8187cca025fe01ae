//! The model, the bank and Slack, and what they received.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use everturn_fakes::{FakeBank, FakeModel, Payment, Reply, slack::FakeSlack};
use reqwest::Method;
use serde_json::{Value, json};

use super::evidence::refund_asked_in;
use super::gateways::{Gateways, PROJECT};
use super::user_workers;
use crate::support::brokers::eventually;

const WORDS: usize = 10;
pub const LAST_WORD: &str = ".9]";
const WORD_TIME: Duration = Duration::from_millis(100);
const PAYMENT_TIME: Duration = Duration::from_millis(400);

#[derive(Clone, Debug)]
pub struct ModelCall {
    pub prompt: String,
    pub reply: String,
}

pub struct Vendors {
    model: FakeModel,
    pub calls: Arc<Mutex<Vec<ModelCall>>>,
    bank: FakeBank,
    pub slack: FakeSlack,
}

impl Vendors {
    pub async fn start_on(ip: IpAddr) -> Self {
        let (model, calls) = (FakeModel::start_on(ip).await, Arc::new(Mutex::new(Vec::new())));
        let record = calls.clone();
        model.respond_with(move |request| {
            // After an uncertain outcome the model tries once more, as a careless one would.
            let wants_refund = match request.results()[..] {
                [] => true,
                [only] => only.contains("uncertain"),
                _ => false,
            };
            if let Some(cents) = refund_asked_in(request.last_user_text()).filter(|_| wants_refund) {
                return Reply::call("refund", json!({"cents": cents}));
            }
            let mut calls = record.lock().unwrap();
            // Each word names its call, so that text which mixes two attempts equals neither.
            let words: Vec<_> = (0..WORDS).map(|word| format!("[{}.{word}]", calls.len())).collect();
            calls.push(ModelCall { prompt: request.last_user_text().to_owned(), reply: words.concat() });
            words.into_iter().fold(Reply::stream(), |reply, word| reply.delta(word).pause(WORD_TIME)).finish()
        });
        Self {
            model,
            calls,
            bank: FakeBank::start_on(ip, PAYMENT_TIME).await,
            slack: FakeSlack::start_on(ip).await,
        }
    }

    /// Returns the variables that point a worker at the vendors.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        self.model.env().into_iter().chain([("EVERTURN_MODEL", "openai/campaign".to_owned())]).collect()
    }

    pub async fn declare(&self, gateways: &Gateways) -> Result<()> {
        let refund = json!({"kind": "http", "url": self.bank.url(), "approval": true});
        for (path, body) in [
            ("tools/refund", refund),
            ("agents/default", json!({"tools": ["refund"]})),
            ("connections/work", self.slack.connection()),
        ] {
            gateways
                .call::<Value>(Method::PUT, &format!("{PROJECT}/{path}"), |request| request.json(&body))
                .await?;
        }
        let declaration = json!({"protocol": 1, "agents": [{"name": user_workers::AGENT}]});
        let path = format!("{PROJECT}/work/declare");
        gateways.call::<Value>(Method::POST, &path, |request| request.json(&declaration)).await.map(drop)
    }

    pub fn bank_url(&self) -> &str {
        self.bank.url()
    }

    pub fn model_calls(&self) -> Vec<ModelCall> {
        self.calls.lock().unwrap().clone()
    }

    pub fn payments(&self) -> Vec<Payment> {
        self.bank.payments()
    }

    pub async fn next_payment(&self) -> Result<()> {
        let before = self.payments().len();
        eventually(|| async {
            ensure!(self.payments().len() > before, "the bank hears of no more refunds");
            Ok(())
        })
        .await
    }
}
