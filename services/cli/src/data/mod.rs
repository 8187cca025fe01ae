//! Backups, exports and erasure. `docs/data.md` is the manual.

mod backup;
mod erase;
mod export;
mod import;
mod lines;
mod plan;

use std::{
    fs::File,
    io::BufWriter,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
pub use backup::{Backup, Restore};
pub use erase::Erase;
use everturn_base::Host;
use everturn_journal::Journal;
use everturn_service::BrokerSettings;
pub use export::Export;
pub use import::Import;

use crate::dev::Folder;

/// For commands that work on the broker itself, since what they move fits no request to the gateway.
#[derive(clap::Args)]
struct Site {
    /// Use the `everturn dev` of this folder [default: the last one, unless --nats-url is given]
    #[arg(long, env = "EVERTURN_DATA_DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    broker: BrokerSettings,
}

impl Site {
    async fn open(mut self) -> Result<Journal> {
        if self.broker.nats_url.is_none() {
            // A local `dev` is not the installation that the caller's other commands go to.
            let is_elsewhere = self.data_dir.is_none()
                && std::env::var("EVERTURN_URL").is_ok_and(|url| !url.is_empty() && !Folder::serves(&url));
            let local = Folder::broker(self.data_dir.as_deref()).filter(|_| !is_elsewhere);
            self.broker.nats_url =
                Some(local.context(
                    "this command needs the broker: set EVERTURN_NATS_URL, or start `everturn dev`",
                )?);
        }
        Ok(self.broker.open_existing(&Host::system()).await?)
    }
}

/// The file is readable by this user alone, and has its name only once it is whole and on disk.
async fn write_whole<T>(
    path: &Path,
    write: impl AsyncFnOnce(&mut BufWriter<&File>) -> Result<T>,
) -> Result<T> {
    let unwritable = || format!("cannot write {}", path.display());
    let whole = std::path::absolute(path).with_context(unwritable)?;
    // A rename would put a file in the place of a device or a pipe.
    anyhow::ensure!(
        whole.metadata().map_or(true, |found| found.is_file()),
        "{} is not a plain file",
        path.display()
    );
    let folder = whole.parent().with_context(unwritable)?;
    let file =
        tempfile::Builder::new().prefix(".everturn-partial-").tempfile_in(folder).with_context(unwritable)?;
    let mut out = BufWriter::new(file.as_file());
    let written = tokio::select! {
        written = write(&mut out) => written?,
        _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted; nothing was written"),
    };
    out.into_inner().map_err(|error| error.into_error()).and_then(File::sync_all).with_context(unwritable)?;
    file.persist(&whole).with_context(unwritable)?;
    File::open(folder).and_then(|folder| folder.sync_all()).with_context(unwritable)?;
    Ok(written)
}
