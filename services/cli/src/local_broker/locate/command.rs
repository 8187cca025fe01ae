//! Runs a short-lived program.

use std::io::ErrorKind;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use tokio::time::{sleep, timeout};

/// Runs a program and returns what it printed. An error says why it failed, in a phrase that can follow the program's
/// name.
pub(super) async fn stdout(command: &mut Command, limit: Duration) -> Result<String, String> {
    command.stdin(Stdio::null()).kill_on_drop(true);
    let run = async {
        loop {
            match command.output().await {
                // A program just written stays busy while a child forked meanwhile has yet to exec.
                Err(error) if error.kind() == ErrorKind::ExecutableFileBusy => {
                    sleep(Duration::from_millis(10)).await;
                }
                result => return result,
            }
        }
    };
    let output = timeout(limit, run)
        .await
        .map_err(|_| format!("did not finish within {limit:?}"))?
        .map_err(|error| format!("could not be run: {error}"))?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let complaint: Vec<_> = stderr.lines().take(3).collect();
        return Err(format!("failed ({}): {}", output.status, complaint.join(" ")));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
