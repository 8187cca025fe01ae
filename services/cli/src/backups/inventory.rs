//! Tells from the names and sizes of a store's objects which backups it holds. That needs no key, so backups under an
//! earlier key can still be pruned.
//!
//! A backup is the folder `backups/INSTALLATION/ID`. It holds an empty object `begun`, then its numbered parts, and
//! last its manifest, `whole_BYTES` or `whole_BYTES_PARENT`.

use std::{collections::BTreeMap, fmt, str::FromStr};

use anyhow::{Context, Result};
use everturn_base::{Era, Host, Timestamp};
use futures::TryStreamExt;

use super::{Object, Store};

pub(super) const FOLDER: &str = "backups";
pub(super) const BEGUN: &str = "begun";
pub(super) const MANIFEST: &str = "whole_";
/// Each part is an object of its own. A multipart upload that is killed would leave bytes that no listing shows.
pub(super) const PART_BYTES: usize = 8 << 20;

/// Names a backup by its time and a random suffix, as in `20270104T030000.125Z-9f3a07c2`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BackupId {
    pub time: Timestamp,
    text: String,
}

impl BackupId {
    pub(super) fn new(host: &Host) -> Result<Self> {
        let digits = host.now().to_string().replace(['-', ':'], "");
        let to_the_millisecond = digits.get(..19).context("the clock cannot be read")?;
        format!("{to_the_millisecond}Z-{}", hex::encode(host.random::<4>())).parse()
    }
}

impl FromStr for BackupId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let time = text.split_once('-').and_then(|(time, _)| serde_json::from_value(time.into()).ok());
        let time = time.context("that is no backup's id; `everturn backups` lists them")?;
        Ok(Self { time, text: text.to_owned() })
    }
}

impl fmt::Display for BackupId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

/// Names an installation. A restore keeps the family, and begins a new era.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Installation {
    pub(super) family: String,
    pub(super) era: Era,
}

impl FromStr for Installation {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = text.split_once('-').and_then(|(family, era)| Some((family, era.parse().ok()?)));
        let (family, era) = parsed.context("that is no installation; `everturn backups` lists them")?;
        Ok(Self { family: family.to_owned(), era })
    }
}

impl fmt::Display for Installation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.family, self.era.get())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// All its parts are there, and so are those of the backups that it builds on.
    Whole,
    /// It is being written, or its command was killed.
    Unfinished,
    /// It was finished, but something that it needs has gone since.
    Broken,
}

/// One backup in a store.
#[derive(Clone, Debug)]
pub struct Listed {
    pub id: BackupId,
    pub installation: Installation,
    /// An incremental backup goes on from this one.
    pub parent: Option<BackupId>,
    /// This is the id of the full backup that its chain begins with.
    pub chain: BackupId,
    pub state: State,
    pub bytes: u64,
    pub(super) parts: u64,
    pub(super) last_written_at: Timestamp,
    /// This is the size that its manifest promises.
    finished_bytes: Option<u64>,
}

impl Listed {
    pub(super) fn begun(installation: Installation, id: BackupId, parent: Option<BackupId>) -> Self {
        Self {
            chain: id.clone(),
            last_written_at: Timestamp::default(),
            id,
            installation,
            parent,
            state: State::Unfinished,
            bytes: 0,
            parts: 0,
            finished_bytes: None,
        }
    }

    pub(super) fn folder(&self) -> String {
        format!("{FOLDER}/{}/{}", self.installation, self.id)
    }

    pub(super) fn part(&self, number: u64) -> String {
        format!("{}/{number:08}", self.folder())
    }

    pub(super) fn manifest(&self) -> String {
        let parent = self.parent.as_ref().map(|parent| format!("_{parent}")).unwrap_or_default();
        format!("{}/{MANIFEST}{}{parent}", self.folder(), self.bytes)
    }

    fn add(&mut self, name: &str, object: &Object) {
        self.last_written_at = self.last_written_at.max(object.modified);
        if let Some(facts) = name.strip_prefix(MANIFEST) {
            let mut facts = facts.split('_');
            self.finished_bytes = facts.next().and_then(|bytes| bytes.parse().ok());
            self.parent = facts.next().and_then(|parent| parent.parse().ok());
        } else if name.parse::<u64>().is_ok() {
            self.parts += 1;
            self.bytes += object.bytes;
        }
    }
}

/// The backups in a store.
pub struct Inventory(BTreeMap<BackupId, Listed>);

impl Inventory {
    pub async fn of(store: &Store) -> Result<Self> {
        let (mut backups, mut objects) = (BTreeMap::<BackupId, Listed>::new(), store.list(FOLDER));
        while let Some(object) = objects.try_next().await? {
            // Whatever else lies in the folder is somebody else's, and is left alone.
            if let [_, installation, id, name] = Vec::from_iter(object.name.split('/'))[..]
                && let (Ok(installation), Ok(id)) =
                    (installation.parse::<Installation>(), id.parse::<BackupId>())
            {
                let backup =
                    backups.entry(id.clone()).or_insert_with(|| Listed::begun(installation, id, None));
                backup.add(name, &object);
            }
        }
        // A parent is older than its children, so it is judged before them.
        let mut judged = BTreeMap::<BackupId, Listed>::new();
        for (id, mut backup) in backups {
            let mut is_whole = backup.finished_bytes == Some(backup.bytes);
            if let Some(parent_id) = &backup.parent {
                let parent = judged.get(parent_id);
                is_whole &= parent.is_some_and(|parent| parent.state == State::Whole);
                backup.chain = parent.map_or(parent_id, |parent| &parent.chain).clone();
            }
            if backup.finished_bytes.is_some() {
                backup.state = if is_whole { State::Whole } else { State::Broken };
            }
            judged.insert(id, backup);
        }
        Ok(Self(judged))
    }

    /// Returns every backup, oldest first.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Listed> {
        self.0.values()
    }

    pub fn get(&self, id: &BackupId) -> Option<&Listed> {
        self.0.get(id)
    }

    pub(super) fn finished(&self) -> impl DoubleEndedIterator<Item = &Listed> {
        self.all().filter(|backup| backup.state != State::Unfinished)
    }

    /// Returns the installations whose backups are not `own`'s to prune. An installation answers for its own, and for
    /// those of the ones that it has replaced. One that made a backup after the restore was not replaced, but copied.
    pub fn strangers_to(&self, own: &Installation) -> Vec<Installation> {
        let mut strangers = Vec::new();
        for Listed { installation, id, .. } in self.all() {
            let is_replaced = installation.family == own.family
                && installation.era < own.era
                && id.time.as_micros().unsigned_abs() <= own.era.get();
            if installation != own && !is_replaced && !strangers.contains(installation) {
                strangers.push(installation.clone());
            }
        }
        strangers
    }
}
