//! Starts a stdio server's process, and makes sure that it ends.

use std::{collections::BTreeMap, io, process::Stdio, time::Duration};

use everturn_sdk::Host;
use everturn_secrets::Plaintext;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::AsyncReadExt,
    process::{ChildStdin, ChildStdout, Command},
    sync::oneshot,
};

/// This script leads the server's process group, and ends the whole group once its input closes. Only this
/// process holds that pipe, so it closes however this process ends.
const WATCHER: &str = "trap '' HUP INT TERM; read -r _; kill -s TERM 0; sleep 1; kill -s KILL 0";
/// A server inherits only these variables.
const INHERITED: [&str; 5] = ["PATH", "HOME", "LANG", "TZ", "TMPDIR"];
const STDERR_BYTES: u64 = 64 * 1024;
const STDERR_TIME: Duration = Duration::from_secs(2);

/// A running server. Dropping it ends the process group.
pub(super) struct Program {
    alive: oneshot::Sender<()>,
    stderr: oneshot::Receiver<Vec<u8>>,
}

impl Program {
    pub fn start(
        host: &Host,
        command: &[String],
        variables: &BTreeMap<String, Plaintext>,
    ) -> io::Result<(Self, ChildStdout, ChildStdin)> {
        let missing = || io::Error::other("it ended at once");
        let (name, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut watcher = clean("/bin/sh")
            .args(["-c", WATCHER])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let (watcher_stdin, group) = (watcher.stdin.take(), watcher.id().ok_or_else(missing)?);
        let mut server = clean(name)
            .args(arguments)
            .envs(variables.iter().map(|(name, value)| (name, value.expose())))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(group.cast_signed())
            .spawn()?;
        let (stdout, stdin) = server.stdout.take().zip(server.stdin.take()).ok_or_else(missing)?;
        let mut stderr = server.stderr.take().ok_or_else(missing)?;
        let ((alive, dropped), (stderr_sender, stderr_receiver)) = (oneshot::channel(), oneshot::channel());
        host.spawn(async move {
            let mut words = Vec::new();
            let _closed = (&mut stderr).take(STDERR_BYTES).read_to_end(&mut words).await;
            let _unwanted = stderr_sender.send(words);
            // The rest is discarded, because a server would block if its standard error were not read.
            let _closed = tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await;
        })
        .detach();
        host.spawn(async move {
            tokio::select! {
                _ = dropped => {}
                _ = server.wait() => {}
            }
            drop(watcher_stdin);
            let _group_is_gone = watcher.wait().await;
            // The server may have left the group for one of its own.
            if let Some(own_group) = server.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
                let _has_none = kill_process_group(own_group, Signal::KILL);
            }
            let _reaped = server.kill().await;
        })
        .detach();
        Ok((Self { alive, stderr: stderr_receiver }, stdout, stdin))
    }

    /// Ends the server, and returns the whole lines at the start of its standard error.
    pub async fn stop_and_read_stderr(self) -> String {
        drop(self.alive);
        let words = tokio::time::timeout(STDERR_TIME, self.stderr).await;
        let words = words.ok().and_then(Result::ok).unwrap_or_default();
        String::from_utf8_lossy(&words).rsplit_once('\n').unwrap_or_default().0.to_owned()
    }
}

fn clean(program: &str) -> Command {
    let mut command = Command::new(program);
    let inherited = INHERITED.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.env_clear().envs(inherited).stdin(Stdio::piped());
    command
}
