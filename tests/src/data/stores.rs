//! Tests how backups are chained and pruned in a store. The store is a folder, and the broker is in memory.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn::backups::{BackupId, Inventory, Policy, State, Store, Written};
use everturn_base::{Host, KeyRevision, Timestamp};
use everturn_broker::MemoryBroker;
use everturn_journal::{Config, Journal};
use tempfile::TempDir;

use super::archive::{config, id, note, open};

const HOUR: Duration = Duration::from_secs(60 * 60);
const POLICY: Policy =
    Policy { keep: Duration::from_hours(14 * 24), full_every: Duration::from_hours(7 * 24) };

struct Shelf {
    folder: TempDir,
    store: Store,
    /// The files' own times come from the real clock, so the simulated one starts there.
    start: Timestamp,
}

impl Shelf {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { store: Self::store_in(&folder, 1), folder, start: Host::system().now() }
    }

    fn store_in(folder: &TempDir, key: u8) -> Store {
        let key = BASE64_STANDARD.encode([key; 32]).parse().unwrap();
        Store::with_key(&format!("file://{}", folder.path().display()), key).unwrap()
    }

    fn host_at(&self, hours: u32) -> Host {
        Host::simulated(u64::from_be_bytes(Host::system().random()), self.start + HOUR * hours)
    }

    async fn try_back_up(&self, broker: &MemoryBroker, hours: u32) -> anyhow::Result<Written> {
        let journal =
            Journal::open_existing(self.host_at(hours), Arc::new(broker.clone()), &config()).await?;
        self.store.back_up(&journal, POLICY).await
    }

    async fn back_up(&self, broker: &MemoryBroker, hours: u32) -> Written {
        self.try_back_up(broker, hours).await.unwrap()
    }

    async fn restore(&self, hours: u32) -> MemoryBroker {
        let (broker, (_, source)) = (MemoryBroker::default(), self.store.source(None).await.unwrap());
        Journal::restore(self.host_at(hours), Arc::new(broker.clone()), &Config::new("test"), source)
            .await
            .unwrap();
        broker
    }

    /// Returns the number of commits in a backup, or why it cannot be used.
    async fn check(&self, at: Option<&BackupId>) -> Result<u64, String> {
        let (_, source) = self.store.source(at).await.map_err(|error| format!("{error:#}"))?;
        source.check().await.map(|contents| contents.commits).map_err(|error| error.to_string())
    }

    /// Returns the hour and the state of each backup.
    async fn list(&self) -> Vec<(u64, State)> {
        let hour = |id: &BackupId| (id.time.since(self.start) + HOUR / 2).as_secs() / HOUR.as_secs();
        Inventory::of(&self.store).await.unwrap().all().map(|it| (hour(&it.id), it.state)).collect()
    }

    async fn hours(&self) -> Vec<u64> {
        self.list().await.into_iter().map(|(hour, _)| hour).collect()
    }

    fn folder_of(&self, Written { backup, .. }: &Written) -> PathBuf {
        self.folder.path().join(format!("backups/{}/{}", backup.installation, backup.id))
    }
}

async fn installation() -> MemoryBroker {
    let broker = MemoryBroker::default();
    write_to(&broker).await;
    broker
}

async fn write_to(broker: &MemoryBroker) {
    let journal = Journal::open(Host::system(), Arc::new(broker.clone()), &config()).await.unwrap();
    note(&journal, &id("app/a"), None).await;
}

#[tokio::test]
async fn chains_are_pruned_whole_and_text_that_was_erased_is_gone_after_three_weeks() {
    let (shelf, broker) = (Shelf::new(), installation().await);
    // A backup every 25 hours never falls on the edge of a limit.
    for day in 0..=21 {
        let written = shelf.back_up(&broker, day * 25).await;
        assert_eq!(written.backup.parent.is_none(), day % 7 == 0, "day {day}");
        assert_eq!(written.pruned, if day == 20 { 7 } else { 0 }, "day {day}");
        if day == 0 {
            let doomed = open(&broker).await.stream(&id("app/a"));
            doomed.remove("test", None).await.unwrap();
            doomed.purge_removed().await.unwrap();
        }
    }
    assert_eq!(shelf.list().await, Vec::from_iter((7..=21).map(|day| (day * 25, State::Whole))));
    for backup in Inventory::of(&shelf.store).await.unwrap().all() {
        let (_, source) = shelf.store.source(Some(&backup.id)).await.unwrap();
        let contents = source.check().await.unwrap();
        assert_eq!((contents.commits, contents.blob_bytes), (1, 0), "only the tombstone is left");
    }
}

