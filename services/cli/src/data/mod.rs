//! Backups, exports and erasure. `backups.md` and `data.md` in `docs/operations` are the manual.

mod backup;
mod erase;
mod erasures;
mod export;
mod import;
mod lines;
mod plan;
mod restore;
mod upgrade;
mod upkeep;

use std::{
    fs::File,
    io::BufWriter,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
pub use backup::{Backup, Backups};
pub use erase::Erase;
pub use erasures::Erasures;
use everturn::local_broker::{LocalBroker, locate};
use everturn_base::Host;
use everturn_journal::Journal;
use everturn_service::BrokerSettings;
pub use export::Export;
pub use import::Import;
pub use restore::Restore;
pub use upgrade::Upgrade;
pub use upkeep::{AcceptLoss, Scrub};

use crate::dev::Folder;

/// The name of a file that is still being written begins with this.
const PARTIAL: &str = ".everturn-partial-";

/// For commands that work on the broker itself, since what they move fits no request to the gateway.
#[derive(clap::Args)]
pub struct Site {
    /// Use the `everturn dev` of this folder [default: the last one, unless --nats-url is given]
    #[arg(long, env = "EVERTURN_DATA_DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    broker: BrokerSettings,
}

impl Site {
    async fn open(self) -> Result<Journal> {
        Ok(self.settings()?.open_existing(&Host::system()).await?)
    }

    /// Works like [`Site::open`]. If `--data-dir` names an `everturn dev` that is not running, it starts that one's
    /// broker, which the caller must stop.
    pub async fn open_or_start(mut self) -> Result<(Journal, Option<(LocalBroker, Folder)>)> {
        let is_stopped =
            |path: &&Path| self.broker.nats_url.is_none() && Folder::broker(Some(*path)).is_none();
        let mut local = None;
        if let Some(path) = self.data_dir.as_deref().filter(is_stopped) {
            anyhow::ensure!(path.join("nats").is_dir(), "no `everturn dev` has run on {}", path.display());
            let folder = Folder::claim(Some(path))?;
            let given =
                std::env::var_os("EVERTURN_NATS_SERVER").filter(|it| !it.is_empty()).map(PathBuf::from);
            let broker =
                LocalBroker::start(&locate(given.as_deref()).await?, &folder.path.join("nats")).await?;
            self.broker.nats_url = Some(broker.url().to_owned());
            local = Some((broker, folder));
        }
        Ok((self.open().await?, local))
    }

    fn settings(mut self) -> Result<BrokerSettings> {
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
        Ok(self.broker)
    }
}

/// Writes a file that only this user can read. The file gets its name only once it is complete and on disk.
async fn write_whole<T>(
    path: &Path,
    write: impl AsyncFnOnce(&mut BufWriter<&File>) -> Result<T>,
) -> Result<T> {
    let unwritable = || format!("cannot write {}", path.display());
    let whole = std::path::absolute(path).with_context(unwritable)?;
    // The final rename would replace a device or a pipe with a plain file.
    anyhow::ensure!(
        whole.metadata().map_or(true, |found| found.is_file()),
        "{} is not a plain file",
        path.display()
    );
    let folder = whole.parent().with_context(unwritable)?;
    delete_abandoned_files(folder);
    let file = tempfile::Builder::new().prefix(PARTIAL).tempfile_in(folder).with_context(unwritable)?;
    let _some_file_systems_have_no_locks = file.as_file().lock();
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

/// Deletes what killed commands have left. A running one locks its file before it writes the first byte.
fn delete_abandoned_files(folder: &Path) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PARTIAL)
            && entry.metadata().is_ok_and(|found| found.is_file() && found.len() > 0)
            && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok())
        {
            let _may_be_another_users = std::fs::remove_file(entry.path());
        }
    }
}
