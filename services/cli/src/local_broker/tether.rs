//! A nats-server process that ends when the process that started it does.

use std::fs::File;
use std::io::{self, PipeWriter};
use std::path::{self, Path};
use std::process::{ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

/// Forks a watcher, then becomes the server. The watcher blocks on a pipe whose only writer is the
/// parent, so it wakes however the parent ends. It kills its own group, not a process id that might
/// have been reused. Because it is the server's child, killing the parent and the parent's children
/// cannot remove the watcher and spare the server.
const SCRIPT: &str = r#"exec 3<&0 </dev/null
(trap '' HUP INT TERM; read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 &
exec "$@" 3<&-"#;

/// A running server, which is killed when this is dropped. It has its own process group, so Ctrl-C in the terminal does
/// not reach it.
#[derive(Debug)]
pub struct Tethered {
    child: Child,
    _tether: PipeWriter,
}

impl Tethered {
    /// Runs `binary` in `dir`, which is where `config` and the relative paths in it are resolved.
    /// The server logs to `log`. It writes nothing to `stdout`, but keeps it open while it lives.
    pub fn spawn(binary: &Path, dir: &Path, config: &str, stdout: Stdio, log: File) -> io::Result<Self> {
        let (watched, tether) = io::pipe()?;
        let child = Command::new("/bin/sh")
            .args(["-c", SCRIPT, "sh"])
            .arg(path::absolute(binary)?)
            .arg("--config")
            .arg(path::absolute(dir.join(config))?)
            .current_dir(dir)
            .stdin(watched)
            .stdout(stdout)
            .stderr(log)
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        Ok(Self { child, _tether: tether })
    }

    /// Returns the server's process id. After the server has been waited for it returns `None`, because another process
    /// may have that id by then.
    pub fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.child.id()?.cast_signed())
    }

    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        match self.pid() {
            Some(pid) => Ok(kill_process(pid, signal)?),
            None => Ok(()),
        }
    }

    /// Waits for the server to end. It is cancel safe, and may be called again after the server has ended.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }
}
