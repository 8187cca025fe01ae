//! Racing appends over links that delay, lose and refuse; and what an append costs.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use everturn_base::{Host, Timestamp};
use everturn_broker::MemoryBroker;
use everturn_journal::{Append, Config, Error, Journal, Outcome, Stream};
use everturn_testkit::{Interference, Link, with_virtual_time};
use futures::future::{BoxFuture, join_all};
use proptest::{prelude::*, test_runner::RngSeed};

use super::{event, id, payloads, put};
use everturn_simulation::Weather;

async fn linked(broker: &MemoryBroker, seed: u64, faults: Arc<dyn Interference>) -> Stream {
    let host = Host::simulated(seed, Timestamp::default());
    let link = Arc::new(Link::new(Arc::new(broker.clone()), host.clone(), faults));
    Journal::open(host, link, &Config::new("test")).await.unwrap().stream(&id("app/s"))
}

/// A writer, a key, a body and an expected offset.
type Planned = (usize, Option<u8>, u8, Option<u64>);

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    /// Each append has an event with no key, so only its commit's id can tell whether it landed.
    #[test]
    fn racing_appends_land_exactly_as_they_were_told(
        seed: u64,
        appends in prop::collection::vec((0..3_usize, prop::option::of(0..6_u8), 0..2_u8, prop::option::weighted(0.2, 0..8_u64)), 1..30),
    ) {
        with_virtual_time(async {
            let (broker, weather) = (MemoryBroker::default(), Weather::new(seed));
            let mut writers = Vec::new();
            for writer in 0..3 {
                writers.push(linked(&broker, writer, weather.clone()).await);
            }
            weather.set_storm(20);
            let send = async |(n, (writer, key, body, expect_offset)): (usize, &Planned)| {
                let keyed = key.map(|key| event(Some(&key.to_string()), &format!("[{key},{body}]")));
                let events: Vec<_> = [event(None, &n.to_string())].into_iter().chain(keyed).collect();
                tokio::time::sleep(std::time::Duration::from_millis(n as u64)).await;
                (events.clone(), *expect_offset, writers[*writer].append(Append { expect_offset: *expect_offset, ..Append::of(events) }).await)
            };
            let told = join_all(appends.iter().enumerate().map(send)).await;
            weather.set_storm(0);
            tokio::time::sleep(std::time::Duration::from_secs(10)).await;

            let mut expected = BTreeMap::new();
            for (events, expect_offset, outcome) in told {
                match outcome {
                    Ok(Outcome::Committed(offsets)) => {
                        assert!(expect_offset.is_none_or(|before| offsets[0] == before + 1));
                        for (offset, json) in offsets.into_iter().zip(events.iter().map(|event| event.payload.json().to_owned())) {
                            assert_eq!(*expected.entry(offset).or_insert(json.clone()), json);
                        }
                    }
                    Ok(Outcome::Conflict { winner, .. }) => assert!(winner.key == events[1].key && winner.payload != events[1].payload),
                    Ok(Outcome::Moved { head }) => assert_ne!(Some(head), expect_offset),
                    Err(Error::Unavailable(_)) => {}
                    other => panic!("{other:?}"),
                }
            }
            assert_eq!(payloads(&writers[0]).await, expected.into_values().collect::<Vec<_>>());
            assert!(writers[0].journal().verify().await.unwrap().flaws.is_empty());
        });
    }
}

#[test]
fn a_cold_keyed_append_and_a_cold_read_need_few_requests_however_long_the_stream() {
    #[derive(Default)]
    struct Reads(AtomicUsize);
    impl Interference for Reads {
        fn delay(&self, _: &str, _: bool) -> BoxFuture<'static, ()> {
            self.0.fetch_add(1, Ordering::Relaxed);
            Box::pin(async {})
        }
    }
    with_virtual_time(async {
        let (broker, reads) = (MemoryBroker::default(), Arc::new(Reads::default()));
        let writer = linked(&broker, 1, reads.clone()).await;
        for commit in 0..3000 {
            let events = (0..10).map(|n| event(Some(&format!("{commit}.{n}")), "0"));
            assert!(matches!(writer.append(Append::of(events)).await.unwrap(), Outcome::Committed(_)));
        }
        let cold = linked(&broker, 2, reads.clone()).await;
        reads.0.store(0, Ordering::Relaxed);
        assert_eq!(put(&cold, "new", "0").await, Outcome::Committed(vec![30_001]));
        assert_eq!(cold.read(12_345, 3).await.unwrap()[0].offset, 12_346);
        assert!(reads.0.load(Ordering::Relaxed) <= 12, "{:?} reads", reads.0);
    });
}
