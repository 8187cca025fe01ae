//! The testkit finds a state that does not survive its checkpoint.

use everturn_sdk::prelude::*;

use crate::MINUTE;

#[payload]
struct Visited {}
event!(Visited = "test/visited", public);

#[payload]
struct Welcomed {}
event!(Welcomed = "test/welcomed");

#[state]
struct Visits {
    #[serde(skip)]
    count: u32,
}

impl Reducer for Visits {
    type Consumes = Visited;

    fn reduce(&mut self, _: &Recorded<Visited>) -> Result<(), Skip> {
        self.count += 1;
        Ok(())
    }
}

struct WelcomesOnce;

impl Processor for WelcomesOnce {
    const NAME: &'static str = "welcome";
    const STREAMS: Streams = Streams::Kind("app");

    type State = Visits;
    type Emits = Welcomed;
    type Performs = ();

    fn on_event(&self, visits: &Visits, _: &Recorded<Visited>, effects: &mut Effects<Self>) {
        if visits.count == 1 {
            effects.emit(Welcomed {});
        }
    }
}

async fn welcomes_after(sim: &Sim, visits: usize) -> usize {
    sim.deploy(|| Domain::new("test").with(WelcomesOnce)).await;
    let stream = sim.stream("app/guest");
    for _ in 0..visits {
        sim.append(&stream, Visited {}).await;
    }
    sim.advance(MINUTE).await;
    sim.events::<Welcomed>(&stream).await.len()
}

#[test]
#[should_panic(expected = "such as one marked #[serde(skip)]")]
fn a_skipped_field_that_matters_fails_the_crash_test() {
    crash_at_every_step(async |sim| assert_eq!(welcomes_after(sim, 2).await, 1));
}

#[test]
fn a_skipped_field_that_only_its_own_events_hook_reads_does_not() {
    crash_at_every_step(async |sim| assert_eq!(welcomes_after(sim, 1).await, 1));
}
