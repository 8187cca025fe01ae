//! Times a fork of a long conversation, and an import of it.

use anyhow::{Context, Result, ensure};
use everturn_contracts::turns::{Status, Turn};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Report, Stack, load, positive, samples::Samples, stack::time_command};

const SOURCE: &str = "source";

#[derive(clap::Args)]
pub struct Size {
    /// The turns that the conversation has had
    #[arg(long, default_value_t = 2000, value_parser = positive())]
    turns: u32,
    /// How many forks and imports are timed
    #[arg(long, default_value_t = 3, value_parser = positive())]
    rounds: u32,
}

pub async fn measure(stack: &Stack, size: &Size, report: &mut Report) -> Result<()> {
    let (client, url) = (&stack.client, stack.broker.url());
    let (bar, mut last) = (report.step_of(size.turns, "taking turns"), String::new());
    for number in 0..size.turns as usize {
        let turn: Turn = client.json(load::message(client, SOURCE, number).query(&[("wait", true)])).await?;
        ensure!(turn.status == Status::Succeeded, "a turn ended as {:?}: {:?}", turn.status, turn.error);
        last = turn.id;
        bar.inc(1);
    }
    let folder = tempfile::Builder::new().prefix("everturn-bench-").tempdir()?;
    let path = folder.path().join("export");
    let file = path.to_str().context("the temporary folder's name is not UTF-8")?;
    time_command(url, &["stream", "export", &format!("conversations/{SOURCE}"), "--output", file], &[])
        .await?;

    report.step("forking and importing");
    let (mut forks, mut imports) = (Samples::default(), Samples::default());
    for round in 0..size.rounds {
        let fork = client
            .request(Method::POST, &format!("conversations/{SOURCE}/fork"))
            .json(&json!({"turn": last}));
        forks.time(async { client.json::<Value>(fork).await.map(drop) }).await?;
        let target = format!("conversations/imported-{round}");
        imports.0.push(time_command(url, &["stream", "import", file, "--as", &target], &[]).await?);
    }
    report.add(json!({
        "turns": size.turns,
        "fork_p50_ms": forks.percentile(50),
        "fork_max_ms": forks.percentile(100),
        "import_p50_ms": imports.percentile(50),
        "import_max_ms": imports.percentile(100),
    }));
    Ok(())
}
