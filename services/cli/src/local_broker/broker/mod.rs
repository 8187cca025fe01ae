//! One private broker on loopback, from start to stop.

mod files;
mod ready;
#[cfg(test)]
mod tests;

use std::{fmt, path::Path, time::Duration};

use rustix::process::Signal;
use tokio::time::timeout;

use self::files::{CONFIG, Files, Login, USER};
use crate::local_broker::{Error, Tethered};

/// This limit is generous, because the server checks its whole store after a crash.
const START_WITHIN: Duration = Duration::from_secs(120);
const STOP_WITHIN: Duration = Duration::from_secs(15);

/// A nats-server with JetStream that syncs every write and ends with this process, even on `kill -9`.
/// Dropping it kills the server; [`LocalBroker::stop`] lets it shut down.
pub struct LocalBroker {
    server: Tethered,
    files: Files,
    url: String,
    login: Login,
}

impl LocalBroker {
    /// Starts `binary` with its data, configuration and log in `dir`, and returns once JetStream is
    /// ready. If an earlier broker still has `dir`, waits a little for it to end.
    pub async fn start(binary: &Path, dir: &Path) -> Result<Self, Error> {
        Self::start_as(binary, dir, None).await
    }

    /// Starts a broker that has died again, on the same port and with the same password.
    pub async fn restart(&mut self, binary: &Path, dir: &Path) -> Result<(), Error> {
        *self = Self::start_as(binary, dir, Some(&self.login)).await?;
        Ok(())
    }

    async fn start_as(binary: &Path, dir: &Path, login: Option<&Login>) -> Result<Self, Error> {
        let files = Files::create(dir)?;
        let lock = files.lock().await?;
        let password = files.configure(login)?;
        // The server inherits the lock, so the store is free exactly when the server is gone.
        let mut server = Tethered::spawn(binary, dir, CONFIG, lock.into(), files.create_log()?)
            .map_err(Error::io("start", binary))?;

        let run_dir = files.run_dir();
        let address = tokio::select! {
            status = server.wait() => return Err(files.exited(status)),
            address = timeout(START_WITHIN, ready::address(&run_dir)) => address.map_err(|_| {
                Error::NotReady { waited: START_WITHIN, log: files.log(), tail: files.log_tail() }
            })?,
        };
        let url = format!("nats://{USER}:{password}@{address}");
        Ok(Self { server, files, url, login: Login { address: address.to_string(), password } })
    }

    /// Returns `nats://user:password@127.0.0.1:port`. The password and the port are new at each start.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn pid(&self) -> Option<rustix::process::Pid> {
        self.server.pid()
    }

    /// Resolves if the broker dies, with its status and the end of its log. Cancel safe.
    pub async fn exited(&mut self) -> Error {
        self.files.exited(self.server.wait().await)
    }

    /// Asks the broker to shut down and waits until it has, killing it if it takes too long.
    pub async fn stop(mut self) {
        for signal in [Signal::TERM, Signal::KILL] {
            if let Err(error) = self.server.signal(signal) {
                tracing::warn!(%error, "Could not signal nats-server");
            }
            if timeout(STOP_WITHIN, self.server.wait()).await.is_ok() {
                return;
            }
            tracing::warn!("nats-server did not stop within {STOP_WITHIN:?} of {signal:?}");
        }
    }
}

/// Leaves out the URL, which holds the password.
impl fmt::Debug for LocalBroker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalBroker").field("files", &self.files).finish_non_exhaustive()
    }
}
