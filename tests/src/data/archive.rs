//! Tests the backup file, and what it holds while writes and removals go on. The broker is in memory.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use everturn_base::{Author, Blob, Hop, Host, KeyRevision, Payload, StreamId, Timestamp};
use everturn_broker::{Broker, MemoryBroker, Write};
use everturn_journal::{Append, BackupError, Config, Contents, Events, Journal, NewEvent, Outcome};
use everturn_testkit::{Fate, Interference, Link, with_virtual_time};
use futures::future::BoxFuture;

pub fn host(seed: u64) -> Host {
    Host::simulated(seed, Timestamp::from_micros(1_800_000_000_000_000))
}

/// Returns the seeds to try. `EVERTURN_BACKUP_SEEDS` asks for more than the usual number.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("EVERTURN_BACKUP_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

pub fn config() -> Config {
    Config { partitions: Some(4), shards: Some(4), ..Config::new("test") }
}

pub async fn open(broker: &MemoryBroker) -> Journal {
    Journal::open(host(0), Arc::new(broker.clone()), &config()).await.unwrap()
}

pub async fn back_up(journal: &Journal) -> Vec<u8> {
    let mut file = Vec::new();
    journal.back_up(&mut file).await.unwrap();
    file
}

pub async fn restore(broker: impl Broker, file: &[u8]) -> Result<Contents, BackupError> {
    Journal::restore(host(1), Arc::new(broker), &Config::new("test"), file.to_vec().into()).await
}

pub fn id(path: &str) -> StreamId {
    StreamId::parse("default", path).unwrap()
}

pub async fn events(journal: &Journal, id: &StreamId) -> Events {
    let stream = journal.stream(id);
    stream.refresh().await.unwrap();
    stream.read_page(0, 100_000).await.unwrap()
}

/// Appends an event that refers to a new blob.
pub async fn note(journal: &Journal, id: &StreamId, cause: Option<Hop>) -> Hop {
    let stream = journal.stream(id);
    let blob = stream.put_blob(&journal.host().random::<8>().to_vec().into()).await.unwrap();
    let author = if cause.is_some() { Author::CrossPost } else { Author::Processor("test".to_owned()) };
    let (payload, chain) = (Payload::new(&blob).unwrap(), cause.into_iter().collect());
    let event = NewEvent { event_type: "test/noted".to_owned(), payload, key: None, author, chain };
    let Outcome::Committed(offsets) = stream.append(Append::of([event])).await.unwrap() else { panic!() };
    Hop { processor: "test".to_owned(), stream: id.clone(), offset: offsets[0] }
}

async fn small_backup() -> (Journal, Vec<u8>) {
    let journal = open(&MemoryBroker::default()).await;
    for name in ["a", "b", "a"] {
        note(&journal, &id(&format!("app/{name}")), None).await;
    }
    journal.secrets().put("default.secret.a", b"sealed".to_vec(), KeyRevision::ABSENT).await.unwrap();
    let file = back_up(&journal).await;
    (journal, file)
}

#[test]
fn a_file_that_is_cut_or_changed_anywhere_is_refused_before_anything_is_written() {
    with_virtual_time(async {
        let ((_, file), broker) = (small_backup().await, MemoryBroker::default());
        for at in 0..file.len() {
            let mut changed = file.clone();
            changed[at] ^= 1;
            for bad in [&changed, &file[..at], &[&file[..], &file[at..]].concat()] {
                assert!(
                    matches!(restore(broker.clone(), bad).await, Err(BackupError::Unusable(_))),
                    "at {at}"
                );
            }
        }
        assert!(broker.state("KV_test_fleet").await.is_err());
    });
}

/// Lets so many writes through, every other one unconfirmed, and then fails for good.
struct CutOff(AtomicU64);

impl Interference for CutOff {
    fn write(&self, _: &Write) -> Fate {
        match self.0.load(Relaxed) {
            0 => Fate::Refused(everturn_broker::Error::Refused("cut off".to_owned())),
            left => {
                self.0.store(left - 1, Relaxed);
                match left % 2 {
                    0 => Fate::Unconfirmed {
                        time_out: Duration::from_secs(1),
                        lands_after: Some(Duration::ZERO),
                    },
                    _ => Fate::Delivered,
                }
            }
        }
    }
}

