//! Tests how a plan looks up definitions.

use everturn_fleet::Waiting;
use everturn_processor::{
    Attempt, AttemptFailed, Definition, Domain, Event, Failure, Lookup, Outcome, Performs, Plan, Processor,
    Recorded, Reducer, Settled, Skip, StreamId, Streams, Terms, event, events, obligation,
};
use everturn_testkit::{Sim, simulate};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::MINUTE;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Price {
    cents: u64,
}
event!(Price = "test/price");

impl Definition for Price {
    const KIND: &'static str = "prices";
}

/// A price as a newer build writes it.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct NewerPrice {
    cents: String,
}

impl Event for NewerPrice {
    const TYPE: &'static str = Price::TYPE;
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Asked {}
event!(Asked = "test/price-asked", public);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Quoted(u64);
event!(Quoted = "test/price-quoted");

events! {
    enum Talk { Asked(Asked), Quoted(Quoted) }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct IsAsked(bool);

impl Reducer for IsAsked {
    type Consumes = Talk;

    fn reduce(&mut self, recorded: &Recorded<Talk>) -> Result<(), Skip> {
        self.0 = matches!(recorded.event, Talk::Asked(_));
        Ok(())
    }
}

struct Clerk;

impl Processor for Clerk {
    const NAME: &'static str = "clerk";
    const STREAMS: Streams = Streams::Kind("app");

    type State = IsAsked;
    type Emits = Quoted;
    type Performs = ();

    fn reconcile(&self, is_asked: &IsAsked, plan: &mut Plan<Self>) {
        if is_asked.0
            && let Lookup::Found(price) = plan.definition::<Price>("tea", None)
        {
            plan.emit(Quoted(price.definition.cents));
        }
    }
}

async fn deploy(sim: &Sim) -> (StreamId, StreamId) {
    sim.deploy(|| Domain::new("test").with(Clerk)).await;
    sim.append(&sim.stream("prices/tea"), Price { cents: 1 }).await;
    (sim.stream("prices/tea"), sim.stream("app/a"))
}

async fn quotes(sim: &Sim, stream: &StreamId) -> Vec<u64> {
    sim.events::<Quoted>(stream).await.iter().map(|quoted| quoted.event.0).collect()
}

#[test]
fn a_definition_is_read_once_and_again_only_when_it_has_changed() {
    simulate(async |sim| {
        let (price, stream) = deploy(sim).await;
        sim.append(&stream, Asked {}).await;
        let requests = sim.requests();
        sim.append(&stream, Asked {}).await;
        assert_eq!(sim.requests(), requests + 1, "only the quote is written");
        sim.append_undelivered(&price, Price { cents: 2 }).await;
        sim.append(&stream, Asked {}).await;
        assert_eq!(quotes(sim, &stream).await, [1, 1, 2]);
    });
}

#[test]
fn work_waits_while_the_revision_in_force_cannot_be_read() {
    simulate(async |sim| {
        let (price, stream) = deploy(sim).await;
        sim.append(&price, NewerPrice { cents: "two".to_owned() }).await;
        sim.append(&stream, Asked {}).await;
        assert_eq!(quotes(sim, &stream).await, [0; 0]);
        assert_eq!(sim.owed().await[0].waiting_for, Waiting::NewerBuild);
        sim.append(&price, Price { cents: 3 }).await;
        sim.advance(MINUTE).await;
        assert_eq!(quotes(sim, &stream).await, [3]);
    });
}

#[test]
fn a_revision_that_cannot_be_read_can_still_be_replaced() {
    simulate(async |sim| {
        let (price, _) = deploy(sim).await;
        let number = sim.append(&price, NewerPrice { cents: "two".to_owned() }).await;
        let revisions = sim.journal().stream(&price);
        assert!(revisions.latest_revision::<Price>().await.is_err());
        assert!(revisions.revision_to_replace::<Price>().await.unwrap().is_none());
        assert_eq!(revisions.latest_revision_number::<Price>().await, Ok(Some(number)));
    });
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
struct Charge {}
obligation!(Charge = "test/charge" => u64, public);

/// It reads the price during its attempt, and allows only two failures.
struct Cashier;

impl Processor for Cashier {
    const NAME: &'static str = "cashier";
    const STREAMS: Streams = Streams::Kind("app");

    type State = IsAsked;
    type Emits = Quoted;
    type Performs = (Charge,);
}

impl Performs<Charge> for Cashier {
    fn terms(&self, _: &Charge) -> Terms {
        Terms { max_failures: 2, ..Terms::default() }
    }

    async fn perform(&self, attempt: &Attempt<Self, Charge>) -> Result<u64, Failure> {
        let price = attempt.latest::<Price>("tea").await.map_err(Failure::before_effect)?;
        Ok(price.unwrap().definition.cents)
    }
}

#[test]
fn an_attempt_that_cannot_read_a_revision_is_tried_again_past_its_limit_of_failures() {
    simulate(async |sim| {
        let (price, stream) = (sim.stream("prices/tea"), sim.stream("app/a"));
        sim.deploy(|| Domain::new("test").with(Cashier)).await;
        sim.append(&price, Price { cents: 1 }).await;
        sim.append(&price, NewerPrice { cents: "two".to_owned() }).await;
        sim.append(&stream, Charge {}).await;
        sim.advance(MINUTE).await;
        assert!(sim.events::<AttemptFailed<Charge>>(&stream).await.len() > 2);
        sim.append(&price, Price { cents: 3 }).await;
        sim.advance(MINUTE).await;
        assert_eq!(sim.events::<Settled<Charge>>(&stream).await[0].event.outcome, Outcome::Succeeded(3));
    });
}
