//! Measures what each process costs when it has nothing to do.

use anyhow::Result;
use serde_json::json;

use super::{Report, Stack, load, positive, stack::BENCH, usage::megabytes};

#[derive(clap::Args)]
pub struct Size {
    /// How long it watches, after one turn
    #[arg(long, default_value_t = 20, value_parser = positive())]
    seconds: u32,
}

pub async fn measure(stack: &Stack, size: &Size, report: &mut Report) -> Result<()> {
    load::turn(&stack.client, "only", 0).await?;
    let before = stack.usage()?;
    report.wait(size.seconds, "watching").await;
    let after = stack.usage()?;
    for (name, usage) in after.of.iter().filter(|(name, _)| *name != BENCH) {
        report.add(json!({
            "process": name,
            "memory_mb": megabytes(usage.memory),
            "own_memory_mb": megabytes(usage.own_memory),
            "cpu_percent": after.percent_since(&before, |other| other == name),
        }));
    }
    Ok(())
}
