//! File locks, which the kernel releases however their holder ends.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::time::{Instant, sleep};

const POLL: Duration = Duration::from_millis(20);

/// Returns the locked file, or `None` if `holder` still has the lock after `patience`. It polls, so that it can be
/// cancelled.
pub(crate) async fn acquire(path: &Path, holder: &str, patience: Duration) -> io::Result<Option<File>> {
    let file = File::options().create(true).append(true).open(path)?;
    let deadline = Instant::now() + patience;
    let mut announced = false;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if Instant::now() >= deadline => return Ok(None),
            Err(TryLockError::WouldBlock) => {}
        }
        if !std::mem::replace(&mut announced, true) {
            tracing::info!("Waiting for {holder} ...");
        }
        sleep(POLL).await;
    }
}
