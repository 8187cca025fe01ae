//! `everturn backup` and `everturn restore`

use std::{fs::File, io::BufReader, path::PathBuf};

use anyhow::{Context, Result};
use everturn_base::Host;
use everturn_journal::Contents;
use everturn_local_broker::{LocalBroker, locate};

use super::{Site, write_whole};
use crate::{dev::Folder, terminal};

#[derive(clap::Args)]
pub struct Backup {
    /// It holds every conversation, and the secrets in their sealed form
    file: PathBuf,
    #[command(flatten)]
    site: Site,
}

#[derive(clap::Args)]
pub struct Restore {
    file: PathBuf,
    /// Only check that the file is whole
    #[arg(long)]
    check: bool,
    /// The nats-server binary, for --data-dir [default: found or fetched]
    #[arg(long, env = "EVERTURN_NATS_SERVER")]
    nats_server: Option<PathBuf>,
    #[command(flatten)]
    site: Site,
}

impl Backup {
    pub async fn run(self, json: bool) -> Result<()> {
        let journal = self.site.open().await?;
        let contents = write_whole(&self.file, async |out| Ok(journal.back_up(out).await?)).await?;
        report(&format!("Wrote {}", self.file.display()), &contents, json)
    }
}

impl Restore {
    pub async fn run(self, json: bool) -> Result<()> {
        let name = self.file.display().to_string();
        let backup = BufReader::new(File::open(&self.file).with_context(|| format!("cannot read {name}"))?);
        if self.check {
            let contents = Contents::of(backup).with_context(|| format!("cannot use {name}"))?;
            return report(&format!("{name} is whole"), &contents, json);
        }
        let contents = self.restore(backup).await.with_context(|| format!("cannot restore {name}"))?;
        report(&format!("Restored {name}"), &contents, json)?;
        if json {
            return Ok(());
        }
        terminal::line(
            "Start the services with the EVERTURN_SECRET_KEY of that time, then look at `everturn calls`.",
        )
    }

    async fn restore(self, backup: BufReader<File>) -> Result<Contents> {
        let Site { data_dir, mut broker } = self.site;
        if broker.nats_url.is_some() {
            return Ok(broker.restore(&Host::system(), backup).await?);
        }
        let data_dir =
            data_dir.context("say where: EVERTURN_NATS_URL, or a new --data-dir for `everturn dev`")?;
        let folder = Folder::claim(Some(&data_dir))?;
        let local =
            LocalBroker::start(&locate(self.nats_server.as_deref()).await?, &folder.path.join("nats"))
                .await?;
        broker.nats_url = Some(local.url().to_owned());
        let restored = broker.restore(&Host::system(), backup).await;
        local.stop().await;
        Ok(restored?)
    }
}

fn report(what: &str, contents: &Contents, json: bool) -> Result<()> {
    if json {
        return terminal::json(contents);
    }
    let Contents { taken_at, commits, blob_bytes, sealed_values, .. } = contents;
    terminal::line(format!(
        "{what}: {commits} commits, {blob_bytes} bytes of blobs and {sealed_values} sealed values, as of {taken_at}."
    ))
}
