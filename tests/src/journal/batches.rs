//! Tests writing many messages at once, on real brokers.

use std::sync::Arc;

use bytes::Bytes;
use everturn_base::{Host, Sequence, StreamId};
use everturn_broker::{BATCH_MESSAGES, Broker, Error, Expect, Write};
use everturn_journal::{Config, Journal};

use crate::support::brokers::Brokers;

#[tokio::test]
async fn a_batch_is_stored_in_order_and_only_at_its_place_even_if_it_is_more_than_the_server_takes() {
    let (host, brokers) = (Host::system(), Brokers::single().await);
    let broker = Arc::new(brokers.connect(&host).await);
    let journal = Journal::open(host, broker.clone(), &Config::new("test")).await.unwrap();
    let secrets = journal.secrets();
    let batch = |places: std::ops::Range<u64>| {
        let write = |place: u64| Write {
            expect: Expect::Log(Sequence::new(place)),
            ..secrets.write_of(&format!("k{place}"), "value".into())
        };
        Vec::from_iter(places.map(write))
    };
    broker.write_all(&batch(0..10)).await.unwrap();
    assert_eq!(broker.write_all(&batch(5..15)).await, Err(Error::Conflict));
    let end = 11 + BATCH_MESSAGES as u64;
    broker.write_all(&batch(10..end)).await.unwrap();
    assert_eq!(broker.state(secrets.log()).await.unwrap().last_sequence.get(), end);
    for place in [0, 9, 10, end - 1] {
        assert_eq!(secrets.get(&format!("k{place}")).await.unwrap().revision.get(), place + 1);
    }

    // Some of the blobs come twice, and one is stored already.
    let stream = journal.stream(&StreamId::parse("default", "app/files").unwrap());
    let contents = [1, 2, 2, 3, 4].map(|byte| Bytes::from(vec![byte; 300_000 * usize::from(byte)]));
    stream.put_blob(&contents[4]).await.unwrap();
    stream.put_blobs(&contents).await.unwrap();
    let stored = broker.state("test_blobs").await.unwrap().last_sequence;
    for content in &contents {
        let blob = stream.put_blob(content).await.unwrap();
        assert_eq!(stream.blob(&blob).await.unwrap().as_ref(), Some(content));
    }
    assert_eq!(broker.state("test_blobs").await.unwrap().last_sequence, stored);
}
