//! `everturn bench`. `docs/performance.md` has the method and the figures.

mod failover;
mod load;
mod model;
mod schedules;
mod stack;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use serde_json::{Value, json};

use self::{load::Load, stack::Stack};
use crate::terminal;

#[derive(clap::Subcommand)]
pub enum Bench {
    /// Latency and turns a second, with a model that answers at once
    Turns {
        /// How many conversations run side by side; each count is one run
        #[arg(long, value_delimiter = ',', default_value = "1,64", value_parser = clap::value_parser!(u16).range(1..))]
        conversations: Vec<u16>,
        /// The length of each run
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
        seconds: u16,
        #[command(flatten)]
        broker: Broker,
    },
    /// Idle cost, memory and lateness, with many schedules waiting (Linux only)
    Schedules {
        #[command(flatten)]
        size: schedules::Size,
        #[command(flatten)]
        broker: Broker,
    },
    /// What a kill -9, a planned move and a rolling restart cost
    Failover {
        /// How often each is done
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
        rounds: u16,
        #[command(flatten)]
        broker: Broker,
    },
}

#[derive(clap::Args)]
pub struct Broker {
    /// The nats-server binary [default: found or fetched]
    #[arg(long, env = "EVERTURN_NATS_SERVER")]
    nats_server: Option<PathBuf>,
}

impl Bench {
    pub async fn run(self, json: bool) -> Result<()> {
        if cfg!(debug_assertions) {
            eprintln!("This is a debug build, which is several times slower than a release build.");
        }
        let (Self::Turns { broker, .. } | Self::Schedules { broker, .. } | Self::Failover { broker, .. }) =
            &self;
        let mut stack = Stack::start(broker.nats_server.as_deref()).await?;
        let measuring = async {
            match &self {
                Self::Turns { conversations, seconds, .. } => turns(&stack, conversations, *seconds).await,
                Self::Schedules { size, .. } => schedules::measure(&stack, size).await,
                Self::Failover { rounds, .. } => failover::measure(&mut stack, *rounds).await,
            }
        };
        let runs = tokio::select! {
            runs = measuring => runs?,
            _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
        };
        runs.iter().try_for_each(|run| if json { terminal::json(run) } else { print(run) })
    }
}

async fn turns(stack: &Stack, conversations: &[u16], seconds: u16) -> Result<Vec<Value>> {
    let mut runs = Vec::new();
    for &count in conversations {
        let load = Load::start(&stack.client, count);
        tokio::time::sleep(Duration::from_secs(seconds.into())).await;
        let (latencies, elapsed) = load.finish().await?;
        runs.push(json!({
            "conversations": count,
            "turns": latencies.count(),
            "turns_per_second": (latencies.count() as f64 / elapsed.as_secs_f64()).round(),
            "p50_ms": latencies.percentile(50),
            "p99_ms": latencies.percentile(99),
        }));
    }
    Ok(runs)
}

fn print(run: &Value) -> Result<()> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let figures = run
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, value)| format!("{} {}", name.replace('_', " "), text(value)));
    terminal::line(figures.collect::<Vec<_>>().join(", "))
}
