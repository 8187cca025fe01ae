//! Each run of a script gets a process of its own, because some of the engine's built-in functions
//! cannot be interrupted, and only ending the process gets the core back.

use std::{
    io::{self, Write},
    path::Path,
    process::{Command, Stdio},
    sync::mpsc,
    time::Duration,
};

use everturn_processor::{Failure, Fault};

use super::engine::{self, Input, Output};

const FLAG: &str = "--run-one-script";
/// In which the engine can stop a script by itself.
const GRACE: Duration = Duration::from_secs(1);
const THREAD_STACK_BYTES: usize = 8 * everturn_base::limits::SCRIPT_STACK_BYTES;

/// A binary that hosts the tools domain calls this first. If it was started to run a script, it does so and ends.
pub fn run_script_if_asked() {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == FLAG) {
        std::process::exit(i32::from(serve().is_err()));
    }
}

/// It keeps its own time, so it ends even if its worker is killed.
fn serve() -> io::Result<()> {
    let input: Input = serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    let (time, (sender, ended)) = (input.time, mpsc::channel());
    std::thread::Builder::new()
        .stack_size(THREAD_STACK_BYTES)
        .spawn(move || sender.send(engine::run(input)))?;
    let ran = ended.recv_timeout(time + GRACE).unwrap_or_else(|_| Err(engine::too_slow(time)));
    let mut out = io::stdout().lock();
    out.write_all(&serde_json::to_vec(&ran)?)?;
    out.flush()
}

/// Blocks until the process has ended.
pub(super) fn run(program: &Path, input: &Input) -> Result<Output, Failure> {
    let exchange = || -> io::Result<Result<Output, Fault>> {
        let mut command = Command::new(program);
        command.arg(FLAG).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let (input, mut child) = (serde_json::to_vec(input)?, command.spawn()?);
        let sent = child.stdin.take().map_or(Ok(()), |mut stdin| stdin.write_all(&input));
        let ended = child.wait_with_output()?;
        if !ended.status.success() {
            return Err(io::Error::other(ended.status.to_string()));
        }
        sent.and(Ok(serde_json::from_slice(&ended.stdout)?))
    };
    let ran = exchange()
        .map_err(|error| Failure::transient("script_failed", format!("the engine failed: {error}")))?;
    ran.map_err(Failure::Permanent)
}
