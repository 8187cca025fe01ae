//! The workload: a 200-byte message with an idempotency key, and the wait for its reply. A conversation lasts ten turns.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use everturn_base::Host;
use everturn_contracts::{
    conversation::Message,
    turns::{Status, Turn},
};
use reqwest::{Method, RequestBuilder};
use tokio::{task::JoinSet, time::Instant};

use super::samples::Samples;
use crate::client::Client;

pub const TURNS_A_CONVERSATION: usize = 10;
pub const MESSAGE_BYTES: usize = 200;

/// Callers that each take one turn after another.
pub struct Load {
    began: Instant,
    is_over: Arc<AtomicBool>,
    turns: Arc<AtomicUsize>,
    callers: JoinSet<Result<Samples>>,
}

pub trait Caller: Send + 'static {
    fn turn(&mut self, number: usize) -> impl Future<Output = Result<()>> + Send;
}

struct OverHttp {
    client: Client,
    name: String,
}

impl Caller for OverHttp {
    async fn turn(&mut self, number: usize) -> Result<()> {
        turn(&self.client, &format!("{}-{}", self.name, number / TURNS_A_CONVERSATION), number).await
    }
}

pub fn message(client: &Client, conversation: &str, number: usize) -> RequestBuilder {
    let message = Message::new(format!("{:.<MESSAGE_BYTES$}", format!("{conversation} {number}")));
    let request = client.request(Method::POST, &format!("conversations/{conversation}/messages"));
    request.header("Idempotency-Key", number).json(&message)
}

pub async fn turn(client: &Client, conversation: &str, number: usize) -> Result<()> {
    let turn: Turn = client.json(message(client, conversation, number).query(&[("wait", true)])).await?;
    ensure!(turn.status == Status::Succeeded, "a turn ended as {:?}: {:?}", turn.status, turn.error);
    Ok(())
}

pub fn fresh_name() -> String {
    hex::encode(Host::system().random::<6>())
}

impl Load {
    pub fn start(client: &Client, conversations: u32) -> Self {
        Self::of((0..conversations).map(|_| OverHttp { client: client.clone(), name: fresh_name() }))
    }

    pub fn of(callers: impl IntoIterator<Item = impl Caller>) -> Self {
        let (is_over, turns) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
        let callers = callers.into_iter().map(|mut caller| {
            let (is_over, turns) = (is_over.clone(), turns.clone());
            async move {
                let mut samples = Samples::default();
                while !is_over.load(Ordering::Relaxed) {
                    let turn = caller.turn(samples.count());
                    samples.time(turn).await?;
                    turns.fetch_add(1, Ordering::Relaxed);
                }
                Ok(samples)
            }
        });
        Self { began: Instant::now(), callers: callers.collect(), is_over, turns }
    }

    /// Returns how many turns have ended.
    pub fn turns(&self) -> usize {
        self.turns.load(Ordering::Relaxed)
    }

    /// Waits for the turns that are under way. Any turn that failed is an error.
    pub async fn finish(self) -> Result<(Samples, Duration)> {
        self.is_over.store(true, Ordering::Relaxed);
        let each = self.callers.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
        Ok((Samples(each.into_iter().flat_map(|samples| samples.0).collect()), self.began.elapsed()))
    }
}
