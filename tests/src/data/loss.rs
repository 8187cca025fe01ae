//! Tests that lost data stops an installation, and the two ways on from there.

use std::sync::Arc;

use everturn_base::{Author, Host, KeyRevision, Payload, Sequence, StreamId};
use everturn_broker::{EVERYTHING, Upkeep};
use everturn_journal::{Append, Config, Journal, NewEvent};
use futures::future::join_all;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;
use tokio::process::Command;

use super::{Site, Steps, archive::id};
use crate::{
    observability::scrape::shows,
    support::{
        api::{Api, TOKEN, first_answer},
        brokers::{Brokers, eventually},
        program::Program,
        until,
    },
};

const STOPPED: &str = "the broker has lost data";

/// Returns the way to a journal of two shards.
async fn place(brokers: &Brokers, namespace: &str) -> everturn_journal::Site {
    let host = Host::system();
    everturn_journal::Site {
        broker: Arc::new(brokers.connect(&host).await),
        host,
        config: Config {
            partitions: Some(2),
            shards: Some(2),
            storage_bytes: Some(64 << 20),
            ..Config::new(namespace)
        },
        read_cursors: everturn_fleet::read_cursors,
    }
}

async fn open(place: &everturn_journal::Site) -> Journal {
    eventually(|| async { Ok(place.open().await?) }).await.unwrap()
}

fn streams() -> impl Iterator<Item = StreamId> {
    (0..8).map(|number| id(&format!("app/{number}")))
}

async fn append(journal: &Journal, id: &StreamId, key: &str) -> everturn_journal::Result<()> {
    let (event_type, payload, key) = ("noted".to_owned(), Payload::new(&1).unwrap(), Some(key.to_owned()));
    let event = NewEvent { event_type, payload, key, author: Author::Client, chain: Vec::new() };
    journal.stream(id).append(Append::of([event])).await.map(drop)
}

/// Writes to every lasting log.
async fn fill(journal: &Journal, key: &str) {
    let writing = async || {
        for id in streams() {
            append(journal, &id, key).await?;
        }
        journal.stream(&id("app/0")).put_blob(&key.to_owned().into()).await?;
        for bucket in [journal.secrets(), journal.bucket()] {
            if bucket.get(key).await?.revision == KeyRevision::ABSENT {
                bucket.put(key, b"value".to_vec(), KeyRevision::ABSENT).await?;
            }
        }
        Ok(())
    };
    eventually(writing).await.unwrap();
}

async fn bear_witness(journal: Journal) {
    eventually(|| async { Ok(journal.bear_witness().await?) }).await.unwrap();
}

async fn lost_logs(journal: &Journal) -> Vec<String> {
    eventually(|| async { Ok(journal.look_for_losses().await?) })
        .await
        .unwrap()
        .into_iter()
        .map(|loss| loss.log)
        .collect()
}

fn lasting_logs() -> [&'static str; 4] {
    ["NS_journal_1", "NS_blobs", "KV_NS_secrets", "KV_NS_fleet"]
}

