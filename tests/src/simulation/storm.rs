//! One seed's run: load and faults, then calm, then the verdict.

use std::time::Duration;

use everturn_base::StreamId;
use everturn_processor::{Mode, WorkerSettings};
use everturn_testkit::with_virtual_time;
use tokio::time::sleep;

use super::{
    checkers::{self, Tally},
    cluster::Cluster,
    workload::{Ask, Wish},
};

const STEPS: u64 = 40;
const MOST_WORKERS: usize = 4;

/// Returns what happened, and a digest of the whole run.
pub fn run(seed: u64) -> (Tally, String) {
    with_virtual_time(async {
        let mut cluster = Cluster::new(seed, 4).await;
        let weather = cluster.weather.clone();
        // A quarter of the runs have only planned moves, which must cost nothing.
        let is_gentle = seed.is_multiple_of(4);
        let settings = WorkerSettings {
            max_attempts: [1, 3, 100][weather.below(3) as usize],
            max_streams: [1, 2, 100][weather.below(3) as usize],
            ..WorkerSettings::default()
        };
        let mut live: Vec<_> =
            (0..2).map(|_| cluster.start(weather.millis(10_000), settings.clone())).collect();
        weather.set_storm(if is_gentle { 0 } else { [0, 2, 10][weather.below(3) as usize] });

        let mut chores = tokio::task::JoinSet::new();
        for id in 0..STEPS {
            let wish =
                [Wish::Pay, Wish::Pay, Wish::Think, Wish::Remind, Wish::Forward][weather.below(5) as usize];
            let millis = weather.below(if wish == Wish::Remind { 45_000 } else { 3000 });
            let stream = StreamId::new("default", ["app".to_owned(), weather.below(6).to_string()]).unwrap();
            if weather.below(2) == 0 {
                chores.spawn(cluster.ask(stream, Ask { id, wish, millis }, weather.below(2) == 0));
            }
            let chosen = weather.below(live.len().max(1) as u64) as usize;
            match (weather.below(20), live.get(chosen).map(|node| &cluster.nodes[*node])) {
                (0..=2, _) | (_, None) if live.len() < MOST_WORKERS => {
                    live.push(cluster.start(weather.millis(10_000), settings.clone()))
                }
                (3 | 4, Some(node)) => {
                    node.worker.set_mode(Mode::Draining);
                    live.remove(chosen);
                }
                (5, Some(node)) => node.worker.set_mode(Mode::Standby),
                (6, Some(node)) => node.worker.set_mode(Mode::Active),
                (7, Some(node)) if !is_gentle && !node.host.is_frozen() => {
                    node.host.freeze();
                    live.remove(chosen);
                }
                (8 | 9, Some(node)) if !is_gentle && !node.host.is_frozen() => {
                    let (host, pause) = (node.host.clone(), weather.millis(7000));
                    host.freeze();
                    chores.spawn(async move {
                        sleep(pause).await;
                        host.thaw();
                    });
                }
                (10, Some(_)) if !is_gentle => cluster.mark_dead_unnoticed(live[chosen]).await,
                _ => {}
            }
            sleep(weather.millis(800)).await;
        }

        weather.set_storm(0);
        chores.join_all().await;
        if live.is_empty() {
            live.push(cluster.start(Duration::ZERO, settings));
        }
        live.iter().for_each(|node| cluster.nodes[*node].worker.set_mode(Mode::Active));
        let tally = checkers::judge(&cluster, is_gentle).await;
        (tally, checkers::digest(&cluster).await)
    })
}
