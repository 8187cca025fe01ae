//! What processes cost, as Linux counts it.

use std::{collections::BTreeMap, ffi::OsString, fs, time::Duration};

use anyhow::{Context, Result};
use tokio::time::Instant;

use super::samples::rounded;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub memory: u64,
    /// Its memory without the pages of files that processes share, such as its program.
    pub own_memory: u64,
    pub peak_memory: u64,
}

/// The usage of each service at one moment. A service's replicas are summed.
pub struct Reading {
    pub of: BTreeMap<String, Usage>,
    /// This holds the CPU time of each thread, by its service and its id.
    cpu: BTreeMap<(String, OsString), Duration>,
    taken_at: Instant,
}

impl Reading {
    pub fn take<'a>(processes: impl Iterator<Item = (&'a str, Option<u32>)>) -> Result<Self> {
        let (mut of, mut cpu) = (BTreeMap::<_, Usage>::new(), BTreeMap::new());
        for (name, id) in processes {
            let folder = format!("/proc/{}", id.with_context(|| format!("the {name} process has ended"))?);
            let status =
                fs::read_to_string(format!("{folder}/status")).context("this needs Linux's /proc")?;
            let bytes = |label| {
                let kibibytes = status.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
                anyhow::Ok(
                    kibibytes.with_context(|| format!("the {name} process has ended"))?.parse::<u64>()?
                        * 1024,
                )
            };
            let usage = of.entry(name.to_owned()).or_default();
            usage.memory += bytes("VmRSS:")?;
            usage.own_memory += bytes("RssAnon:")?;
            usage.peak_memory += bytes("VmHWM:")?;
            // Linux reports CPU time more finely than a hundredth of a second only for threads. A thread may end while
            // this reads.
            for thread in fs::read_dir(format!("{folder}/task"))? {
                let thread = thread?;
                let Ok(figures) = fs::read_to_string(thread.path().join("schedstat")) else { continue };
                let time = Duration::from_nanos(figures.split(' ').next().unwrap_or_default().parse()?);
                cpu.insert((name.to_owned(), thread.file_name()), time);
            }
        }
        Ok(Self { of, cpu, taken_at: Instant::now() })
    }

    /// Compares each thread with itself, because one that has ended would take its whole life's time out of a sum.
    pub fn cpu_since(&self, earlier: &Self, is_wanted: impl Fn(&str) -> bool) -> Duration {
        let threads = self.cpu.iter().filter(|((name, _), _)| is_wanted(name));
        threads
            .map(|(thread, time)| time.saturating_sub(earlier.cpu.get(thread).copied().unwrap_or_default()))
            .sum()
    }

    /// Returns the CPU time since an earlier reading, as a percentage of one core.
    pub fn percent_since(&self, earlier: &Self, is_wanted: impl Fn(&str) -> bool) -> f64 {
        rounded(100.0 * self.cpu_since(earlier, is_wanted).div_duration_f64(self.taken_at - earlier.taken_at))
    }
}

pub fn megabytes(bytes: u64) -> u64 {
    (bytes + 500_000) / 1_000_000
}
