//! Measures many turns that stream at once, each with a reader.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use everturn_contracts::turns::{Status, Turn};
use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::json;
use tokio::task::JoinSet;

use super::{
    Report, Stack,
    load::{self, fresh_name},
    model::{Model, TOKEN_INTERVAL},
    positive,
    samples::Samples,
    stack::{AGENT, GATEWAY},
    usage::megabytes,
};
use crate::client::Client;

/// The turns' starts are spread over this part of a turn's length.
const RAMP: f64 = 0.5;

#[derive(clap::Args)]
pub struct Size {
    /// How many turns stream at once, at 20 tokens a second; each count is one run
    #[arg(long, value_delimiter = ',', default_value = "100,2000", value_parser = positive())]
    turns: Vec<u32>,
    /// The length of each turn
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..=240))]
    seconds: u16,
}

#[derive(Deserialize)]
struct Text {
    delta: String,
}

pub async fn measure(stack: &Stack, size: &Size, report: &mut Report) -> Result<()> {
    let length = Duration::from_secs(size.seconds.into());
    let tokens = length.div_duration_f64(TOKEN_INTERVAL).round() as u32;
    for &count in &size.turns {
        {
            let mut tally = stack.model.tally();
            (tally.tokens, tally.most_streaming) = (tokens, 0);
        }
        let (mut readers, bar) = (JoinSet::new(), report.step_of(2 * count, format!("{count} turns")));
        for number in 0..count {
            let (client, model, bar) = (stack.client.clone(), stack.model.clone(), bar.clone());
            readers.spawn(async move {
                tokio::time::sleep(length.mul_f64(RAMP) * number / count).await;
                bar.inc(1);
                read(client, model, tokens).await.inspect(|_| bar.inc(1))
            });
        }
        let (read, failed): (Vec<_>, Vec<_>) = readers.join_all().await.into_iter().partition(Result::is_ok);
        let delays = Samples(read.into_iter().flatten().flatten().collect());
        let usage = stack.usage()?;
        report.add(json!({
            "turns": count,
            "most_at_once": stack.model.tally().most_streaming,
            "failed": failed.len(),
            "tokens_timed": delays.count(),
            "delay_p50_ms": delays.percentile(50),
            "delay_p99_ms": delays.percentile(99),
            "gateway_peak_mb": megabytes(usage.of[GATEWAY].peak_memory),
            "agent_peak_mb": megabytes(usage.of[AGENT].peak_memory),
        }));
        failed.into_iter().try_for_each(|failure| failure.map(drop))?;
    }
    Ok(())
}

/// Reads one turn, and returns the delay of each token that the model sent after the reader asked.
async fn read(client: Client, model: Arc<Model>, tokens: u32) -> Result<Vec<Duration>> {
    let conversation = fresh_name();
    let turn: Turn = client.json(load::message(&client, &conversation, 0)).await?;
    let (asked, mut text, mut delays) = (model.origin.elapsed(), String::new(), Vec::new());
    let mut events = client.events(format!("conversations/{conversation}/turns/{}/stream", turn.id));
    while let Some(event) = events.try_next().await? {
        match event.event.as_str() {
            "text" => {
                let (now, Text { delta }) = (model.origin.elapsed(), serde_json::from_str(&event.data)?);
                for token in delta.split_terminator(' ') {
                    let sent = Duration::from_micros(token.parse()?);
                    delays.extend((sent > asked).then(|| now - sent));
                }
                text += &delta;
            }
            "done" => {
                let turn: Turn = serde_json::from_str(&event.data)?;
                ensure!(
                    turn.status == Status::Succeeded,
                    "a turn ended as {:?}: {:?}",
                    turn.status,
                    turn.error
                );
                ensure!(
                    turn.text == text && text.matches(' ').count() == tokens as usize,
                    "a reader missed text"
                );
                break;
            }
            other => bail!("a reader got `{other}`: its model call was cut off"),
        }
    }
    Ok(delays)
}
