//! Tests restores into other numbers of partitions and shards, against a model. The broker is in memory.

use std::{sync::Arc, time::Duration};

use everturn_agent_contract::ledger::{Charges, Ledger, Question};
use everturn_base::{Author, Blob, Host, KeyRevision, Payload, Sequence, StreamId};
use everturn_broker::MemoryBroker;
use everturn_journal::{Append, Config, Delivery, Events, Journal, Layout, NewEvent, Outcome};
use everturn_testkit::with_virtual_time;
use serde_json::{Value, json};

use super::archive::{back_up, events, host, id};

const STREAMS: u32 = 12;

/// One commit. Its index in the model's list is its true order.
struct Written {
    stream: StreamId,
    offset: u64,
    layout: Layout,
    is_tombstone: bool,
    blob: Option<Blob>,
}

struct World {
    host: Host,
    journal: Journal,
    written: Vec<Written>,
    /// For each activation, this is how many commits had been written before it.
    activations: Vec<usize>,
    tokens: u64,
}

fn below(host: &Host, bound: u32) -> u32 {
    u32::from_be_bytes(host.random()) % bound
}

fn any_config(host: &Host) -> Config {
    let partitions = [1, 2, 4, 6, 8, 16][below(host, 6) as usize];
    Config {
        partitions: Some(partitions),
        shards: Some(1 + below(host, partitions.min(4))),
        ..Config::new("test")
    }
}

fn stream_id(number: u32) -> StreamId {
    id(&format!("app/{number}"))
}

impl World {
    async fn new(seed: u64) -> Self {
        let host = host(seed);
        let journal =
            Journal::open(host.clone(), Arc::new(MemoryBroker::default()), &any_config(&host)).await.unwrap();
        Self { host, journal, written: Vec::new(), activations: Vec::new(), tokens: 0 }
    }

    async fn step(&mut self) {
        tokio::time::sleep(Duration::from_millis(1)).await;
        let stream = stream_id(below(&self.host, STREAMS));
        match below(&self.host, 40) {
            0..=2 => self.remove(stream).await,
            3..=4 => self.activate().await,
            5..=10 => {
                let partition = self.journal.layout().partition_of(&stream);
                self.count(partition, below(&self.host, 12) as usize).await;
            }
            11 if below(&self.host, 3) == 0 => {
                self.ledger().remove("test").await.unwrap();
                self.tokens = 0;
            }
            _ => self.spend(stream).await,
        }
    }

    async fn spend(&mut self, id: StreamId) {
        let (stream, tokens) = (self.journal.stream(&id), u64::from(1 + below(&self.host, 1_000_000)));
        let blob = stream.put_blob(&tokens.to_string().into()).await.unwrap();
        let usage = json!({"input_tokens": tokens, "output_tokens": 0});
        let payload =
            Payload::new(&json!({"request": 1, "attempt": 1, "model": "a/b", "usage": usage})).unwrap();
        let (event_type, author) = ("agent/tokens-spent".to_owned(), Author::Processor("test".to_owned()));
        let event = NewEvent { event_type, payload, key: None, author, chain: Vec::new() };
        let Outcome::Committed(offsets) = stream.append(Append::of([event])).await.unwrap() else { panic!() };
        let layout = self.journal.layout();
        self.written.push(Written {
            stream: id,
            offset: offsets[0],
            layout,
            is_tombstone: false,
            blob: Some(blob),
        });
        self.tokens += tokens;
    }

    async fn remove(&mut self, id: StreamId) {
        let stream = self.journal.stream(&id);
        assert!(stream.remove_again(&format!("test{}", self.written.len()), None).await.unwrap());
        let (offset, layout) = (stream.head().await.unwrap().offset, self.journal.layout());
        self.written.push(Written { stream: id, offset, layout, is_tombstone: true, blob: None });
        if below(&self.host, 2) == 0 {
            stream.purge_removed().await.unwrap();
        }
    }

