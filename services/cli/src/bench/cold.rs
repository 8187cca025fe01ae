//! Measures a return to a long conversation that no process has in memory, and whose commits lie far apart.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::{
    Report, Stack, appends,
    load::{self, fresh_name},
    positive,
    samples::Samples,
};

const FILLER_BYTES: usize = 16_000;
/// This many streams are enough to reach every shard about evenly.
const FILLER_STREAMS: u32 = 256;
const WRITERS: usize = 16;
/// This wait is longer than any process keeps an unused stream in memory.
pub const FORGETTING_SECONDS: u32 = 65;
/// This wait is longer than the broker caches a block that it has read.
const COOLING_SECONDS: u32 = 12;

#[derive(clap::Args)]
pub struct Size {
    /// The turns that each conversation has had
    #[arg(long, default_value_t = 50, value_parser = positive())]
    turns: u32,
    /// What other streams write between the first of them and the last
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u16).range(1..=30_000))]
    megabytes: u16,
    /// How many such conversations are timed
    #[arg(long, default_value_t = 5, value_parser = positive())]
    conversations: u32,
}

pub async fn measure(stack: &Stack, size: &Size, report: &mut Report) -> Result<()> {
    let (client, names) = (&stack.client, Vec::from_iter((0..size.conversations).map(|_| fresh_name())));
    let between = u32::from(size.megabytes) * (1_000_000 / FILLER_BYTES as u32) / size.turns;
    let bar = report.step_of(size.turns, format!("writing {} MB", size.megabytes));
    for turn in 0..size.turns {
        for name in &names {
            load::turn(client, name, turn as usize).await?;
        }
        let fill = async |key: u32| {
            appends::append(client, &format!("filler-{}", key % FILLER_STREAMS), key..key + 1, FILLER_BYTES)
                .await
        };
        let keys = stream::iter(turn * between..(turn + 1) * between);
        keys.map(fill).buffer_unordered(WRITERS).try_collect::<()>().await?;
        bar.inc(1);
    }
    report.wait(FORGETTING_SECONDS, "letting the conversations leave memory").await;
    let (mut cold, mut warm) = (Samples::default(), Samples::default());
    for name in &names {
        cold.time(load::turn(client, name, size.turns as usize)).await?;
        warm.time(load::turn(client, name, size.turns as usize + 1)).await?;
        report.wait(COOLING_SECONDS, "letting the broker's caches empty").await;
    }
    report.add(json!({
        "turns": size.turns,
        "journal_mb": size.megabytes,
        "first_turn_p50_ms": cold.percentile(50),
        "first_turn_max_ms": cold.percentile(100),
        "next_turn_p50_ms": warm.percentile(50),
    }));
    Ok(())
}
