//! What a broker keeps in its directory.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    process::ExitStatus,
    time::Duration,
};

use crate::local_broker::{Error, lock};

pub(super) const USER: &str = "everturn";
pub(super) const CONFIG: &str = "run/nats-server.conf";
pub(super) const PID: &str = "run/nats-server.pid";
pub(super) const LOCK: &str = "nats-server.lock";
/// This directory holds the files that belong to one run only, and is emptied at each start.
const RUN: &str = "run";
const LOG: &str = "nats-server.log";

/// How long to wait for an earlier broker's lock. An orphaned broker is killed at once, so one that lasts this long has
/// a living owner.
const LOCK_PATIENCE: Duration = Duration::from_secs(10);
const TAIL_BYTES: u64 = 4096;
const TAIL_LINES: usize = 15;

pub(super) struct Login {
    pub address: String,
    pub password: String,
}

#[derive(Debug)]
pub(super) struct Files {
    dir: PathBuf,
}

impl Files {
    pub fn create(dir: &Path) -> Result<Self, Error> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(Error::io("create", dir))?;
        Ok(Self { dir: dir.to_owned() })
    }

    pub async fn lock(&self) -> Result<File, Error> {
        let path = self.dir.join(LOCK);
        lock::acquire(&path, "the previous nats-server to stop", LOCK_PATIENCE)
            .await
            .map_err(Error::io("lock", &path))?
            .ok_or_else(|| Error::InUse { dir: self.dir.clone(), pid_file: self.dir.join(PID) })
    }

    /// Writes the configuration for a new run and returns its password.
    pub fn configure(&self, login: Option<&Login>) -> Result<String, Error> {
        let run = self.run_dir();
        if run.exists() {
            fs::remove_dir_all(&run).map_err(Error::io("remove", &run))?;
        }
        fs::create_dir(&run).map_err(Error::io("create", &run))?;
        let path = self.dir.join(CONFIG);
        write_config(&path, login).map_err(Error::io("write", &path))
    }

    pub fn run_dir(&self) -> PathBuf {
        self.dir.join(RUN)
    }

    pub fn log(&self) -> PathBuf {
        self.dir.join(LOG)
    }

    pub fn create_log(&self) -> Result<File, Error> {
        let path = self.log();
        File::create(&path).map_err(Error::io("create", &path))
    }

    pub fn log_tail(&self) -> String {
        tail(&self.log()).unwrap_or_else(|error| format!("(unreadable: {error})"))
    }

    pub fn exited(&self, status: io::Result<ExitStatus>) -> Error {
        match status {
            Ok(status) => Error::Exited { status, log: self.log(), tail: self.log_tail() },
            Err(cause) => Error::io("wait for the nats-server in", &self.dir)(cause),
        }
    }
}

fn write_config(path: &Path, login: Option<&Login>) -> io::Result<String> {
    let mut secret = [0; 24];
    getrandom::fill(&mut secret)?;
    let password = login.map_or_else(|| hex::encode(secret), |login| login.password.clone());
    let address = login.map_or("127.0.0.1:-1", |login| &login.address);
    // Paths are relative to the server's working directory, so the user's path never needs quoting.
    // Port -1 lets the kernel choose. Streams reserve their `max_bytes` against `max_file_store`, whose
    // default follows the free disk space and would refuse them on a small disk.
    let config = format!(
        r#"listen: "{address}"
ports_file_dir: "{RUN}"
pid_file: "{PID}"
authorization {{ user: "{USER}", password: "{password}", timeout: 30 }}
jetstream {{ store_dir: ".", sync_interval: always, max_file_store: 1024GB }}
"#
    );
    File::options().write(true).create_new(true).mode(0o600).open(path)?.write_all(config.as_bytes())?;
    Ok(password)
}

fn tail(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    let mut bytes = Vec::new();
    file.take(TAIL_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().collect();
    Ok(lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
}
