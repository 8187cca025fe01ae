//! Measures the delay when workers die, join and leave.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Report, Stack,
    load::{self, Load, fresh_name},
    positive,
    samples::Samples,
};

#[derive(clap::Args)]
pub struct Size {
    /// How often each is done
    #[arg(long, default_value_t = 10, value_parser = positive())]
    rounds: u32,
}

pub async fn measure(stack: &mut Stack, &Size { rounds }: &Size, report: &mut Report) -> Result<()> {
    stack.add_agent().await?;
    report.step("killing agents in mid-call");
    let resumed = kills(stack, rounds).await?;
    report.add(json!({
        "fault": "kill -9",
        "rounds": rounds,
        "resumed_p50_ms": resumed.percentile(50),
        "resumed_max_ms": resumed.percentile(100),
    }));
    report.step("moving partitions");
    report.add(planned_moves(stack, rounds).await?);
    report.step("restarting agents under a slow model");
    report.add(rolling_restart(stack, rounds).await?);
    Ok(())
}

/// Times how long it takes from killing a worker in mid-call until another worker makes the same call.
pub async fn kills(stack: &mut Stack, rounds: u32) -> Result<Samples> {
    let mut samples = Vec::new();
    for round in 0..rounds {
        stack.model.tally().delay = Duration::from_secs(60);
        let (mut callers, client) = (stack.model.callers.subscribe(), stack.client.clone());
        let turn = tokio::spawn(async move { load::turn(&client, &fresh_name(), 0).await });
        let owner = callers.recv().await?;
        stack.model.tally().delay = Duration::ZERO;
        // The kills are spread over the lease's renewal period, because the moment decides how much of its term is
        // left.
        tokio::time::sleep(everturn_fleet::RENEWAL * round / rounds).await;
        let killed = Instant::now();
        stack.kill_agent(&owner).await?;
        callers.recv().await?;
        samples.push(killed.elapsed());
        turn.await??;
        stack.add_agent().await?;
    }
    Ok(Samples(samples))
}

/// Compares the slowest turn while partitions move with the usual turn while none do.
async fn planned_moves(stack: &mut Stack, rounds: u32) -> Result<Value> {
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

async fn rolling_restart(stack: &mut Stack, rounds: u32) -> Result<Value> {
    stack.model.tally().delay = Duration::from_secs(1);
    stack.model.tally().repeats = 0;
    let turns = under_restarts(stack, 64, rounds).await?.count();
    Ok(
        json!({"fault": "rolling restart", "rounds": rounds, "turns": turns, "repeated_model_calls": stack.model.tally().repeats}),
    )
}

async fn under_restarts(stack: &mut Stack, conversations: u32, rounds: u32) -> Result<Samples> {
    let load = Load::start(&stack.client, conversations);
    for _ in 0..rounds {
        stack.add_agent().await?;
        stack.drain_oldest_agent().await?;
    }
    Ok(load.finish().await?.0)
}
