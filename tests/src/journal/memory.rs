//! Reads are bounded in bytes, on their way from the broker and in the hands of requests.

use std::time::Duration;

use everturn_base::{Host, Sequence, Timestamp, limits::MIB};
use everturn_broker::{Broker, EVERYTHING, Error, Keeping, LogSpec, MemoryBroker, Write};
use everturn_journal::{
    Config, Journal,
    memory::{self, RequestMemory},
};
use futures::future::join_all;
use rand::{Rng, SeedableRng, rngs::StdRng};

use super::{id, put};
use crate::support::{
    brokers::{Brokers, eventually},
    until,
};

#[tokio::test]
async fn many_large_reads_at_once_never_make_the_broker_drop_its_client() {
    let (brokers, host) = (Brokers::single().await, Host::system());
    let broker = brokers.connect(&host).await;
    let log = LogSpec {
        name: "large".to_owned(),
        subjects: vec!["large".to_owned()],
        max_bytes: 64 << 20,
        keeping: Keeping::Derived,
        last_only: false,
        rename: None,
        republish: None,
    };
    eventually(|| async { Ok(broker.ensure(&log, false).await?) }).await.unwrap();
    let write = Write { subject: "large".to_owned(), payload: vec![0; MIB / 4].into(), ..Write::default() };
    for _ in 0..16 {
        eventually(|| async { Ok(broker.write(write.clone()).await?) }).await.unwrap();
    }

    let read = async |_| {
        let attempt = async || match broker.read("large", EVERYTHING, Sequence::FIRST, 1024).await {
            // A loaded machine can make a read time out.
            Err(Error::Unavailable(_)) => None,
            read => Some(read.unwrap().len()),
        };
        until("a read", attempt).await
    };
    let pool = host.budget().reads();
    let queueing = until("reads to wait", async || (pool.waiting() > 0).then(|| pool.held()));
    let (counts, in_flight) = tokio::join!(join_all((0..60).map(read)), queueing);
    assert!(counts.iter().all(|count| *count > 8) && in_flight <= 32 << 20);
    let http = everturn_http::client_builder().no_proxy().build().unwrap();
    let server = http.get(brokers.monitor_url(0) + "/varz").send().await.unwrap();
    assert_eq!(server.json::<serde_json::Value>().await.unwrap()["slow_consumers"], 0);
}

#[tokio::test(start_paused = true)]
async fn requests_that_all_want_more_room_all_end_and_never_pass_the_pool() {
    const POOL_BYTES: usize = 12 * MIB;
    let host = Host::simulated(1, Timestamp::default());
    host.memory().set_capacity(POOL_BYTES as u64);
    let broker = std::sync::Arc::new(MemoryBroker::default());
    let journal = Journal::open(host.clone(), broker, &Config::new("test")).await.unwrap();
    let stream = journal.stream(&id("app/s"));
    let _stored = put(&stream, "key", &format!("\"{}\"", "x".repeat(100_000))).await;

    for seed in 0..20 {
        let (requests, mut random) = (RequestMemory::new(&host), StdRng::seed_from_u64(seed));
        let work = (0..100).map(|number| {
            let account = requests.account(["a", "b", "c"][number % 3]);
            let (body, reads) = (random.random_range(0..MIB / 2), random.random_range(0..4));
            let (pause, stream, pool) =
                (Duration::from_millis(random.random_range(0..9)), &stream, host.memory());
            async move {
                let step = async || {
                    assert!(pool.held() <= POOL_BYTES as u64, "seed {seed}");
                    tokio::time::sleep(pause).await;
                };
                account.hold(body as u64).await;
                step().await;
                let steps = async {
                    memory::need(body).await;
                    for _ in 0..reads {
                        assert_eq!(stream.read(0, 1).await.unwrap().len(), 1);
                        step().await;
                    }
                };
                account.scope(steps).await;
                assert!(account.needed() >= body as u64 + reads * 100_000);
            }
        });
        let all = tokio::time::timeout(Duration::from_secs(3600), join_all(work)).await;
        assert!(all.is_ok(), "seed {seed} is stuck");
        assert_eq!(host.memory().held(), 0);
    }
}
