//! Tests the limit that pauses runaway work, with processors that share a stream.

use everturn_base::{Author, limits};
use everturn_journal::{Append, NewEvent};
use everturn_processor::{
    Attempt, Domain, Effects, Failure, Nothing, Performs, Plan, Processor, Recorded, Reducer, Settled, Skip,
    Stateless, Streams, Terms, event, events, obligation, system::Paused,
};
use everturn_testkit::simulate;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Chore {}
obligation!(Chore = "runaways/chore" => ());

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Noted {}
event!(Noted = "runaways/noted");

events! {
    enum ChoreEvent { Requested(Chore), Settled(Settled<Chore>) }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Chores {
    is_open: bool,
}

impl Reducer for Chores {
    type Consumes = ChoreEvent;

    fn reduce(&mut self, recorded: &Recorded<ChoreEvent>) -> Result<(), Skip> {
        self.is_open = matches!(recorded.event, ChoreEvent::Requested(_));
        Ok(())
    }
}

struct Doer;

impl Processor for Doer {
    const NAME: &'static str = "doer";
    const STREAMS: Streams = Streams::Kind("app");

    type State = Stateless;
    type Emits = Nothing;
    type Performs = (Chore,);
}

impl Performs<Chore> for Doer {
    fn terms(&self, _: &Chore) -> Terms {
        Terms::default()
    }

    async fn perform(&self, _: &Attempt<Self, Chore>) -> Result<(), Failure> {
        Ok(())
    }
}

/// Writes a note for each request and each settlement.
struct Auditor;

impl Processor for Auditor {
    const NAME: &'static str = "auditor";
    const STREAMS: Streams = Streams::Kind("app");

    type State = Chores;
    type Emits = Noted;
    type Performs = ();

    fn on_event(&self, _: &Chores, _: &Recorded<ChoreEvent>, effects: &mut Effects<Self>) {
        effects.emit(Noted {});
    }
}

/// Asks for another chore whenever one has ended.
struct Insatiable;

impl Processor for Insatiable {
    const NAME: &'static str = "insatiable";
    const STREAMS: Streams = Streams::Kind("app");

    type State = Chores;
    type Emits = Chore;
    type Performs = ();

    fn reconcile(&self, chores: &Chores, plan: &mut Plan<Self>) {
        if !chores.is_open {
            plan.emit(Chore {});
        }
    }
}

#[test]
fn only_the_processor_that_keeps_asking_for_work_is_paused() {
    simulate(async |sim| {
        sim.deploy(|| Domain::new("test").with(Doer).with(Auditor).with(Insatiable)).await;
        let stream = sim.stream("app/chores");
        let first = NewEvent::new(Author::Processor("other".to_owned()), &Chore {}).unwrap();
        let _committed = sim.journal().stream(&stream).append(Append::of([first])).await.unwrap();
        sim.settle().await;

        let paused = sim.events::<Paused>(&stream).await;
        assert_eq!(Vec::from_iter(paused.iter().map(|it| &it.event.processor)), ["insatiable"]);
        let chores = sim.events::<Chore>(&stream).await.len();
        assert_eq!(chores, 1 + limits::RUNAWAY_BURST as usize);
        assert_eq!(sim.events::<Noted>(&stream).await.len(), 2 * chores);
    });
}