#[derive(Clone, Copy, Debug)]
enum Harm {
    Deleted,
    Purged,
    /// It is deleted, made again, and filled beyond its old length.
    Regrown,
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_that_is_deleted_purged_or_made_anew_is_named_until_its_loss_is_accepted() {
    let brokers = &Brokers::single().await;
    let cases =
        [Harm::Deleted, Harm::Purged, Harm::Regrown].map(|harm| lasting_logs().map(|log| (harm, log)));
    let check = async |(number, (harm, log)): (usize, (Harm, &str))| {
        let namespace = format!("case{number}");
        let (place, log) = (place(brokers, &namespace).await, log.replace("NS", &namespace));
        let journal = open(&place).await;
        fill(&journal, "first").await;
        bear_witness(journal).await;
        let harming = || async {
            match harm {
                Harm::Purged => Ok(place.broker.purge(&log, EVERYTHING, None).await?),
                Harm::Deleted | Harm::Regrown => Ok(place.broker.delete(&log).await?),
            }
        };
        eventually(harming).await.unwrap();
        if let Harm::Regrown = harm {
            let opening =
                || async { Ok(Journal::open(Host::system(), place.broker.clone(), &place.config).await?) };
            let careless = eventually(opening).await.unwrap();
            for round in 0..6 {
                fill(&careless, &format!("again{round}")).await;
            }
        }

        for _start in 0..2 {
            let journal = open(&place).await;
            assert_eq!(lost_logs(&journal).await, [log.as_str()], "{harm:?}");
            assert!(journal.secrets().put("new", b"value".to_vec(), KeyRevision::ABSENT).await.is_err());
            assert_eq!(journal.verify().await.unwrap().flaw_count, 1);
        }
        eventually(|| async { Ok(place.accept_loss(async |_| Ok(())).await?) }).await.unwrap();
        let journal = open(&place).await;
        fill(&journal, "afterwards").await;
        assert_eq!(lost_logs(&journal).await, [""; 0], "{log}, {harm:?}");
        assert_eq!(journal.verify().await.unwrap().flaw_count, 0);
    };
    join_all(cases.into_iter().flatten().enumerate().map(check)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_journal_that_is_known_to_exist_is_not_begun_again_until_its_loss_is_accepted() {
    let brokers = &Brokers::single().await;
    let mut place = place(brokers, "known").await;
    place.config.must_exist = true;
    for _start in 0..2 {
        let journal = open(&place).await;
        assert!(lost_logs(&journal).await.contains(&"known_journal_0".to_owned()));
        assert!(journal.secrets().put("new", b"value".to_vec(), KeyRevision::ABSENT).await.is_err());
    }
    eventually(|| async { Ok(place.accept_loss(async |_| Ok(())).await?) }).await.unwrap();
    let journal = open(&place).await;
    fill(&journal, "afterwards").await;
    assert_eq!(lost_logs(&journal).await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_that_is_rolled_back_while_nothing_runs_is_named() {
    let brokers = &Brokers::on_volumes(1, "").await;
    let mut cases = Vec::new();
    for (number, log) in lasting_logs().into_iter().enumerate() {
        let namespace = format!("case{number}");
        cases.push((place(brokers, &namespace).await, log.replace("NS", &namespace)));
    }
    let fill_all = async |key| {
        for (place, _) in &cases {
            let journal = open(place).await;
            // A late copy of the witness must not bring the bucket back to its mark.
            for round in 0..4 {
                fill(&journal, &format!("{key}{round}")).await;
            }
            bear_witness(journal).await;
        }
        brokers.terminate(0).await;
    };
    fill_all("first").await;
    let snapshots = Vec::from_iter(cases.iter().map(|(_, log)| brokers.volume(0).of_log(log).snapshot()));
    brokers.start(0).await;
    fill_all("second").await;
    for ((_, log), snapshot) in cases.iter().zip(&snapshots) {
        brokers.volume(0).of_log(log).roll_back(snapshot);
    }
    brokers.start(0).await;

    let found =
        join_all(cases.iter().map(|(place, _)| async move { lost_logs(&open(place).await).await })).await;
    assert_eq!(found, Vec::from_iter(cases.iter().map(|(_, log)| vec![log.clone()])));
}

#[tokio::test(flavor = "multi_thread")]
async fn storing_the_witness_does_not_hide_that_its_log_has_lost_one_write() {
    let brokers = &Brokers::on_volumes(1, "").await;
    let place = place(brokers, "short").await;
    let is_back = || eventually(|| async { Ok(place.broker.state("KV_short_fleet").await?) });
    let host = Host::system();
    let journal = open(&everturn_journal::Site { host: host.clone(), ..place.clone() }).await;
    // No examination in the background may find the loss before the witness is stored.
    host.freeze();
    brokers.terminate(0).await;
    let snapshot = brokers.volume(0).of_log("KV_short_fleet").snapshot();
    brokers.start(0).await;
    is_back().await.unwrap();
    // The secret gives the witness something new to say.
    for bucket in [journal.bucket(), journal.secrets()] {
        bucket.put("late", b"value".to_vec(), KeyRevision::ABSENT).await.unwrap();
    }
    brokers.terminate(0).await;
    brokers.volume(0).of_log("KV_short_fleet").roll_back(&snapshot);
    brokers.start(0).await;
    is_back().await.unwrap();

    bear_witness(journal).await;
    assert_eq!(lost_logs(&open(&place).await).await, ["KV_short_fleet"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn removals_derived_logs_and_the_loss_of_one_broker_raise_no_alarm() {
    let brokers = Brokers::on_volumes(3, "").await;
    let place = place(&brokers, "sound").await;
    let journal = open(&place).await;
    fill(&journal, "first").await;
    bear_witness(journal.clone()).await;
    // This takes each shard's first commit, and every blob.
    for stream in streams().map(|id| journal.stream(&id)) {
        let removing = || async {
            stream.remove("test", None).await?;
            Ok(stream.purge_removed().await?)
        };
        eventually(removing).await.unwrap();
    }
    for log in ["sound_catalogue_0", "sound_checkpoints", "sound_live"] {
        eventually(|| async { Ok(place.broker.delete(log).await?) }).await.unwrap();
        until("the log to be made again", async || place.broker.state(log).await.ok()).await;
    }
    brokers.kill(0).await;
    brokers.volume(0).wipe();
    brokers.start(0).await;

    fill(&journal, "second").await;
    for journal in [journal, open(&place).await] {
        let report = eventually(|| async { Ok(journal.verify().await?) }).await.unwrap();
        assert_eq!((report.streams, report.flaw_count), (8, 0), "{report:?}");
    }
}

#[tokio::test]
async fn verify_finds_a_commit_without_its_blob_and_a_stream_that_was_purged_by_hand() {
    let brokers = Brokers::single().await;
    let place = place(&brokers, "test").await;
    let journal = open(&place).await;
    fill(&journal, "first").await;
    let (large, gone) = (id("app/large"), id("app/gone"));
    let payload = Payload::new(&"x".repeat(600_000)).unwrap();
    let event = NewEvent {
        event_type: "t".to_owned(),
        payload,
        key: None,
        author: Author::Client,
        chain: Vec::new(),
    };
    let _committed = journal.stream(&large).append(Append::of([event])).await.unwrap();
    append(&journal, &gone, "only").await.unwrap();
    fill(&journal, "second").await;
    journal.list("default", "app", None, 100).await.unwrap();
    let layout = journal.layout();
    let shard = format!("test_journal_{}", layout.shard_of(layout.partition_of(&gone)));
    place.broker.purge(&shard, &format!("test.*.{}", layout.address(&gone)), None).await.unwrap();
    let blobs = format!("test.b.{}.>", layout.address(&large));
    place.broker.purge("test_blobs", &blobs, Some(Sequence::MAX)).await.unwrap();

    let mut flawed =
        Vec::from_iter(journal.verify().await.unwrap().flaws.into_iter().map(|flaw| flaw.stream));
    flawed.sort();
    assert_eq!(flawed, [gone.to_string(), large.to_string()]);
}

impl Site {
    fn monitored(&self, service: &str) -> Program {
        let mut command = self.command(&["serve", service]);
        command.env("EVERTURN_OPS_LISTEN", "127.0.0.1:0").env("EVERTURN_LISTEN", "127.0.0.1:0");
        Program::spawn(command.env("EVERTURN_TOKEN", TOKEN))
    }
}

/// Waits until a command fails and says this.
pub(super) async fn comes_to_fail(command: impl Fn() -> Command, text: &str) {
    until(text, async || {
        let output = command().output().await.unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        (!output.status.success() && said.contains(text)).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_old_snapshot_stops_every_service_and_accepting_it_repeats_no_dangerous_call() {
    let site = Site::on(Brokers::on_volumes(1, "").await).await;
    let (brokers, running) = (&site.installation.brokers, site.start(&super::DOMAINS).await);
    let api = &running.api;
    site.declare(api).await;
    let turn = api.send("refund", "call ask now").await;
    api.reaches(&turn, "waiting").await;
    brokers.terminate(0).await;
    let snapshot = brokers.volume(0).snapshot();
    brokers.start(0).await;
    for domain in super::DOMAINS {
        api.ready().await;
        api.owned_by(domain, 1).await;
    }
    api.approve(&turn).await;
    brokers.terminate(0).await;
    brokers.volume(0).roll_back(&snapshot);
    brokers.start(0).await;

    for worker in &running.workers {
        worker.says(STOPPED).await;
    }
    comes_to_fail(|| api.client(&site, &["doctor"]), " has lost data: it").await;
    assert_eq!(api.probe("/readyz").await, 503);
    let message = api.request(Method::POST, "conversations/new/messages").json(&json!({"text": "hi"}));
    assert_eq!(first_answer(message).await.0, 503);
    // The processes that saw the lost time are gone, so only what they recorded can stop the next ones.
    comes_to_fail(|| site.command(&["verify"]), " has lost data: it").await;
    drop(running);

    let (mut agent, gateway) = (site.monitored("agent"), site.monitored("gateway"));
    for service in [&agent, &gateway] {
        service.says(STOPPED).await;
        shows(service, "journal_damaged", |damaged| damaged == 1.0).await;
    }
    let api = Api::new(format!("http://{}", gateway.word_after("listening address=").await));
    comes_to_fail(|| api.client(&site, &["verify"]), " has lost data: it").await;
    let folder = tempfile::tempdir().unwrap();
    let backup = folder.path().join("backup");
    assert!(site.refusal(&["backup", backup.to_str().unwrap()]).await.contains("has lost data"));
    agent.signal(Signal::TERM);
    assert!(agent.ended().await.success());

    assert!(site.run(&["accept-loss"]).await.contains("Accepted that "));
    let running = site.start(&super::DOMAINS).await;
    until("the call to be uncertain", async || {
        (running.api.each("conversations/refund/calls", "status").await == ["uncertain"]).then_some(())
    })
    .await;
    assert_eq!(running.api.ask("new", json!({"text": "hi"})).await["text"], "echo: hi");
    assert_eq!(site.calls("ask").len(), 1);
    site.run(&["verify"]).await;
    assert!(site.run(&["accept-loss"]).await.contains("nothing was changed"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_secret_whose_revisions_were_lost_does_not_outlive_the_acceptance() {
    let mut site = Site::new().await;
    site.shards = Some("1");
    let running = site.start(&[]).await;
    for value in ["first", "second"] {
        running.api.put("secrets/bank", json!({"value": value})).await;
    }
    site.broker().await.delete("everturn_journal_0").await.unwrap();
    comes_to_fail(|| site.command(&["verify"]), "everturn_journal_0 has lost data").await;

    site.run(&["accept-loss"]).await;
    assert_eq!(site.journal().await.secrets().get("default.secret.bank").await.unwrap().value, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_emptied_broker_is_not_taken_for_a_new_installation_and_takes_a_restore() {
    let site = Site::on(Brokers::on_volumes(1, "").await).await;
    let (brokers, running) = (&site.installation.brokers, site.start(&["agent"]).await);
    running.api.ask("chat", json!({"text": "hi"})).await;
    let folder = tempfile::tempdir().unwrap();
    let backup = folder.path().join("backup").to_str().unwrap().to_owned();
    site.run(&["backup", &backup]).await;
    brokers.kill(0).await;
    brokers.volume(0).wipe();
    brokers.start(0).await;

    running.workers[0].says(STOPPED).await;
    comes_to_fail(|| site.command(&["doctor"]), "everturn_blobs has lost data: it is missing").await;
    drop(running);
    site.worker("agent").says(STOPPED).await;

    site.run(&["restore", &backup]).await;
    let running = site.start(&["agent"]).await;
    assert!(running.api.exists("chat").await);
    site.run(&["verify"]).await;
}
