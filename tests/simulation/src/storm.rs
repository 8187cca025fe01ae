//! One seed's run: load and faults, then calm, then the verdict.

use everturn_base::StreamId;
use everturn_processor::WorkerSettings;
use everturn_testkit::with_virtual_time;
use std::cell::{Cell, RefCell};
use tokio::time::sleep;

use super::{
    checkers::{self, Tally},
    cluster::Cluster,
    crew::Crew,
    workload::{Ask, Narrow, Wide, Wish},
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
        // In two runs of three, a build that consumes fewer types runs beside the wider one until the calm.
        let is_mixed = Cell::new(!seed.is_multiple_of(3));
        let narrow = RefCell::new(Vec::new());
        let start = |cluster: &mut Cluster| {
            let (skew, settings) = (weather.millis(10_000), settings.clone());
            if is_mixed.get() && weather.below(2) == 0 {
                let node = cluster.start::<Narrow>(skew, settings);
                narrow.borrow_mut().push(node);
                node
            } else {
                cluster.start::<Wide>(skew, settings)
            }
        };
        let mut crew = Crew::new(&mut cluster, is_gentle, start);
        weather.set_storm(if is_gentle { 0 } else { [0, 2, 10][weather.below(3) as usize] });

        let mut chores = tokio::task::JoinSet::new();
        for id in 0..STEPS {
            let wish =
                [Wish::Pay, Wish::Pay, Wish::Think, Wish::Remind, Wish::Forward][weather.below(5) as usize];
            let millis = weather.below(if wish == Wish::Remind { 45_000 } else { 3000 });
            let stream = StreamId::new("default", ["app".to_owned(), weather.below(6).to_string()]).unwrap();
            if weather.below(2) == 0 {
                chores.spawn(cluster.ask(
                    stream,
                    Ask { id, wish, millis, is_new: weather.below(2) == 0 },
                    weather.below(2) == 0,
                ));
            }
            crew.disturb(&mut cluster, &mut chores).await;
            sleep(weather.millis(800)).await;
        }

        weather.set_storm(0);
        chores.join_all().await;
        is_mixed.set(false);
        crew.retire(&cluster, &narrow.take());
        crew.calm(&mut cluster);
        let tally = checkers::judge(&cluster, is_gentle).await;
        (tally, checkers::digest(&cluster).await)
    })
}
