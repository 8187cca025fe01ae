//! What each project stores, how much it may, and cleaning up when the storage is full.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use bytes::Bytes;
use everturn_base::{Author, Host, StreamId, Timestamp};
use everturn_broker::{Broker, EVERYTHING, MemoryBroker, Write};
use everturn_contracts::project::{self, Limits, Project};
use everturn_journal::{Append, Config, Error, Journal, NewEvent, Stream};
use everturn_processor::retry_while_unavailable;
use everturn_testkit::{Fate, Interference, Link, with_virtual_time};
use futures::future::join_all;
use tokio::time::{Duration, sleep, timeout};

use super::{Site, event, id};
use crate::data::archive::{back_up, restore};

/// Longer than a process trusts what it has read.
const A_WHILE: Duration = Duration::from_secs(2);

fn text(bytes: usize) -> Append {
    Append::of([event(None, &format!("{:?}", "x".repeat(bytes)))])
}

fn stream(journal: &Journal, project: &str, name: &str) -> Stream {
    journal.stream(&StreamId::new(project, ["app", name]).unwrap())
}

async fn process(broker: impl Broker, seed: u64, mebibytes: u64) -> Journal {
    let config = Config { storage_bytes: Some(mebibytes << 20), ..Config::new("test") };
    Journal::open(Host::simulated(seed, Timestamp::default()), Arc::new(broker), &config).await.unwrap()
}

async fn declare(journal: &Journal, name: &str, storage_mib: Option<u64>) {
    let project = Project { limits: Limits { storage_mib, ..Limits::default() }, ..Project::default() };
    let event = NewEvent::new(Author::Service("test".to_owned()), &project).unwrap();
    let _committed =
        journal.stream(&project::stream(name).unwrap()).append(Append::of([event])).await.unwrap();
}

/// Appends as the gateway does with new work.
async fn add(stream: &Stream, bytes: usize) -> Result<(), Error> {
    let _room = stream.reserve_room(bytes).await?;
    stream.append(text(bytes)).await.map(drop)
}

/// Adds new work until it is refused, and returns how many bytes were admitted.
async fn fill(stream: &Stream, bytes: usize) -> (usize, Error) {
    let mut admitted = 0;
    loop {
        match add(stream, bytes).await {
            Ok(()) => admitted += bytes,
            Err(refusal) => return (admitted, refusal),
        }
    }
}

async fn used(journal: &Journal, project: &str) -> (u64, u64) {
    let used = retry_while_unavailable(|| journal.storage_use(project)).await.unwrap();
    (used.event_bytes, used.blob_bytes)
}

/// Gives a stream 20 kB of events and 300 kB of blobs.
async fn stock(stream: &Stream) {
    let blob = Bytes::from(vec![7; 300_000]);
    retry_while_unavailable(|| stream.put_blob(&blob)).await.unwrap();
    let _committed = retry_while_unavailable(|| stream.append(text(20_000))).await.unwrap();
}

/// Checks that a project holds what `stock` gave one stream, and no more than a few tombstones beside it.
fn assert_one_is_left((events, blobs): (u64, u64), context: impl std::fmt::Debug) {
    assert!((20_000..22_000).contains(&events), "{events} bytes of events: {context:?}");
    assert!((300_000..301_000).contains(&blobs), "{blobs} bytes of blobs: {context:?}");
}

pub async fn racing_purges_free_a_projects_room_once(site: &Site) {
    let journals = [site.process().await, site.process().await];
    for (project, name) in [("shop", "kept"), ("shop", "gone"), ("bank", "gone")] {
        stock(&stream(&journals[0], project, name)).await;
    }
    let passing = Bytes::from(vec![1; 5000]);
    stream(&journals[0], "shop", "kept").put_passing_blob(&passing, Duration::from_secs(60)).await.unwrap();
    stream(&journals[0], "shop", "gone").remove("test", None).await.unwrap();
    join_all(journals.iter().map(async |journal| {
        let gone = stream(journal, "shop", "gone");
        gone.refresh().await.unwrap();
        retry_while_unavailable(|| gone.purge_removed()).await.unwrap();
    }))
    .await;
    for project in ["shop", "bank"] {
        assert_one_is_left(used(&journals[1], project).await, project);
    }
}

