//! Tests that a chain of incremental backups restores what a full one does. The broker is in memory.

use std::{
    cell::Cell,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use everturn_base::{Blob, Hop, KeyRevision, Sequence, StreamId};
use everturn_broker::{Broker, MemoryBroker, Write};
use everturn_journal::{Config, Contents, Journal, Mark, Opener, Source};
use everturn_testkit::{Interference, Link, with_virtual_time};
use futures::{StreamExt, future::BoxFuture, stream};
use serde_json::json;

use super::archive::{Uneven, assert_consistent, back_up, config, host, id, note, open, seeds};

#[derive(Default)]
struct Chain {
    files: Vec<Bytes>,
    mark: Option<Mark>,
}

impl Chain {
    async fn extend(&mut self, journal: &Journal) -> Contents {
        let mut file = Vec::new();
        let (contents, mark) = journal.back_up_since(self.mark.as_ref(), &mut file).await.unwrap();
        // A mark reaches the next backup through a store.
        self.mark = Some(serde_json::from_value(json!(mark)).unwrap());
        self.files.push(file.into());
        contents
    }
}

fn source(files: &[Bytes]) -> Source {
    let opener = |file: Bytes| -> Opener { Arc::new(move || stream::iter([Ok(file.clone())]).boxed()) };
    Source::chain(files.iter().cloned().map(opener).collect())
}

async fn restored(source: Source) -> (MemoryBroker, Contents) {
    let broker = MemoryBroker::default();
    let contents =
        Journal::restore(host(1), Arc::new(broker.clone()), &Config::new("test"), source).await.unwrap();
    (broker, contents)
}

/// Returns each message that a backup is to keep, in its log's order.
async fn stored(broker: &MemoryBroker) -> Vec<(String, Option<String>, Bytes)> {
    let mut logs = Vec::from_iter((0..4).map(|shard| (format!("test_journal_{shard}"), ">")));
    logs.extend([("test_blobs".to_owned(), ">"), ("KV_test_secrets".to_owned(), ">")]);
    logs.push(("KV_test_fleet".to_owned(), "$KV.test_fleet.activation.>"));
    let mut found = Vec::new();
    for (log, filter) in logs {
        let (mut from, start) = (Sequence::FIRST, found.len());
        while let messages = broker.read(&log, filter, from, 256).await.unwrap()
            && let Some(last) = messages.last()
        {
            from = last.sequence.next();
            found.extend(messages.into_iter().map(|it| (it.subject, it.label, it.payload)));
        }
        // A restore writes the activations all at once.
        if filter != ">" {
            found[start..].sort();
        }
    }
    found
}

/// Does at random all that changes what a backup holds.
struct Load {
    journal: Journal,
    streams: Vec<StreamId>,
    cause: Option<Hop>,
    passing: Vec<Blob>,
}

impl Load {
    async fn step(&mut self) {
        let (journal, [action, pick, variant]) = (&self.journal, self.journal.host().random::<3>());
        let stream = journal.stream(&self.streams[usize::from(pick) % self.streams.len()]);
        let (router, tally) = (journal.stream(&id("app/router")), journal.tally("default", "sums").unwrap());
        let documents = tally.documents(tally.refresh().await.unwrap().incarnation);
        let (secrets, secret) = (journal.secrets(), format!("default.secret.{}", pick % 6));
        let (name, content) = (format!("n{}", pick % 4), vec![variant; 1 + usize::from(variant % 3)]);
        match action % 32 {
            0 | 1 => {
                stream.remove("test", None).await.unwrap();
            }
            2..=4 => stream.purge_removed().await.unwrap(),
            5 | 6 => {
                let life = (variant % 2 == 0).then_some(Duration::from_secs(60));
                secrets
                    .put_for(&secret, content, secrets.get(&secret).await.unwrap().revision, life)
                    .await
                    .unwrap();
            }
            7 => {
                secrets.delete(&secret, secrets.get(&secret).await.unwrap().revision).await.unwrap();
            }
            8 | 9 => {
                let content = Bytes::from(vec![variant % 4; 3]);
                self.passing.push(router.put_passing_blob(&content, Duration::from_secs(60)).await.unwrap());
            }
            10 if let Some(blob) = self.passing.pop() => router.discard_blob(&blob).await.unwrap(),
            11 | 12 => {
                let revision = documents.get(&name, "head").await.unwrap().map_or(Sequence::ZERO, |it| it.0);
                documents.replace(&name, "head", content, revision).await.unwrap().unwrap();
            }
            13 | 14 => {
                documents.put(&format!("{name}-run"), &(variant % 3).to_string(), content).await.unwrap()
            }
            15 => documents.discard(&format!("{name}-run")).await.unwrap(),
            16 if variant < 64 => tally.remove_tally("test").await.unwrap(),
            17 => {
                let (bucket, key) = (journal.bucket(), format!("activation.test.{name}"));
                let value = json!({"heads": journal.shard_heads().await.unwrap()}).to_string().into_bytes();
                bucket.put(&key, value, bucket.get(&key).await.unwrap().revision).await.unwrap();
            }
            _ => self.cause = Some(note(journal, stream.id(), self.cause.take()).await),
        }
    }

    async fn run_until(&mut self, is_over: impl Fn() -> bool) {
        while !is_over() {
            self.step().await;
            tokio::time::sleep(Duration::from_millis(8)).await;
        }
    }
}

#[test]
fn a_chain_that_was_taken_under_load_restores_what_a_full_backup_does() {
    for seed in seeds(12) {
        with_virtual_time(async {
            let (broker, random) = (MemoryBroker::default(), host(seed + 100));
            let journal = Journal::open(host(seed), Arc::new(broker.clone()), &config()).await.unwrap();
            let link = Link::new(Arc::new(broker.clone()), random.clone(), Arc::new(Uneven(random.clone())));
            let distant = Journal::open_existing(random.clone(), Arc::new(link), &config()).await.unwrap();
            let streams = Vec::from_iter((0..6).map(|number| id(&format!("app/{number}"))));
            let mut load =
                Load { journal: journal.clone(), streams: streams.clone(), cause: None, passing: Vec::new() };
            let mut chain = Chain::default();

            for round in 0..6 {
                let is_over = Cell::new(false);
                let backing_up = async {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    chain.extend(&distant).await;
                    is_over.set(true);
                };
                futures::join!(backing_up, load.run_until(|| is_over.get()));
                // Deletion markers, passing blobs and some secrets lapse in this time, and leave no trace.
                if random.random::<1>()[0] < 128 {
                    tokio::time::sleep(Duration::from_secs(180)).await;
                }
                if round % 3 == 1 {
                    assert_consistent(&open(&restored(source(&chain.files)).await.0).await, &streams, seed)
                        .await;
                }
                if round % 3 == 2 {
                    chain.extend(&journal).await;
                    let (full, whole) = restored(back_up(&journal).await.into()).await;
                    let (chained, contents) = restored(source(&chain.files)).await;
                    assert_eq!(stored(&chained).await, stored(&full).await, "seed {seed}, round {round}");
                    let counts = |it: &Contents| (it.commits, it.blob_bytes, it.sealed_values);
                    assert_eq!(counts(&contents), counts(&whole), "seed {seed}, round {round}");
                }
            }
        });
    }
}

#[derive(Default)]
struct Reads(AtomicU64);

impl Interference for Reads {
    fn delay(&self, _: &str, _: bool) -> BoxFuture<'static, ()> {
        self.0.fetch_add(1, Relaxed);
        Box::pin(async {})
    }
}

