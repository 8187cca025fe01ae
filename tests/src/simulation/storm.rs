//! One seed's run: load and faults, then calm, then the verdict.

use everturn_base::StreamId;
use everturn_processor::WorkerSettings;
use everturn_testkit::with_virtual_time;
use tokio::time::sleep;

use super::{
    checkers::{self, Tally},
    cluster::Cluster,
    crew::Crew,
    workload::{Ask, Wish},
};

const STEPS: u64 = 40;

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
        let start = |cluster: &mut Cluster| cluster.start(weather.millis(10_000), settings.clone());
        let mut crew = Crew::new(&mut cluster, is_gentle, start);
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
            crew.disturb(&mut cluster, &mut chores).await;
            sleep(weather.millis(800)).await;
        }

        weather.set_storm(0);
        chores.join_all().await;
        crew.calm(&mut cluster);
        let tally = checkers::judge(&cluster, is_gentle).await;
        (tally, checkers::digest(&cluster).await)
    })
}
