//! What only OpenSearch can get wrong. `engine/tests.rs` has the tests that every engine must pass.

use everturn_sdk::{Host, Timestamp, http::Method};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use super::{Cluster, Installation, OpenSearch, server::Server};
use crate::{
    engine::{
        Change, Engine, Lost,
        tests::{URL_VARIABLE, bodies, document, installation, random_name, tagged},
    },
    key::Key,
};

fn cluster(name: Option<&str>) -> Cluster {
    Cluster::new(&std::env::var(URL_VARIABLE).expect(URL_VARIABLE), name.map(str::to_owned)).unwrap()
}

async fn open(cluster: &Cluster, is_lost: bool) -> OpenSearch {
    cluster.open(&Host::system(), installation(), is_lost).await.unwrap()
}

async fn store(engine: &OpenSearch, number: u128, body: &str) -> anyhow::Result<()> {
    engine.write(vec![Change::Replace(document(number, &[1], "", body))]).await?;
    engine.commit(body.to_owned()).await
}

async fn exists(cluster: &Cluster, pattern: &str) -> bool {
    let path = format!("{pattern}?ignore_unavailable=true");
    cluster.server.ask(Method::GET, &path, Value::Null).await.unwrap() != json!({})
}

#[test]
fn an_unusable_setting_is_refused_by_its_name_and_is_not_quoted() {
    for url in ["host.test:9200/secret", "ftp://a:secret@host.test", "http://a:1/secret@host.test", "secret"]
    {
        let error = format!("{:#}", Cluster::new(url, None).err().unwrap());
        assert!(error.contains("EVERTURN_OPENSEARCH_URL") && !error.contains("secret"), "{error}");
    }
    for name in ["", "*", "a,b", "_all", "a/b", "Upper", &"a".repeat(101)] {
        let error = Cluster::new("http://host.test", Some(name.to_owned())).err().unwrap();
        assert!(error.to_string().contains("EVERTURN_OPENSEARCH_INDEX"), "{error}");
    }
}

