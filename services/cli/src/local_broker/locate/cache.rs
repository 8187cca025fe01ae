//! The user's cached nats-server. It is only ever replaced whole, by a binary that has been checked.

use std::{
    fmt,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{NAME, debian, release, usable};
use crate::local_broker::lock;

/// This wait is longer than a fetch that uses up all its own time limits.
const LOCK_PATIENCE: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Debian,
    /// The official NATS release, which is downloaded from under this URL.
    Release(&'a str),
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Debian => write!(f, "Debian's testing suite"),
            Self::Release(_) => write!(f, "the {} release on GitHub", release::TAG),
        }
    }
}

/// Returns the cached binary, and fetches it first if necessary. The error holds a line for each thing that failed.
pub(super) async fn get(cache: &Path, sources: &[Source<'_>]) -> Result<PathBuf, Vec<String>> {
    let cached = cache.join(NAME);
    if let Ok(path) = usable(&cached).await {
        return Ok(path);
    }
    let _lock = lock(cache).await.map_err(|error| vec![format!("the cache in {cache:?}: {error}")])?;
    let mut failures = Vec::new();
    // Whoever had the lock may have filled the cache.
    match usable(&cached).await {
        Ok(path) => return Ok(path),
        Err(reason) if cached.exists() => failures.push(format!("{}: {reason}", cached.display())),
        Err(_) => {}
    }

    // The name is fixed, so that the next fetch removes whatever an interrupted one left.
    let staging = cache.join("staging");
    for &source in sources {
        tracing::info!("Fetching nats-server from {source} ...");
        let outcome = fetch(source, &staging, &cached).await;
        // A failure here is ignored, because leftovers only cost space.
        let _ = fs::remove_dir_all(&staging);
        match outcome {
            Ok(()) => {
                tracing::info!("Fetched nats-server to {}", cached.display());
                return Ok(cached);
            }
            Err(reason) => {
                tracing::info!("Could not fetch nats-server from {source}: {reason}");
                failures.push(format!("{source}: {reason}"));
            }
        }
    }
    Err(failures)
}

async fn lock(cache: &Path) -> io::Result<File> {
    fs::create_dir_all(cache)?;
    lock::acquire(&cache.join("fetch.lock"), "another process to fetch nats-server", LOCK_PATIENCE)
        .await?
        .ok_or_else(|| io::Error::other("another process keeps it locked"))
}

async fn fetch(source: Source<'_>, staging: &Path, cached: &Path) -> Result<(), String> {
    let work = fs::create_dir_all(staging)
        .and_then(|()| tempfile::tempdir_in(staging))
        .map_err(|error| format!("could not write to {staging:?}: {error}"))?;
    let binary = match source {
        Source::Debian => debian::fetch(work.path()).await?,
        Source::Release(downloads) => release::fetch(downloads, work.path()).await?,
    };
    let unwritable = |error| format!("could not write {cached:?}: {error}");
    fs::set_permissions(&binary, Permissions::from_mode(0o755)).map_err(unwritable)?;
    usable(&binary).await?;
    File::open(&binary).and_then(|file| file.sync_all()).map_err(unwritable)?;
    fs::rename(&binary, cached).map_err(unwritable)
}
