//! `everturn restore`

use std::{
    io::{self, IsTerminal, Seek},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use everturn::{
    backups::{BackupId, Key, Store},
    local_broker::{LocalBroker, locate},
};
use everturn_base::Host;
use everturn_journal::{Contents, Opener, Pieces, Source, pieces_of};
use everturn_service::BrokerSettings;
use futures::{StreamExt, stream};
use serde::Serialize;

use super::{Site, backup::describe};
use crate::{dev::Folder, terminal};

#[derive(clap::Args)]
pub struct Restore {
    /// A store such as s3://BUCKET/FOLDER, a file, or - for standard input
    #[arg(env = "EVERTURN_BACKUP_URL")]
    source: String,
    /// The backup in the store, as `everturn backups` lists it [default: the newest]
    #[arg(long, value_name = "ID")]
    at: Option<BackupId>,
    /// Only check that the backup is whole
    #[arg(long)]
    check: bool,
    /// The nats-server binary, for --data-dir [default: found or fetched]
    #[arg(long, env = "EVERTURN_NATS_SERVER")]
    nats_server: Option<PathBuf>,
    #[command(flatten)]
    site: Site,
}

#[derive(Serialize)]
struct Restored {
    #[serde(flatten)]
    contents: Contents,
    partitions: u32,
    shards: u32,
}

impl Restore {
    pub async fn run(self, json: bool) -> Result<()> {
        let (name, backup) = self.open().await?;
        if self.check {
            let contents = backup.check().await.with_context(|| format!("cannot use {name}"))?;
            return if json {
                terminal::json(&contents)
            } else {
                terminal::line(describe(&format!("{name} is whole"), &contents))
            };
        }
        let restored = self.restore(backup).await.with_context(|| format!("cannot restore {name}"))?;
        if json {
            return terminal::json(&restored);
        }
        let Restored { contents, partitions, shards } = restored;
        terminal::line(describe(&format!("Restored {name}"), &contents))?;
        terminal::line(format!("Partitions: {partitions}. Shards: {shards}."))?;
        terminal::line(
            "Next:\n\
             1. Run `everturn erasures apply`, to remove again what was erased, deleted or revoked since the backup.\n\
             2. Start the services with the EVERTURN_SECRET_KEY of that time.\n\
             3. Run `everturn tokens resume`. Until then, only the root token and new tokens are accepted.\n\
             4. Look at `everturn calls` and `everturn approvals`.",
        )
    }

    async fn restore(self, backup: Source) -> Result<Restored> {
        let Site { data_dir, mut broker } = self.site;
        if broker.nats_url.is_some() {
            return fill(&broker, backup).await;
        }
        let data_dir =
            data_dir.context("say where: EVERTURN_NATS_URL, or a new --data-dir for `everturn dev`")?;
        let folder = Folder::claim(Some(&data_dir))?;
        let local =
            LocalBroker::start(&locate(self.nats_server.as_deref()).await?, &folder.path.join("nats"))
                .await?;
        broker.nats_url = Some(local.url().to_owned());
        let restored = fill(&broker, backup).await;
        local.stop().await;
        restored
    }

    /// Returns the backup, and its name for messages.
    async fn open(&self) -> Result<(String, Source)> {
        if Store::is_url(&self.source) {
            let (id, source) = Store::open(&self.source)?.source(self.at.as_ref()).await?;
            return Ok((format!("the backup {id} in {}", self.source), source));
        }
        ensure!(self.at.is_none(), "--at chooses among the backups in a store, and {} is none", self.source);
        let key = Key::from_environment()?;
        let (name, file) = match self.source.as_str() {
            "-" => ("standard input", standard_input(self.check)?),
            path => (path, file_at(Path::new(path))?),
        };
        let source = Source::new(Arc::new(move || Key::decrypt_if_needed(key.clone(), file())));
        Ok((name.to_owned(), source))
    }
}

async fn fill(broker: &BrokerSettings, backup: Source) -> Result<Restored> {
    let host = Host::system();
    let contents = broker.restore(&host, backup).await?;
    let layout = broker.open_existing(&host).await?.layout();
    Ok(Restored { contents, partitions: layout.partitions, shards: layout.shards })
}

fn file_at(path: &Path) -> Result<Opener> {
    let mut file = std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    // A named pipe can be read only once, like standard input.
    if file.rewind().is_err() {
        return spool(file);
    }
    Ok(Arc::new(move || from_the_start(&file)))
}

fn standard_input(is_read_once: bool) -> Result<Opener> {
    ensure!(!io::stdin().is_terminal(), "standard input is a terminal: pipe a backup into the command");
    if is_read_once {
        return Ok(Arc::new(|| pieces_of(tokio::io::stdin())));
    }
    spool(io::stdin())
}

/// Copies a pipe to a file with no name, because a restore checks all of a backup before it writes any.
fn spool(mut pipe: impl io::Read) -> Result<Opener> {
    let explain =
        || format!("cannot keep a copy of the backup in {} (TMPDIR)", std::env::temp_dir().display());
    let mut file = tempfile::tempfile().with_context(explain)?;
    io::copy(&mut pipe, &mut file).with_context(explain)?;
    Ok(Arc::new(move || from_the_start(&file)))
}

fn from_the_start(file: &std::fs::File) -> Pieces {
    match file.try_clone().and_then(|mut file| file.rewind().map(|()| file)) {
        Ok(file) => pieces_of(tokio::fs::File::from_std(file)),
        Err(error) => stream::iter([Err(error)]).boxed(),
    }
}
