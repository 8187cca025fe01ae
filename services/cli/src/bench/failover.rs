//! What it costs when workers die, come and go.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    load::{self, Latencies, Load},
    stack::Stack,
};

pub async fn measure(stack: &mut Stack, rounds: u16) -> Result<Vec<Value>> {
    stack.add_agent().await?;
    Ok(vec![
        kills(stack, rounds).await?,
        planned_moves(stack, rounds).await?,
        rolling_restart(stack, rounds).await?,
    ])
}

/// From the kill of a worker in mid-call to the same call from another.
async fn kills(stack: &mut Stack, rounds: u16) -> Result<Value> {
    let mut samples = Vec::new();
    for round in 0..rounds {
        stack.model.tally().delay = Duration::from_secs(60);
        let (mut callers, client) = (stack.model.callers.subscribe(), stack.client.clone());
        let turn = tokio::spawn(async move { load::turn(&client, &format!("killed-{round}"), 0).await });
        let owner = callers.recv().await?;
        stack.model.tally().delay = Duration::ZERO;
        // Spread over the heartbeat's period, which decides how much of the lease is left.
        tokio::time::sleep(everturn_fleet::RENEWAL * u32::from(round) / u32::from(rounds)).await;
        let killed = Instant::now();
        stack.kill_agent(&owner).await?;
        callers.recv().await?;
        samples.push(killed.elapsed());
        turn.await??;
        stack.add_agent().await?;
    }
    let samples = Latencies::of(samples);
    Ok(
        json!({"fault": "kill -9", "rounds": rounds, "resumed_p50_ms": samples.percentile(50), "resumed_max_ms": samples.percentile(100)}),
    )
}

/// The slowest turn while partitions move, against the usual turn while none do.
async fn planned_moves(stack: &mut Stack, rounds: u16) -> Result<Value> {
    let load = Load::start(&stack.client, 8);
    tokio::time::sleep(Duration::from_secs(5)).await;
    let (calm, _) = load.finish().await?;
    let moving = under_restarts(stack, 8, rounds).await?;
    Ok(json!({
        "fault": "planned move",
        "rounds": rounds,
        "turns": moving.count(),
        "calm_p50_ms": calm.percentile(50),
        "calm_max_ms": calm.percentile(100),
        "moving_max_ms": moving.percentile(100),
    }))
}

async fn rolling_restart(stack: &mut Stack, rounds: u16) -> Result<Value> {
    stack.model.tally().delay = Duration::from_secs(1);
    stack.model.tally().repeats = 0;
    let turns = under_restarts(stack, 64, rounds).await?.count();
    Ok(
        json!({"fault": "rolling restart", "rounds": rounds, "turns": turns, "repeated_model_calls": stack.model.tally().repeats}),
    )
}

async fn under_restarts(stack: &mut Stack, conversations: u16, rounds: u16) -> Result<Latencies> {
    let load = Load::start(&stack.client, conversations);
    for _ in 0..rounds {
        stack.add_agent().await?;
        stack.drain_oldest_agent().await?;
    }
    Ok(load.finish().await?.0)
}