#[test]
fn an_incremental_backup_costs_the_same_in_a_journal_ten_times_the_size() {
    let cost = |streams: u32| {
        with_virtual_time(async {
            let (broker, reads) = (MemoryBroker::default(), Arc::new(Reads::default()));
            let journal = open(&broker).await;
            for number in 0..streams {
                note(&journal, &id(&format!("app/{number}")), None).await;
                let secret = format!("default.secret.{number}");
                journal.secrets().put(&secret, b"sealed".to_vec(), KeyRevision::ABSENT).await.unwrap();
            }
            let link = Link::new(Arc::new(broker.clone()), host(1), reads.clone());
            let counted = Journal::open_existing(host(1), Arc::new(link), &config()).await.unwrap();
            let mut chain = Chain::default();
            let witness = async |text: &'static str| {
                let write =
                    Write { subject: "test.v.secrets".to_owned(), payload: text.into(), ..Write::default() };
                broker.write(write).await.unwrap();
            };
            witness("short").await;
            chain.extend(&counted).await;

            witness("a longer one").await;
            note(&journal, &id("app/0"), None).await;
            let doomed = journal.stream(&id("app/1"));
            doomed.remove("test", None).await.unwrap();
            doomed.purge_removed().await.unwrap();
            reads.0.store(0, Relaxed);
            assert_eq!(chain.extend(&counted).await.commits, 2);
            (reads.0.load(Relaxed), chain.files[1].len())
        })
    };
    let ((few_reads, few_bytes), (reads, bytes)) = (cost(60), cost(600));
    assert_eq!(reads, few_reads);
    // Only the sequences have more digits.
    assert!(bytes < few_bytes + 40, "{few_bytes} bytes became {bytes}");
}

#[test]
fn a_chain_with_a_backup_missing_or_out_of_place_is_refused() {
    with_virtual_time(async {
        let (journal, mut chain) = (open(&MemoryBroker::default()).await, Chain::default());
        for _ in 0..3 {
            note(&journal, &id("app/a"), None).await;
            chain.extend(&journal).await;
        }
        assert_eq!(source(&chain.files).check().await.unwrap().commits, 3);
        for order in [&[][..], &[1], &[1, 2], &[0, 2], &[0, 2, 1], &[0, 0], &[0, 1, 1]] {
            let files = Vec::from_iter(order.iter().map(|number: &usize| chain.files[*number].clone()));
            let error = source(&files).check().await.unwrap_err().to_string();
            assert_eq!(error, "a backup that it builds on is missing", "{order:?}");
        }
    });
}

#[test]
fn a_chain_is_not_continued_on_a_broker_that_has_lost_commits() {
    with_virtual_time(async {
        let (journal, mut chain) = (open(&MemoryBroker::default()).await, Chain::default());
        note(&journal, &id("app/a"), None).await;
        chain.extend(&journal).await;
        let emptied = open(&MemoryBroker::default()).await;
        let error = emptied.back_up_since(chain.mark.as_ref(), Vec::new()).await.unwrap_err().to_string();
        assert!(error.contains("holds less than it did at the last backup"), "{error}");
    });
}
