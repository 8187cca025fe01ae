//! Measures whether an append with an idempotency key gets slower as its stream grows.

use std::ops::Range;

use anyhow::Result;
use everturn_base::limits::EVENTS_PER_COMMIT;
use reqwest::Method;
use serde_json::json;

use super::{
    Report, Stack,
    load::MESSAGE_BYTES,
    positive,
    samples::{Samples, rounded},
    stack::GATEWAY,
};
use crate::client::Client;

#[derive(clap::Args)]
pub struct Size {
    /// The events of the short stream
    #[arg(long, default_value_t = 1000, value_parser = positive())]
    short: u32,
    /// The events of the long stream
    #[arg(long, default_value_t = 100_000, value_parser = positive())]
    long: u32,
    /// How many appends to each are timed
    #[arg(long, default_value_t = 500, value_parser = positive())]
    appends: u32,
}

pub async fn measure(stack: &mut Stack, size: &Size, report: &mut Report) -> Result<()> {
    let streams = [("short", size.short), ("long", size.long)];
    for (name, events) in streams {
        let bar = report.step_of(events, format!("writing {events} keyed events"));
        for first in (0..events).step_by(EVENTS_PER_COMMIT) {
            let last = events.min(first.saturating_add(EVENTS_PER_COMMIT as u32));
            append(&stack.client, name, first..last, MESSAGE_BYTES).await?;
            bar.set_position(last.into());
        }
    }
    // The gateway is restarted, because one that has just written the streams would have every key in memory.
    stack.restart(GATEWAY).await?;
    stack.balanced().await?;
    let (mut samples, bar) =
        ([Samples::default(), Samples::default()], report.step_of(size.appends, "appending"));
    for number in 0..size.appends {
        for ((name, events), samples) in streams.into_iter().zip(&mut samples) {
            let key = events.saturating_add(number);
            samples.time(append(&stack.client, name, key..key.saturating_add(1), MESSAGE_BYTES)).await?;
        }
        bar.inc(1);
    }
    for ((_, events), timed) in streams.into_iter().zip(&samples) {
        report.add(json!({
            "events": events,
            "first_ms": rounded(timed.0[0].as_secs_f64() * 1e3),
            "p50_ms": timed.percentile(50),
            "p99_ms": timed.percentile(99),
            "times_the_short_p50": rounded(timed.percentile(50) / samples[0].percentile(50)),
        }));
    }
    Ok(())
}

/// Appends one commit, with an event for each key.
pub async fn append(client: &Client, stream: &str, keys: Range<u32>, bytes: usize) -> Result<()> {
    let event =
        |key: u32| json!({"type": "noted", "payload": "x".repeat(bytes), "idempotency_key": key.to_string()});
    let request = client.request(Method::POST, &format!("streams/app/{stream}"));
    client.send(request.json(&json!({"events": Vec::from_iter(keys.map(event))}))).await?.bytes().await?;
    Ok(())
}
