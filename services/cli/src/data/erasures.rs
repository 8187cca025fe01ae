//! `everturn erasures`, which copies the record of erasures out of an installation, and applies it after a restore.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{BufRead, BufReader, Read, Write},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use everturn::backups::{Inventory, Store};
use everturn_base::{Author, Event, Timestamp};
use everturn_contracts::{
    audit::{self, Act, Actor, ActorKind},
    project::REGISTRY,
};
use everturn_journal::{Append, Journal, NewEvent, Origin, Stream, before_first_write};
use everturn_projects_contract::erasure_record::{self, Entry};
use futures::TryStreamExt;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Site, write_whole};
use crate::terminal;

/// A store has the record of each family of installations in a folder under this one.
const FOLDER: &str = "erasures";
/// An object holds this many entries. Only the last object holds fewer, and is replaced as it fills.
const OBJECT_ENTRIES: u64 = 1000;
const LINE_BYTES: u64 = 1 << 20;

#[derive(clap::Subcommand)]
pub enum Erasures {
    /// Copy the record of what was erased, deleted and revoked to a place that outlasts the brokers
    Export(Place),
    /// Remove again what a restore has brought back, and keep what has begun since
    Apply {
        #[command(flatten)]
        from: Place,
        /// Also apply the entries of this era, which began with another restore of the backup
        #[arg(long = "era", value_name = "ERA")]
        eras: Vec<u64>,
    },
}

#[derive(clap::Args)]
pub struct Place {
    /// A store such as s3://BUCKET/FOLDER, a file of JSON Lines, or - for standard output or input
    #[arg(env = "EVERTURN_BACKUP_URL")]
    place: String,
    #[command(flatten)]
    site: Site,
}

impl Erasures {
    pub async fn run(self, json: bool) -> Result<()> {
        match self {
            Self::Export(Place { place, site }) => export(&site.open().await?, &place, json).await,
            Self::Apply { from: Place { place, site }, eras } => {
                let (journal, local) = site.open_or_start().await?;
                let applied = apply(&journal, &place, eras, json).await;
                if let Some((broker, _folder)) = local {
                    broker.stop().await;
                }
                applied
            }
        }
    }
}

async fn export(journal: &Journal, place: &str, json: bool) -> Result<()> {
    // What a loss has left of the record must not pass for all of it.
    journal.require_no_loss()?;
    let record = journal.stream(&erasure_record::stream()?);
    let entries = record.refresh().await?.offset;
    if place == "-" {
        return write_entries(&record, 0, entries, terminal::write_bytes).await;
    } else if Store::is_url(place) {
        export_to_store(&record, entries, &Store::open(place)?).await?;
    } else {
        write_whole(Path::new(place), async |out| {
            write_entries(&record, 0, entries, |line| Ok(out.write_all(line)?)).await
        })
        .await?;
    }
    if json {
        return terminal::json(&json!({"entries": entries}));
    }
    terminal::line(format!("{place} has the whole record. Entries: {entries}."))
}

async fn write_entries(
    record: &Stream,
    mut after: u64,
    last: u64,
    mut write: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    while after < last {
        let events = record.read_page(after, (last - after).min(OBJECT_ENTRIES) as usize).await?;
        after = events.last().context("the record ends early")?.offset;
        for event in events.iter().filter(|event| event.event_type == Entry::TYPE) {
            write(format!("{}\n", event.payload.json()).as_bytes())?;
        }
    }
    Ok(())
}

/// A journal has no family if its backup is older than the first export, or if it has lost the fleet's bucket.
fn folder_of(family: Option<String>) -> String {
    family.map_or_else(|| FOLDER.to_owned(), |family| format!("{FOLDER}/{family}"))
}

/// Writes the objects that the store lacks. An object's name has the era, the time of its first entry and its number
/// of entries. So an installation that was restored, or made anew, never replaces what an earlier one wrote.
async fn export_to_store(record: &Stream, entries: u64, store: &Store) -> Result<()> {
    let folder = folder_of(record.journal().prepare_for_backups().await?.family);
    let stored: BTreeSet<String> = store.list(&folder).map_ok(|object| object.name).try_collect().await?;
    // A changed EVERTURN_BACKUP_KEY must show now, and not when the record is needed.
    if let Some(name) = stored.first() {
        store.get(name).await?;
    }
    let era = record.journal().layout().era.get();
    for after in (0..entries).step_by(OBJECT_ENTRIES as usize) {
        let first = record.event_at(after + 1).await?.context("the record lacks an entry")?;
        let prefix = format!("{folder}/{era}-{}-{after}-", first.time.as_micros());
        let count = (entries - after).min(OBJECT_ENTRIES);
        let name = format!("{prefix}{count:04}");
        if !stored.contains(&name) {
            let mut lines = Vec::new();
            write_entries(record, after, after + count, |line| Ok(lines.write_all(line)?)).await?;
            store.put(&name, lines).await?;
        }
        for shorter in stored.range(prefix..name) {
            store.delete(shorter).await?;
        }
    }
    Ok(())
}

#[derive(Serialize)]
struct Applied {
    #[serde(skip)]
    origin: Origin,
    /// These eras' entries are applied, besides the origin's.
    #[serde(skip)]
    eras: Vec<u64>,
    /// Other eras have entries too, and this is the time of each one's last.
    #[serde(skip)]
    other_eras: BTreeMap<u64, Timestamp>,
    entries: u64,
    /// How many of the entries removed something.
    needed: u64,
    failed: u64,
}