#[tokio::test]
async fn an_empty_installation_at_the_same_url_neither_prunes_nor_hides_the_last_good_backup() {
    let (shelf, lost, empty) = (Shelf::new(), installation().await, MemoryBroker::default());
    let good = shelf.back_up(&lost, 0).await.backup;
    open(&empty).await;
    for hours in [1, 1000, 2000] {
        let written = shelf.back_up(&empty, hours).await;
        assert_eq!((written.backup.parent, written.strangers), (None, vec![good.installation.clone()]));
    }
    assert_eq!(shelf.hours().await, [0, 2000]);
    assert!(shelf.check(None).await.unwrap_err().contains("several installations"));
    assert_eq!(shelf.check(Some(&good.id)).await, Ok(1));

    assert_eq!(shelf.store.delete_backups_of(&good.installation).await.unwrap(), 1);
    assert_eq!(shelf.check(None).await, Ok(0));
}

#[tokio::test]
async fn a_restored_installation_begins_a_new_chain_and_in_time_prunes_the_one_that_it_replaced() {
    let (shelf, old) = (Shelf::new(), installation().await);
    shelf.back_up(&old, 0).await;
    let new = shelf.restore(1).await;
    write_to(&new).await;
    let first = shelf.back_up(&new, 2).await;
    assert_eq!((first.backup.parent, first.strangers), (None, Vec::new()));
    assert_eq!((shelf.hours().await, shelf.check(None).await), (vec![0, 2], Ok(2)));
    shelf.back_up(&new, 1000).await;
    assert_eq!(shelf.hours().await, [1000]);
}

#[tokio::test]
async fn a_copy_of_an_installation_that_still_runs_prunes_none_of_its_backups() {
    let (shelf, original) = (Shelf::new(), installation().await);
    shelf.back_up(&original, 0).await;
    let copy = shelf.restore(1).await;
    shelf.back_up(&original, 2).await;
    assert_eq!(shelf.back_up(&copy, 1000).await.strangers.len(), 1);
    assert_eq!(shelf.hours().await, [0, 2, 1000]);
    shelf.back_up(&original, 2000).await;
    assert_eq!(shelf.hours().await, [1000, 2000]);
}

#[tokio::test]
async fn a_changed_key_begins_a_new_chain_and_the_old_one_is_still_pruned() {
    let (mut shelf, broker) = (Shelf::new(), installation().await);
    let old = shelf.back_up(&broker, 0).await.backup;
    shelf.store = Shelf::store_in(&shelf.folder, 2);
    assert_eq!(shelf.store.newest_under_another_key().await.unwrap(), Some(old.id.clone()));
    assert_eq!(shelf.back_up(&broker, 1).await.backup.parent, None);
    assert_eq!(shelf.store.newest_under_another_key().await.unwrap(), None);
    assert!(shelf.check(Some(&old.id)).await.unwrap_err().contains("another EVERTURN_BACKUP_KEY"));
    assert!(shelf.store.lacks_key_of(&old).await.unwrap());
    shelf.back_up(&broker, 1000).await;
    assert_eq!(shelf.hours().await, [1000]);
}

#[tokio::test]
async fn a_backup_that_was_killed_is_never_used_and_is_deleted_later() {
    let (shelf, broker) = (Shelf::new(), installation().await);
    let whole = shelf.back_up(&broker, 0).await.backup;
    write_to(&broker).await;
    let killed = shelf.back_up(&broker, 1).await;
    // This is what a kill during the last write leaves on a disk.
    let names = fs::read_dir(shelf.folder_of(&killed)).unwrap().map(|entry| entry.unwrap().path());
    for manifest in Vec::from_iter(names.filter(|path| path.to_str().unwrap().contains("/whole_"))) {
        fs::rename(&manifest, format!("{}#1", manifest.display())).unwrap();
    }
    assert_eq!(shelf.list().await, [(0, State::Whole), (1, State::Unfinished)]);
    assert_eq!(shelf.check(None).await, Ok(1));
    assert!(shelf.check(Some(&killed.backup.id)).await.unwrap_err().contains("never finished"));

    assert_eq!(shelf.back_up(&broker, 3).await.backup.parent, Some(whole.id));
    assert_eq!(shelf.check(None).await, Ok(2));
    assert!(!shelf.folder_of(&killed).exists());
}

