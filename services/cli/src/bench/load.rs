//! The workload: a 200-byte message with an idempotency key, and the wait for its reply. A conversation lasts ten turns.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use everturn_base::Host;
use everturn_contracts::{
    conversation::Message,
    turns::{Status, Turn},
};
use reqwest::Method;
use tokio::{task::JoinSet, time::Instant};

use crate::client::Client;

const TURNS_A_CONVERSATION: usize = 10;

pub struct Load {
    began: Instant,
    is_over: Arc<AtomicBool>,
    callers: JoinSet<Result<Vec<Duration>>>,
}

pub struct Latencies(Vec<Duration>);

impl Latencies {
    pub fn of(mut samples: Vec<Duration>) -> Self {
        samples.sort();
        Self(samples)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// In milliseconds, to two places.
    pub fn percentile(&self, percent: usize) -> f64 {
        let sample = self.0.get((self.0.len() * percent / 100).min(self.0.len().saturating_sub(1)));
        sample.map_or(f64::NAN, |sample| (sample.as_secs_f64() * 1e5).round() / 100.0)
    }
}

pub async fn turn(client: &Client, conversation: &str, number: usize) -> Result<()> {
    let message = Message::new(format!("{:.<200}", format!("{conversation} {number}")));
    let request = client.request(Method::POST, &format!("conversations/{conversation}/messages?wait=true"));
    let turn: Turn = client.json(request.header("Idempotency-Key", number).json(&message)).await?;
    ensure!(turn.status == Status::Succeeded, "a turn ended as {:?}: {:?}", turn.status, turn.error);
    Ok(())
}

impl Load {
    pub fn start(client: &Client, conversations: u16) -> Self {
        let (is_over, host) = (Arc::new(AtomicBool::new(false)), Host::system());
        let caller = |_| {
            let (client, is_over, name) = (client.clone(), is_over.clone(), hex::encode(host.random::<6>()));
            async move {
                let mut latencies = Vec::new();
                while !is_over.load(Ordering::Relaxed) {
                    let (began, number) = (Instant::now(), latencies.len());
                    turn(&client, &format!("{name}-{}", number / TURNS_A_CONVERSATION), number).await?;
                    latencies.push(began.elapsed());
                }
                Ok(latencies)
            }
        };
        Self { began: Instant::now(), callers: (0..conversations).map(caller).collect(), is_over }
    }

    /// Waits for the turns that are under way. Any turn that failed is an error.
    pub async fn finish(self) -> Result<(Latencies, Duration)> {
        self.is_over.store(true, Ordering::Relaxed);
        let latencies = self.callers.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
        Ok((Latencies::of(latencies.concat()), self.began.elapsed()))
    }
}