#[test]
fn a_restore_that_is_cut_off_at_any_write_keeps_services_out_and_can_be_run_again() {
    with_virtual_time(async {
        let (original, file) = small_backup().await;
        let other = back_up(&open(&MemoryBroker::default()).await).await;
        for writes in 1..100 {
            let broker = MemoryBroker::default();
            let link = Link::new(Arc::new(broker.clone()), host(1), Arc::new(CutOff(writes.into())));
            if restore(link, &file).await.is_ok() {
                return assert!(writes > 8);
            }
            let refusal = Journal::open(host(2), Arc::new(broker.clone()), &config()).await.err().unwrap();
            assert!(refusal.to_string().contains("half restored"), "{refusal}");
            assert!(
                restore(broker.clone(), &other).await.unwrap_err().to_string().contains("another backup")
            );

            restore(broker.clone(), &file).await.unwrap();
            let restored = open(&broker).await;
            assert!(restored.layout().era > original.layout().era);
            assert_eq!(restored.verify().await.unwrap().commits, 3);
            assert_eq!(events(&restored, &id("app/a")).await, events(&original, &id("app/a")).await);
            assert_eq!(restored.secrets().get("default.secret.a").await.unwrap().value.unwrap(), "sealed");
        }
        panic!("no restore ended");
    });
}

/// Each request takes its own time, so that the shards are seen at different moments.
pub struct Uneven(pub Host);

impl Interference for Uneven {
    fn delay(&self, _: &str, _: bool) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(Duration::from_millis(u64::from(self.0.random::<1>()[0] / 16))))
    }
}

#[test]
fn a_backup_under_load_holds_each_effects_cause_and_blob_and_no_part_of_a_removed_stream() {
    for seed in seeds(16) {
        with_virtual_time(async {
            let (broker, random) = (MemoryBroker::default(), host(seed));
            let journal = open(&broker).await;
            let streams: Vec<_> = (0..8).map(|number| id(&format!("app/{number}"))).collect();
            let load = async {
                let mut cause = None;
                loop {
                    let [pick, fate] = random.random();
                    cause = Some(note(&journal, &streams[usize::from(pick % 8)], cause.take()).await);
                    if fate < 8 {
                        let doomed = journal.stream(&streams[usize::from(fate)]);
                        doomed.remove("test", None).await.unwrap();
                        doomed.purge_removed().await.unwrap();
                    }
                    tokio::time::sleep(Duration::from_millis(2)).await;
                }
            };
            let backing_up = async {
                let link = Link::new(Arc::new(broker.clone()), host(seed), Arc::new(Uneven(random.clone())));
                tokio::time::sleep(Duration::from_millis(60)).await;
                back_up(&Journal::open_existing(host(seed), Arc::new(link), &config()).await.unwrap()).await
            };
            let file = tokio::select! { biased; file = backing_up => file, () = load => unreachable!() };

            let copy = MemoryBroker::default();
            assert!(restore(copy.clone(), &file).await.unwrap().commits > 10);
            assert_consistent(&open(&copy).await, &streams, seed).await;
        });
    }
}

/// Asserts that a restored journal has no flaw, and holds the blob and the cause of each note.
pub async fn assert_consistent(restored: &Journal, streams: &[StreamId], seed: u64) {
    let flaws = restored.verify().await.unwrap().flaws;
    assert!(flaws.is_empty(), "seed {seed}: {flaws:?}");
    for stream in streams {
        for event in events(restored, stream).await.iter().filter(|it| it.event_type == "test/noted") {
            let blob: Blob = event.payload.decode().unwrap();
            assert!(restored.stream(stream).blob(&blob).await.unwrap().is_some(), "seed {seed}");
            for cause in &event.chain {
                let head = restored.stream(&cause.stream).refresh().await.unwrap();
                assert!(cause.offset <= head.offset, "seed {seed}: {stream} lacks {cause:?}");
            }
        }
    }
}