#[tokio::test]
async fn a_backup_that_fails_leaves_nothing_and_prunes_nothing() {
    let (shelf, broker) = (Shelf::new(), installation().await);
    shelf.back_up(&broker, 0).await;
    // This broker remembers the backup, but has lost the commits.
    let (damaged, history) =
        (MemoryBroker::default(), open(&broker).await.bucket().get("backup").await.unwrap());
    let bucket = open(&damaged).await.bucket();
    bucket.put("backup", history.value.unwrap().to_vec(), KeyRevision::ABSENT).await.unwrap();
    let error = shelf.try_back_up(&damaged, 1).await.unwrap_err();
    assert!(error.to_string().contains("damaged"), "{error:#}");
    assert_eq!(shelf.list().await, [(0, State::Whole)]);
}

#[tokio::test]
async fn a_chain_that_has_lost_a_part_is_refused_and_is_not_continued() {
    let (shelf, broker) = (Shelf::new(), installation().await);
    let base = shelf.back_up(&broker, 0).await;
    shelf.back_up(&broker, 1).await;
    fs::remove_file(shelf.folder_of(&base).join("00000000")).unwrap();
    assert_eq!(shelf.list().await, [(0, State::Broken), (1, State::Broken)]);
    assert!(shelf.check(None).await.unwrap_err().contains("is missing"));
    assert_eq!(shelf.back_up(&broker, 2).await.backup.parent, None);
    assert_eq!(shelf.check(None).await, Ok(1));
}

#[tokio::test]
async fn a_broker_that_was_set_back_does_not_continue_the_backups_that_it_has_forgotten() {
    let (shelf, broker) = (Shelf::new(), installation().await);
    let first = shelf.back_up(&broker, 0).await.backup;
    let bucket = open(&broker).await.bucket();
    let snapshot = bucket.get("backup").await.unwrap().value.unwrap();
    shelf.back_up(&broker, 1).await;
    bucket.put("backup", snapshot.to_vec(), bucket.get("backup").await.unwrap().revision).await.unwrap();
    assert_eq!(shelf.back_up(&broker, 2).await.backup.parent, Some(first.id));
}

#[tokio::test]
async fn a_forgotten_backup_shows_a_rollback_only_if_it_lies_beyond_the_journal() {
    let (shelf, broker, set_back) = (Shelf::new(), installation().await, installation().await);
    shelf.back_up(&broker, 0).await;
    let snapshot = open(&broker).await.bucket().get("backup").await.unwrap().value.unwrap();
    write_to(&broker).await;
    let forgotten = shelf.back_up(&broker, 1).await.backup.id;
    for broker in [&broker, &set_back] {
        let bucket = open(broker).await.bucket();
        bucket.put("backup", snapshot.to_vec(), bucket.get("backup").await.unwrap().revision).await.unwrap();
    }
    shelf.store.require_not_set_back(&open(&broker).await).await.unwrap();
    let error = shelf.store.require_not_set_back(&open(&set_back).await).await.unwrap_err().to_string();
    assert!(error.contains("set back") && error.contains(&format!("--at {forgotten}")), "{error}");

    // A backup that is taken all the same ends the refusals.
    shelf.back_up(&set_back, 200).await;
    shelf.store.require_not_set_back(&open(&set_back).await).await.unwrap();
}

#[tokio::test]
async fn a_check_names_the_backup_of_the_chain_that_is_damaged() {
    let (shelf, broker) = (Shelf::new(), installation().await);
    let full = shelf.back_up(&broker, 0).await;
    shelf.back_up(&broker, 1).await;
    let part = shelf.folder_of(&full).join("00000000");
    let mut bytes = fs::read(&part).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&part, bytes).unwrap();
    let error = shelf.check(None).await.unwrap_err();
    assert!(error.contains(&full.backup.id.to_string()) && error.contains("backup --full"), "{error}");
}

#[tokio::test]
async fn backups_that_overlap_are_each_whole() {
    let (shelf, broker) = (Shelf::new(), installation().await);
    for commits in 1..=3 {
        let journal =
            Journal::open_existing(Host::system(), Arc::new(broker.clone()), &config()).await.unwrap();
        let (one, other) =
            tokio::join!(shelf.store.back_up(&journal, POLICY), shelf.store.back_up(&journal, POLICY));
        for written in [one, other] {
            assert_eq!(shelf.check(Some(&written.unwrap().backup.id)).await, Ok(commits));
        }
        write_to(&broker).await;
    }
}
