//! A replica as a child process.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

pub struct Process {
    command: Mutex<Command>,
    child: Mutex<Child>,
    log: PathBuf,
}

impl Process {
    pub fn launch(program: PathBuf, env: Vec<(&str, String)>, log: PathBuf) -> Self {
        let file = File::options().create(true).append(true).open(&log).unwrap();
        let mut command = Command::new(program);
        command.env_clear().envs(env).stdin(Stdio::null()).stderr(file).kill_on_drop(true);
        Self { child: Mutex::new(command.spawn().unwrap()), command: Mutex::new(command), log }
    }

    pub async fn start(&self) {
        *self.child.lock().await = self.command.lock().await.spawn().unwrap();
    }

    pub async fn signal(&self, signal: Signal) {
        let id = self.child.lock().await.id().expect("the replica is running");
        kill_process(Pid::from_raw(id.cast_signed()).unwrap(), signal).unwrap();
    }

    /// Sends a signal, waits for the process to end, and returns its exit code unless the signal killed it.
    pub async fn stop_by(&self, signal: Signal) -> Option<i64> {
        self.signal(signal).await;
        self.child.lock().await.wait().await.unwrap().code().map(i64::from)
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }
}