    async fn activate(&mut self) {
        let record = json!({"heads": self.journal.shard_heads().await.unwrap(), "types": ["kept"]});
        let key = format!("activation.test.p{}", self.activations.len());
        self.journal.bucket().put(&key, record.to_string().into_bytes(), KeyRevision::ABSENT).await.unwrap();
        self.activations.push(self.written.len());
    }

    fn ledger(&self) -> Ledger {
        Ledger::of(&self.journal, "default").unwrap()
    }

    async fn commits_in(&self, shard: u32) -> Vec<Delivery> {
        let (head, mut all) = (self.journal.shard_heads().await.unwrap()[shard as usize], Vec::new());
        loop {
            let after = all.last().map_or(Sequence::ZERO, Delivery::position);
            let commits = self.journal.commits_of("default", shard as usize, after, head).await.unwrap();
            if commits.is_empty() {
                return all;
            }
            all.extend(commits);
        }
    }

    /// Hands the ledger a partition's first commits, as a worker does that has lost its cursor.
    async fn count(&self, partition: u32, most: usize) {
        let (commits, mut charges) =
            (self.commits_in(self.journal.layout().shard_of(partition)).await, Vec::new());
        for commit in commits.iter().filter(|commit| commit.partition == partition).take(most) {
            charges.extend(Charges::read(&self.journal, commit).await.unwrap().map(Arc::new));
        }
        self.ledger().add(&charges).await.unwrap();
    }

    async fn restore(&mut self, config: &Config) {
        let (broker, file) = (Arc::new(MemoryBroker::default()), back_up(&self.journal).await);
        Journal::restore(self.host.clone(), broker.clone(), config, file.into()).await.unwrap();
        self.journal = Journal::open(self.host.clone(), broker, config).await.unwrap();
    }

    /// Returns what must read the same after a restore.
    async fn readings(&self) -> (Vec<Events>, Vec<StreamId>, Vec<String>, Value) {
        let mut streams = Vec::new();
        for number in 0..STREAMS {
            streams.push(events(&self.journal, &stream_id(number)).await);
        }
        let listed = self.journal.list("default", "app", None, 100).await.unwrap().items;
        let addresses = (0..STREAMS).map(|number| self.journal.layout().first_address(&stream_id(number)));
        let verified = self.journal.verify().await.unwrap();
        assert_eq!(verified.flaw_count, 0, "{verified:?}");
        (streams, listed.into_iter().map(|item| item.stream).collect(), addresses.collect(), json!(verified))
    }

    /// Returns the commits of the streams' present incarnations, each with its true order.
    fn live(&self) -> Vec<(usize, &Written)> {
        let is_removed = |(order, commit): &(usize, &Written)| {
            self.written[order + 1..].iter().any(|later| later.is_tombstone && later.stream == commit.stream)
        };
        self.written.iter().enumerate().filter(|commit| !is_removed(commit)).collect()
    }

    async fn check_removals_and_blobs(&self) {
        let live = self.live();
        for (order, cause) in &live {
            let source = self.journal.stream(&cause.stream);
            if let Some(blob) = &cause.blob {
                assert!(source.blob(blob).await.unwrap().is_some());
            }
            for (removal, tombstone) in
                live.iter().filter(|(_, it)| it.is_tombstone && it.stream != cause.stream)
            {
                let target = self.journal.stream(&tombstone.stream);
                let is_dropped =
                    target.was_removed_after(tombstone.offset, &source, cause.offset).await.unwrap();
                assert_eq!(is_dropped, order < removal, "commit {order} and tombstone {removal}");
            }
        }
    }

