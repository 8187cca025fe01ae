//! Each run of a script gets a process of its own, because some of the engine's built-in functions
//! cannot be interrupted, and only ending the process gets the core back.

use std::{
    io::{self, BufWriter, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use everturn_sdk::{Failure, Fault};
use rustix::process::{getpid, getppid, setpriority_pgrp};

use super::engine::{self, Input, Output};

const FLAG: &str = "--run-one-script";
/// The engine gets this long to stop a script by itself, before its process ends.
const GRACE: Duration = Duration::from_secs(1);
/// On a busy machine a script is stopped after this many times its limit, even if it has not had the processor for all
/// of its limit.
const MOST_STRETCH: u32 = 4;
/// After this much processor time a script gets a lower priority, so that endless ones slow no turn and no short script.
const SHORT_RUN: Duration = Duration::from_millis(250);
const LOW_PRIORITY: i32 = 10;
const CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// The exit code of a process that has outgrown its allowance of memory.
const OUTGROWN: i32 = 3;
const THREAD_STACK_BYTES: usize = 8 * everturn_tools_contract::limits::SCRIPT_STACK_BYTES;

/// A binary that hosts the tools domain calls this first. If it was started to run a script, it does so and ends.
pub fn run_script_if_asked() {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == FLAG) {
        std::process::exit(i32::from(serve().is_err()));
    }
}

/// Runs one script in this process. It keeps its own time, so it ends even if its worker is killed.
fn serve() -> io::Result<()> {
    let idle_bytes = resident_bytes();
    let input: Input = serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    let (time, (sender, ended)) = (input.time, mpsc::channel());
    let most_bytes = input.allowance.map(|allowance| idle_bytes + allowance);
    std::thread::Builder::new()
        .stack_size(THREAD_STACK_BYTES)
        .spawn(move || sender.send(engine::run(input)))?;
    let ran = supervise(&ended, time, most_bytes).unwrap_or_else(|| Err(engine::too_slow(time)));
    let mut out = io::stdout().lock();
    out.write_all(&serde_json::to_vec(&ran)?)?;
    out.flush()
}

/// Waits for the engine's result, and returns `None` if its time is up or its worker has gone first.
fn supervise<T>(ended: &Receiver<T>, time: Duration, most_bytes: Option<u64>) -> Option<T> {
    let (began, before, worker) = (Instant::now(), engine::processor_time(), getppid());
    loop {
        match ended.recv_timeout(CHECK_INTERVAL) {
            Err(RecvTimeoutError::Timeout) => {}
            ended => return ended.ok(),
        }
        if most_bytes.is_some_and(|most| resident_bytes() > most) {
            std::process::exit(OUTGROWN);
        }
        let used = engine::processor_time().saturating_sub(before);
        if used > time + GRACE || began.elapsed() > time * MOST_STRETCH + GRACE || getppid() != worker {
            return None;
        }
        if used > SHORT_RUN {
            // On Linux each thread has its own priority, and only a call for the process's group reaches them all.
            let _lower_already = setpriority_pgrp(Some(getpid()), LOW_PRIORITY);
        }
    }
}

/// Returns the memory of this process without its program's pages, or 0 where the system does not say.
fn resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kibibytes = status.split_once("RssAnon:").and_then(|(_, rest)| rest.split_whitespace().next());
    kibibytes.and_then(|number| number.parse().ok()).unwrap_or(0) * 1024
}

/// Runs a script in a new process, and blocks until that has ended. Returns `None` if it outgrew its allowance.
pub(super) fn run(program: &Path, input: Input) -> Result<Option<Output>, Failure> {
    let exchange = move || -> io::Result<Option<Result<Output, Fault>>> {
        let mut command = Command::new(program);
        command.arg(FLAG).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.process_group(0).spawn()?;
        let sent = child.stdin.take().map(BufWriter::new).map_or(Ok(()), move |mut stdin| {
            serde_json::to_writer(&mut stdin, &input)?;
            stdin.flush()
        });
        let ended = child.wait_with_output()?;
        match ended.status.code() {
            Some(0) => sent.and(Ok(Some(serde_json::from_slice(&ended.stdout)?))),
            Some(OUTGROWN) => Ok(None),
            _ => Err(io::Error::other(ended.status.to_string())),
        }
    };
    let ran = exchange()
        .map_err(|error| Failure::transient("script_failed", format!("the engine failed: {error}")))?;
    ran.transpose().map_err(Failure::Permanent)
}
