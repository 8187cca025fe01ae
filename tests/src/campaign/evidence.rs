//! All that the judges see: what clients were told, what vendors received, and what the API shows at the end.

use std::collections::BTreeMap;

use anyhow::Result;
use everturn_base::obligation::Outcome;
use everturn_contracts::calls::ToolResult;
use everturn_contracts::turns::Status;
use everturn_fakes::Payment;
use everturn_journal::Verification;
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::gateways::{Gateways, PATIENCE, PROJECT, RETRY_PAUSE};
use super::load::Told;
use super::searches::Searches;
use super::vendors::{ModelCall, Vendors};

pub const MESSAGE: &str = "conversation/message-received";
pub const BOUND: &str = "conversation/principal-set";
pub const REQUESTED: &str = "tool/call-requested";
pub const DECIDED: &str = "approval/decided";
pub const STARTED: &str = "tool/call-started";
pub const SETTLED: &str = "tool/call-settled";
pub const RUN_ENDED: &str = "work/run-ended";
pub const RELEASED: &str = "work/released";

#[derive(Clone, Debug, Deserialize)]
pub struct Event {
    pub offset: u64,
    #[serde(rename = "type")]
    pub kind: String,
    pub payload: Value,
    #[serde(rename = "idempotency_key")]
    pub key: Option<String>,
    pub author: Value,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Turn {
    pub id: String,
    pub status: Status,
    pub text: String,
}

/// A refund that was asked for, and what its stream says became of the first tries.
#[derive(Debug)]
pub struct Refund {
    pub cents: u32,
    pub requests: usize,
    pub outcomes: Vec<Outcome<String>>,
}

/// A thread in Slack that began with a mention.
#[derive(Clone, Debug)]
pub struct Thread {
    pub turns: Vec<Turn>,
    /// What the bot's messages there say now.
    pub posts: Vec<String>,
}

#[derive(Default)]
pub struct Evidence {
    pub threads: Vec<Thread>,
    pub told: Told,
    pub streams: BTreeMap<String, Vec<Event>>,
    /// The turns of each conversation, by the name of its stream.
    pub turns: BTreeMap<String, Vec<Turn>>,
    pub model_calls: Vec<ModelCall>,
    pub payments: Vec<Payment>,
    pub searches: Searches,
    pub verification: Verification,
}

impl Evidence {
    /// Collects the evidence. Each client has waited for its turns, so anything still open is left for the judges to
    /// report.
    pub async fn gather(gateways: &Gateways, vendors: &Vendors, told: Told) -> Result<Self> {
        let mut evidence = Self::default();
        for stream in &told.streams {
            evidence
                .streams
                .insert(stream.clone(), gateways.list(&format!("{PROJECT}/streams/{stream}")).await?);
            if is_conversation(stream) {
                evidence
                    .turns
                    .insert(stream.clone(), gateways.list(&format!("{PROJECT}/{stream}/turns")).await?);
            }
        }
        let posts = vendors.slack.posts();
        for (channel, thread) in &told.mentions {
            let path = format!("{PROJECT}/conversations/work:{channel}:{thread}/turns?channel=slack");
            let turns = serde_json::from_value(gateways.get::<Value>(&path).await?["items"].take())?;
            let posts = posts.iter().filter(|post| post.thread_ts.as_ref() == Some(thread));
            evidence.threads.push(Thread { turns, posts: posts.map(|post| post.text.clone()).collect() });
        }
        evidence.searches = Searches::make(gateways, &told).await?;
        evidence.told = told;
        evidence.verification = verify(gateways).await?;
        evidence.told.wrong_answers.extend(gateways.wrong_answers());
        Ok(Self { model_calls: vendors.model_calls(), payments: vendors.payments(), ..evidence })
    }

    pub fn event(&self, stream: &str, offset: u64) -> Option<&Event> {
        self.streams.get(stream)?.iter().find(|event| event.offset == offset)
    }

    pub fn turn(&self, stream: &str, id: &str) -> Option<&Turn> {
        self.turns.get(stream)?.iter().find(|turn| turn.id == id)
    }

    pub fn turns_that(&self, status: Status) -> usize {
        self.turns.values().flatten().filter(|turn| turn.status == status).count()
    }

    /// Returns how many turns users' workers have ended.
    pub fn turns_by_code(&self) -> usize {
        self.streams.values().flatten().filter(|event| event.kind == RUN_ENDED).count()
    }

    pub fn lapsed_leases(&self) -> usize {
        let events = self.streams.values().flatten();
        events.filter(|event| event.kind == RELEASED && event.payload["reason"] == "lapsed").count()
    }

    pub fn refunds(&self) -> Vec<Refund> {
        let mut refunds = Vec::new();
        for events in self.streams.values() {
            let of = |kind| events.iter().filter(move |event| event.kind == kind);
            for cents in of(MESSAGE).filter_map(|event| refund_asked_in(event.payload["text"].as_str()?)) {
                let requests: Vec<_> = of(REQUESTED)
                    .filter(|event| {
                        event.payload["arguments"]["cents"] == cents
                            && event.payload["approval"]["reason"] == "tool"
                    })
                    .collect();
                let outcomes = of(SETTLED)
                    .filter(|event| requests.iter().any(|request| event.payload["request"] == request.offset))
                    .map(|event| {
                        Outcome::<ToolResult>::deserialize(&event.payload["outcome"])
                            .unwrap()
                            .map(|result| result.text)
                    })
                    .collect();
                refunds.push(Refund { cents, requests: requests.len(), outcomes });
            }
        }
        refunds
    }
}

/// A client sees its reply in Slack before the post is settled, so this gives open obligations time to end.
async fn verify(gateways: &Gateways) -> Result<Verification> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let found: Verification =
            gateways.call(Method::POST, "/v1/verify", |request| request.timeout(PATIENCE)).await?;
        if found.open_obligations == 0 || !found.flaws.is_empty() || Instant::now() > deadline {
            return Ok(found);
        }
        sleep(RETRY_PAUSE).await;
    }
}

pub fn is_conversation(stream: &str) -> bool {
    stream.starts_with("conversations/")
}

pub fn refund_asked_in(message: &str) -> Option<u32> {
    message.strip_prefix("refund ")?.parse().ok()
}
