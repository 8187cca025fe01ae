//! Workers of different builds, and of different programs, in one domain.

use std::{marker::PhantomData, time::Duration};

use everturn_base::{KeyRevision, StreamId};
use everturn_fleet::{LEASE, reserve_domains};
use everturn_journal::Error;
use everturn_processor::{
    Domain,
    Mode::{Active, Draining, Standby},
    Purger, Worker, WorkerSettings,
};
use everturn_testkit::with_virtual_time;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use everturn_simulation::{
    checkers::judge,
    cluster::Cluster,
    workload::{Ask, Narrow, Servant, Wide, Wish},
};

const SECOND: Duration = Duration::from_secs(1);

async fn ask(cluster: &Cluster, stream: u64, ask: Ask) {
    cluster.ask(StreamId::parse("default", &format!("app/{stream}")).unwrap(), ask, true).await;
    sleep(SECOND).await;
}

/// Returns the error of a worker that is refused, or `None` if it joins.
async fn refusal(cluster: &Cluster, domain: Domain) -> Option<String> {
    let worker = Worker::new(domain, WorkerSettings::default());
    match timeout(2 * LEASE, worker.run(cluster.journal.clone())).await {
        Ok(Err(Error::Misconfigured(why))) => Some(why),
        Ok(other) => panic!("{other:?}"),
        Err(_) => {
            assert!(worker.is_ready());
            None
        }
    }
}

async fn heartbeat_key(cluster: &Cluster, node: usize) -> String {
    let workers = everturn_fleet::report(&cluster.journal).await.unwrap().domains.remove(0).workers;
    format!("worker.sim.{}", workers.iter().find(|worker| worker.host == node.to_string()).unwrap().id)
}

#[test]
fn an_event_that_a_narrower_owner_passes_is_handled_by_the_wider_build() {
    for wish in [Wish::Pay, Wish::Remind, Wish::Forward] {
        with_virtual_time(async {
            let mut cluster = Cluster::new(1, 1).await;
            let (old, new) = (cluster.start_plain::<Narrow>(Active), cluster.start_plain::<Wide>(Standby));
            ask(&cluster, 0, Ask { id: 1, wish, millis: 14, is_new: true }).await;
            // The old build folds past the new event, and goes to sleep with an entry that lies beyond it.
            ask(&cluster, 0, Ask { id: 2, wish: Wish::Remind, millis: 70_000, is_new: false }).await;
            sleep(40 * SECOND).await;
            cluster.nodes[new].worker.set_mode(Active);
            cluster.nodes[old].worker.set_mode(Draining);
            judge(&cluster, true).await;
        });
    }
}

#[test]
fn a_checkpoint_from_before_a_passed_event_was_delivered_does_not_skip_its_hook() {
    with_virtual_time(async {
        let mut cluster = Cluster::new(1, 1).await;
        let (old, new) = (cluster.start_plain::<Narrow>(Active), cluster.start_plain::<Wide>(Standby));
        ask(&cluster, 0, Ask { id: 0, wish: Wish::Pay, millis: 14, is_new: true }).await;
        for id in 1..=10 {
            ask(&cluster, 0, Ask { id, wish: Wish::Think, millis: 14, is_new: false }).await;
        }
        ask(&cluster, 0, Ask { id: 11, wish: Wish::Remind, millis: 45_000, is_new: false }).await;
        sleep(40 * SECOND).await;
        // The timer wakes the new build, which saves a checkpoint before its feed has brought anything.
        cluster.nodes[new].wire.delay_feeds(".app.", 60 * SECOND);
        cluster.nodes[new].worker.set_mode(Active);
        cluster.nodes[old].worker.set_mode(Draining);
        judge(&cluster, true).await;
    });
}

#[test]
fn a_wider_builds_timer_outlasts_a_narrower_owner() {
    with_virtual_time(async {
        let mut cluster = Cluster::new(1, 1).await;
        let (old, new) = (cluster.start_plain::<Narrow>(Standby), cluster.start_plain::<Wide>(Active));
        ask(&cluster, 0, Ask { id: 1, wish: Wish::Remind, millis: 50_000, is_new: true }).await;
        sleep(40 * SECOND).await;
        for (from, to) in [(new, old), (old, new)] {
            cluster.nodes[to].worker.set_mode(Active);
            cluster.nodes[from].worker.set_mode(Standby);
            sleep(60 * SECOND).await;
        }
        judge(&cluster, true).await;
        assert_eq!(everturn_fleet::report(&cluster.journal).await.unwrap().domains[0].owed_count, 0);
    });
}