#[tokio::test]
async fn the_password_goes_in_a_header_a_busy_server_is_asked_again_and_errors_quote_no_text() {
    let item =
        |kind| json!({"items": [{"index": {}}, {"index": {"error": {"type": kind, "reason": "secret"}}}]});
    let answers = [
        (429, Value::Null),
        (200, item("rejected_execution_exception")),
        (200, item("mapper_parsing_exception")),
        (401, Value::Null),
        (200, json!("a web page")),
    ];
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = Server::new(&format!("http://ada:secret%2F@{}/os", listener.local_addr().unwrap())).unwrap();
    let serving = async {
        for (status, body) in answers {
            let (mut socket, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
            while socket.read_line(&mut head).await.unwrap() > 2 {}
            assert!(head.starts_with("GET /os/x ") && head.contains("Basic YWRhOnNlY3JldC8="), "{head}");
            let answer = format!("HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n{body}");
            socket.write_all(answer.as_bytes()).await.unwrap();
        }
    };
    let asking = async {
        for cause in ["mapper_parsing_exception", "the password", "does not answer as OpenSearch"] {
            let error = format!("{:#}", server.ask(Method::GET, "x", Value::Null).await.unwrap_err());
            assert!(error.contains(cause) && !error.contains("secret"), "{error}");
        }
    };
    tokio::join!(serving, asking);
}

#[tokio::test]
#[ignore = "needs OpenSearch: run scripts/test_opensearch.sh"]
async fn a_former_owner_changes_nothing_and_does_not_wipe_what_seems_lost_to_it() {
    let name = random_name();
    let (former_cluster, next_cluster) = (cluster(Some(&name)), cluster(Some(&name)));
    let former = open(&former_cluster, false).await;
    store(&former, 1, "committed").await.unwrap();
    former.write(vec![Change::Add(document(2, &[1], "", "written"))]).await.unwrap();

    let next = open(&next_cluster, false).await;
    assert_eq!(bodies(&next, 1).await, ["written", "committed"]);
    let late = [
        store(&former, 3, "late").await,
        former.write(vec![Change::Delete(Key(1))]).await,
        former.commit("late".to_owned()).await,
    ];
    assert!(late.into_iter().all(|ended| ended.unwrap_err().is::<Lost>()));
    assert_eq!(next.progress().await.unwrap().unwrap(), "committed");
    store(&next, 2, "newer").await.unwrap();
    assert_eq!(bodies(&open(&former_cluster, true).await, 1).await, ["newer", "committed"]);
}

#[tokio::test]
#[ignore = "needs OpenSearch: run scripts/test_opensearch.sh"]
async fn a_deleted_index_is_lost_a_blocked_one_is_not_and_a_strangers_is_left_alone() {
    let name = random_name();
    let cluster = cluster(Some(&name));
    let (engine, server) = (open(&cluster, false).await, &cluster.server);
    server.ask(Method::PUT, &format!("{name}/_settings"), json!({"blocks.write": true})).await.unwrap();
    let blocked = store(&engine, 1, "a").await.unwrap_err();
    assert!(!blocked.is::<Lost>() && blocked.to_string().contains("blocked"), "{blocked}");

    server.ask(Method::DELETE, &name, Value::Null).await.unwrap();
    let selector = tagged(1);
    let ended = [
        store(&engine, 1, "a").await,
        engine.write(vec![Change::Delete(Key(2))]).await,
        engine.commit(String::new()).await,
        engine.progress().await.map(drop),
        engine.prepare_purge().await,
        engine.latest(selector.clone(), 1).await.map(drop),
        engine.matches(selector, vec!["a".to_owned()], 1).await.map(drop),
    ];
    assert_eq!(ended.map(|ended| ended.unwrap_err().is::<Lost>()), [true; 7]);
    assert!(!exists(&cluster, &format!("{name}*")).await);

    server.ask(Method::PUT, &name, Value::Null).await.unwrap();
    let refusal = cluster.open(&Host::system(), installation(), true).await.err().unwrap();
    assert!(refusal.to_string().contains("Everturn did not make"), "{refusal}");
    assert!(exists(&cluster, &name).await);
}

#[tokio::test]
#[ignore = "needs OpenSearch: run scripts/test_opensearch.sh"]
async fn installations_have_their_own_indexes_and_a_restore_deletes_only_that_of_an_earlier_era() {
    let host = Host::system();
    let first = host.now().as_micros();
    let start = async |time, era| {
        let installation = Installation { declared_at: Timestamp::from_micros(time), era };
        let engine = cluster(None).open(&host, installation, false).await.unwrap();
        assert_eq!(engine.progress().await.unwrap(), None);
        store(&engine, 1, "kept").await.unwrap();
        engine
    };
    let (original, other, restored) =
        (start(first, 0).await, start(first + 1, 0).await, start(first, 7).await);
    assert!(original.progress().await.unwrap_err().is::<Lost>());
    // The original may still be running, if the restore was made to test a backup.
    let rebuilt = start(first, 0).await;
    for engine in [other, restored, rebuilt] {
        assert_eq!(bodies(&engine, 1).await, ["kept"]);
    }
}

#[tokio::test]
#[ignore = "needs OpenSearch: run scripts/test_opensearch.sh"]
async fn replacing_ten_thousand_files_takes_one_refresh() {
    let engine = open(&cluster(Some(&random_name())), false).await;
    let refreshes = async || {
        let answer =
            engine.server.ask(Method::GET, &engine.path("_stats/refresh"), Value::Null).await.unwrap();
        let total = answer["_all"]["primaries"]["refresh"]["external_total"].as_u64().unwrap();
        total / answer["_shards"]["successful"].as_u64().unwrap()
    };
    let replacing = |files: std::ops::Range<u128>, body: &str| {
        let changes = |file| [Change::Delete(Key(file)), Change::Add(document(file, &[1, file], "", body))];
        Vec::from_iter(files.flat_map(changes))
    };
    let before = refreshes().await;
    engine.write(replacing(10..10_010, "old")).await.unwrap();
    engine.write(replacing(10..10_010, "new")).await.unwrap();
    for file in 1..10 {
        engine.write(vec![Change::Delete(Key(20_000 + file))]).await.unwrap();
    }
    assert_eq!(refreshes().await - before, 1);
    engine.commit(String::new()).await.unwrap();
    assert_eq!(bodies(&engine, 1).await, ["new"; 1000]);
}
