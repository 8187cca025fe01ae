//! `everturn backup` and `everturn backups`

use std::{
    io::{IsTerminal, Write},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use everturn::backups::{Installation, Inventory, Key, Listed, Policy, State, Store, Written, pipe_backup};
use everturn_journal::{Contents, Journal, Pieces};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{Site, write_whole};
use crate::{listing::cell, terminal};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const MANIFESTS_AT_ONCE: usize = 4;

#[derive(clap::Args)]
pub struct Backup {
    /// A store such as s3://BUCKET/FOLDER, a file, or - for standard output. EVERTURN_BACKUP_KEY encrypts the backup
    #[arg(env = "EVERTURN_BACKUP_URL")]
    destination: String,
    /// In a store, delete a chain of backups once the last of them is this many days old
    #[arg(long, env = "EVERTURN_BACKUP_KEEP_DAYS", default_value_t = 14)]
    keep_days: u32,
    /// In a store, begin a new chain with a full backup after this many days
    #[arg(long, env = "EVERTURN_BACKUP_FULL_EVERY_DAYS", default_value_t = 7)]
    full_every_days: u32,
    /// In a store, begin a new chain now, even if the broker has been set back
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    site: Site,
}

#[derive(clap::Args)]
pub struct Backups {
    /// A store such as s3://BUCKET/FOLDER
    #[arg(env = "EVERTURN_BACKUP_URL")]
    url: String,
    /// Delete every backup of this installation, for good
    #[arg(long, value_name = "INSTALLATION")]
    delete: Option<Installation>,
}

impl Backup {
    pub async fn run(self, json: bool) -> Result<()> {
        if !Store::is_url(&self.destination) {
            ensure!(
                self.destination == "-" || !Path::new(&self.destination).is_dir(),
                "{} is not a plain file; to keep backups in a folder, name it as file:///FOLDER",
                self.destination
            );
            let key = Key::from_environment()?;
            return to_file(&self.site.open().await?, &self.destination, key.as_ref(), json).await;
        }
        let store = Store::open(&self.destination)?;
        let full_every = if self.full { Duration::ZERO } else { DAY * self.full_every_days };
        let policy = Policy { keep: DAY * self.keep_days, full_every };
        let journal = self.site.open().await?;
        journal.require_no_loss()?;
        if !self.full {
            store.require_not_set_back(&journal).await?;
        }
        if let Some(newest) = store.newest_under_another_key().await? {
            eprintln!(
                "WARNING: EVERTURN_BACKUP_KEY differs from the key of {newest}, the newest backup in {store}. This \
                 backup can be restored only with the new key, and the old key's backups are pruned as they age. If you \
                 did not mean to change the key, put the old one back and run `everturn backup --full`."
            );
        }
        let Written { backup, contents, pruned, strangers } = store.back_up(&journal, policy).await?;
        for stranger in strangers {
            eprintln!(
                "{store} also holds backups of the installation {stranger}, which this one never prunes. If they are no \
                 longer needed, run `everturn backups --delete {stranger}`."
            );
        }
        if json {
            let mut report = json!(contents);
            report["id"] = json!(backup.id.to_string());
            report["kind"] = json!(kind_of(&backup));
            report["bytes"] = json!(backup.bytes);
            report["pruned"] = json!(pruned);
            return terminal::json(&report);
        }
        let what = format!("Wrote the {} backup {} to {store}", kind_of(&backup), backup.id);
        terminal::line(format!("{} Old backups pruned: {pruned}.", describe(&what, &contents)))
    }
}

async fn to_file(journal: &Journal, place: &str, key: Option<&Key>, json: bool) -> Result<()> {
    let is_piped = place == "-";
    let contents = if is_piped {
        ensure!(
            !std::io::stdout().is_terminal(),
            "standard output is a terminal: redirect it, or name a file"
        );
        write_to(journal, key, &mut std::io::stdout()).await?
    } else {
        write_whole(Path::new(place), async |out| write_to(journal, key, out).await).await?
    };
    // The backup is good all the same, and `doctor` goes on warning until one is recorded.
    if let Err(error) = journal.record_backup(contents.taken_at, None).await {
        eprintln!("The backup is whole, but the broker could not record that: {error}");
    }
    let what = if is_piped { "Wrote the backup".to_owned() } else { format!("Wrote {place}") };
    let report = if json { serde_json::to_string(&contents)? } else { describe(&what, &contents) };
    if is_piped {
        eprintln!("{report}");
        return Ok(());
    }
    terminal::line(report)
}

async fn write_to(journal: &Journal, key: Option<&Key>, out: &mut impl Write) -> Result<Contents> {
    let write = async |plain: Pieces| {
        let mut pieces = match key {
            Some(key) => key.encrypt("", plain),
            None => plain,
        };
        while let Some(piece) = pieces.try_next().await? {
            out.write_all(&piece).context("cannot write the backup")?;
        }
        out.flush().context("cannot write the backup")
    };
    Ok(pipe_backup(journal, None, write).await?.0)
}

impl Backups {
    pub async fn run(self, json: bool) -> Result<()> {
        ensure!(
            Store::is_url(&self.url),
            "{} is no store; `everturn restore --check` reads a file",
            self.url
        );
        let store = Store::open(&self.url)?;
        if let Some(installation) = self.delete {
            let deleted = store.delete_backups_of(&installation).await?;
            ensure!(deleted > 0, "{store} holds no backup of the installation {installation}");
            if json {
                return terminal::json(&json!({"deleted": deleted}));
            }
            return terminal::line(format!("Backups deleted: {deleted}."));
        }
        let inventory = Inventory::of(&store).await?;
        let rows = stream::iter(inventory.all()).map(|backup| row_of(&store, backup));
        let rows: Vec<Value> = rows.buffered(MANIFESTS_AT_ONCE).try_collect().await?;
        if json {
            return rows.iter().try_for_each(terminal::json);
        }
        if rows.is_empty() {
            eprintln!("{store} holds no backup. If it should, check the URL.");
        }
        let columns = ["id", "installation", "kind", "bytes", "state"];
        let mut table = vec![columns.map(str::to_uppercase)];
        table.extend(rows.iter().map(|row| columns.map(|column| cell(&row[column]))));
        terminal::table(&table)
    }
}

async fn row_of(store: &Store, backup: &Listed) -> Result<Value> {
    let state = match backup.state {
        State::Whole if store.lacks_key_of(backup).await? => "other_key",
        State::Whole => "whole",
        State::Unfinished => "unfinished",
        State::Broken => "broken",
    };
    Ok(json!({
        "id": backup.id.to_string(),
        "taken_at": backup.id.time,
        "installation": backup.installation.to_string(),
        "kind": (backup.state != State::Unfinished).then(|| kind_of(backup)),
        "chain": backup.chain.to_string(),
        "bytes": backup.bytes,
        "state": state,
    }))
}

fn kind_of(backup: &Listed) -> &'static str {
    if backup.parent.is_some() { "incremental" } else { "full" }
}

pub(super) fn describe(what: &str, contents: &Contents) -> String {
    let Contents { taken_at, commits, blob_bytes, sealed_values, .. } = contents;
    format!(
        "{what}: {commits} commits, {blob_bytes} bytes of blobs and {sealed_values} sealed values, as of {taken_at}."
    )
}
