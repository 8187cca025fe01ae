//! Clients that keep the installation busy, and remember what they were told.

mod appends;
mod chat;
mod mentions;
mod reader;
mod refunds;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use everturn_fakes::slack::FakeSlack;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::gateways::Gateways;
use super::user_workers;
use crate::support::brokers::eventually;

/// A client stops by itself after this many steps, which no campaign of some hours reaches.
const MOST_STEPS: u32 = 100_000;

const CLIENTS: [Job; 16] = {
    use Job::{Append, Chat, Mention, Refund, RefundByCode};
    [
        Chat,
        Chat,
        Chat,
        Chat,
        Chat,
        Append,
        Append,
        Append,
        Refund,
        Refund,
        Refund,
        Refund,
        Mention,
        Mention,
        RefundByCode,
        RefundByCode,
    ]
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Job {
    Chat,
    Append,
    Refund,
    /// A refund by the agent that users' workers run.
    RefundByCode,
    Mention,
}

/// A gateway's acknowledgement that an event is stored.
#[derive(Clone, Debug)]
pub struct Ack {
    pub stream: String,
    pub offset: u64,
    pub key: String,
    pub payload: Value,
}

/// The text that a reader had put together when its turn was done.
#[derive(Clone, Debug)]
pub struct Reading {
    pub stream: String,
    pub turn: String,
    pub text: String,
    pub resumptions: usize,
    pub resets: usize,
}

#[derive(Default)]
pub struct Told {
    /// Every stream that a client tried to write to.
    pub streams: BTreeSet<String>,
    pub acks: Vec<Ack>,
    /// The streams of each user's conversations.
    pub conversations: BTreeMap<String, BTreeSet<String>>,
    pub readings: Vec<Reading>,
    /// The channel and the thread of each mention in Slack that a gateway acknowledged.
    pub mentions: Vec<(String, String)>,
    pub retries: usize,
    pub wrong_answers: Vec<String>,
}

/// Each client does one thing at a time, so a slow installation gets less load and no backlog.
struct Client {
    id: usize,
    gateways: Gateways,
    slack: FakeSlack,
    told: Told,
}

#[derive(Default)]
struct Shared {
    is_stopping: AtomicBool,
    steps: [AtomicU32; CLIENTS.len()],
}

/// The running clients. Dropping it stops them at once.
pub struct Load {
    shared: Arc<Shared>,
    clients: JoinSet<Client>,
}

impl Load {
    pub fn start(urls: Vec<String>, slack: &FakeSlack) -> Self {
        let shared = Arc::<Shared>::default();
        let client = |id| Client {
            id,
            gateways: Gateways::new(urls.clone(), id),
            slack: slack.clone(),
            told: Told::default(),
        };
        let clients = (0..CLIENTS.len()).map(|id| client(id).work(shared.clone())).collect();
        Self { shared, clients }
    }

    /// Waits until every client has finished one more step, except those that may be waiting for a lease to lapse.
    pub async fn progress(&self) -> Result<()> {
        let steps = |id: usize| self.shared.steps[id].load(Ordering::Relaxed);
        let before: Vec<_> = (0..CLIENTS.len()).map(steps).collect();
        eventually(|| async {
            for (id, job) in CLIENTS.iter().enumerate().filter(|(_, job)| **job != Job::RefundByCode) {
                ensure!(steps(id) > before[id], "client {id} ({job:?}) is stuck in step {}", before[id]);
            }
            Ok(())
        })
        .await
    }

    /// Lets each client finish its step, and returns all that the clients were told.
    pub async fn stop(self) -> Told {
        self.shared.is_stopping.store(true, Ordering::Relaxed);
        let mut all = Told::default();
        for Client { gateways, told, .. } in self.clients.join_all().await {
            all.streams.extend(told.streams);
            all.acks.extend(told.acks);
            all.conversations.extend(told.conversations);
            all.readings.extend(told.readings);
            all.mentions.extend(told.mentions);
            all.retries += gateways.retries();
            all.wrong_answers.extend(gateways.wrong_answers());
        }
        all
    }
}

impl Client {
    async fn work(mut self, shared: Arc<Shared>) -> Self {
        for step in (0..MOST_STEPS).take_while(|_| !shared.is_stopping.load(Ordering::Relaxed)) {
            let (done, rest) = match CLIENTS[self.id] {
                Job::Chat => (self.chat(step).await, 50),
                Job::Append => (self.append_notes(step).await, 150),
                Job::Refund => (self.ask_for_refund(None, step).await, 50),
                Job::RefundByCode => (self.ask_for_refund(Some(user_workers::AGENT), step).await, 50),
                Job::Mention => (self.mention(step).await, 250),
            };
            if let Err(error) = done {
                self.gateways.note_wrong_answer(format!("client {} gave up: {error:#}", self.id));
                break;
            }
            shared.steps[self.id].fetch_add(1, Ordering::Relaxed);
            sleep(Duration::from_millis(rest)).await;
        }
        self
    }
}

/// Returns how often to send a step's request. Every fifth is sent again after it was acknowledged, as if the answer
/// had been lost.
fn sendings(step: u32) -> usize {
    if step.is_multiple_of(5) { 2 } else { 1 }
}
