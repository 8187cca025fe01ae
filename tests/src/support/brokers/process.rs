//! A node as a child process.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Stdio,
};

use everturn::local_broker::Tethered;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::sync::Mutex;

use super::plan::{Plan, Site};
use crate::support::program::freeze;

const CONFIG: &str = "nats-server.conf";
const LOG: &str = "nats-server.log";
const SITE: Site = Site { listen: "127.0.0.1", store: ".", host_of: |_| "127.0.0.1".to_owned() };

pub struct Process {
    // This field comes first, so that the server is killed before its directory is removed.
    server: Mutex<Option<Tethered>>,
    dir: TempDir,
    binary: PathBuf,
}

impl Process {
    pub async fn launch(binary: &Path, plan: &Plan, node: usize) -> Self {
        let dir = TempDir::with_prefix("everturn-test-").unwrap();
        fs::write(dir.path().join(CONFIG), plan.config(node, &SITE)).unwrap();
        let process = Self { server: Mutex::new(None), dir, binary: binary.to_owned() };
        process.start().await;
        process
    }

    pub async fn stop_by(&self, signal: Signal) {
        let mut server = self.server.lock().await.take().expect("the node is running");
        server.signal(signal).unwrap();
        server.wait().await.unwrap();
    }

    pub async fn start(&self) {
        self.server.lock().await.get_or_insert_with(|| {
            let log = File::options().create(true).append(true).open(self.dir.path().join(LOG)).unwrap();
            Tethered::spawn(&self.binary, self.dir.path(), CONFIG, Stdio::null(), log).unwrap()
        });
    }

    pub async fn pause(&self) {
        freeze(self.pid().await).await;
    }

    pub async fn resume(&self) {
        kill_process(self.pid().await, Signal::CONT).unwrap();
    }

    pub fn store(&self) -> PathBuf {
        self.dir.path().join("jetstream")
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.path().join(LOG)).unwrap()).into_owned()
    }

    async fn pid(&self) -> Pid {
        self.server.lock().await.as_ref().and_then(Tethered::pid).expect("the node is running")
    }
}
