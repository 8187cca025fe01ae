//! Processes whose wall clocks disagree.

use std::{sync::Arc, time::Duration};

use everturn_base::{Host, StreamId};
use everturn_broker::MemoryBroker;
use everturn_journal::{Config, Journal};
use everturn_processor::Mode::{Active, Standby};
use everturn_simulation::{
    cluster::Cluster,
    workload::{Ask, Done, Wide, Wish, outbox},
};
use everturn_testkit::with_virtual_time;
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_removal_drops_the_cross_posts_that_were_caused_before_it_whatever_its_clock_says() {
    for skew_micros in [-60_000_000, 60_000_000] {
        with_virtual_time(async {
            let mut cluster = Cluster::new(1, 2).await;
            let node = cluster.start_plain::<Wide>(Active);
            let forward = async |id| {
                let ask = Ask { id, wish: Wish::Forward, millis: 0, is_new: false };
                cluster.ask(StreamId::parse("default", "app/0").unwrap(), ask, true).await;
                sleep(SECOND).await;
            };
            forward(1).await;
            cluster.nodes[node].worker.set_mode(Standby);
            sleep(SECOND).await;
            forward(2).await;

            let now =
                everturn_base::Timestamp::from_micros(cluster.journal.host().now().as_micros() + skew_micros);
            let broker = Arc::new(cluster.broker.clone());
            let remover = Journal::open(Host::simulated(9, now), broker, &Config::new("sim")).await.unwrap();
            assert!(remover.stream(&outbox()).remove("test", None).await.unwrap());
            forward(3).await;
            cluster.nodes[node].worker.set_mode(Active);
            sleep(SECOND).await;

            let target = cluster.journal.stream(&outbox());
            let tombstone = target.refresh().await.unwrap().incarnation;
            let posted = target.read_page(tombstone, 10).await.unwrap();
            assert_eq!(Vec::from_iter(posted.iter().map(|it| it.payload.decode::<Done>().unwrap().0)), [3]);
        });
    }
}

#[test]
fn a_restore_renumbers_commits_and_keeps_their_order_with_a_removal() {
    with_virtual_time(async {
        let cluster = Cluster::new(1, 1).await;
        let (source, target) = (StreamId::parse("default", "app/0").unwrap(), outbox());
        let tell = |stream: &StreamId, id| {
            cluster.ask(stream.clone(), Ask { id, wish: Wish::Forward, millis: 0, is_new: false }, true)
        };
        // The purge takes these, so after the restore every later commit has a lower sequence.
        for id in 0..5 {
            tell(&target, id).await;
        }
        tell(&source, 1).await;
        assert!(cluster.journal.stream(&target).remove("test", None).await.unwrap());
        tell(&source, 2).await;
        cluster.journal.stream(&target).purge_removed().await.unwrap();
        let mut backup = Vec::new();
        cluster.journal.back_up(&mut backup).await.unwrap();

        let (host, broker) = (cluster.journal.host().clone(), Arc::new(MemoryBroker::default()));
        let config = Config::new("restored");
        Journal::restore(host.clone(), broker.clone(), &config, backup.into()).await.unwrap();
        let restored = Journal::open(host, broker, &config).await.unwrap();
        let (source, target) = (restored.stream(&source), restored.stream(&target));
        let incarnation = target.refresh().await.unwrap().incarnation;
        source.refresh().await.unwrap();
        assert_eq!(target.was_removed_after(incarnation, &source, 1).await, Ok(true));
        assert_eq!(target.was_removed_after(incarnation, &source, 2).await, Ok(false));
    });
}