pub async fn a_log_with_no_byte_left_can_be_cleaned_up(site: &Site) {
    let config = Config { storage_bytes: Some(8 << 20), shards: Some(8), ..site.config.clone() };
    let broker = site.broker().await;
    let journal = site.open(broker.clone(), &config).await.unwrap();
    let stream = journal.stream(&id("app/s"));
    let mut admitted = 0;
    while stream.append(text(100_000)).await.is_ok() {
        admitted += 1;
    }
    assert_eq!(admitted, 6, "96% of a shard of 650 kB");

    // An earlier release kept no reserve, so it could leave a shard like this.
    let partition = journal.layout().partition_of(stream.id());
    let subject = format!("{}.w.j.{partition}.app.=.default.filler", config.namespace);
    for bytes in [16_000, 1000, 50, 1] {
        let write = Write { subject: subject.clone(), payload: vec![0; bytes].into(), ..Write::default() };
        while broker.write(write.clone()).await != Err(everturn_broker::Error::Full) {}
    }
    assert_eq!(stream.append(text(1)).await, Err(Error::Full));

    let _committed = stream.append(Append { is_cleanup: true, ..text(100) }).await.unwrap();
    assert!(stream.remove("test", None).await.unwrap());
    retry_while_unavailable(|| stream.purge_removed()).await.unwrap();
    assert_eq!(add(&stream, 100_000).await, Ok(()));
    let log = format!("{}_journal_{}", config.namespace, journal.layout().shard_of(partition));
    assert!(broker.state(&log).await.unwrap().max_bytes < 680_000);
}

#[test]
fn a_purge_that_is_cut_off_at_any_write_frees_its_room_once() {
    struct Crash(AtomicUsize, Fate);
    impl Interference for Crash {
        fn write(&self, _: &Write) -> Fate {
            if self.0.fetch_sub(1, Ordering::Relaxed) == 0 { self.1.clone() } else { Fate::Delivered }
        }
    }
    let mut crashes = 0;
    for (step, fate) in (0..9).flat_map(|step| [(step, Fate::CrashBefore), (step, Fate::CrashAfter)]) {
        crashes += with_virtual_time(async {
            let broker = MemoryBroker::default();
            let journal = process(broker.clone(), 1, 4096).await;
            let [kept, gone] = ["kept", "gone"].map(|name| stream(&journal, "shop", name));
            futures::join!(stock(&kept), stock(&gone));
            gone.remove("test", None).await.unwrap();

            let (host, crash) = (Host::simulated(2, Timestamp::default()), Crash(step.into(), fate.clone()));
            let doomed = process(Link::new(Arc::new(broker), host, Arc::new(crash)), 2, 4096).await;
            let has_crashed =
                timeout(A_WHILE, stream(&doomed, "shop", "gone").purge_removed()).await.is_err();
            gone.purge_removed().await.unwrap();
            assert_one_is_left(used(&journal, "shop").await, (step, &fate));
            u32::from(has_crashed)
        });
    }
    assert_eq!(crashes, 16, "a purge makes eight writes");
}

#[test]
fn a_limit_holds_across_processes_and_for_writes_at_once_and_a_removal_makes_room() {
    with_virtual_time(async {
        let broker = MemoryBroker::default();
        let journals = join_all((0..3).map(|seed| process(broker.clone(), seed, 4096))).await;
        declare(&journals[0], "shop", Some(1)).await;
        let streams = Vec::from_iter((0..50).map(|name| stream(&journals[0], "shop", &name.to_string())));
        let verdicts = join_all(streams.iter().map(|stream| add(stream, 100_000))).await;
        assert_eq!(verdicts.iter().flatten().count(), 10);

        for journal in &journals {
            let (_, refusal) = fill(&stream(journal, "shop", "more"), 5000).await;
            assert!(
                matches!(&refusal, Error::OverLimit(over) if over.limit == "limits.storage_mib"),
                "{refusal}"
            );
        }
        let (held, _) = used(&journals[1], "shop").await;
        assert!(held.abs_diff(1 << 20) < 50_000, "{held}");
        let blob = Bytes::from(vec![0; 200_000]);
        assert!(matches!(streams[0].put_blob(&blob).await, Err(Error::OverLimit(_))));

        for stream in &streams {
            stream.remove("test", None).await.unwrap();
            stream.purge_removed().await.unwrap();
        }
        sleep(A_WHILE).await;
        assert_eq!(add(&stream(&journals[2], "shop", "more"), 400_000).await, Ok(()));
    });
}

