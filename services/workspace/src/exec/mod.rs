//! The `exec` tool: it loads the files into the conversation's sandbox, runs a command, and saves what changed.

mod load;
mod report;

use everturn_sdk::{Failure, host::arguments};
use std::{io, sync::Arc, time::Duration};

use everturn_workspace_contract::limits;
use everturn_workspace_contract::sandbox::{Created, Started, StopReason, Stopped};
use serde::Deserialize;

use self::report::Report;
use crate::{
    calls::{Attempt, Calls, open, retry_while_unavailable},
    pool::{IdleSandbox, Slot},
    sandbox::{Command, Sandbox},
};

/// A command waits this long for a free sandbox, which is well within the time after which a call is overdue.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(5 * 60);

#[derive(Deserialize)]
struct Arguments {
    command: String,
    timeout_seconds: Option<u64>,
}

/// Stops the command when its attempt is dropped, since dropping a future does not stop the thread that it waits for.
struct InterruptOnDrop(Arc<Slot>, u64);

impl Drop for InterruptOnDrop {
    fn drop(&mut self) {
        self.0.interrupted.set(self.1);
    }
}

pub(crate) async fn call(calls: &Calls, attempt: &Attempt) -> Result<String, Failure> {
    let command = command(attempt)?;
    let (slot, call) = (calls.pool.slot(attempt.stream()), attempt.id);
    let cancelled = || not_run("cancelled", "its turn was cancelled");
    let room = tokio::time::timeout(WAIT_FOR_ROOM, calls.pool.permit(attempt.stream().project()));
    let permit = tokio::select! {
        biased;
        () = slot.interrupted.wait_for(move |interrupted| interrupted == call) => return Err(cancelled()),
        permit = attempt.queue_for(room) => permit.ok(),
    };
    let _permit = permit.ok_or_else(|| not_run("sandbox_busy", "every sandbox of this worker is in use"))?;

    let (sandbox, started) = take_or_start(calls, attempt, &slot).await.map_err(Failure::before_effect)?;
    let workspace = retry_while_unavailable(|| open(attempt)).await?;
    let tree = retry_while_unavailable(|| workspace.tree()).await?;
    let sandbox = load::load(sandbox, &tree, attempt).await?;

    attempt.may_act().await;
    if attempt.state.host.calls.open.get(&call).is_some_and(|open| attempt.now() >= open.overdue_at) {
        return Err(not_run("overdue", "its time had passed"));
    }
    if slot.interrupted.get() == call {
        return Err(cancelled());
    }
    let (_interrupt, watched) = (InterruptOnDrop(slot.clone(), call), slot.clone());
    let running = blocking(sandbox, move |sandbox| {
        let ran = sandbox.run(&command, || watched.interrupted.get() == call)?;
        Ok((ran, sandbox.collect()))
    });
    let broken = |error| {
        Failure::permanent("sandbox_broken", format!("the sandbox broke, and nothing was saved: {error}"))
    };
    let (sandbox, (ran, found)) = running.await.map_err(broken)?;

    let mut report = Report::new(ran);
    match found {
        Ok(found) => {
            let bytes = found.changes.values().flatten().map(|content| content.bytes().len() as u64).sum();
            let _counted = attempt.store().host().memory().charge(attempt.stream().project(), bytes);
            report.save(attempt, &workspace, &tree, found).await?;
            *slot.idle.lock() = Some(IdleSandbox { sandbox, started, since: attempt.now() });
        }
        Err(error) => report.nothing_saved(error),
    }
    Ok(report.into_text())
}

fn command(attempt: &Attempt) -> Result<Command, Failure> {
    let Arguments { command, timeout_seconds } = arguments(&attempt.request)?;
    if command.len() > limits::COMMAND_BYTES || command.contains('\0') {
        let reason = format!("a command may have {} bytes, and no NUL", limits::COMMAND_BYTES);
        return Err(Failure::permanent("invalid_arguments", reason));
    }
    let seconds =
        timeout_seconds.unwrap_or(limits::COMMAND_TIME.as_secs()).min(attempt.request.timeout_seconds);
    let time = Duration::from_secs(seconds).min(limits::TOOL_WAIT);
    Ok(Command { text: command, variables: attempt.state.sandbox.variables.clone(), time })
}

/// Returns the conversation's sandbox, and the offset of the event that recorded its start.
async fn take_or_start(calls: &Calls, attempt: &Attempt, slot: &Slot) -> Result<(Sandbox, u64), Failure> {
    let (known, idle) = (&attempt.state.sandbox, slot.idle.lock().take());
    if let Some(mut idle) = idle.filter(|idle| Some(idle.started) == known.started)
        && idle.sandbox.is_alive()
    {
        return Ok((idle.sandbox, idle.started));
    }
    if known.started.is_some() {
        attempt.record("sandbox", Stopped { reason: StopReason::Lost }).await?;
    }
    calls.pool.make_room();
    let unavailable = |error: io::Error| {
        tracing::warn!(%error, "no sandbox can be had");
        not_run("sandbox_unavailable", format!("no sandbox can be had ({error})"))
    };
    let nonce = hex::encode(attempt.store().host().random::<16>());
    let sandbox = Sandbox::spawn(&calls.settings, nonce).map_err(unavailable)?;
    let (sandbox, ()) = blocking(sandbox, Sandbox::prepare).await.map_err(unavailable)?;
    if !known.exists {
        attempt.record("sandbox", Created {}).await?;
    }
    Ok((sandbox, attempt.record("sandbox", Started { call: attempt.id }).await?))
}

fn not_run(code: &str, reason: impl std::fmt::Display) -> Failure {
    Failure::permanent(code, format!("the command was not run: {reason}"))
}

/// Runs `work` on a thread that may block, and gives the sandbox back. After an error the sandbox is destroyed.
async fn blocking<T: Send + 'static>(
    mut sandbox: Sandbox,
    work: impl FnOnce(&mut Sandbox) -> io::Result<T> + Send + 'static,
) -> io::Result<(Sandbox, T)> {
    tokio::task::spawn_blocking(move || work(&mut sandbox).map(|done| (sandbox, done))).await?
}
