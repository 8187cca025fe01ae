//! Measures an evaluation against as many plain turns, and what it does to the turns of live users.

use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Report, Stack, load::Load, positive, samples::rounded};
use crate::{client::Client, listing::cell};

const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Size {
    /// How many cases the dataset has; each count is one run
    #[arg(long, value_delimiter = ',', default_value = "1000", value_parser = positive())]
    cases: Vec<u32>,
    /// How many trials run at once, and how many conversations take the plain turns
    #[arg(long, default_value_t = 8, value_parser = positive())]
    concurrency: u32,
}

pub async fn measure(stack: &Stack, size: &Size, report: &mut Report) -> Result<()> {
    let client = &stack.client;
    for &count in &size.cases {
        report.step("importing the cases");
        let line = |number| {
            json!({"input": format!("{number:0>200}"), "expect": {"not_contains": "sorry"}}).to_string()
                + "\n"
        };
        let (dataset, began) = (format!("bench-{count}"), Instant::now());
        client
            .send(
                client
                    .request(Method::POST, &format!("datasets/{dataset}/import"))
                    .body(String::from_iter((0..count).map(line))),
            )
            .await?;
        let importing = began.elapsed();

        report.step("taking plain turns");
        let plain = Load::start(client, size.concurrency);
        while plain.turns() < count as usize {
            sleep(POLL).await;
        }
        let (turns, elapsed) = plain.finish().await?;
        let plain = elapsed.mul_f64(f64::from(count) / turns.count() as f64);

        report.step("evaluating");
        let wanted = json!({"dataset": dataset, "agent": "default", "concurrency": size.concurrency});
        let alone = evaluate(client, &wanted).await?;
        report.step("taking live turns, first alone and then beside an evaluation");
        let live = Load::start(client, 1);
        sleep(alone).await;
        let (quiet, _) = live.finish().await?;
        let live = Load::start(client, 1);
        evaluate(client, &wanted).await?;
        let (busy, _) = live.finish().await?;
        report.add(json!({
            "cases": count,
            "import_s": rounded(importing.as_secs_f64()),
            "plain_turns_s": rounded(plain.as_secs_f64()),
            "evaluation_s": rounded(alone.as_secs_f64()),
            "times_plain": rounded(alone.as_secs_f64() / plain.as_secs_f64()),
            "quiet_p99_ms": quiet.percentile(99),
            "busy_p99_ms": busy.percentile(99),
            "times_quiet": rounded(busy.percentile(99) / quiet.percentile(99)),
        }));
    }
    Ok(())
}

/// Runs an evaluation, which must pass, and returns how long it took.
async fn evaluate(client: &Client, wanted: &Value) -> Result<Duration> {
    let began = Instant::now();
    let mut run: Value = client.json(client.request(Method::POST, "evaluations").json(wanted)).await?;
    let path = format!("evaluations/{}", cell(&run["id"]));
    while run["status"] == "running" {
        sleep(POLL).await;
        run = client.json(client.request(Method::GET, &path)).await?;
    }
    ensure!(run["candidate"]["passed_trials"] == run["trials"], "the evaluation did not pass: {run}");
    Ok(began.elapsed())
}
