use std::{
    io,
    path::{Path, PathBuf},
    process::ExitStatus,
    time::Duration,
};

use crate::local_broker::locate::MINIMUM;

/// Why a local broker could not be found or run. Each message carries its cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "EVERTURN_NATS_SERVER is {path:?}, but {reason}. Point it at nats-server {MINIMUM} or newer, \
         or unset it to have one fetched."
    )]
    Unusable { path: PathBuf, reason: String },

    #[error(
        "found no nats-server {MINIMUM} or newer, and could not fetch one:\n  - {}\n\
         Install nats-server {MINIMUM} or newer from https://github.com/nats-io/nats-server/releases \
         (on macOS: `brew install nats-server`), then put it on PATH or set EVERTURN_NATS_SERVER to its path.",
        tried.join("\n  - ")
    )]
    NotFound { tried: Vec<String> },

    #[error(
        "another nats-server is using {dir:?}. Stop the program that started it, or use another \
         directory. Its process id is in {pid_file:?}."
    )]
    InUse { dir: PathBuf, pid_file: PathBuf },

    #[error("nats-server stopped ({status}). The end of {log:?}:\n{tail}")]
    Exited { status: ExitStatus, log: PathBuf, tail: String },

    #[error("nats-server was not ready after {waited:?}. The end of {log:?}:\n{tail}")]
    NotReady { waited: Duration, log: PathBuf, tail: String },

    #[error("could not {action} {path:?}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.to_owned(), cause }
    }
}