async fn apply(journal: &Journal, place: &str, eras: Vec<u64>, json: bool) -> Result<()> {
    let origin = journal.origin().await?.unwrap_or(Origin { era: journal.layout().era, whole_until: None });
    let mut applied = Applied { origin, eras, other_eras: BTreeMap::new(), entries: 0, needed: 0, failed: 0 };
    let applying = async {
        if place == "-" {
            applied.read(journal, "standard input", std::io::stdin().lock()).await
        } else if Store::is_url(place) {
            let store = Store::open(place)?;
            let folder = folder_of(journal.backup_history().await?.family);
            let names: BTreeSet<String> =
                store.list(&folder).map_ok(|object| object.name).try_collect().await?;
            if names.is_empty() && store.list(FOLDER).try_next().await?.is_none() {
                let has_backups = Inventory::of(&store).await?.all().next().is_some();
                ensure!(
                    has_backups,
                    "{place} holds neither a record of erasures nor a backup: check the URL"
                );
            }
            let families = BTreeSet::from_iter(names.iter().map(|name| Path::new(name).parent()));
            ensure!(
                families.len() <= 1,
                "{place} has the records of several installations; move the others out of its folder {FOLDER}"
            );
            for name in names {
                let lines =
                    store.get(&name).await?.context("an export has replaced an object; apply again")?;
                applied.read(journal, &name, &lines[..]).await?;
            }
            Ok(())
        } else {
            let file = File::open(place).with_context(|| format!("cannot read {place}"))?;
            applied.read(journal, place, BufReader::new(file)).await
        }
    };
    before_first_write(note_in_audit_trail(journal.clone()), applying).await.0?;
    let Applied { entries, needed, failed, .. } = applied;
    if json {
        terminal::json(&applied)?;
    } else if entries + failed == 0 {
        terminal::line(format!("{place} holds no record of erasures, so nothing was applied."))?;
    } else {
        terminal::line(format!("Entries: {entries}. Applied again: {needed}."))?;
    }
    ensure!(failed == 0, "entries that were not applied: {failed}");
    if let Some((era, last)) = applied.other_eras.last_key_value().filter(|_| applied.eras.is_empty()) {
        let all = Vec::from_iter(applied.other_eras.keys().map(u64::to_string)).join(", ");
        bail!(
            "the record also has entries from other installations that were restored from these backups, and those \
             were not applied (eras {all}; the latest one's last entry is from {last}). For each that served your users, \
             apply again with its era, as in --era {era}. If they were only copies, nothing more is needed"
        );
    }
    Ok(())
}

async fn note_in_audit_trail(journal: Journal) -> everturn_journal::Result<()> {
    let act = Act::new("apply_erasures", FOLDER.to_owned(), Actor::new(ActorKind::Root, "root", "root"));
    let event = NewEvent::new(Author::Service("cli".to_owned()), &act)?;
    let trail = journal.stream(&audit::stream(REGISTRY)?);
    trail.append(Append { is_cleanup: true, ..Append::of([event]) }).await.map(drop)
}

impl Applied {
    /// Applies each line. One that fails is named, and does not keep the others from being applied.
    async fn read(&mut self, journal: &Journal, name: &str, mut input: impl BufRead) -> Result<()> {
        for number in 1u64.. {
            let mut line = Vec::new();
            let read = input.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line);
            match read.with_context(|| format!("cannot read {name}"))? as u64 {
                0 => break,
                LINE_BYTES => bail!("line {number} of {name} is longer than {LINE_BYTES} bytes"),
                _ => {}
            }
            if let Err(error) = self.apply_line(journal, line.trim_ascii()).await {
                if let Some(everturn_journal::Error::Unavailable(_)) = error.downcast_ref() {
                    return Err(error.context("the broker is away; apply again"));
                }
                self.failed += 1;
                eprintln!("{}", terminal::one_line(&format!("line {number} of {name}: {error:#}")));
            }
        }
        Ok(())
    }

    async fn apply_line(&mut self, journal: &Journal, line: &[u8]) -> Result<()> {
        if let Some(entry) = parse(line).context("it is no entry of the record")? {
            if entry.is_settled_in(self.origin) {
                self.entries += 1;
            } else if entry.era == self.origin.era.get() || self.eras.contains(&entry.era) {
                self.needed += u64::from(entry.apply(journal).await?);
                self.entries += 1;
            } else if entry.era != journal.layout().era.get() {
                // That installation may have been a copy for a drill, in which anything could be deleted.
                let last = self.other_eras.entry(entry.era).or_insert(entry.time);
                *last = entry.time.max(*last);
            }
        }
        Ok(())
    }
}

/// Reads an entry, or a line of a gateway's JSON log. Returns `None` for a blank line, and for the log's other lines.
fn parse(line: &[u8]) -> serde_json::Result<Option<Entry>> {
    if line.is_empty() {
        return Ok(None);
    }
    let value: Value = serde_json::from_slice(line)?;
    if value.get("level").is_none() {
        return serde_json::from_value(value).map(Some);
    }
    let logged = value["entry"].as_str().filter(|_| value["message"] == "erasure record");
    logged.map(serde_json::from_str).transpose()
}