#[test]
fn projects_that_aim_at_one_shard_each_leave_room_for_the_next() {
    with_virtual_time(async {
        let journal = process(MemoryBroker::default(), 1, 8).await;
        let layout = journal.layout();
        let in_first_shard = |project: &str| {
            let mut streams = (0..).map(|name| stream(&journal, project, &name.to_string()));
            streams.find(|stream| layout.shard_of(layout.partition_of(stream.id())) == 0).unwrap()
        };
        let free = async || {
            let logs = journal.log_health().await.unwrap();
            let shard = logs.iter().find(|log| log.name == "journal_0").unwrap();
            shard.max_bytes as f64 * 0.9 - shard.bytes as f64
        };
        for (project, storage_mib, share) in
            [("a", None, 0.5), ("b", None, 0.5), ("large", Some(1000), 0.8), ("default", None, 0.8)]
        {
            declare(&journal, project, storage_mib).await;
            let found = free().await;
            let (_, refusal) = fill(&in_first_shard(project), 2000).await;
            assert!(matches!(refusal, Error::OverLimit(_)), "{project}: {refusal}");
            let taken = found - free().await;
            assert!((share - 0.1..=share).contains(&(taken / found)), "{project} took {taken} of {found}");
        }
        assert_eq!(add(&in_first_shard("next"), 1000).await, Ok(()));
    });
}

#[test]
fn a_project_cannot_fill_the_catalogue_with_tiny_streams() {
    with_virtual_time(async {
        let broker = MemoryBroker::default();
        let config = Config { storage_bytes: Some(1 << 20), shards: Some(1), ..Config::new("test") };
        let journal =
            Journal::open(Host::simulated(1, Timestamp::default()), Arc::new(broker), &config).await.unwrap();
        let mut names = (0..).map(|number| format!("{number:0200}"));
        let refusal = loop {
            if let Err(refusal) = add(&stream(&journal, "shop", &names.next().unwrap()), 1).await {
                break refusal;
            }
            sleep(A_WHILE).await;
        };
        assert!(refusal.to_string().contains("room for streams"), "{refusal}");
        assert_eq!(add(&stream(&journal, "bank", "s"), 1).await, Ok(()));
    });
}

#[test]
fn what_lapses_by_itself_is_bounded_too() {
    with_virtual_time(async {
        let journal = process(MemoryBroker::default(), 1, 8).await;
        let [shop, bank] = ["shop", "bank"].map(|project| stream(&journal, project, "s"));
        let life = Duration::from_secs(3600);
        let pass = async |stream: &Stream, byte: u8| {
            stream.put_passing_blob(&vec![byte; 100_000].into(), life).await
        };
        let (mut passed, mut pushed) = (0, 0);
        while pass(&shop, passed).await.is_ok() {
            passed += 1;
        }
        while shop.check_room_to_push(10_000).await.is_ok() {
            pushed += 1;
        }
        assert_eq!(
            (passed, pushed),
            (7, 12),
            "half of the blobs' 1.36 MB, and a quarter of the live log's 500 kB"
        );
        assert!(pass(&bank, 0).await.is_ok() && bank.check_room_to_push(10_000).await.is_ok());
        sleep(2 * life).await;
        assert!(pass(&shop, 0).await.is_ok() && shop.check_room_to_push(10_000).await.is_ok());
    });
}

#[test]
fn a_project_over_its_limit_can_clean_up_but_not_fill_a_shard_by_it() {
    with_virtual_time(async {
        let journal = process(MemoryBroker::default(), 1, 64).await;
        let [old, log] = ["old", "log"].map(|name| stream(&journal, "shop", name));
        stock(&old).await;
        declare(&journal, "shop", Some(0)).await;
        let clean_up = async || log.append(Append { is_cleanup: true, ..text(4000) }).await.is_ok();
        let (mut steered, mut cleaned) = (0, 0);
        while log.append_to_finish(text(4000)).await.is_ok() {
            steered += 1;
        }
        while clean_up().await {
            cleaned += 1;
        }
        assert_eq!((steered, cleaned), (64, 64), "each has 256 KiB");

        for stream in [&old, &log] {
            assert!(stream.remove("test", None).await.unwrap());
            stream.purge_removed().await.unwrap();
        }
        sleep(A_WHILE).await;
        assert!(clean_up().await);
    });
}

#[test]
fn a_restore_counts_what_each_project_stores() {
    with_virtual_time(async {
        let journal = process(MemoryBroker::default(), 1, 4096).await;
        for name in ["kept", "purged", "removed"] {
            stock(&stream(&journal, "shop", name)).await;
        }
        for name in ["purged", "removed"] {
            stream(&journal, "shop", name).remove("test", None).await.unwrap();
        }
        stream(&journal, "shop", "purged").purge_removed().await.unwrap();

        let broker = MemoryBroker::default();
        restore(broker.clone(), &back_up(&journal).await).await.unwrap();
        let counts = broker.read("KV_test_fleet", EVERYTHING, Default::default(), 100).await.unwrap();
        assert!(counts.iter().any(|record| record.subject.ends_with(".stored.shop")));
        let restored = process(broker, 2, 4096).await;
        stream(&restored, "shop", "removed").purge_removed().await.unwrap();
        assert_one_is_left(used(&restored, "shop").await, "restored");
    });
}
