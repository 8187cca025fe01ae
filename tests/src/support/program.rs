//! The workspace's binaries, as real processes.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::{ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::NamedTempFile;
use tokio::process::{Child, Command};

use super::until;

pub fn binary(name: &str) -> PathBuf {
    let path = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join(name);
    assert!(path.exists(), "{} is not built; run the tests with `cargo test --workspace`", path.display());
    path
}

/// Returns a command with none of the caller's variables, so that no real model or broker is reached.
pub fn command(name: &str) -> Command {
    let mut command = Command::new(binary(name));
    command.env_clear().stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// Stops a child process, and waits until it stands still. Its threads go on until the signal has reached them all.
pub async fn freeze(pid: Pid) {
    kill_process(pid, Signal::STOP).unwrap();
    let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    until("the process to stop", async || waitid(WaitId::Pid(pid), options).unwrap().map(drop)).await;
}

/// A running program, which is killed when this is dropped. If the test is failing, its output is shown.
pub struct Program {
    child: Child,
    output: NamedTempFile,
}

impl Program {
    pub fn spawn(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let appender = || File::options().append(true).open(output.path()).unwrap();
        Self { child: command.stdout(appender()).stderr(appender()).spawn().unwrap(), output }
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path()).unwrap()).into_owned()
    }

    /// Waits for the word that follows `marker` in the output, and returns it.
    pub async fn word_after(&self, marker: &str) -> String {
        let word =
            async || Some(self.output().split_once(marker)?.1.split_once(char::is_whitespace)?.0.to_owned());
        until(marker, word).await
    }

    pub async fn says(&self, text: &str) {
        until(text, async || self.output().contains(text).then_some(())).await;
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().unwrap().cast_signed()).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub async fn freeze(&self) {
        freeze(self.pid()).await;
    }

    pub async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub async fn ended(&mut self) -> ExitStatus {
        tokio::time::timeout(std::time::Duration::from_secs(120), self.child.wait()).await.unwrap().unwrap()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- a program's output ---\n{}", self.output());
        }
    }
}
