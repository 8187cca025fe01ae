//! `everturn bench`. `docs/internals/performance.md` has the method and the figures.

mod appends;
mod backup;
mod bare;
mod cold;
mod containers;
mod evals;
mod failover;
mod fork;
mod growth;
mod idle;
mod latency;
mod load;
mod memory;
mod model;
mod neighbours;
mod replicas;
mod report;
mod restore;
mod samples;
mod schedules;
mod search;
mod stack;
mod streaming;
mod turns;
mod usage;

use anyhow::Result;
use clap::Parser;

use self::{
    report::Report,
    stack::{Programs, Stack},
};

/// What runs when no benchmark is named.
const QUICK: [&str; 5] = ["turns", "streaming", "appends", "replicas", "idle"];

#[derive(clap::Args)]
pub struct Bench {
    #[command(flatten)]
    programs: Programs,
    #[command(subcommand)]
    benchmark: Option<Benchmark>,
}

#[derive(Parser)]
enum Benchmark {
    /// Latency and turns a second, beside the most that the broker allows
    Turns(turns::Size),
    /// The delay from a model's token to its reader, and memory, with many turns at once
    Streaming(streaming::Size),
    /// A keyed append to a short stream and to a long one
    Appends(appends::Size),
    /// Turns a second as agents are added
    Replicas(replicas::Size),
    /// Each service's memory and processor time with nothing to do
    Idle(idle::Size),
    /// Each service's peak memory under large files, results and restores, in a container with a limit
    Memory(memory::Size),
    /// The first turn on a conversation that has left memory and is spread through a large journal
    Cold(cold::Size),
    /// Start-up, takeover, idle cost and listing, as conversations pile up
    Growth(growth::Size),
    /// Idle cost, memory and lateness, with many schedules waiting
    Schedules(schedules::Size),
    /// One project's failures and latency while another floods messages, uploads, tools and scripts
    Neighbours(neighbours::Size),
    /// What a kill -9, a planned move and a rolling restart cost
    Failover(failover::Size),
    /// The time and the size of a full backup, and of an incremental one
    Backup(backup::Size),
    /// Commits a second in a restore: beside the broker, far from it, and into other numbers of shards
    Restore(restore::Size),
    /// The time to fork a long conversation, and to import it
    Fork(fork::Size),
    /// Searches, filtered lists and a rebuild of the index, as passages pile up
    Search(search::Size),
    /// An evaluation beside as many plain turns, and the latency of live turns meanwhile
    Evals(evals::Size),
}

impl Bench {
    pub async fn run(self, json: bool) -> Result<()> {
        if cfg!(debug_assertions) {
            eprintln!("This is a debug build, which is several times slower than a release build.");
        }
        everturn_service::allow_many_connections();
        let benchmarks = match self.benchmark {
            Some(benchmark) => vec![benchmark],
            None => QUICK.map(|name| Benchmark::parse_from(["bench", name])).into(),
        };
        for benchmark in benchmarks {
            tokio::select! {
                done = benchmark.run(&self.programs, json) => done?,
                _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
            }
        }
        Ok(())
    }
}

impl Benchmark {
    async fn run(&self, programs: &Programs, json: bool) -> Result<()> {
        let report = &mut Report::new(self.name(), json);
        let measured = self.measure(programs, report).await;
        // A long run that fails still shows what it had measured.
        report.print()?;
        measured
    }

    async fn measure(&self, programs: &Programs, report: &mut Report) -> Result<()> {
        if let Self::Memory(size) = self {
            return memory::measure(programs, size, report).await;
        }
        if let Self::Backup(size) = self {
            return backup::measure(programs, size, report).await;
        }
        if let Self::Restore(size) = self {
            return restore::measure(programs, size, report).await;
        }
        if let Self::Search(size) = self {
            return search::measure(programs, size, report).await;
        }
        report.step("starting a broker, the gateway and every domain");
        let stack = &mut Stack::start(programs).await?;
        match self {
            Self::Memory(_) | Self::Backup(_) | Self::Restore(_) | Self::Search(_) => {
                unreachable!("it starts installations of its own")
            }
            Self::Evals(size) => evals::measure(stack, size, report).await,
            Self::Fork(size) => fork::measure(stack, size, report).await,
            Self::Turns(size) => turns::measure(stack, size, report).await,
            Self::Streaming(size) => streaming::measure(stack, size, report).await,
            Self::Appends(size) => appends::measure(stack, size, report).await,
            Self::Replicas(size) => replicas::measure(stack, size, report).await,
            Self::Idle(size) => idle::measure(stack, size, report).await,
            Self::Cold(size) => cold::measure(stack, size, report).await,
            Self::Growth(size) => growth::measure(stack, size, report).await,
            Self::Schedules(size) => schedules::measure(stack, size, report).await,
            Self::Neighbours(size) => neighbours::measure(stack, size, report).await,
            Self::Failover(size) => failover::measure(stack, size, report).await,
        }
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Turns(_) => "turns",
            Self::Streaming(_) => "streaming",
            Self::Appends(_) => "appends",
            Self::Replicas(_) => "replicas",
            Self::Idle(_) => "idle",
            Self::Memory(_) => "memory",
            Self::Cold(_) => "cold",
            Self::Growth(_) => "growth",
            Self::Schedules(_) => "schedules",
            Self::Neighbours(_) => "neighbours",
            Self::Failover(_) => "failover",
            Self::Backup(_) => "backup",
            Self::Restore(_) => "restore",
            Self::Evals(_) => "evals",
            Self::Fork(_) => "fork",
            Self::Search(_) => "search",
        }
    }
}

fn positive() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..)
}