    async fn check_activations_and_former_shards(&self) {
        let mut heads = Vec::new();
        for number in 0..self.activations.len() {
            let entry = self.journal.bucket().get(&format!("activation.test.p{number}")).await.unwrap();
            let record: Value = serde_json::from_slice(&entry.value.unwrap()).unwrap();
            assert_eq!(record["types"], json!(["kept"]));
            heads.push(record["heads"].clone());
        }
        for shard in 0..self.journal.layout().shards {
            for commit in self.commits_in(shard).await.iter().filter(|commit| commit.stream.kind() == "app") {
                let offset = *commit.offsets().unwrap().start();
                let order = self
                    .written
                    .iter()
                    .position(|it| it.stream == commit.stream && it.offset == offset)
                    .unwrap();
                for (heads, written_before) in heads.iter().zip(&self.activations) {
                    let head = heads[shard as usize].as_u64().unwrap();
                    assert_eq!(commit.sequence() <= head, order < *written_before, "commit {order}");
                }
                for Written { layout, .. } in self.written.iter().step_by(16) {
                    let existed = self.written[order].layout.era <= layout.era;
                    let then = existed.then(|| layout.shard_of(layout.partition_of(&commit.stream)));
                    assert_eq!(commit.shard_in(layout.era.get()), then, "commit {order}");
                }
            }
        }
    }

    /// Compares the storage that the restore has counted with a count from the broker's logs.
    async fn check_counts(&self) {
        let (bucket, restored) = (self.journal.bucket(), self.journal.storage_use("default").await.unwrap());
        let shards = (0..self.journal.layout().shards).map(|shard| format!("counted.{shard}"));
        for key in shards.chain(["counted.blobs".to_owned(), "stored.default".to_owned()]) {
            bucket.delete(&key, bucket.get(&key).await.unwrap().revision).await.unwrap();
        }
        assert_eq!(self.journal.storage_use("default").await.unwrap(), restored);
    }

    async fn check_usage(&self) {
        for partition in 0..self.journal.layout().partitions {
            self.count(partition, usize::MAX).await;
        }
        let report = self.ledger().report(&Question { limit: 10, ..Question::default() }).await.unwrap();
        assert_eq!(report.groups.iter().map(|group| group.counts.input_tokens).sum::<u64>(), self.tokens);
    }
}

#[test]
fn after_any_series_of_restores_into_other_layouts_everything_reads_and_counts_the_same() {
    for seed in 0..24 {
        println!("seed {seed}");
        with_virtual_time(async {
            let mut world = World::new(seed).await;
            for _ in 0..4 {
                for _ in 0..40 {
                    world.step().await;
                }
                let before = world.readings().await;
                let config =
                    if below(&world.host, 4) == 0 { Config::new("test") } else { any_config(&world.host) };
                world.restore(&config).await;
                assert_eq!(world.readings().await, before);
                world.check_removals_and_blobs().await;
                world.check_activations_and_former_shards().await;
                world.check_counts().await;
            }
            world.check_usage().await;
        });
    }
}

#[test]
fn a_restore_can_be_run_twice_at_once_and_again_later_but_not_into_another_layout() {
    with_virtual_time(async {
        let mut world = World::new(0).await;
        for _ in 0..60 {
            world.step().await;
        }
        let (file, before) = (back_up(&world.journal).await, world.readings().await);
        let (broker, host) = (Arc::new(MemoryBroker::default()), world.host.clone());
        let config = |shards| Config { partitions: Some(10), shards, ..Config::new("test") };
        let restore = async |shards| {
            Journal::restore(host.clone(), broker.clone(), &config(shards), file.clone().into()).await
        };
        let refusal = restore(Some(11)).await.unwrap_err().to_string();
        assert!(refusal.contains("as many as partitions"), "{refusal}");

        let (one, other) = futures::join!(restore(Some(5)), restore(Some(5)));
        assert_eq!(one.unwrap(), other.unwrap());
        world.journal = Journal::open(host.clone(), broker.clone(), &config(None)).await.unwrap();
        assert_eq!(world.readings().await, before);

        world.remove(stream_id(0)).await;
        world.spend(stream_id(1)).await;
        let (after, layout) = (world.readings().await, world.journal.layout());
        restore(None).await.unwrap();
        let refusal = restore(Some(2)).await.unwrap_err().to_string();
        assert!(refusal.contains("has 5 shards, not 2"), "{refusal}");
        world.journal = Journal::open(host.clone(), broker.clone(), &config(None)).await.unwrap();
        assert_eq!((world.readings().await, world.journal.layout()), (after, layout));
    });
}
