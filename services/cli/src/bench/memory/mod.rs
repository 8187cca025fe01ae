//! Measures each service's peak memory under loads that are large in bytes, and fails if one passes its budget.

mod gateway;
mod turns;
mod workers;

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use everturn_service::LEAST_MEMORY_MIB;
use serde_json::json;
use tokio::time::Instant;

use super::{
    Programs, Report, Stack, positive,
    stack::{AGENT, GATEWAY, Setup, TOOLS},
    usage::Reading,
};

const LOOK_EVERY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Size {
    /// The loads, comma-separated [default: all]
    #[arg(long, value_delimiter = ',')]
    loads: Vec<Load>,
    /// How many times its usual size each load is
    #[arg(long, default_value_t = 1, value_parser = positive())]
    scale: u32,
    /// The limit of each service's container
    #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u32).range(i64::from(LEAST_MEMORY_MIB)..))]
    budget_mib: u32,
    /// Run the services as plain processes, with the budget as a setting
    #[arg(long)]
    no_containers: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Load {
    /// Two turns, each with 32 results of 15 MiB
    Results,
    /// 120 turns at once, each with a photo of 3 MB
    Photos,
    /// The same, when only 8 may call the model
    QueuedPhotos,
    /// A restore of 500 MB of finished conversations
    Restore,
    /// 32 messages of 4 MB at once
    Messages,
    /// 200 messages of 100 KB a second
    Flood,
    /// 100 stalled readers of a reply of 2 MB
    Readers,
    /// A search over 50 conversations of 4 MB
    Search,
    /// 3,000 connections that never finish their headers
    Connections,
}

/// How the requests of a load ended.
#[derive(Default)]
pub struct Tally {
    pub requests: usize,
    pub failed: usize,
}

impl FromIterator<Result<()>> for Tally {
    fn from_iter<I: IntoIterator<Item = Result<()>>>(outcomes: I) -> Self {
        let mut tally = Self::default();
        for outcome in outcomes {
            if let Some(error) = outcome.as_ref().err().filter(|_| tally.failed == 0) {
                eprintln!("the first failure: {error:#}");
            }
            tally.requests += 1;
            tally.failed += usize::from(outcome.is_err());
        }
        tally
    }
}

/// Each service's highest resident memory, in mebibytes.
type Peaks = BTreeMap<String, u64>;

pub async fn measure(programs: &Programs, size: &Size, report: &mut Report) -> Result<()> {
    let mut faults = Vec::new();
    for load in if size.loads.is_empty() { Load::value_variants() } else { &size.loads } {
        let name = load.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        report.step(format!("{name}: starting a broker, the gateway and every domain"));
        let stack = load.start(programs, size).await?;
        report.step(format!("{name}: running"));
        let (mut peaks, began) = (Peaks::new(), Instant::now());
        let ran = watch(&stack, &mut peaks, load.run(&stack, size.scale)).await;
        let killed = stack.containers.as_ref().map_or(Ok(Vec::new()), |it| it.out_of_memory())?;
        let tally = ran.as_ref().ok();
        let others = peaks.iter().filter(|(service, _)| ![GATEWAY, AGENT, TOOLS].contains(&service.as_str()));
        report.add(json!({
            "load": name,
            "scale": size.scale,
            "requests": tally.map(|tally| tally.requests),
            "failed": tally.map(|tally| tally.failed),
            "seconds": began.elapsed().as_secs(),
            "budget_mib": size.budget_mib,
            "gateway_mib": peaks.get(GATEWAY),
            "agent_mib": peaks.get(AGENT),
            "tools_mib": peaks.get(TOOLS),
            "largest_other_mib": others.map(|(_, peak)| peak).max(),
            "out_of_memory": killed.len(),
        }));

        let mut note = |fault: String| faults.push(format!("{name}: {fault}"));
        for service in killed {
            note(format!("the {service} service was killed for want of memory"));
        }
        for (service, peak) in peaks.iter().filter(|(_, peak)| **peak > u64::from(size.budget_mib)) {
            note(format!("the {service} service took {peak} MiB"));
        }
        match ran {
            Ok(Tally { failed: 0, .. }) => {}
            Ok(Tally { requests, failed }) => note(format!("{failed} of {requests} requests failed")),
            Err(error) => note(format!("{error:#}")),
        }
    }
    ensure!(faults.is_empty(), "{}", faults.join("; "));
    Ok(())
}

/// Runs a load, and gives it up as soon as a service has ended.
async fn watch(stack: &Stack, peaks: &mut Peaks, load: impl Future<Output = Result<Tally>>) -> Result<Tally> {
    let (services, mut load) = (stack.services()?, Box::pin(load));
    loop {
        let ended = tokio::time::timeout(LOOK_EVERY, &mut load).await;
        for (service, id) in &services {
            let reading = Reading::take([(*service, *id)].into_iter());
            let reading = reading.map_err(|_| anyhow::anyhow!("the {service} service has ended"))?;
            peaks.extend(reading.of.into_iter().map(|(name, usage)| (name, usage.peak_memory >> 20)));
        }
        if let Ok(tally) = ended {
            return tally;
        }
    }
}

impl Load {
    /// Starts an installation for this load alone, so that the peaks are its own.
    async fn start(self, programs: &Programs, size: &Size) -> Result<Stack> {
        let (folder, mut setup) =
            (tempfile::Builder::new().prefix("everturn-bench-").tempdir()?, Setup::default());
        let backup = folder.path().join("backup");
        if size.no_containers {
            setup.variables.push(("EVERTURN_MEMORY_MIB", size.budget_mib.to_string()));
        } else {
            setup.container_mib = Some(size.budget_mib);
        }
        if self == Self::QueuedPhotos {
            setup.variables.push(("EVERTURN_OPENAI_MAX_CALLS", "8".to_owned()));
        }
        if self == Self::Restore {
            workers::back_up_conversations(&Stack::start(programs).await?, size.scale, &backup).await?;
            setup.backup = Some(&backup);
        }
        Stack::start_with(programs, setup).await
    }

    async fn run(self, stack: &Stack, scale: u32) -> Result<Tally> {
        match self {
            Self::Results => workers::results(stack, scale).await,
            Self::Photos | Self::QueuedPhotos => workers::photos(stack, scale).await,
            Self::Restore => workers::after_restore(stack).await,
            Self::Messages => gateway::messages(stack, scale).await,
            Self::Flood => gateway::flood(stack, scale).await,
            Self::Readers => gateway::readers(stack, scale).await,
            Self::Search => gateway::search(stack, scale).await,
            Self::Connections => gateway::connections(stack, scale).await,
        }
    }
}