#[test]
fn a_stranger_is_refused_until_the_domains_own_workers_have_left() {
    with_virtual_time(async {
        let mut cluster = Cluster::new(1, 1).await;
        let own = cluster.start_plain::<Wide>(Active);
        sleep(SECOND).await;
        let why = refusal(&cluster, Domain::new("sim").with(Purger)).await.unwrap();
        assert!(why.contains("another program") && why.contains("servant"), "{why}");
        cluster.nodes[own].worker.set_mode(Draining);
        sleep(SECOND).await;
        assert_eq!(refusal(&cluster, Domain::new("sim").with(Purger)).await, None);
    });
}

#[test]
fn only_a_built_in_domain_takes_a_reserved_name() {
    with_virtual_time(async {
        let cluster = Cluster::new(1, 1).await;
        reserve_domains(&cluster.journal, vec!["email"]).await.unwrap();
        let domain = || {
            let (calls, host) = (Default::default(), cluster.journal.host().clone());
            Domain::new("email").with(Servant::<Wide> { calls, host, build: PhantomData })
        };
        assert!(refusal(&cluster, domain()).await.unwrap().contains("one of Everturn's own"));
        assert_eq!(refusal(&cluster, domain().built_in()).await, None);
        assert!(refusal(&cluster, domain()).await.is_some());
    });
}

/// The first worker stops, and its heartbeat is rewritten twice a second for this long. Returns the number of moves
/// after that, and a lease later.
async fn moves_beside(span: Duration, rewrite: fn(&mut Value)) -> [usize; 2] {
    let mut cluster = Cluster::new(1, 1).await;
    let (owner, other) = (cluster.start_plain::<Wide>(Active), cluster.start_plain::<Wide>(Standby));
    sleep(SECOND).await;
    let (bucket, key) = (cluster.journal.bucket(), heartbeat_key(&cluster, owner).await);
    cluster.nodes[owner].host.freeze();
    cluster.nodes[other].worker.set_mode(Active);
    let mut entry = bucket.get(&key).await.unwrap();
    let mut heartbeat: Value = serde_json::from_slice(entry.value.as_ref().unwrap()).unwrap();
    rewrite(&mut heartbeat);
    for _ in 0..span.as_millis() / 500 {
        // Once the other worker has marked it dead, this conflicts.
        entry.revision = bucket
            .put(&key, heartbeat.to_string().into(), entry.revision)
            .await
            .unwrap_or(KeyRevision::ABSENT);
        sleep(SECOND / 2).await;
    }
    let during = cluster.history.moves.lock().len();
    sleep(LEASE + SECOND).await;
    [during, cluster.history.moves.lock().len()]
}

#[test]
fn a_heartbeat_that_cannot_be_decoded_keeps_its_partitions_until_its_lease_runs_out() {
    let moves = moves_beside(3 * LEASE, |heartbeat| heartbeat["mode"] = "a newer mode".into());
    assert_eq!(with_virtual_time(moves), [1, 2]);
}

#[test]
fn a_worker_of_an_older_format_loses_its_partitions_at_once() {
    let moves = moves_beside(SECOND / 2, |heartbeat| heartbeat["format"] = 1.into());
    assert_eq!(with_virtual_time(moves), [2, 2]);
}

#[test]
fn a_partition_is_fed_while_another_loads_its_entries() {
    with_virtual_time(async {
        let mut cluster = Cluster::new(1, 8).await;
        let (staying, leaving) = (cluster.start_plain::<Wide>(Active), cluster.start_plain::<Wide>(Active));
        sleep(SECOND).await;
        let (layout, key) = (cluster.journal.layout(), heartbeat_key(&cluster, staying).await);
        let owners = everturn_fleet::report(&cluster.journal).await.unwrap().domains.remove(0).partitions;
        let stays = |partition: u32| key.ends_with(owners[partition as usize].owner.as_ref().unwrap());
        let healthy = (0..100).find(|number| {
            let partition =
                layout.partition_of(&StreamId::parse("default", &format!("app/{number}")).unwrap());
            stays(partition) && !layout.partitions_in(layout.shard_of(partition)).all(stays)
        });

        cluster.nodes[staying].wire.delay_feeds(".due.", 60 * SECOND);
        cluster.nodes[leaving].worker.set_mode(Draining);
        sleep(SECOND).await;
        ask(&cluster, healthy.unwrap(), Ask { id: 1, wish: Wish::Pay, millis: 0, is_new: false }).await;
        assert_eq!(cluster.history.calls.lock().len(), 1);
    });
}
